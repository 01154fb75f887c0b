"""The figures that the dashboard derives."""

import pytest

from api.dashboard import units
from tuner.frontends.catalogue.workload import operator_task
from tuner.store.progress import Point
from tuner.store.tables import JobTaskRow, RooflineRow
from tuner.targets.target import parse_target
from tuner.tuning import curves
from tuner.tuning.bounds import bound_of

TASKS = [
    JobTaskRow(id=1, name="once", count=1, default_ms=10),
    JobTaskRow(id=2, name="thrice", count=3, default_ms=2),
]


def points(*trials):
    return [Point(at, task, at, *figures) for at, (task, *figures) in enumerate(trials)]


def test_a_dot_is_the_whole_time_with_the_other_tasks_best():
    found = curves.curves(TASKS, points((1, 1, 0), (2, 0.5, 0), (1, 2, 0), (1, 0.9, 0), (2, 1, 0)))
    assert [dot.ms for dot in found.dots] == pytest.approx([16, 13, 23, 12, 15])
    assert [dot.trial for dot in found.best] == [1, 2, 4]


@pytest.mark.parametrize(
    ("count", "best_at", "timed_again_ms", "roofline_ms", "answer"),
    [
        (5, 4, 8, None, "Too early to say"),
        (20, 15, 8, 8, "Probably"),
        (20, 15, 10, 8, "Unlikely"),
        (20, 3, 7, 1, "Unlikely"),
        (20, 3, 8, 8, "No"),
    ],
)
def test_the_outlook_judges_by_the_later_half(count, best_at, timed_again_ms, roofline_ms, answer):
    trials = points(*((1, 0.8 if at == best_at else 1, 0) for at in range(count)))
    found = curves.curves(TASKS[:1], trials)
    assert curves.outlook(found, timed_again_ms, count, 1, roofline_ms).answer == answer


def test_rank_correlation_stays_within_tasks_and_shares_tied_ranks():
    backwards = [(task, 1 / n, 100 * task + n) for task in (1, 2) for n in range(1, 6)]
    assert curves.rank_correlation(points(*backwards)) == pytest.approx(-1)
    tied = zip([1] * 5, [1, 2, 3, 4, 5], [5, 6, 7, 8, 7], strict=True)
    assert curves.rank_correlation(points(*tied)) == pytest.approx(0.8208, abs=1e-4)
    assert curves.rank_correlation(points(*[(1, n, 3) for n in range(1, 9)])) is None


def least_ms(roofline, task):
    return bound_of(roofline, parse_target("cpu:x86-64-v3").arch, task).ms


def test_the_roofline_is_the_longer_of_arithmetic_and_reading():
    roofline = RooflineRow(flops_per_ms=1e8, bytes_per_ms=[[1e4, 1e8], [1e6, 1e7], [1e8, 1e6]])
    square = {"op": "matmul", "m": 1000, "k": 1000, "n": 1000}
    assert least_ms(roofline, operator_task(square)) == 20
    assert least_ms(roofline, operator_task(square | {"dtype": "float64"})) == 40
    assert least_ms(roofline, operator_task(square | {"m": 1})) == pytest.approx(0.4008)


def test_numbers_carry_their_units():
    shown = [units.kernel_time(ms) for ms in (0.0123, 1, 999.2, 12345)]
    shown += [units.duration(seconds) for seconds in (0, 59.7, 61, 3600, 90000)]
    assert [" ".join(text.split()) for text in shown] == [
        *("12.3 µs", "1.00 ms", "999 ms", "12.3 s"),
        *("0 s", "1 min", "1 min 1 s", "1 h", "1 d 1 h"),
    ]
