import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import tuner
from tests.support.models import assert_matches, model, network, onnx_runtime, random_feeds
from tests.support.processes import run_tuner
from tuner.cli import bench

SHAPE = ("--input-shape", "x=2x3x12x12")
C_PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(int count, char **arguments) {
  model_module *module;
  if (model_create(arguments[1], 2, &module)) return 1;
  void *x = malloc(MODEL_INPUT_0_BYTES), *y = malloc(MODEL_OUTPUT_0_BYTES);
  void *workspace = aligned_alloc(MODEL_ALIGNMENT, model_workspace_bytes(module));
  if (!fread(x, MODEL_INPUT_0_BYTES, 1, stdin)) return 2;
  if (model_run(module, (const void *[]){x}, (void *[]){y}, workspace)) return 3;
  fwrite(y, MODEL_OUTPUT_0_BYTES, 1, stdout);
  model_destroy(module);
  free(x), free(y), free(workspace);
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    onnx.save(network(), path := folder / "net.onnx")
    tuned = run_tuner("tune", path, *SHAPE, "--trials", 3, "-o", folder / "log.jsonl")
    assert "\nall " in tuned.stdout
    run_tuner("compile", path, *SHAPE, "--log", folder / "log.jsonl", "--strict", "-o", folder)
    return folder


def test_run_gives_right_values_and_a_profile(built):
    feeds = random_feeds(tuner.load(built).inputs.values())
    np.savez("in.npz", **feeds)
    lines = run_tuner(
        "run", built, "-i", "in.npz", "-o", "out.npz", "--profile"
    ).stdout.splitlines()
    assert_matches(dict(np.load("out.npz")), onnx_runtime(network(), feeds))
    rows = [line.split() for line in lines[2:-1]]
    assert {row[-1]: row[3] for row in rows} == {"a": "1", "c": "2", "g": "1", "y": "1"}
    assert sum(float(row[2].rstrip("%")) for row in rows) == pytest.approx(100, abs=0.5)


def test_bench_compares_with_onnx_runtime(built):
    same = json.loads(run_tuner("bench", built, "--against", built / "net.onnx", "--json").stdout)
    assert same["median_ms"] > 0 < same["onnxruntime"]["median_ms"]
    assert (same["speed_up"] is None) == same["disturbed"]
    assert same["relative_error"] < 1e-5
    other = network()
    other.graph.node[1].op_type = "Abs"
    onnx.save(other, "other.onnx")
    failed = run_tuner("bench", built, "--against", "other.onnx", status=1)
    assert float(failed.stdout.split()[-1]) > 0.1
    assert "the outputs differ from ONNX Runtime's: y has a relative" in failed.stderr


def test_bench_takes_the_inputs_that_were_fixed_from_its_file(monkeypatch, capsys):
    onnx.save(model("(float[6] x, int64[2] to) => (float[?,?] y) { y = Reshape(x, to) }"), "m.onnx")
    np.savez("fixed.npz", to=[2, 3])
    np.savez("all.npz", to=[2, 3], x=np.ones(6, np.float32))
    run_tuner("compile", "m.onnx", "--constants", "fixed.npz", "-o", "out")
    assert "takes to, which" in run_tuner("bench", "out", "--against", "m.onnx", status=2).stderr
    monkeypatch.setattr(bench, "take_turns", lambda *_: [[[1.0]]] * 2)
    bench.bench_module(Path("out"), Path("m.onnx"), None, Path("all.npz"), None, False)
    assert "largest difference 0," in capsys.readouterr().out


@pytest.mark.parametrize(
    "route", [["libmodel.so"], ["model.c", "-march=native", "-fsanitize=address"]]
)
def test_a_c_program_runs_the_model_from_the_library_or_the_source(built, route):
    Path("main.c").write_text(C_PROGRAM)
    command = ["cc", "-O1", "-pthread", "-Wno-psabi", f"-I{built}", "main.c", built / route[0]]
    subprocess.run([*command, *route[1:], "-lm", "-o", "main"], check=True)
    feeds = random_feeds(tuner.load(built).inputs.values())
    run = ["./main", built / "weights.bin"]
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    output = subprocess.check_output(run, input=feeds["x"].tobytes(), env=environment)
    assert_matches(
        {"y": np.frombuffer(output, np.float32).reshape(2, 10)}, onnx_runtime(network(), feeds)
    )


def test_threads_share_one_module(built):
    module = tuner.load(built)
    feeds = [random_feeds(module.inputs.values(), seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(module.run, feeds * 25))
    for got, expected in zip(
        results, [onnx_runtime(network(), f) for f in feeds] * 25, strict=True
    ):
        assert_matches(got, expected)


def test_explain_gives_a_line_to_each_kernel_and_opens_one(built):
    explain = partial(
        run_tuner, "explain", built / "net.onnx", *SHAPE, "--log", built / "log.jsonl"
    )
    head, *rows, total, _ = (re.split(r"\s{2,}", line) for line in explain().stdout.splitlines())
    rows = [dict(zip(head, row, strict=True)) for row in rows]
    shares = [float(row["share"].rstrip("%")) for row in rows]
    assert (shares, sum(shares)) == (sorted(shares, reverse=True), pytest.approx(100, abs=0.3))
    assert sorted(row["kernel"] for row in rows) == list("1234")
    assert {row["status"] for row in rows} == {"tuned"}
    assert {row["bound by"] for row in rows} <= {"arithmetic", "memory"}
    assert "timed on cpu:" in total[0]
    opened = explain("--kernel", rows[0]["kernel"]).stdout
    assert (opened.split("\n")[0], opened.count("# Source")) == (f"# {rows[0]['task']}", 1)
    assert explain("--kernel", "all").stdout.count("# Schedule tree") == 4
    assert "from 1 to 4 or all" in explain("--kernel", "5", status=2).stderr


def test_explain_names_the_nodes_and_estimates_what_it_cannot_time():
    proto = model(
        "(float[64,64] x) => (float[64,64] y) { t = MatMul(x, w)\n y = Softmax(t) }", w=(64, 64)
    )
    for node, name in zip(proto.graph.node, ("/encoder/project", "/head/soft"), strict=True):
        node.name = name
    onnx.save(proto, "named.onnx")
    printed = run_tuner("explain", "named.onnx", "--target", "cpu:aarch64:board").stdout
    assert re.search(r"/encoder/project +MatMul", printed)
    assert "estimated for cpu:aarch64:board" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--sample", "absent.npz"), "--sample: cannot read absent.npz"),
        (("--input-shape", "x:2x3"), "write NAME=1x128"),
        ((*SHAPE, *SHAPE), "given twice"),
        ((*SHAPE, "--strict"), "nor are 1 more"),
    ],
)
def test_bad_input_exits_with_2(built, flags, message):
    assert message in run_tuner("compile", built / "net.onnx", *flags, "-o", "out", status=2).stderr
    assert not Path("out").exists()
