"""Weights of a few bits stay that small, and every way to sum them gives the formula's result.

FUZZ_SEEDS=100:400 runs other seeds.
"""

import json
import os
import random
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tuner
from tests.support.kernels import SANITIZERS, run_sized_program
from tests.support.microsoft import floats, microsoft_node, octets
from tests.support.models import model, onnx_runtime, relative_error, tasks_of
from tests.support.processors import running_on
from tests.support.schedules import RUNNABLE
from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.frontends.catalogue.workload import operator_task
from tuner.ir.evaluate import evaluate
from tuner.ir.program import Axis, Statement
from tuner.ir.ranges import value_range
from tuner.ir.sized import at_sizes
from tuner.ir.value import Const, Load, Op, call, cast
from tuner.schedule.trace import replay
from tuner.search.space import Space
from tuner.targets.backend import backend_for
from tuner.targets.cpu.architectures import ARCHITECTURES

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:12").split(":")))
WHOLE_ZERO_POINTS = 3
"""A seed that draws them, so that the layer sums integers."""
NIBBLES = """\
code[j,k] = where(k % 2 == 0, int32(weight[j,k//2]), int32(weight[j,k//2]) // 16) % 16
real[j,k] = float32(code[j,k] - 8) * gamma[j,k//32]
out[i,j] += x[i,k] * real[j,k]"""
NIBBLE_LAYER = {
    "op": "expr",
    "source": NIBBLES,
    "shapes": {"x": [5, 256], "weight": [96, 128], "gamma": [96, 8]},
    "dtypes": {"weight": "uint8"},
    "ranges": {"k": 256},
}


def layer(rng, bits, level):
    """Its task's program."""
    block, depth, columns = rng.choice([16, 32, 128]), rng.randint(17, 200), rng.randint(2, 90)
    blocks = -(-depth // block)
    zeros = [octets(columns, -(-blocks * bits // 8)), floats(columns, blocks), None]
    inputs = [
        floats(3, depth),
        octets(columns, blocks, block * bits // 8),
        floats(columns, blocks),
        rng.choice(zeros),
        None,
        rng.choice([None, floats(columns)]),
    ]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    proto, _ = microsoft_node("MatMulNBits", inputs, accuracy_level=level, **sizes)
    rows = rng.choice([{}, {"in0": ["m", depth]}])
    return tasks_of(proto, rows).calls[-1].task.program


def check(program, arch, rng, is_extreme=False, **running):
    def drawn(tensor):
        if tensor.dtype.is_float:
            return numbers.uniform(-1, 1, tensor.shape)
        least, greatest = tensor.dtype.extremes
        extreme = np.full(tensor.shape, least or greatest)
        return extreme if is_extreme else numbers.integers(least, greatest + 1, tensor.shape)

    space, numbers = Space(program, backend_for(arch), 2), np.random.default_rng(0)
    steps = json.loads(json.dumps(space.trace(space.candidate({}, rng)).steps))
    assert "pack_codes" in [step[0] for step in steps]
    cases, wanted = [], []
    for rows in (1, rng.randint(2, 20)):
        fixed = at_sizes(program, sizes := {"n0": rows})
        arrays = {t.name: drawn(t).astype(t.dtype.value) for t in fixed.inputs}
        cases.append((sizes, list(arrays.values())))
        for statement in fixed.statements:
            arrays[statement.name] = evaluate(statement, arrays)
        wanted.append(arrays[fixed.outputs[0]].reshape(-1))
    results = run_sized_program(replay(program, steps), arch, cases, **running)
    for [got], expected in zip(results, wanted, strict=True):
        assert relative_error(got, expected) < 2e-6


@pytest.mark.parametrize("seed", SEEDS)
def test_random_layers_agree_with_their_formula(seed):
    rng = random.Random(seed)
    program = layer(rng, (4, 2, 8)[seed % 3], (4, 4, 4, 0)[seed % 4])
    check(program, RUNNABLE[seed % len(RUNNABLE)], rng, flags=SANITIZERS if seed % 4 == 1 else [])


@pytest.mark.parametrize("arch", RUNNABLE[:3], ids=lambda arch: arch.name)
@pytest.mark.parametrize("bits", [4, 8])
def test_the_greatest_products_do_not_saturate(arch, bits):
    check(
        layer(rng := random.Random(WHOLE_ZERO_POINTS), bits, 4),
        arch,
        rng,
        is_extreme=True,
        flags=[],
    )


@pytest.mark.skipif(
    not all(map(shutil.which, ("aarch64-linux-gnu-gcc", "qemu-aarch64"))),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)
@pytest.mark.parametrize(("arch", "bits"), [("aarch64", 4), ("aarch64-dotprod", 8)])
def test_neon(arch, bits):
    program = layer(rng := random.Random(WHOLE_ZERO_POINTS), bits, 4)
    check(program, ARCHITECTURES[arch], rng, flags=["-static"], emulator=["qemu-aarch64"])


@pytest.mark.parametrize("bits", [4, 8])
def test_avx_vnni(bits, needs):
    arch, program = (
        ARCHITECTURES["x86-64-v3-vnni"],
        layer(rng := random.Random(WHOLE_ZERO_POINTS), bits, 4),
    )
    check(program, arch, rng, is_extreme=bits == 8, **running_on(arch, needs))
    assert "vpdpbusd" in Path("main.c").read_text()


def stored_bytes(module, folder):
    module.save(folder)
    return (folder / "weights.bin").stat().st_size


def test_an_expr_keeps_its_nibbles(tmp_path):
    weight, gamma, x = octets(96, 128), floats(96, 8), floats(5, 256)
    module = tuner.compile(NIBBLE_LAYER, constants={"weight": weight, "gamma": gamma})
    codes = np.stack([weight % 16, weight // 16], -1).reshape(96, 256) - 8.0
    assert relative_error(module.run({"x": x})["out"], x @ (codes * gamma.repeat(32, 1)).T) < 1e-6
    assert stored_bytes(module, tmp_path) < 0.8 * codes.size


@pytest.mark.parametrize(
    ("dtype", "scales", "attributes", "bytes_a_weight"),
    [
        (ml_dtypes.int4, (8, 96), "axis=0, block_size=32", 0.8),
        (ml_dtypes.uint4, (2, 96), "axis=0, block_size=128", 0.8),
        (np.int8, (8, 96), "axis=0, block_size=32", 1.3),
        (np.uint8, (96,), "axis=1", 1.3),
        (np.int8, (), "axis=1", 1.3),
    ],
)
def test_dequantised_weights_stay_small(dtype, scales, attributes, bytes_a_weight, tmp_path):
    limits, rng = ml_dtypes.iinfo(dtype), np.random.default_rng(0)
    w, z = (rng.integers(limits.min, limits.max + 1, s).astype(dtype) for s in ((256, 96), scales))
    nodes = f"real = DequantizeLinear<{attributes}>(w, s, z) y = MatMul(x, real)"
    proto = model(f"(float[m,256] x) => (float[m,96] y) {{ {nodes} }}", 21, w=w, s=scales, z=z)
    module, feeds = tuner.compile(proto), {"x": floats(7, 256)}
    assert relative_error(module.run(feeds)["y"], onnx_runtime(proto, feeds)["y"]) < 1e-6
    assert stored_bytes(module, tmp_path) < bytes_a_weight * w.size


def test_a_dequantised_table_stays_small(tmp_path):
    nodes = "real = DequantizeLinear<axis=0>(w, s) y = Gather(real, ids)"
    w = octets(300, 64).view(np.int8)
    proto = model(f"(int64[n] ids) => (float[n,64] y) {{ {nodes} }}", w=w, s=(300,))
    module, feeds = tuner.compile(proto), {"ids": np.array([0, 299, -2, 7])}
    np.testing.assert_array_equal(module.run(feeds)["y"], onnx_runtime(proto, feeds)["y"])
    assert stored_bytes(module, tmp_path) < 1.3 * w.size


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float32, 4), (np.float16, 2), (ml_dtypes.bfloat16, 2)]
)
def test_scales_are_narrowed_only_where_nothing_is_lost(dtype, size):
    inputs = [floats(1, 256), octets(128, 8, 16), floats(128, 8).astype(dtype).astype(np.float32)]
    proto, _ = microsoft_node("MatMulNBits", inputs, K=256, N=128, bits=4, block_size=32)
    assert sum(tensor.bytes for tensor in tasks_of(proto).constants) == 128 * 8 * (16 + size)


@pytest.mark.parametrize("product", ["dot_u8_i8", "dot_halves", "add"])
def test_floats_are_not_summed_as_integers(product):
    program = operator_task(NIBBLE_LAYER).program
    steps = [["inline", "s0"], ["inline", "s1"]]
    replay(program, [*steps, ["pack_codes", "s2", "mul", "s2_codes"]])
    with pytest.raises(ScheduleError, match=f"take by {product}|{product} can take"):
        replay(program, [*steps, ["pack_codes", "s2", product, "s2_codes"]])


def test_no_value_leaves_its_range():
    def drawn(depth):
        if not depth:
            return rng.choice([number(), *(cast(load, DType.INT32) for load in leaves)])
        if rng.random() < 0.15:
            return cast(cast(drawn(depth - 1), rng.choice([DType.INT8, DType.UINT8])), DType.INT32)
        return call(rng.choice(ops), drawn(depth - 1), drawn(rng.randrange(depth)))

    def number():
        return Const(rng.choice([0, 1, 3, 8, 15, 16, -4, 1 << 28]), DType.INT32)

    rng, axes = random.Random(0), (Axis("a", 256), Axis("b", 256))
    ops = [Op.ADD, Op.SUB, Op.MUL, Op.MOD, Op.FLOOR_DIV, Op.BIT_AND, Op.BIT_XOR]
    leaves = Load("u", (axes[0].index,), DType.UINT8), Load("s", (axes[1].index,), DType.INT8)
    arrays = {"u": np.arange(256).astype(np.uint8), "s": np.arange(256).astype(np.int8)}
    for value in (drawn(3) for _ in range(300)):
        results, (least, greatest) = (
            evaluate(Statement("t", axes, value), arrays),
            value_range(value),
        )
        assert least <= results.min() <= results.max() <= greatest, value
