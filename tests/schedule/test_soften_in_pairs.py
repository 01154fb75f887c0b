"""Attention whose products are summed in pairs is as exact as the plain one, whatever the data."""

import json
import random
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tuner
from tests.support.kernels import SANITIZERS, load_plan, run_loaded, run_sized_program
from tests.support.records import record_of, write_log
from tests.support.schedules import RUNNABLE
from tuner.base.errors import ScheduleError
from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.workload import operator_task, operator_tasks
from tuner.measure.device import CandidateError, LocalDevice
from tuner.schedule import pairing, soften_in_pairs
from tuner.schedule.trace import replay
from tuner.search.space import ALGORITHM, Space
from tuner.targets.backend import backend_for
from tuner.targets.cpu.architectures import ARCHITECTURES, Adders

QUERIES, KEYS, DEPTH = 520, 1100, 20
SPEC = {"op": "attention", "heads": 1, "queries": QUERIES, "keys": KEYS, "depth": DEPTH}
PAIRED = "paired_blocks96x384"
WITH_ADDERS = [replace(arch, adders=Adders.OWN) for arch in RUNNABLE[:4]]


def trace_of(program, arch, algorithm=PAIRED, rng=None):
    space = Space(program, backend_for(arch), 2)
    candidate = space.candidate({ALGORITHM: algorithm}, rng)
    assert candidate.algorithm == algorithm
    return space.trace(candidate)


@cache
def library(algorithm):
    task, arch = operator_task(SPEC), WITH_ADDERS[0]
    tree = trace_of(task.program, arch, algorithm).tree
    return task, load_plan(backend_for(arch).plan_alone(task, tree, frozenset()), arch, [])


def attention(*arrays, algorithm=PAIRED):
    given = [np.ascontiguousarray(own, np.float32) for own in arrays]
    [result] = run_loaded(*library(algorithm), given).values()
    return result.reshape(QUERIES, DEPTH)


def exact(*arrays):
    q, k, v = (own.astype(np.float32).astype(float) for own in arrays)
    scores = q @ np.swapaxes(k, -1, -2) / q.shape[-1] ** 0.5
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True) @ v


def usual():
    rng = np.random.default_rng(0)
    return [rng.standard_normal((rows, DEPTH)) for rows in (QUERIES, KEYS, KEYS)]


def assert_as_exact_as_plain_sums(*arrays):
    """Against the terms' sizes in each row and column, so that no large one hides a small one."""
    wanted, sizes = exact(*arrays), exact(*arrays[:2], abs(arrays[2]))
    ours, theirs = (attention(*arrays, algorithm=own) - wanted for own in (PAIRED, "blocks96x384"))
    for axis in (0, 1):
        error, usual_error, size = (np.linalg.norm(x, axis=axis) for x in (ours, theirs, sizes))
        assert (error <= 4 * usual_error + 2e-6 * size).all()
        assert (error <= 1e-3 * size).all()


@pytest.mark.parametrize("sharpness", [0, 0.1, 1, 3, 100])
@pytest.mark.parametrize("mean", [0, 5])
def test_flat_and_sharp_weights(sharpness, mean):
    q, k, v = usual()
    assert_as_exact_as_plain_sums(q * sharpness, k + mean, v + mean)


@pytest.mark.parametrize("sharpness", [1, 4.5, 8])
def test_each_result_is_exact_beside_the_greatest_value_of_its_column(sharpness):
    q, k, v = usual()
    error = attention(q * sharpness, k, v) - exact(q * sharpness, k, v)
    assert (abs(error) <= 1e-5 * abs(v).max(axis=0)).all()


@pytest.mark.parametrize("reach", [3, 25])
def test_columns_may_have_any_scales(reach):
    (q, k, v), scales = usual(), np.logspace(-reach, reach, DEPTH)
    assert_as_exact_as_plain_sums(q / scales, k * scales, v * scales)


def test_a_mask_that_is_written_into_a_column_costs_no_digits():
    q, k, v = usual()
    q[:, 0], k[:, 0] = -1e6, np.arange(KEYS) % 2
    v[1::2, :3] *= 1e6
    assert_as_exact_as_plain_sums(q, k, v)


def test_a_key_with_tiny_values_keeps_its_digits():
    q, k, v = usual()
    q[:, 0], k[7, 0], v[7] = 6, 20, v[7] * 1e-6
    assert_as_exact_as_plain_sums(q, k, v)


def test_zeros_stay_zeros():
    q, k, v = usual()
    k[:, 2] = v[:, 3] = 0
    assert not attention(q, k, v)[:, 3].any()
    assert_as_exact_as_plain_sums(q, k, v)


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("side", range(3))
def test_what_is_not_finite_reaches_what_it_would_in_plain_sums(bad, side):
    arrays = usual()
    arrays[side][6, 1] = bad
    wanted = attention(*arrays, algorithm="blocks96x384")
    assert not np.isfinite(wanted).all()
    np.testing.assert_allclose(attention(*arrays), wanted, 1e-4, 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_any_sizes_and_schedule(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    depth, arch = (5, 18, 64)[seed], WITH_ADDERS[seed % len(WITH_ADDERS)]
    free = {"queries": "s", "keys": "t", "heads": 4, "key_heads": 2, "depth": depth}
    free["sample_shapes"] = [{"q": [1, 4, QUERIES, depth], "k": [1, 2, KEYS, depth]}]
    program = operator_tasks(SPEC | free).as_tuned.calls[-1].task.program
    tree = replay(program, json.loads(json.dumps(trace_of(program, arch, rng=rng).steps)))
    cases = []
    for queries, keys in [(96, 1), (96, 2), (115, 385), (200, 770), (3, 768)]:
        shapes = [(4, queries, depth), (2, keys, depth), (2, keys, depth)]
        arrays = [numbers.standard_normal(shape, np.float32) for shape in shapes]
        sizes = {own.name: {QUERIES: queries, KEYS: keys}[own.typical] for own in program.symbols}
        cases.append((sizes, arrays))
    results = run_sized_program(tree, arch, cases, [] if seed else SANITIZERS)
    for [got], (_, (q, k, v)) in zip(results, cases, strict=True):
        wanted = exact(q, k.repeat(2, 0), v.repeat(2, 0))
        np.testing.assert_allclose(got, wanted.reshape(-1), 1e-5, 1e-5)


@pytest.mark.parametrize("broken", [None, 1, 2])
def test_the_check_sees_both_formulas(monkeypatch, broken):
    def step_of_terms(*arguments):
        sides = list(pairing.step_of_terms(*arguments).args)
        if broken:
            sides[broken] = pairing.add(sides[broken], sides[broken])
        return pairing.where(*sides)

    monkeypatch.setattr(soften_in_pairs, "step_of_terms", step_of_terms)
    bench = Workbench(
        operator_task(SPEC | {"depth": 24 + 6 * (broken or 0)}), WITH_ADDERS[0], 1, frozenset()
    )
    [binary] = bench.build([bench.steps_of(bench.space.candidate({ALGORITHM: PAIRED}))])
    with closing(LocalDevice()) as device:
        if broken:
            with pytest.raises(CandidateError, match="differ"):
                device.check(bench.problem, [binary], 60)
        else:
            device.check(bench.problem, [binary], 60)


@pytest.mark.parametrize(
    ("arch", "change", "is_default"),
    [
        ("x86-64-v4-zen", {}, True),
        ("x86-64-v4-zen", {"causal": True}, False),
        ("x86-64-v4-zen", {"queries": 96}, False),
        ("x86-64-v4", {}, False),
        ("x86-64-v3", {}, False),
    ],
)
def test_it_is_the_default_only_where_it_gains(arch, change, is_default):
    program = operator_task(SPEC | {"depth": 64, "heads": 4} | change).program
    space = Space(program, backend_for(ARCHITECTURES[arch]), 2)
    assert (space.default.algorithm == PAIRED) == is_default


def test_a_masked_score_refuses_the_step():
    step = trace_of(operator_task(SPEC).program, WITH_ADDERS[0]).steps
    with pytest.raises(ScheduleError, match=r"softmax|multiple"):
        replay(operator_task(SPEC | {"causal": True}).program, step)


def test_the_switch_rules_out_a_paired_record():
    task, arch = operator_task(SPEC), ARCHITECTURES["x86-64-v4-zen"]
    record = record_of(task, {}, trace_of(task.program, arch).steps, "cpu:x86-64-v4-zen:z")
    options = {"log": write_log(record), "target": "cpu:x86-64-v4-zen"}
    assert tuner.compile(SPEC, **options).kernels[0].status == "tuned"
    [kernel] = tuner.compile(SPEC, winograd=False, **options).kernels
    assert kernel.status == "default"
    assert "Winograd" in kernel.reason
