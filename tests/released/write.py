"""Stores a sample of each format as this commit writes it. Samples are never rewritten.

python -m tests.released.write NAME
"""

import json
import os
import random
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import tuner
from tests.support.models import model
from tests.support.records import record_of
from tuner.frontends.catalogue.listing import list_operators
from tuner.frontends.catalogue.workload import operator_tasks
from tuner.schedule.trace import STEPS
from tuner.search.space import Space
from tuner.store.log import format_log
from tuner.targets.backend import backend_for
from tuner.targets.target import parse_target

SAMPLES = Path(__file__).parent / "samples"
# Every x86-64 processor runs it.
TARGET = "cpu:x86-64"
DENSE = {"op": "dense", "m": 3, "k": 8, "n": 5}
WEIGHT = np.arange(40, dtype=np.float32).reshape(5, 8)
_CODED_LAYER = {
    "op": "expr",
    "source": "out[i,j] += x[i,k] * (float32(weight[j,k]) * gamma[j])",
    "shapes": {"x": [3, 64], "weight": [20, 64], "gamma": [20]},
    "dtypes": {"weight": "int8"},
}
_DEPTHWISE = {"op": "conv2d", "n": 1, "c": 4, "h": 8, "w": 18, "k": 4, "groups": 4}
_NPU = "npu:x86-64:simulated"
_STEP_SOURCES = (
    ({"op": "conv2d", "n": 1, "c": 16, "h": 12, "w": 12, "k": 16, "kernel": 3, "pad": 1}, TARGET),
    ({"op": "dense", "m": 12, "k": 640, "n": 20, "dtype": "int8"}, TARGET),
    ({"op": "dense", "m": 12, "k": 64, "n": 20, "dtype": "float16", "activation": "relu"}, TARGET),
    ({"op": "expr", "source": "a[i] = x[i] + 1\nout[i] = a[i] * 2", "shapes": {"x": [9]}}, TARGET),
    ({"op": "attention", "heads": 2, "queries": 600, "depth": 16}, TARGET),
    ({"op": "attention", "heads": 1, "queries": 1024, "depth": 16}, "cpu:x86-64-v3"),
    ({"op": "matmul", "m": 64, "k": 64, "n": 9}, TARGET),
    (_CODED_LAYER, TARGET),
    (_DEPTHWISE | {"kernel": 3, "dtype": "uint8"}, "cpu:x86-64-v4-vnni"),
    (
        {"op": "conv2d", "n": 1, "c": 3, "h": 16, "w": 16, "k": 16, "kernel": 3, "dtype": "int8"},
        _NPU,
    ),
    ({"op": "dense", "m": 16, "k": 64, "n": 64}, "cpu:x86-64-v3"),
    ({"op": "matmul", "m": 64, "k": 128, "n": 64}, "cuda:sm_80"),
    *((operator.example, TARGET) for operator in list_operators() if "scatter" in operator.op),
)


def small_model():
    nodes = "a = Gemm<transB=1>(x, w) b = Relu(a) y = Softmax(b)"
    return model(f"(float[4,8] x) => (float[4,5] y) {{ {nodes} }}", w=WEIGHT / 40)


def small_samples():
    return [{"x": x} for x in np.random.default_rng(0).random((8, 4, 8), np.float32)]


def task_keys(spec):
    return sorted(operator_tasks(spec).as_tuned.distinct)


def random_records():
    for spec, name in _STEP_SOURCES:
        target = parse_target(name)
        threads = target.threads(None, 2)
        for call in operator_tasks(spec).as_tuned.distinct.values():
            space = Space(call.task.program, backend_for(target.arch), threads)
            for candidate in (space.candidate({}, random.Random(seed)) for seed in range(20)):
                steps = space.trace(candidate).steps
                yield record_of(call.task, candidate.decisions, steps, name, threads)


def records_with_every_step():
    missing = set(STEPS)
    for record in random_records():
        if new := missing & {step[0] for step in record.steps}:
            missing -= new
            yield record
    if missing:
        raise SystemExit(f"add a workload whose schedules use {sorted(missing)}")


def write(folder, home):
    folder.mkdir(parents=True)
    for workload in (DENSE, small_model()):
        tuner.tune(workload, target=TARGET, threads=2, trials=4, log=folder / "tuned.jsonl")
    with closing(sqlite3.connect(home / "tuner.db")) as database:
        (folder / "database.sql").write_text("\n".join([*database.iterdump(), ""]))
    (folder / "steps.jsonl").write_text(format_log(records_with_every_step()))
    keys = ([operator.example, task_keys(operator.example)] for operator in list_operators())
    (folder / "keys.jsonl").write_text("".join(f"{json.dumps(pair)}\n" for pair in keys))
    for kind, target in (("cpu", TARGET), ("opencl", "opencl")):
        tuner.compile(DENSE, constants={"weight": WEIGHT}, target=target).save(folder / kind)
    free = tuner.compile(DENSE | {"m": "rows"}, constants={"weight": WEIGHT}, target=TARGET)
    free.save(folder / "cpu-free")
    # The tests build them again from their stored source.
    for library in folder.glob("*/libdense.so"):
        library.unlink()
    rounded = {"tolerance": 0.05, "samples": small_samples(), "log": folder / "precision.jsonl"}
    tuner.tune(small_model(), target=TARGET, threads=2, trials=2, **rounded)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TUNER_HOME"] = scratch
        write(SAMPLES / sys.argv[1], Path(scratch))
