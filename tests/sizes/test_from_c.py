"""The C interface of modules with free sizes, on random and hostile sizes under the sanitizers."""

import io
import random
import struct
import subprocess
from pathlib import Path

import numpy as np

import tuner
from tests.support.kernels import SANITIZERS
from tests.support.models import assert_matches, model, onnx_runtime
from tests.support.sized import attention_block, feeds_at
from tests.support.stateful import CACHE, WORDS, by_hand, decoder, empty_cache, steps
from tuner.base.abi import MAX_RANK, Status
from tuner.targets.cpu.codegen.toolchain import CODE_FLAGS, compiler_command
from tuner.targets.target import host_target

HOSTILE = (-1, -(2**63), 2**31, 2**63 - 1)


def in_c(module, cases, as_stream=False, resets=()):
    """A case gives each input an array, or only a shape. Returns outputs, or a status and words."""
    module.save("module")
    ports = module.stream() if as_stream else module
    arch, outputs = host_target().arch, ports.outputs.values()
    ranks = ",".join(str(len(tensor.shape)) for tensor in outputs)
    sizes = ",".join(str(np.dtype(tensor.dtype).itemsize) for tensor in outputs)
    flags = [
        *CODE_FLAGS,
        *arch.compiler_flags,
        *SANITIZERS,
        "-Imodule",
        *["-DAS_STREAM"] * as_stream,
    ]
    flags += [f"-DOUTPUT_RANKS={ranks}", f"-DOUTPUT_ELEMENT_BYTES={sizes}"]
    sources = [Path(__file__).with_name("driver.c"), "module/model.c"]
    subprocess.run([*compiler_command(arch), *flags, *sources, "-o", "driver", "-lm"], check=True)
    request = b"".join(
        (b"r" if turn in resets else b".") + b"".join(_encoded(case[n]) for n in ports.inputs)
        for turn, case in enumerate(cases)
    )
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run(
        ["./driver", "module/weights.bin"], input=request, capture_output=True, env=environment
    )
    assert done.returncode == 0, done.stderr.decode()
    answers = io.BytesIO(done.stdout)

    def read(dtype):
        return np.frombuffer(answers.read(*struct.unpack("q", answers.read(8))), dtype)

    for _ in cases:
        if status := read(np.int64)[0]:
            yield Status(status), read(np.uint8).tobytes().decode()
        else:
            pairs = ((t.name, read(np.int64), read(t.dtype)) for t in outputs)
            yield {name: values.reshape(shape) for name, shape, values in pairs}


def _encoded(given):
    shape, data = (given, b"") if isinstance(given, tuple) else (given.shape, given.tobytes())
    return struct.pack(f"{MAX_RANK + 1}q", *shape, *[0] * (MAX_RANK - len(shape)), len(data)) + data


def test_random_sizes_give_the_right_values_or_an_error():
    proto, rng = attention_block(), random.Random(0)
    module = tuner.compile(proto, threads=2)
    sizes = [(rng.randint(0, 3), rng.randint(0, 70)) for _ in range(60)] + [(1, 256), (1, 0)]
    fitting = [feeds_at(module, batch=batch, length=length) for batch, length in sizes]
    unfit = [feeds_at(module, batch=1, length=257), fitting[-1] | {"mask": fitting[-2]["mask"]}]
    for size in HOSTILE:
        unfit += [{"ids": (size, 1), "mask": (size, 1)}, {"ids": (0, 2), "mask": (0, size)}]
    unfit += [
        {"ids": (2**16, 2**16), "mask": (2**16, 2**16)},
        dict.fromkeys(module.inputs, (2**20, 256)),
    ]
    results = list(in_c(module, [*unfit, *fitting]))
    assert [status for status, _ in results[: len(unfit)]] == [Status.BAD_SHAPE] * len(unfit)
    for feeds, result in zip(fitting, results[len(unfit) :], strict=True):
        assert result["y"].shape == (*feeds["ids"].shape, 32)
        if feeds["ids"].size:
            assert_matches(result, onnx_runtime(proto, feeds))


def test_sizes_from_data_cannot_overflow_or_exceed_the_limit():
    proto = model(
        """(int64[3] shape, int64 turns) => (float[] total, float[] y) {
            ones = ConstantOfShape<value=float[1] {1}>(shape)
            y = Loop(turns, "") <body = b (int64 i, bool c) => (bool d, float[] r) {
                d = Identity(c)
                r = Neg(ones)
            }>
            total = ReduceSum<keepdims=0>(y)
        }"""
    )
    wanted = [
        ((2, 3, 5), 4, -120),
        ((2, 0, 5), 4, 0),
        ((2, -3, 5), 1, (Status.BAD_SHAPE, "ConstantOfShape")),
        ((2**40, 2**40, 2**40), 1, (Status.BAD_SHAPE, "too large")),
        ((2**63 - 1, 1, 1), 1, (Status.BAD_SHAPE, "limit of 2,147,483,647 elements")),
        ((1000, 1000, 1000), 1, (Status.NO_MEMORY, "the limit is 64 MiB")),
        ((100, 100, 10), 2**62, (Status.NO_MEMORY, "the limit is 64 MiB")),
        ((1, 1, 1), 3, -3),
    ]
    cases = [{"shape": np.array(shape), "turns": np.array(turns)} for shape, turns, _ in wanted]
    for result, (*_, expected) in zip(in_c(tuner.compile(proto), cases), wanted, strict=True):
        if isinstance(expected, tuple):
            assert result[0] == expected[0]
            assert expected[1] in result[1]
        else:
            assert result["total"] == expected


def test_a_stream_keeps_its_cache_through_failures_until_it_is_reset():
    proto, first, second = decoder(1), steps([3, 1, 1, 30, 1, 70]), steps([2, 1], batch=3)
    module = tuner.compile(proto, carry=CACHE, threads=2)
    ids, mask = first[3].values()
    unfit = [first[3] | {"ids": ids + WORDS}, first[4], {"ids": (2, -1), "mask": mask}]
    cases = [*first[:3], *unfit, *first[3:], *second]
    results = list(in_c(module, cases, as_stream=True, resets=[9]))
    statuses, words = zip(*results[3:6], strict=True)
    assert statuses == (Status.BAD_INDEX, Status.BAD_SHAPE, Status.BAD_SHAPE)
    assert "the stream holds 5 along axis 2 of 'past.0.key'" in words[1]
    wanted = [*by_hand(proto, empty_cache(2, 1), first), *by_hand(proto, empty_cache(3, 1), second)]
    for result, expected in zip(results[:3] + results[6:], wanted, strict=True):
        assert_matches(result, expected)


def test_states_outlast_a_lack_of_memory_and_pass_through_plain_runs():
    proto = model(
        """(int64[3] shape, float[2, n, 256] past, float[1] count)
            => (float[] total, float[] present, float[1] next) {
            ones = ConstantOfShape<value=float[1] {1}>(shape)
            new = Mul(ones, count)
            present = Concat<axis=1>(past, new)
            total = ReduceMax<keepdims=0>(present, axes)
            next = Add(count, one)
        }""",
        axes=np.array([0, 2]),
        one=np.float32(1),
    )
    module = tuner.compile(proto, carry={"present": "past", "next": "count"})
    lengths = [2, 3000, 40_000, 0, 3000, 1]
    cases = [{"shape": np.array([2, length, 256])} for length in lengths]
    results = list(in_c(module, cases, as_stream=True))
    assert results[2][0] == Status.NO_MEMORY
    np.testing.assert_array_equal(results[-1]["total"], np.repeat(range(5), [2, 3000, 0, 3000, 1]))
    past = np.random.default_rng(0).normal(size=(2, 5, 256)).astype("f4")
    feeds = cases[0] | {"past": past, "count": np.ones(1, "f4")}
    for result in in_c(module, [feeds] * 2):
        assert_matches(result, onnx_runtime(proto, feeds))
