"""Layers in bytes are exact, and operators in halves round once, under random schedules.

FUZZ_SEEDS=1000:1500 runs other seeds. A failure prints its workload and steps.
"""

import json
import os
import random
import re
import shutil
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from tests.support import operators
from tests.support.kernels import input_infos, run_library, run_program
from tests.support.processors import running_on
from tests.support.schedules import RUNNABLE, random_schedule
from tuner.base.errors import InputError
from tuner.codegen.kernel_source import join_kernels
from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.workload import operator_task
from tuner.measure.harness import WrongResultError, compare
from tuner.schedule.trace import replay
from tuner.search.space import ALGORITHM, Space
from tuner.targets.backend import backend_for
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.cpu.codegen.kernel import print_kernel
from tuner.targets.cpu.lower.pipeline import lower

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:12").split(":")))
BYTES = ("int8", "uint8")
LAYERS = (operators.random_matmul, operators.random_dense, *[operators.random_convolution] * 2)
needs_emulator = pytest.mark.skipif(
    not all(map(shutil.which, ("aarch64-linux-gnu-gcc", "qemu-aarch64"))),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)


def zero_point(dtype, rng):
    limits = np.iinfo(dtype)
    return rng.choice([0, limits.min, limits.max, rng.randint(limits.min, limits.max)])


def random_quantized(rng):
    """A workload, and its exact result."""
    spec, _ = rng.choice(LAYERS)(rng)
    spec |= {"dtype": rng.choice(BYTES), "weight_dtype": rng.choice(BYTES)}
    spec |= {"x_zero_point": zero_point(spec["dtype"], rng)}
    spec |= {"weight_zero_point": zero_point(spec["weight_dtype"], rng)}
    spec |= {"out_dtype": rng.choice(["int32", "int32", "float32", *BYTES])}
    if spec.get("activation"):
        spec["activation"] = "relu"
    if spec["out_dtype"] in BYTES:
        spec |= {"out_scale": 2.0, "out_zero_point": zero_point(spec["out_dtype"], rng)}

    def expected(x, weight=None, y=None, bias=None, scale=None):
        x = x.astype(np.int64) - spec["x_zero_point"]
        weight = (y if weight is None else weight).astype(np.int64) - spec["weight_zero_point"]
        if "kernel" in spec:
            geometry = (spec[name] for name in ("stride", "pad", "dilation", "groups"))
            out, channel = operators.convolve(x, weight, *geometry), (-1, *[1] * (x.ndim - 2))
        else:
            out, channel = x @ (weight.T if y is None else weight), -1
        out = out if bias is None else out + bias.reshape(channel)
        out = np.maximum(out, 0) if spec.get("activation") else out
        if scale is not None:
            out = out.astype(np.float32) * scale.reshape(channel)
        if spec["out_dtype"] in BYTES:
            limits = np.iinfo(spec["out_dtype"])
            out = np.clip(np.rint(out / 2) + spec["out_zero_point"], limits.min, limits.max)
        return out.astype(spec["out_dtype"])

    return spec, expected


def full_range(tensor, rng):
    """A third of the bytes are extremes, whose products a saturating instruction would spoil."""
    if tensor.dtype == "float32":
        return rng.uniform(1e-4, 1e-2, tensor.shape).astype(np.float32)
    limits = np.iinfo(tensor.dtype if tensor.dtype in BYTES else "int16")
    beyond = (limits.max - limits.min) // 4
    values = rng.integers(limits.min - beyond, limits.max + beyond, tensor.shape)
    return np.clip(values, limits.min, limits.max).astype(tensor.dtype)


def check_quantized(seed, architectures, run):
    rng = random.Random(seed)
    spec, expected = random_quantized(rng)
    task, arch = operator_task(spec), rng.choice(architectures)
    if algorithm := ("pairs", "quads", None)[seed % 3]:
        space = Space(task.program, backend_for(arch), rng.choice([1, 2]))
        drawn = (space.candidate({}, rng) for _ in range(30))
        chosen = next((c for c in drawn if c.decisions.get(ALGORITHM) == algorithm), None)
        trace = space.trace(chosen or space.candidate({}, rng))
    else:
        trace = random_schedule(task.program, arch, rng)
    print(json.dumps(spec), arch.name, steps := json.dumps(trace.steps), sep="\n")
    values = np.random.default_rng(seed)
    inputs = {tensor.name: full_range(tensor, values) for tensor in input_infos(task)}
    [result] = run(task, replay(task.program, json.loads(steps)), arch, inputs).values()
    np.testing.assert_array_equal(result, expected(**inputs), strict=True)


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("seed", SEEDS)
def test_layers_in_bytes_are_exact(seed):
    def run(task, *case):
        fixed = task.program.constant_inputs if seed % 2 else frozenset()
        return run_library(task, *case, fixed=fixed)

    check_quantized(seed, RUNNABLE[:3], run)


@pytest.mark.parametrize("seed", SEEDS[::7])
def test_sanitizers_find_nothing_in_bytes(seed):
    check_quantized(seed + 3 * 10**6, RUNNABLE[:3], run_program)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_avx_vnni_is_exact(seed, needs):
    arch = ARCHITECTURES["x86-64-v3-vnni"]
    check_quantized(seed, [arch], partial(run_program, **running_on(arch, needs)))


@needs_emulator
@pytest.mark.parametrize("arch", ["aarch64", "aarch64-dotprod"])
@pytest.mark.parametrize("seed", SEEDS[::10])
def test_neon_is_exact(seed, arch):
    def run(*case):
        return run_program(*case, flags=["-static"], emulator=["qemu-aarch64"])

    check_quantized(seed, [ARCHITECTURES[arch]], run)


@pytest.mark.parametrize(
    ("arch", "of_bytes", "of_halves"),
    [
        ("x86-64-v4-vnni", "vpdpbusd", "vcvtph2ps"),
        ("x86-64-v3-vnni", "vpdpbusd", "vcvtph2ps"),
        ("x86-64-v3", "vpmaddwd", "vcvtph2ps"),
        ("aarch64-dotprod", "sdot", "fcvtl"),
        ("aarch64", "smlal|sadalp", "fcvtl"),
    ],
)
def test_defaults_use_the_processors_instructions(arch, of_bytes, of_halves):
    def source(**fields):
        program = operator_task({"op": "dense", "k": 256, "n": 128, **fields}).program
        space = Space(program, backend_for(ARCHITECTURES[arch]), 1)
        kernel = lower(space.trace(space.default).tree, program.constant_inputs)
        return join_kernels([print_kernel(kernel, ARCHITECTURES[arch], "k")])

    assert re.search(of_bytes, source(m=32, dtype="int8"))
    assert of_halves in source(m=1, dtype="float16")


def test_candidates_in_bytes_are_checked_exactly_on_the_whole_range():
    task = operator_task({"op": "matmul", "m": 30, "k": 90, "n": 50, "dtype": "uint8"})
    problem = Workbench(task, RUNNABLE[0], 1, frozenset()).problem
    x, y = map(problem.launch.input_values, range(2))
    assert (x.min(), x.max(), y.min(), y.max()) == (0, 255, -128, 127)
    result = x.astype(np.int32) @ y
    compare("out", result, problem.expected[0])
    result[-1, -1] += 1
    with pytest.raises(WrongResultError):
        compare("out", result, problem.expected[0])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"x_zero_point": 3}, "x_zero_point: it needs dtype int8 or uint8"),
        ({"dtype": "uint8", "x_zero_point": -1}, "x_zero_point: -1 is no uint8"),
        ({"dtype": "int8", "out_scale": 2}, "out_scale: it needs out_dtype int8 or uint8"),
        ({"dtype": "int8", "activation": "gelu"}, "gelu needs an out_dtype other than int32"),
    ],
)
def test_quantisation_that_does_not_fit_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        operator_task({"op": "dense", "m": 2, "k": 3, "n": 4, **fields})


def check_half(seed, architectures, run):
    rng = random.Random(seed)
    spec, expected = operators.random_operator(rng)
    spec = spec | {"dtype": rng.choice(["float16", "bfloat16"])}
    spec.pop("dtypes", None)
    task, arch = operator_task(spec), rng.choice(architectures)
    steps = json.dumps(random_schedule(task.program, arch, rng).steps)
    print(json.dumps(spec), arch.name, steps, sep="\n")
    inputs = operators.random_inputs(input_infos(task), seed)
    results = run(task, replay(task.program, json.loads(steps)), arch, inputs)
    half_unit = float(ml_dtypes.finfo(spec["dtype"]).eps) / 2
    for name, wanted in expected(inputs).items():
        assert results[name].dtype == spec["dtype"]
        slack = 2e-5 * max(np.abs(wanted).max(), 1)
        np.testing.assert_allclose(results[name].astype(float), wanted, half_unit, slack)


@pytest.mark.parametrize("seed", SEEDS)
def test_halves_are_rounded_once(seed):
    check_half(seed, RUNNABLE[:3], run_program if seed % 6 == 0 else run_library)


@needs_emulator
@pytest.mark.parametrize("seed", SEEDS[::10])
def test_halves_on_neon(seed):
    def run(*case):
        return run_program(*case, flags=["-static"], emulator=["qemu-aarch64"])

    check_half(seed, [ARCHITECTURES["aarch64"]], run)
