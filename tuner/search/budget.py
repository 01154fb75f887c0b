"""Decides which of a model's tasks gets the next trials: the one that should save most time."""

from collections.abc import Sequence
from dataclasses import dataclass

_HEADROOM = (0.08, 0.5)
"""The least and the greatest share of its time that a task is expected to shed."""
_PATIENCE = 8
_TRIAL_MS = 400
_RUNS_PER_TRIAL = 6


@dataclass(frozen=True)
class Standing:
    count: int
    flops: float
    default_ms: float
    best_ms: float
    trials: int


def most_promising(tasks: Sequence[Standing]) -> int:
    """Its position. Gains shrink with each trial, so every task that matters gets its turn."""
    peak = max(task.flops / task.best_ms for task in tasks) or 1

    def gain_per_ms(task: Standing) -> float:
        behind_the_best = 1 - task.flops / task.best_ms / peak
        # Where the default lost by much, the estimate is poor and more is likely to be found.
        won_so_far = 1 - task.best_ms / task.default_ms
        headroom = min(max(behind_the_best, won_so_far, _HEADROOM[0]), _HEADROOM[1])
        gain = task.count * task.best_ms * headroom / (task.trials + _PATIENCE)
        return gain / (_TRIAL_MS + _RUNS_PER_TRIAL * task.best_ms)

    return max(range(len(tasks)), key=lambda at: gain_per_ms(tasks[at]))
