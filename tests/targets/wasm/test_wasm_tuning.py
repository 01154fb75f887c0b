"""Candidates are checked and timed under an engine, here or on a runner."""

import json
import random
from contextlib import closing
from pathlib import Path

import pytest
from servers import Process, wait_until

from tests.support.processes import TUNER, run_tuner, serving, wait_for_end
from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.workload import operator_task
from tuner.measure.device import CandidateError, LocalDevice
from tuner.targets.wasm.architectures import SIMD128

DENSE = {"op": "dense", "m": 37, "k": 70, "n": 50}
SPECS = {
    "node": [DENSE | {"dtype": "int8"}, {"op": "softmax", "rows": 9, "cols": 77}],
    "wasmtime": [DENSE | {"dtype": "float16"}],
}


@pytest.mark.parametrize("engine", SPECS)
def test_random_schedules_are_right_and_a_wrong_kernel_is_caught(needs, monkeypatch, engine):
    needs("node")
    monkeypatch.setenv("TUNER_WASM_ENGINE", engine)
    with closing(LocalDevice("wasm")) as device:
        for spec in SPECS[engine]:
            bench = Workbench(operator_task(spec), SIMD128, 2, frozenset())
            drawn = (bench.space.candidate({}, random.Random(seed)) for seed in range(3))
            binaries = bench.build([bench.space.trace(own).steps for own in drawn])
            assert all(min(ms) > 0 for ms in device.time(bench.problem, binaries, 60, 2, 1))

        right, short = (
            Workbench(operator_task(DENSE | {"m": rows}), SIMD128, 1, frozenset())
            for rows in (37, 36)
        )
        with pytest.raises(CandidateError, match="leaves 50 elements of out unwritten"):
            device.check(right.problem, short.build([short.default_steps]), 60)


def test_a_runner_lends_its_engine_to_a_job(needs, tmp_path):
    needs("node")
    with serving(tmp_path / "server", TUNER_FLEET_TOKEN="f" * 32) as (_, client):
        command = [
            *TUNER,
            "runner",
            "--server",
            client.base_url,
            "--key",
            "web",
            "--target",
            "wasm",
        ]
        runner = Process(command, tmp_path / "runner.log", TUNER_FLEET_TOKEN="f" * 32)
        try:
            wait_until(lambda: any(d["key"] == "web" for d in client.get("/v1/devices").json()))
            request = {"workload": DENSE, "device": "web", "target": "wasm", "trials": 3}
            job = wait_for_end(client, client.post("/v1/jobs", json=request).json()["id"])
        finally:
            runner.stop()
        assert job["state"] == "done"
        assert job["target"].startswith("wasm:simd128:node-")
        Path("log").write_text(client.get(f"/v1/jobs/{job['id']}/log").text)
    run_tuner("compile", "dense", "m=37", "k=70", "n=50", "--log", "log", "--strict", "-o", "out")
    files = json.loads(Path("out/manifest.json").read_text())["files"]
    assert files[:3] == ["dense.wasm", "dense.mjs", "dense.d.mts"]


def test_an_unknown_engine_is_refused():
    command = "tune", "dense", "m=2", "k=2", "n=2", "--target", "wasm"
    assert "give node or wasmtime" in run_tuner(*command, status=2, TUNER_WASM_ENGINE="v8").stderr
