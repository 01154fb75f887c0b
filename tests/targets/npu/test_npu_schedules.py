"""Random layers, on random accelerators and in random tiles, against the harness's reference."""

import os
import random
from contextlib import closing
from dataclasses import replace

import pytest

from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.workload import operator_task
from tuner.measure.device import CandidateError, LocalDevice
from tuner.targets.npu.architectures import Config, Npu
from tuner.targets.npu.isa import Token
from tuner.targets.npu.lower import instructions
from tuner.targets.target import host_target

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:6").split(":")))
CONV = {"op": "conv2d", "n": 1, "c": 64, "h": 14, "w": 14, "k": 64, "kernel": 3, "pad": 1}
CONV["dtype"] = "int8"


@pytest.fixture(scope="module")
def device():
    with closing(LocalDevice("npu")) as own:
        yield own


def bench_for(spec, config=None):
    task = operator_task(spec)
    arch = Npu(host_target().arch, config or Config())
    return Workbench(task, arch, 1, task.program.constant_inputs)


def draw_layer(rng, seed):
    def size(most):
        return rng.choice([1, 16, 32, *(rng.randint(2, most) for _ in range(5))])

    k, columns = max(size(rng.choice([6, 90])), 2), max(size(70), 2)
    spec = [
        {
            "op": "conv2d",
            "n": rng.randint(1, 2),
            "c": rng.choice([1, k, k]),
            "h": 4 + size(9),
            "w": 4 + size(12),
        }
        | {"k": columns, "kernel": rng.choice([2, 3, [1, 3]]), "stride": rng.randint(1, 2)}
        | {"pad": rng.randint(0, 2), "dilation": rng.randint(1, 2), "bias": rng.random() < 0.5},
        {"op": "dense", "m": size(200), "k": k, "n": columns, "bias": rng.random() < 0.5},
        {"op": "matmul", "m": size(50), "k": k, "n": columns, "batch": rng.choice([1, 3])},
    ][seed % 3]
    spec |= {key: rng.choice(["int8", "uint8"]) for key in ("dtype", "weight_dtype")}
    spec |= {"x_zero_point": rng.choice([0, 7]), "weight_zero_point": rng.choice([0, 0, 3])}
    return spec | {"out_dtype": rng.choice(["int32", "int32", "float32"])}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_schedules_are_right(device, seed):
    rng = random.Random(seed)
    small = Config(input_kib=1, weight_kib=16, accumulator_kib=2)
    config = rng.choice([Config(), small, replace(small, block=8), replace(small, block=32)])
    bench = bench_for(draw_layer(rng, seed), config)
    schedules = [bench.space.trace(bench.space.candidate({}, rng)).steps for _ in range(2)]
    binaries = bench.build(schedules)
    assert [own for own in binaries if isinstance(own, CandidateError)] == []
    assert all("GEMM" in bench.source(steps) for steps in schedules)
    device.check(bench.problem, binaries, 60)


def test_integer_steps_after_the_sums_run_on_the_alu(device):
    source = "s[i,j] += int32(x[i,k]) * int32(w[j,k])\n"
    source += "out[i,j] = int8(min(max((s[i,j] * 3 - 5) // 2048, -100), 127))"
    shapes = {"x": [21, 40], "w": [19, 40]}
    bench = bench_for({"op": "expr", "source": source, "shapes": shapes, "dtype": "int8"})
    text = bench.source(bench.default_steps)
    for word in ("ALU MULTIPLY", "ALU ADD", "ALU SHIFT", "ALU MAX", "ALU MIN", "narrow=1"):
        assert word in text
    device.check(bench.problem, bench.build([bench.default_steps]), 60)


def test_a_layer_with_few_channels_is_unfolded_to_fill_the_blocks(device):
    bench = bench_for(CONV | {"c": 3, "kernel": 5, "stride": 2, "x_zero_point": 9})
    direct, unfolded = bench.space.defaults
    assert bench.space.default.algorithm == unfolded.algorithm
    binaries = bench.build([bench.space.trace(own).steps for own in (direct, unfolded)])
    slow, fast = device.time(bench.problem, binaries, 60, 1, 10)
    assert fast[0] < slow[0] / 1.5


def test_overlap_hides_transfers_and_the_estimate_knows(device):
    bench = bench_for(CONV)
    default = bench.space.default
    [overlap] = (name for name in default.decisions if name.endswith(".overlap"))
    serial = bench.space.candidate({**default.decisions, overlap: "none"})
    binaries = bench.build([bench.space.trace(own).steps for own in (default, serial)])
    fast, slow = device.time(bench.problem, binaries, 60, 3, 10)
    assert len(set(fast)) == 1
    multiplying_ms = 14 * 14 * 9 * (64 // 16) ** 2 / 100e3
    assert multiplying_ms < fast[0] < min(multiplying_ms / 0.75, slow[0] / 1.05)
    assert default.log_estimate < serial.log_estimate


def test_a_record_for_larger_scratchpads_is_refused():
    [error] = bench_for(CONV, Config(weight_kib=4)).build([bench_for(CONV).default_steps])
    assert "the scratchpad has" in str(error)


def test_a_trial_whose_stream_lacks_tokens_fails_with_the_reason(device, monkeypatch):
    def without_tokens(uses, right=instructions.with_tokens):
        return [replace(own, tokens=Token(0)) for own in right(uses)]

    monkeypatch.setattr(instructions, "with_tokens", without_tokens)
    bench = bench_for(CONV)
    with pytest.raises(CandidateError, match=r"rejected .*: instruction \d+ lacks a token"):
        device.check(bench.problem, bench.build([bench.default_steps]), 60)
