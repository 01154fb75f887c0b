"""Products by intrinsics that sum whole tiles. FUZZ_SEEDS=100:400 runs other seeds."""

import os
import random
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tuner
from tests.schedule.test_tensorize import check, default_source, steps_of
from tests.support.kernels import SANITIZERS
from tests.support.processors import running_on
from tuner.base.abi import Status
from tuner.frontends.catalogue.workload import operator_task
from tuner.system import host
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.cpu.codegen.toolchain import CODE_FLAGS, compiler_command
from tuner.targets.target import host_target

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:10").split(":")))
AMX, I8MM = ARCHITECTURES["x86-64-v4-amx"], ARCHITECTURES["aarch64-i8mm"]
TILES = [(arch, own) for arch in (AMX, I8MM) for own in arch.intrinsics if own.tile]
LAYER = {"op": "dense", "m": 70, "k": 250, "n": 96, "dtype": "bfloat16"}
MAIN = """#include <stdio.h>
#include <stdlib.h>
#include "dense.h"
static _Alignas(64) char x[DENSE_INPUT_0_BYTES], out[DENSE_OUTPUT_0_BYTES], room[1 << 20];
int main(void) {
  dense_module *module;
  int status = dense_create("module/weights.bin", 1, &module);
  if (status || !fread(x, sizeof x, 1, stdin)) return status;
  status = dense_run(module, (const void *[]){x}, (void *[]){out}, room);
  fwrite(out, sizeof out, 1, stdout);
  return status;
}
"""


def random_product(own, rng):
    sizes = {"m": rng.choice(["tokens", rng.randint(2, 100), 64]), "n": rng.randint(32, 100)}
    spec = {"op": rng.choice(["dense", "matmul"]), "k": rng.choice([128, rng.randint(9, 200)])}
    if rng.random() < 0.3 and spec["op"] == "dense":
        spec |= {"bias": True, "activation": "relu"}
    if own.computes == "dot_bf16":
        residual = {"op": "linear_res"} if spec["op"] == "matmul" and rng.random() < 0.5 else {}
        return spec | sizes | residual | {"dtype": "bfloat16"}
    zero_points = {name: rng.choice([0, 5]) for name in ("x_zero_point", "weight_zero_point")}
    return spec | sizes | zero_points | {"dtype": rng.choice(["int8", "uint8"])}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_products_are_exact(seed, needs):
    (arch, own), rng, steps = TILES[seed % len(TILES)], random.Random(seed), None
    for _ in range(9):
        program = operator_task(spec := random_product(own, rng)).program
        if steps := steps_of(program, arch, own.name, rng):
            break
    print(spec)
    way = running_on(arch, needs)
    way["flags"] += SANITIZERS if arch == AMX and seed % 2 else ()
    check(
        program, steps, arch, [{"n0": n} for n in (1, 32, 75)] if program.symbols else [{}], **way
    )
    assert own.name in Path("main.c").read_text()


def test_their_steps_are_right_on_any_processor():
    program = operator_task(LAYER).program
    check(
        program, steps_of(program, I8MM, "bfmmla", random.Random(0)), host_target().arch, flags=[]
    )


@pytest.mark.parametrize(
    ("arch", "dtype", "name"),
    [(AMX, "uint8", "tdpbusd"), (AMX, "int8", "tdpbssd"), (I8MM, "int8", "smmla")],
)
def test_defaults_use_them_for_many_rows(arch, dtype, name):
    assert name in default_source(LAYER | {"dtype": dtype, "m": 128, "k": 768}, arch)
    assert name not in default_source(LAYER | {"dtype": dtype, "m": 1}, arch)


def test_cpu_never_stands_for_them(monkeypatch):
    monkeypatch.setattr(host, "missing_features", lambda *_: [])
    assert host_target().arch.name == "x86-64-v4-zen"


def run_module(arch, way, taken_as_met=()):
    """Its status, and whether its result is right."""
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-1, 2, (n, 250)).astype(ml_dtypes.bfloat16) for n in (70, 96))
    options = {"constants": {"weight": weight}, "target": f"cpu:{arch.name}", "threads": 1}
    tuner.compile(LAYER, **options).save("module")
    source = Path("module/dense.c").read_text()
    assert re.search("tdpbf16ps|bfmmla", source)
    for name in taken_as_met:
        source = re.sub(rf"int {name} = [^;]*;", f"int {name} = 1;", source)
    Path("dense.c").write_text(source)
    Path("main.c").write_text(MAIN)
    flags = *CODE_FLAGS, *arch.compiler_flags, *way["flags"], "-Imodule"
    subprocess.run([*compiler_command(arch), *flags, "main.c", "dense.c", "-lm"], check=True)
    command = [*way["emulator"], "./a.out"]
    done = subprocess.run(command, input=x.tobytes(), capture_output=True)
    wanted = (x.astype("f4") @ weight.astype("f4").T).astype(x.dtype)
    return done.returncode, done.stdout == wanted.tobytes()


def test_a_module_for_i8mm_runs_only_where_it_can(needs):
    needs("qemu-aarch64")
    assert run_module(I8MM, running_on(I8MM, needs)) == (Status.OK, True)
    older = subprocess.run(["qemu-aarch64", "-cpu", "neoverse-n1", "./a.out"], input=b"")
    assert older.returncode == Status.UNSUPPORTED_PROCESSOR


@pytest.mark.parametrize(
    ("taken_as_met", "status"),
    [
        ((), Status.UNSUPPORTED_PROCESSOR),
        (("supported",), Status.NOT_PERMITTED),
        (("supported", "permitted"), Status.OK),
    ],
)
def test_a_module_for_amx_says_why_it_cannot_run(taken_as_met, status, needs):
    status = status if AMX.missing_features() else Status.OK
    assert run_module(AMX, running_on(AMX, needs), taken_as_met) == (status, status == Status.OK)
    assert "DENSE_NOT_PERMITTED = 7" in Path("module/dense.h").read_text()
