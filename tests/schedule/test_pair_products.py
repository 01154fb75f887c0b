import random
import re
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support.kernels import input_infos, load_plan, run_loaded, run_program
from tests.support.models import model, relative_error
from tests.support.operators import random_inputs
from tests.support.records import record_of, write_log
from tests.support.schedules import RUNNABLE
from tests.support.sized import assert_runs
from tuner.base.errors import ScheduleError
from tuner.compiling.workbench import Workbench, plain
from tuner.frontends.catalogue.workload import operator_task
from tuner.measure.device import CandidateError, LocalDevice
from tuner.schedule.trace import replay
from tuner.search.space import ALGORITHM, Space
from tuner.system import host
from tuner.targets.backend import backend_for
from tuner.targets.cpu.architectures import ARCHITECTURES, Adders
from tuner.targets.cpu.codegen.toolchain import build_library
from tuner.targets.target import host_target

M, K, N = 27, 200, 70
DENSE = {"op": "dense", "m": M, "k": K, "n": N}
LARGE = {"op": "dense", "m": 96, "k": 384, "n": 384}
PAIRED = {ALGORITHM: "paired"}
WITH_ADDERS = [replace(arch, adders=Adders.OWN) for arch in RUNNABLE]
ZEN = "cpu:x86-64-v4-zen"


def paired(task, arch, rng=None, threads=2):
    space = Space(task.program, backend_for(arch), threads)
    candidate = space.candidate(PAIRED, rng)
    assert candidate.algorithm == "paired"
    return candidate, space.trace(candidate)


@cache
def dense_library():
    """The weights are passed to each run, so one build serves all."""
    task, arch = operator_task(DENSE), WITH_ADDERS[0]
    plan = backend_for(arch).plan_alone(task, paired(task, arch)[1].tree, frozenset())
    return task, load_plan(plan, arch, [])


def dense(x, weight):
    task, library = dense_library()
    arrays = [np.ascontiguousarray(own, np.float32) for own in (x, weight)]
    return run_loaded(task, library, arrays)["out"]


def usual(seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((M, K), np.float32), rng.standard_normal((N, K), np.float32)


def assert_near_its_terms(x, weight, most=1e-6):
    """Each result, against the sum of its own terms' sizes."""
    x, weight = (own.astype(np.float32).astype(float) for own in (x, weight))
    errors = abs(dense(x, weight) - x @ weight.T)
    assert (errors <= most * (abs(x) @ abs(weight.T))).all()


@pytest.mark.parametrize("seed", range(6))
def test_any_shape_window_and_schedule_stays_within_the_stated_error(seed):
    rng, arch = random.Random(seed), WITH_ADDERS[seed % len(WITH_ADDERS)]
    rows, depth, columns = rng.randint(16, 40), rng.choice([64, 65, 131, 1600]), rng.randint(64, 99)
    taps = 3 if seed % 2 and depth < 1000 else 1
    source = "out[b,i,j] += x[b,2*i+t,k] * weight[j,k,t]"
    shapes = {"x": [2, 2 * rows + 1, depth], "weight": [columns, depth, taps]}
    spec = {"op": "expr", "source": source, "constant": ["weight"]}
    task = operator_task(spec | {"shapes": shapes | {"out": [2, rows, columns]}})
    inputs = random_inputs(input_infos(task), seed)
    inputs["x"] = abs(inputs["x"])
    got = run_program(task, paired(task, arch, rng, rng.choice([1, 2, 16]))[1].tree, arch, inputs)
    x, weight = inputs["x"].astype(float), inputs["weight"]
    expected = sum(x[:, t : t + 2 * rows : 2] @ weight[:, :, t].T for t in range(taps))
    assert relative_error(got["out"], expected) < 1.5e-6


def test_usual_rows_are_paired_and_a_spiky_rows_neighbours_are_not():
    x, weight = usual()
    first = dense(x, weight)
    x[0, 3] = 1e6
    changed = (dense(x, weight) != first).any(axis=1)
    assert changed[1:4].all()
    assert not changed[8:].any()


@pytest.mark.parametrize("seed", range(3))
def test_rows_columns_and_channels_may_have_any_scales(seed):
    (x, weight), rng = usual(seed), np.random.default_rng(seed)
    rows, columns, channels = (10.0 ** rng.integers(-8, 8, n) for n in ((M, 1), (N, 1), K))
    assert_near_its_terms(x * rows, weight * columns)
    assert_near_its_terms(x * channels, weight / channels)
    assert_near_its_terms(x * channels, weight)
    assert_near_its_terms(x, weight * channels)


@pytest.mark.parametrize("size", [1e-30, 1e-20, 1e20, 1e36])
def test_values_may_near_the_ends_of_float32(size):
    x, weight = usual()
    assert_near_its_terms(x * size, weight)
    assert_near_its_terms(x, weight * size)


@pytest.mark.parametrize("size", [1e2, 1e3, 1e4, 1e9])
@pytest.mark.parametrize("count", [1, 2, 40])
def test_outliers_do_not_reach_the_columns_that_ignore_them(size, count):
    x, weight = usual()
    channels = np.arange(count) * 67 % K
    x[:, channels] = size
    weight[::2, channels] = 0
    assert_near_its_terms(x, weight, 2e-5)


def test_selecting_is_exact():
    x, weight = usual()
    x *= 10.0 ** np.random.default_rng(0).integers(-6, 6, x.shape)
    np.testing.assert_array_equal(dense(x, np.eye(N, K)), x[:, :N])
    np.testing.assert_array_equal(dense(np.eye(M, K), weight), weight.T[:M])


def test_zeros_stay_zeros():
    x, weight = usual()
    x[5], weight[9], weight[:, 17] = 0, 0, 0
    x[:, 17] *= 1e30
    assert_near_its_terms(x, weight)


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("side", [0, 1])
def test_what_is_not_finite_reaches_what_it_would_in_plain_sums(bad, side):
    x, weight = sides = usual()
    x[3], x[4, 7], weight[5], weight[6, 7] = 0, 0, 0, 0
    sides[side][2, 7] = bad
    with np.errstate(invalid="ignore"):
        expected = (x[:, None].astype(float) * weight).sum(axis=2)
    np.testing.assert_allclose(dense(x, weight), expected, 0, 1e-4)


@pytest.mark.parametrize("branch", [0, 1])
def test_the_check_sees_both_formulas(monkeypatch, branch):
    task, arch = operator_task(DENSE), WITH_ADDERS[0]
    bench = Workbench(task, arch, 2, task.program.constant_inputs)
    monkeypatch.setenv("TUNER_ONLY_C", "1")
    plan = bench.backend.plan_alone(task, paired(task, arch)[1].tree, bench.fixed)
    source = bench.backend.source_files(plan, bench.problem.launch.prefix, 2)
    [text] = (text for name, text in source.items() if name.endswith(".c"))
    loops = list(re.finditer(r"_safe\w*\)\) \{\s+for .*?< (67);.*?< (67);", text, re.DOTALL))
    faulty = text
    for loop in loops:
        start, end = loop.span(branch + 1)
        faulty = f"{faulty[:start]}66{faulty[end:]}"
    with closing(LocalDevice()) as device:
        device.check(bench.problem, [build_library(text, arch)], 60)
        with pytest.raises(CandidateError, match="differ"):
            device.check(bench.problem, [build_library(faulty, arch)], 60)


@pytest.mark.parametrize(
    ("arch", "is_offered", "is_default"),
    [("x86-64-v4-zen", True, True), ("x86-64-v3", True, False), ("x86-64-v4-bf16", False, False)],
)
def test_it_is_the_default_only_where_adders_are_known_to_be_idle(arch, is_offered, is_default):
    space = Space(operator_task(LARGE).program, backend_for(ARCHITECTURES[arch]), 2)
    assert ("paired" in [own.algorithm for own in space.defaults]) == is_offered
    assert (space.default.algorithm == "paired") == is_default


def test_only_amd_processors_are_taken_for_zen(monkeypatch):
    monkeypatch.setattr(host, "missing_features", lambda _, wanted: sorted(wanted & {"sse4a"}))
    assert host_target().arch.name == "x86-64-v4-bf16"
    assert ARCHITECTURES["x86-64-v4-zen"].missing_features() == []


@pytest.mark.parametrize(
    "change", [{"winograd": False}, {"constant": []}, {"dtype": "float16"}, {"n": 32}, {"m": 1}]
)
def test_other_products_refuse_the_step(change):
    program = operator_task(DENSE | change).program
    with pytest.raises(ScheduleError, match=r"no wide float32 product|switched off"):
        replay(program, [["pair_products", "s0", 8, "s0_p"]])


def test_a_paired_record_applies_only_to_constant_weights_and_without_the_switch():
    task = operator_task(LARGE)
    candidate, trace = paired(task, ARCHITECTURES["x86-64-v4-zen"])
    log = write_log(record_of(task, candidate.decisions, plain(trace.steps), f"{ZEN}:z"))
    fixed, seen = {"weight": np.ones((384, 384), np.float32)}, []
    for options in ({"constants": fixed}, {}, {"constants": fixed, "winograd": False}):
        (module := tuner.compile(LARGE, log=log, strict=True, **options)).save("module")
        seen.append((module.kernels[0].status, "_pairs" in Path("module/dense.c").read_text()))
    assert seen == [("tuned", True), ("default", False), ("default", False)]


def test_a_direct_record_applies_with_the_switch_too():
    task = operator_task(DENSE)
    space = Space(task.program, backend_for(host_target().arch), 2)
    direct = space.candidate({ALGORITHM: "direct"})
    steps = space.trace(direct).steps
    log = write_log(record_of(task, direct.decisions, steps, host_target().name))
    assert tuner.compile(DENSE, log=log, winograd=False).kernels[0].status == "tuned"


def test_free_rows_run_at_every_size():
    text = "(float[b,m,384] x) => (float[b,m,384] y) { t = MatMul(x, w)\n y = Relu(t) }"
    sizes = [(0, 3), (1, 1), (1, 7), (2, 8), (3, 43), (1, 700)]
    module = assert_runs(model(text, w=(384, 384)), *({"b": b, "m": m} for b, m in sizes))
    module.save("module")
    is_zen = host_target().arch.adders == Adders.OWN
    assert ("_pairs" in Path("module/model.c").read_text()) == is_zen
