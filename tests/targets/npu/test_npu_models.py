"""A quantised model on the accelerator, as its user meets it."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from servers import Process, wait_until

import tuner
from tests.support.models import model
from tests.support.processes import ROOT, TUNER, run_tuner, serving

CONFIG = {"block": 8, "input_kib": 2}
TOKEN = "f" * 32


def quantized_network():
    rng = np.random.default_rng(0)
    return model(
        """(float[1,3,12,12] x) => (float[1,10] y) {
            q = QuantizeLinear(x, step, zero)
            a = QLinearConv<pads=[1,1,1,1]>(q, step, zero, w1, small, none, step, zero)
            b = QLinearConv<pads=[1,1,1,1], strides=[2,2]>(
                a, step, zero, w2, small, none, step, zero)
            c = DequantizeLinear(b, step, zero)
            d = GlobalAveragePool(c)
            e = Flatten(d)
            y = MatMul(e, w3)
        }""",
        step=np.float32(0.02),
        small=np.float32(0.002),
        zero=np.uint8(120),
        none=np.int8(0),
        w1=rng.integers(-128, 128, (20, 3, 3, 3), np.int8),
        w2=rng.integers(-128, 128, (24, 20, 3, 3), np.int8),
        w3=(24, 10),
    )


def test_a_model_is_tuned_on_a_runner_and_equals_the_processors_result(tmp_path):
    onnx.save(quantized_network(), "model.onnx")
    Path("small.json").write_text(json.dumps(CONFIG))
    target = "--target", "npu:small.json"
    with serving(tmp_path / "server", TUNER_FLEET_TOKEN=TOKEN) as (_, client):
        server = "--server", str(client.base_url)
        command = [*TUNER, "runner", *server, "--key", "sim", *target]
        runner = Process(command, tmp_path / "runner.log", TUNER_FLEET_TOKEN=TOKEN)
        try:
            wait_until(lambda: any(d["key"] == "sim" for d in client.get("/v1/devices").json()))
            options = "--trials", 8, "--json", "-o", "log"
            job = json.loads(run_tuner("tune", "model.onnx", *server, *target, *options).stdout)
            assert job["target"].endswith(".block-8.input_kib-2:simulated")
            own = f"/jobs/{job['id']}"
            for page in ("/", own, f"{own}/trials/1", "/records", "/devices"):
                assert "simulated" in client.get(page, follow_redirects=True).text, page
        finally:
            runner.stop()
        # Only a client reads such a file.
        request = {"workload": {"op": "dense", "m": 2, "k": 2, "n": 2}, "target": target[1]}
        assert "unknown architecture" in client.post("/v1/jobs", json=request).text
    records = map(json.loads, Path("log").read_text().splitlines())
    assert {record["target"] for record in records} == {job["target"]}

    run_tuner("compile", "model.onnx", "--log", "log", "-o", "out")
    assert Path("out/model.c").read_text().count("/* FINISH") == 2
    subprocess.run(["cc", "-fsyntax-only", "-march=native", "out/model.c"], check=True)
    feeds = {"x": np.random.default_rng(1).normal(size=(1, 3, 12, 12)).astype("f4")}
    wanted = tuner.compile("model.onnx", threads=1).run(feeds)["y"]
    assert tuner.load("out").run(feeds)["y"].tobytes() == wanted.tobytes()
    assert "simulated" in run_tuner("run", "out", "--profile").stdout
    assert "simulated" in run_tuner("bench", "out").stdout


def test_a_layer_with_a_free_size_runs_on_the_host():
    module = tuner.compile(
        {"op": "dense", "m": "m", "k": 32, "n": 32, "dtype": "int8"}, target="npu"
    )
    x, weight = np.random.default_rng(0).integers(-128, 128, (2, 32, 32), np.int8)
    out = module.run({"x": x[:5], "weight": weight})["out"]
    assert np.array_equal(out, x[:5].astype(int) @ weight.T)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"block": 12}', r"block is 12; give one of \(8, 16"),
        ('{"input_kib": true}', "give a whole number from 1 to 512"),
        ('{"weight_kb": 64}', "did you mean 'weight_kib'"),
        ('{"host": ["z80"]}', "unknown host"),
        ("[16]", "give an object"),
        ("{", "npu.json"),
    ],
)
def test_a_bad_configuration_is_refused(text, words):
    Path("npu.json").write_text(text)
    with pytest.raises(tuner.InputError, match=words):
        tuner.compile({"op": "dense", "m": 2, "k": 2, "n": 2}, target="npu:npu.json")


def test_the_worked_example_shows_real_output():
    text = (ROOT / "docs/targets.md").read_text().partition("## Bringing your own hardware")[2]
    commands, *excerpts = re.findall(r"```(?:sh)?\n(.*?)```", text, re.DOTALL)
    path = f"{Path(TUNER[0]).parent}:{os.environ['PATH']}"
    printed = subprocess.check_output(
        commands, shell=True, text=True, env=os.environ | {"PATH": path}
    )
    lines = "".join(excerpts).splitlines()
    assert lines
    assert [line for line in lines if line not in printed] == []
