"""Products by `mma.sync`: in the stand-in's emulation of it, and through NVIDIA's compiler."""

import random
import re
from contextlib import closing

import pytest
from cuda.bindings import nvrtc

from tuner.base.errors import ScheduleError
from tuner.cli.arguments import parse_workload
from tuner.compiling.workbench import Workbench, plain
from tuner.frontends.catalogue.workload import operator_task
from tuner.measure.device import CandidateError, LocalDevice
from tuner.search.space import ALGORITHM
from tuner.search.strategy import Knowledge, Proposals
from tuner.targets.gpu import estimate
from tuner.targets.gpu.codegen.cuda import build_cubin
from tuner.targets.gpu.intrinsics import WarpIntrinsic
from tuner.targets.target import parse_target

HALF = "dense m=37 k=150 n=41 dtype=float16 bias=true"
ZEROS = "x_zero_point=7 weight_zero_point=2"
F16, BF16 = "m16n8k16.row.col.f32.f16.f16.f32", "m16n8k16.row.col.f32.bf16.bf16.f32"
S8_S8, U8_S8, S8_U8 = (f"m16n8k32.row.col.s32.{own}.s32" for own in ("s8.s8", "u8.s8", "s8.u8"))
EACH_INSTRUCTION = {
    HALF: F16,
    "matmul m=33 k=77 n=19 dtype=bfloat16": BF16,
    "dense m=20 k=100 n=36 dtype=int8": S8_S8,
    "matmul m=70 k=64 n=40 dtype=uint8": U8_S8,
    "dense m=18 k=64 n=24 dtype=int8 weight_dtype=uint8": S8_U8,
}
OTHER_LAYERS = {
    "matmul batch=3 m=5 k=1030 n=6 dtype=float16": F16,
    "dense m=rows k=64 n=40 dtype=float16": F16,
    "matmul m=40 k=terms n=24 dtype=float16": F16,
    "conv2d n=2 c=3 h=12 w=9 k=8 kernel=5 stride=2 pad=2 dtype=bfloat16 activation=relu": BF16,
    f"conv2d n=1 c=16 h=6 w=7 k=24 kernel=3 pad=1 dtype=uint8 {ZEROS}": S8_S8,
}


def workbench(words, target="cuda:sm_90"):
    task = operator_task(parse_workload(words.split()))
    return Workbench(task, parse_target(target).arch, 1, task.program.constant_inputs)


def by_warps(bench, rng=None):
    usual = bench.space.defaults[-1]
    drawn = {name: rng.choice(own) for name, own in usual.options.items()} if rng else {}
    candidate = bench.space.candidate(usual.decisions | drawn | {ALGORITHM: "mma"})
    assert candidate.algorithm == "mma"
    return plain(bench.space.trace(candidate).steps)


def instructions(text):
    return set(re.findall(r"mma\.sync\.aligned\.(\S+)", text))


def check(bench, *schedules):
    with closing(LocalDevice("cuda")) as device:
        device.check(bench.problem, bench.build(list(schedules)), 60)


def ptx_of(source, arch):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"module.cu", 0, [], [])
    flags = [f"--gpu-architecture={arch.replace('sm', 'compute')}".encode(), b"--no-cache"]
    assert not nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0]
    nvrtc.nvrtcGetPTX(program, text := bytearray(nvrtc.nvrtcGetPTXSize(program)[1]))
    nvrtc.nvrtcDestroyProgram(program)
    return text.decode()


@pytest.mark.parametrize(("words", "instruction"), (EACH_INSTRUCTION | OTHER_LAYERS).items())
def test_the_emulated_instruction_gives_right_values(stand_in, words, instruction):
    bench = workbench(words)
    schedules = [by_warps(bench, random.Random(words))] + [by_warps(bench)] * (words == HALF)
    for source in map(bench.source, schedules):
        assert instructions(source) == {instruction}
        assert "tt_dot" not in source
    check(bench, *schedules)


def test_the_emulation_notices_registers_in_another_order(stand_in, monkeypatch):
    right = WarpIntrinsic.definition.fget
    wrong = property(lambda own: right(own).replace("%5,%6", "%6,%5"))
    monkeypatch.setattr(WarpIntrinsic, "definition", wrong)
    bench = workbench(HALF)
    with pytest.raises(CandidateError, match="elements differ"):
        check(bench, by_warps(bench))


def test_lanes_in_another_arrangement_sum_the_words_themselves(stand_in):
    bench = workbench(HALF)
    steps = by_warps(bench)
    for step in steps:
        if step[0] == "reorder" and "a0.3" in (order := step[2]):
            rows = order.index("a0.3" if "a0.4" in order else "a0.2")
            order[rows : rows + 2] = order[rows + 1], order[rows]
    source = bench.source(steps)
    assert "tt_dot_f16" in source
    assert not instructions(source)
    check(bench, steps)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_nvrtc_compiles_each_instruction(arch):
    for words, instruction in EACH_INSTRUCTION.items():
        bench = workbench(words, f"cuda:{arch}")
        source = bench.source(by_warps(bench))
        code, log = build_cubin(source, bench.arch)
        assert code.startswith(b"\x7fELF")
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}
        assert instructions(ptx_of(source, arch)) == {instruction}


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_it_is_rated_behind_the_default_and_never_becomes_it(dtype, monkeypatch):
    words = f"dense m=4096 k=4096 n=4096 dtype={dtype}"
    direct, mma = workbench(words, "cuda:sm_80").space.defaults
    assert mma.log_estimate > direct.log_estimate
    monkeypatch.setattr(estimate, "_DOUBT", 1)
    space = workbench(words, "cuda:sm_80").space
    assert space.defaults[1].log_estimate < space.default.log_estimate
    assert space.default.algorithm == "direct"


@pytest.mark.parametrize(
    ("words", "target"),
    [
        (HALF, "cuda:sm_75"),
        (HALF, "opencl:gpu"),
        ("dense m=64 k=64 n=64", "cuda:sm_90"),
        ("dense m=1 k=256 n=64 dtype=float16", "cuda:sm_90"),
    ],
)
def test_it_is_not_offered_where_it_does_not_fit(words, target):
    assert [own.algorithm for own in workbench(words, target).space.defaults] == ["direct"]


def test_a_processor_refuses_words_of_float16():
    with pytest.raises(ScheduleError, match="another kind of target"):
        workbench(HALF, "cpu:x86-64-v3").source([["tensorize", "s0", "r0", "dot_f16", 1, "s0_w"]])


def test_tuning_tries_it_straight_after_the_default():
    space = workbench(HALF).space
    proposals = Proposals(space, Knowledge(trials=()), seed=0, skip=[space.default.key])
    assert next(iter(proposals)).algorithm == "mma"
