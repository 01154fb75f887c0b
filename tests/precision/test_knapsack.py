"""The search, on made-up layers whose times and errors are known."""

import itertools
import math

import pytest

from tuner.base.precision import Precision
from tuner.precision.knapsack import Judges, Search, feared_error

FULL, HALF, BYTES = Precision.FLOAT32, Precision.BFLOAT16, Precision.INT8
SIZES = [8, 1, 4, 1, 6, 2]
SENSITIVITIES = [1, 9, 1, 1, 5, 30]
COSTS = [{FULL: size, HALF: size / 2, BYTES: size / 4} for size in SIZES]


def error(mix):
    rounding = {FULL: 0, HALF: 0.001, BYTES: 0.01, Precision.INT8_SMOOTH: 0.01}
    return math.hypot(*(rounding[p] * own for p, own in zip(mix, SENSITIVITIES, strict=True)))


def search(tolerance, aside=error, costs=COSTS, shares=(1,)):
    def seen(mix):
        return [share * error(mix) for share in shares]

    judges = Judges(lambda at, mix: [seen(mix)[at]], seen, lambda mix: [aside(mix)], lambda _: [])
    return Search(costs, ["layer"] * len(costs), judges, tolerance, 100)


@pytest.mark.parametrize("tolerance", [0.005, 0.02, 0.05, 0.1, 0.5])
def test_it_comes_close_to_the_best_of_all_mixes(tolerance):
    own = search(tolerance)
    found, every = next(own.mixes()), itertools.product(COSTS[0], repeat=len(COSTS))
    assert error(found) <= tolerance
    assert own.ms(found) <= 1.15 * min(own.ms(m) for m in every if error(m) <= 0.85 * tolerance)


def test_samples_that_are_kept_aside_can_veto():
    found = next(search(0.1, aside=lambda mix: 3 * error(mix)).mixes())
    assert 0 < 3 * error(found) <= 0.1


@pytest.mark.parametrize(
    ("errors", "least", "most"),
    [
        ([1, 1, 1], 1.17, 1.18),
        ([0.001, 0.95, 0.95, 1], 1.17, 1.18),
        ([0.4, 0.5, 0.6, 0.7, 1], 2, 2.5),
        ([0.4, 0.5, 0.6, 0.8, 0.9, 0.95, 1], 2.5, 3),
        ([1e-9, 1e-9, 1], 3, 3),
        ([0, 0, 1], 3, 3),
        ([0, 0], 0, 0),
        ([1, math.inf], math.inf, math.inf),
    ],
)
def test_the_more_the_samples_differ_the_more_is_feared_of_others(errors, least, most):
    assert least <= feared_error(errors) <= most


def test_samples_that_differ_much_leave_room_for_a_worse_one():
    alike, varied = (next(search(0.1, shares=s).mixes()) for s in ([1, 1, 1], [0.3, 0.5, 1]))
    assert 2.5 * error(varied) <= 0.1 < 2.5 * error(alike)


def test_layers_are_judged_on_the_sample_that_suffers_most():
    def seen(mix):
        return [0.01 * mix.count(BYTES) ** 0.5, error(mix)]

    judges = Judges(lambda at, mix: [seen(mix)[at]], seen, seen, lambda _: [])
    found = next(Search([COSTS[1]] * 6, ["layer"] * 6, judges, 0.1, 100).mixes())
    assert [own == BYTES for own in found] == [own == 1 for own in SENSITIVITIES]


@pytest.mark.parametrize(("first_ms", "first"), [(1, HALF), (40, BYTES)])
def test_faint_inputs_are_provided_for_only_if_that_is_cheap(first_ms, first):
    def errors(mix):
        """On a sample, and on a faint one, for which the first layer's bytes are too coarse."""
        usual = 0.01 * mix.count(BYTES) ** 0.5
        return [usual, usual + (mix[0] == BYTES)]

    costs = [{FULL: ms, HALF: ms / 2, BYTES: ms / 4} for ms in (first_ms, 20, 20)]
    seen, faint = (lambda mix, at=at: [errors(mix)[at]] for at in (0, 1))
    judges = Judges(lambda at, mix: [errors(mix)[at]], seen, seen, faint)
    assert next(Search(costs, "abc", judges, 0.05, 100).mixes()) == (first, BYTES, BYTES)


def test_the_last_resort_is_float32():
    assert list(search(0.1, aside=lambda _: math.inf).mixes()) == [(FULL,) * len(COSTS)]


def test_what_is_no_faster_is_not_rounded():
    costs = [COSTS[0] | {HALF: 8, BYTES: 9}, *COSTS[1:]]
    assert next(search(0.9, costs=costs).mixes()) == (FULL, *[BYTES] * 5)


def test_smoothing_may_be_timed_as_a_gain_where_plain_bytes_are_not():
    costs = [{FULL: 8, BYTES: 8, Precision.INT8_SMOOTH: 4}, *COSTS[1:]]
    assert error(next(search(0.02, costs=costs).mixes())) <= 0.02
