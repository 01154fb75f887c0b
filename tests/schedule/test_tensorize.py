"""Sums in words agree with their formulas. FUZZ_SEEDS=100:400 runs other seeds."""

import json
import os
import random
import re
import shutil
import subprocess
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import tuner
from tests.support import operators
from tests.support.kernels import SANITIZERS, run_sized_program
from tests.support.processors import running_on
from tuner.base.errors import ScheduleError
from tuner.codegen.kernel_source import join_kernels
from tuner.frontends.catalogue.workload import operator_task
from tuner.ir.evaluate import evaluate
from tuner.ir.narrow import halved
from tuner.ir.sized import at_sizes
from tuner.ir.value import Op, call
from tuner.schedule.trace import replay
from tuner.search.space import Space
from tuner.targets.backend import backend_for
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.cpu.codegen.toolchain import CODE_FLAGS
from tuner.targets.target import host_target

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:6").split(":")))
BF16 = ARCHITECTURES["x86-64-v4-bf16"]
LAYERS = (operators.random_matmul, operators.random_dense, operators.random_convolution)
DENSE = {"op": "dense", "m": 40, "k": 96, "n": 64}
DEPTHWISE = {"op": "conv2d", "n": 1, "c": 32, "h": 9, "w": 37, "k": 32, "groups": 32, "kernel": 3}
DEPTHWISE |= {"pad": 1, "dtype": "uint8"}
WINDOW = {
    "op": "expr",
    "source": "out[h,k] += where(h + r >= 1 and h + r < 10, x[h + r - 1,c], 0) * weight[k,r,c]",
    "shapes": {"x": [9, 8], "weight": [20, 3, 8], "out": [9, 20]},
    "dtypes": {"x": "bfloat16", "weight": "bfloat16", "out": "bfloat16"},
}


def check(program, steps, arch, sizes=({},), **running):
    """On small whole numbers, whose sums are exact in any order."""

    def drawn(tensor):
        least, greatest = (-3, 3) if tensor.dtype.is_float else tensor.dtype.extremes
        return rng.integers(least, greatest + 1, tensor.shape).astype(tensor.dtype.value)

    print(arch.name, steps := json.dumps(steps))
    rng, cases, wanted = np.random.default_rng(0), [], []
    for own in sizes:
        fixed = at_sizes(program, own)
        arrays = {tensor.name: drawn(tensor) for tensor in fixed.inputs}
        cases.append((own, list(arrays.values())))
        for statement in fixed.statements:
            arrays[statement.name] = evaluate(statement, arrays)
        wanted.append(np.concatenate([arrays[name] for name in fixed.outputs], None))
    results = run_sized_program(replay(program, json.loads(steps)), arch, cases, **running)
    for got, expected in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(np.concatenate(got).astype(float), expected.astype(float))


def steps_of(program, arch, algorithm, rng):
    """None if it has no such algorithm."""
    space = Space(program, backend_for(arch), 2)
    drawn = (space.candidate({}, rng) for _ in range(40))
    chosen = next((own for own in drawn if own.algorithm == algorithm), None)
    return chosen and space.trace(chosen).steps


def default_source(spec, arch):
    program, backend = operator_task(spec).program, backend_for(arch)
    space = Space(program, backend, 2)
    kernel = backend.lower(space.trace(space.default).tree, program.constant_inputs)
    return join_kernels([backend.print_kernel(kernel, "k")])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_layers_in_pairs_of_bfloat16(seed):
    rng, steps = random.Random(seed), None
    while not steps:
        spec = LAYERS[seed % 3](rng)[0] | {"dtype": "bfloat16"}
        spec |= {"activation": "relu"} if spec.get("activation") else {}
        steps = steps_of(program := operator_task(spec).program, BF16, "pairs", rng)
    print(spec)
    arch = ARCHITECTURES["x86-64"] if BF16.missing_features() else BF16
    check(program, steps, arch, flags=SANITIZERS if seed % 4 == 0 else [])


@pytest.mark.parametrize("seed", SEEDS)
def test_depthwise_bytes_are_exact_one_product_at_a_time(seed):
    rng, channels = random.Random(seed), (5, 16)[seed % 2]
    spec = DEPTHWISE | {"c": channels, "k": channels, "groups": channels}
    spec |= {"kernel": rng.choice([3, 5]), "stride": rng.choice([1, 2]), "pad": seed % 3}
    for role, field in (("x", "dtype"), ("weight", "weight_dtype")):
        spec[field] = rng.choice(["int8", "uint8"])
        limits = np.iinfo(spec[field])
        spec[f"{role}_zero_point"] = rng.choice([0, limits.min, limits.max])
    steps = steps_of(program := operator_task(spec).program, BF16, "singles", rng)
    arch = ARCHITECTURES["x86-64"] if BF16.missing_features() else BF16
    check(program, steps, arch, flags=SANITIZERS if seed == 0 else [])


@pytest.mark.parametrize(("groups", "is_default"), [(32, True), (1, False)])
def test_only_depthwise_bytes_go_one_at_a_time(groups, is_default):
    program = operator_task(DEPTHWISE | {"groups": groups, "x_zero_point": 7}).program
    assert (Space(program, backend_for(BF16), 2).default.algorithm == "singles") == is_default


@pytest.mark.parametrize("dtypes", [("int32", "int8"), ("int8", "int32"), ("float32", "float32")])
def test_data_that_is_no_byte_refuses_to_go_one_at_a_time(dtypes):
    spec = {"op": "expr", "source": "out[i] += int32(x[i + r]) * int32(weight[r])"}
    spec |= {"shapes": {"x": [20], "weight": [3], "out": [18]}, "constant": ["weight"]}
    program = operator_task(
        spec | {"dtypes": dict(zip(("x", "weight"), dtypes, strict=True))}
    ).program
    with pytest.raises(ScheduleError, match="is no sum of"):
        replay(program, [["multiply_halves", "s0", "s0_singles"]])


def whole_bytes(data):
    source = "out[i,j] += int32(x[i,r]) * int32(weight[j,r])"
    spec = {"op": "expr", "source": source, "constant": ["weight"]}
    spec |= {"shapes": {"x": [11, 70], "weight": [21, 70], "out": [11, 21]}}
    return operator_task(spec | {"dtypes": {"x": data, "weight": "int8"}}).program


def halved_weights(data):
    [sums] = (program := whole_bytes(data)).statements
    x, weight = sums.body.args
    return program.replacing(sums.name, replace(sums, body=call(Op.MUL, x, halved(weight))))


@pytest.mark.parametrize("data", ["uint8", "int8"])
@pytest.mark.parametrize("name", ["x86-64", "x86-64-v3", "x86-64-v4-vnni", "aarch64-dotprod"])
def test_halved_weights_are_exact_with_any_instruction(name, data, needs):
    program, arch = halved_weights(data), ARCHITECTURES[name]
    steps = steps_of(program, arch, "quads", random.Random(0))
    assert ("dot_u8_i7" in json.dumps(steps)) == (name == "x86-64-v3")
    check(program, steps, arch, **running_on(arch, needs))


def test_whole_bytes_refuse_the_instruction_that_would_saturate():
    program = whole_bytes("uint8")
    with pytest.raises(ScheduleError, match="is no sum of"):
        replay(program, [["tensorize", "s0", "r0", "dot_u8_i7", 1, "s0_quads"]])


@pytest.mark.parametrize("free", ["m", "k"])
def test_a_size_may_be_free(free, needs):
    program = operator_task(DENSE | {free: "tokens", "dtype": "bfloat16", "constant": []}).program
    steps = steps_of(program, BF16, "pairs", random.Random(0))
    check(program, steps, BF16, [{"n0": n} for n in (1, 2, 18, 37)], **running_on(BF16, needs))


@pytest.mark.parametrize(
    ("spec", "product", "in_place"),
    [
        (DENSE | {"dtype": "bfloat16"}, "dot_bf16", [True, True]),
        (DENSE | {"dtype": "bfloat16", "k": 95}, "dot_bf16", [False, False]),
        (DENSE | {"dtype": "bfloat16", "op": "matmul"}, "dot_bf16", [True, False]),
        (DENSE | {"dtype": "uint8", "x_zero_point": 9}, "dot_u8_i8", [True, False]),
        (DENSE | {"dtype": "int8"}, "dot_u8_i8", [False, False]),
        (WINDOW, "dot_bf16", [True, True]),
    ],
)
def test_inputs_that_hold_words_are_not_copied(spec, product, in_place):
    program = operator_task(spec).program
    [main] = (statement for statement in program.statements if statement.combine)
    steps = [("tensorize", main.name, main.reduce_axes[-1].name, product, 1, "s9")]
    assert [t.is_regrouped for t in replay(program, steps).program.inputs] == in_place
    check(program, steps, host_target().arch, flags=[])


@pytest.mark.parametrize(
    ("dtype", "product", "words"),
    [("float16", "dot_bf16", 1), ("bfloat16", "dot_i16", 1), ("int8", "dot_i8", 0)],
)
def test_what_the_words_cannot_hold_is_refused(dtype, product, words):
    program = operator_task(DENSE | {"dtype": dtype}).program
    with pytest.raises(ScheduleError, match=r"no sum of products|no intrinsic"):
        replay(program, [("tensorize", "s0", "r0", product, words, "s9")])


@pytest.mark.parametrize(
    "spec",
    [
        DENSE,
        DENSE | {"m": "tokens"},
        {"op": "matmul", "m": 256, "k": 256, "n": 256},
        {"op": "conv2d", "n": 1, "c": 32, "h": 28, "w": 28, "k": 64, "kernel": 3, "pad": 1},
    ],
)
def test_defaults_in_bfloat16_use_the_instruction(spec):
    assert "vdpbf16ps" in default_source(spec | {"dtype": "bfloat16"}, BF16)


def test_a_constant_that_is_read_in_place_is_packed_when_compiled():
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-2, 3, shape).astype(ml_dtypes.bfloat16) for shape in ((40, 96), (96, 64)))
    module = tuner.compile(DENSE | {"op": "matmul", "dtype": "bfloat16"}, constants={"x": x})
    np.testing.assert_array_equal(module.run({"y": y})["out"].astype("f4"), x.astype("f4") @ y)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_a_product_of_two_constants_is_summed_when_compiled(dtype):
    x = np.random.default_rng(0).integers(-1, 2, (128, 128)).astype(dtype)
    spec = {"op": "matmul", "m": 128, "k": 128, "n": 128, "dtype": dtype}
    out = tuner.compile(spec, constants={"x": x, "y": x}).run({})["out"]
    np.testing.assert_array_equal(out.astype("f4"), x.astype("f4") @ x.astype("f4"))


def test_infinities_stay_in_their_rows_at_any_alignment():
    for depth in (95, 96):
        weight = np.ones((64, depth), ml_dtypes.bfloat16)
        x = np.ones(40 * depth + 1, ml_dtypes.bfloat16)[1:].reshape(40, depth)
        x[1, 0], x[2, -1] = np.inf, -np.inf
        spec = DENSE | {"k": depth, "dtype": "bfloat16"}
        out = tuner.compile(spec, constants={"weight": weight}).run({"x": x})["out"]
        assert out[:4, 0].tolist() == [depth, np.inf, -np.inf, depth]


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16"])
def test_gcc_keeps_a_tiles_sums_in_registers(dtype):
    if not shutil.which("x86_64-linux-gnu-gcc-12"):
        pytest.skip("it is for gcc 12")
    source = default_source({"op": "dense", "m": "tokens", "k": 768, "n": 96, "dtype": dtype}, BF16)
    command = [
        "x86_64-linux-gnu-gcc-12",
        *CODE_FLAGS,
        *BF16.compiler_flags,
        "-S",
        "-xc",
        "-",
        "-o-",
    ]
    assembly = subprocess.check_output(command, input=source, text=True)
    loops = re.finditer(r"^(\.L\d+):\n(\t.*\n|#.*\n)*?\tj\w+\t\1\n", assembly, re.MULTILINE)
    summing = [loop[0] for loop in loops if re.search("vdpbf16ps|vpdpbusd", loop[0])]
    assert summing
    assert not any(re.search(r"zmm\d+, -?\d*\(%r[sb]p\)", loop) for loop in summing)
