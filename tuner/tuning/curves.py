"""A job's trials as curves, and what those say about tuning on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.schema.job import Outlook
from tuner.store.progress import Point
from tuner.store.tables import JobTaskRow

_FEWEST_TO_RANK = 5
_FEWEST_TO_JUDGE = 16
_NOISE = 0.03
"""The fastest of many timings of equal kernels is about this much faster than the others."""
_NEAR_THE_ROOFLINE = 0.9


@dataclass(frozen=True)
class Dot:
    trial: int
    """Counted from one, through the whole job."""
    ms: float
    task: str


@dataclass(frozen=True)
class Curves:
    """A dot's time is all the tasks' together: its own trial's, and the others' best till then."""

    default_ms: float
    dots: list[Dot]
    best: list[Dot]

    def best_ms(self, by_trial: float) -> float:
        return min((dot.ms for dot in self.best if dot.trial <= by_trial), default=self.default_ms)


def curves(tasks: Sequence[JobTaskRow], points: Sequence[Point]) -> Curves:
    """`points` must hold every leader."""
    weights = {task.id: task.count * (task.default_ms or 0) for task in tasks}
    names, standing = {task.id: task.name for task in tasks}, dict.fromkeys(weights, 1.0)
    found = Curves(total_ms := sum(weights.values()), [], [])
    for point in sorted(set(points)):
        change = point.relative - standing[point.task_id]
        dot = Dot(
            point.position + 1, total_ms + weights[point.task_id] * change, names[point.task_id]
        )
        found.dots.append(dot)
        if change < 0 or not found.best:
            found.best.append(dot)
            total_ms, standing[point.task_id] = dot.ms, point.relative
    return found


def outlook(
    found: Curves, best_ms: float, trials: int, tasks: int, roofline_ms: float | None
) -> Outlook:
    """Would more time pay? A gain that `best_ms` does not confirm was luck."""
    if not found.dots or trials < _FEWEST_TO_JUDGE + 2 * (tasks - 1):
        return Outlook(
            answer="Too early to say", reason="There are too few trials to show a trend."
        )
    halfway = (found.dots[0].trial + max(found.dots[-1].trial, trials)) / 2
    gain = max(1 - max(best_ms, found.best[-1].ms) / found.best_ms(halfway), 0)
    trend = f"The later half of the trials cut the time by {gain:.1%}"
    if gain >= _NOISE:
        return Outlook(answer="Probably", reason=f"{trend}.")
    if roofline_ms and roofline_ms / best_ms >= _NEAR_THE_ROOFLINE:
        return Outlook(answer="No", reason=f"{trend}, and it is close to the roofline.")
    return Outlook(answer="Unlikely", reason=f"{trend}.")


def rank_correlation(points: Sequence[Point]) -> float | None:
    """Spearman's, within each task, weighted by trials. Ranking tasks by size would be no feat."""
    by_task: dict[int, list[Point]] = defaultdict(list)
    for point in points:
        by_task[point.task_id].append(point)
    scores, weights = [], []
    for own in by_task.values():
        predicted = _ranks([point.predicted_ms for point in own])
        measured = _ranks([point.relative for point in own])
        if len(own) >= _FEWEST_TO_RANK and predicted.std() and measured.std():
            scores.append(np.corrcoef(predicted, measured)[0, 1])
            weights.append(len(own))
    return float(np.average(scores, weights=weights)) if scores else None


def _ranks(values: Sequence[float]) -> NDArray[np.float64]:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(np.cumsum(counts) - (counts - 1) / 2, np.float64)[places]
