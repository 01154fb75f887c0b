"""Sizes a job's next batch from its budget."""

import math
from collections.abc import Mapping, Sequence

from tuner.search.budget import Standing, most_promising
from tuner.store.tables import JobRow, JobTaskRow
from tuner.store.turns import Pace
from tuner.tuning.proposing import BATCH
from tuner.tuning.sampling import seconds_for

_LARGEST_BATCH = 128
_LARGEST_LOCAL_BATCH = 32
_MANY_A_TURN = 4
_FINAL_SHARE = 0.06
_FINAL_ROUND_S = (0.05, 1.0, 6.0)
"""The shortest, the usual and the longest."""
_MODEL_ROUND_S = (1.0, 3.0, 30.0)
_MODEL_TIMING_SHARE = 0.03
_MODEL_BUILDING_SHARE = 0.08
_MODEL_FINALISTS = 4


def final_round_s(job: JobRow) -> float:
    shortest, usual, longest = _FINAL_ROUND_S
    if job.time_s is None:
        return usual
    return min(max(job.time_s * _FINAL_SHARE / len(job.tasks), shortest), longest)


def model_round_s(job: JobRow) -> float:
    """How long a model's last round spends timing."""
    shortest, usual, longest = _MODEL_ROUND_S
    return min(max(job.time_s * _MODEL_TIMING_SHARE, shortest), longest) if job.time_s else usual


def model_finalists(job: JobRow) -> int:
    """How many of each task's trials a model's last round builds again."""
    affordable = (job.time_s or math.inf) * _MODEL_BUILDING_SHARE / max(_column_s(job), 1e-3)
    return max(int(min(affordable, _MODEL_FINALISTS)), 1)


def _column_s(job: JobRow) -> float:
    """About what building and checking one more kernel for each searched task takes."""
    return trial_s(job) * sum(task.trials_done > 1 for task in job.tasks)


def trial_s(job: JobRow) -> float:
    return max((job.elapsed_s - (job.survey_s or 0)) / max(job.trials_done, 1), 1e-3)


def last_round_s(job: JobRow) -> float:
    """With checking the finalists. Slow kernels need their rounds, whatever share that is."""
    if job.default_ms:
        finalists = model_finalists(job)
        rounds_s = seconds_for(job.default_ms, 1 + finalists) + seconds_for(job.default_ms, 2)
        return max(1.5 * model_round_s(job), rounds_s) + finalists * _column_s(job)
    usual_s = final_round_s(job)
    return sum(
        max(1.3 * usual_s, usual_s + seconds_for(task.default_ms or 0, 2)) for task in job.tasks
    )


def _search_seconds_left(job: JobRow) -> float:
    return math.inf if job.time_s is None else job.time_s - job.elapsed_s - last_round_s(job)


def _trials_left(job: JobRow) -> float:
    return (job.trials or math.inf) - job.trials_done


def is_spent(job: JobRow) -> bool:
    return _trials_left(job) < 1 or _search_seconds_left(job) < 0


def pace(devices: int, all_on_this_host: bool) -> Pace:
    """Work on this host waits for its timings, so running ahead of them gains nothing."""
    if all_on_this_host:
        return Pace(0, BATCH, BATCH)
    per_search = min(max(BATCH, devices), _LARGEST_BATCH)
    if devices > 2 * BATCH:
        # Starting and ending a turn take most of a worker's time, so each gets several trials.
        return Pace(3 * _MANY_A_TURN * devices // 2, _MANY_A_TURN, per_search)
    # For each device, one trial is being timed, one is built and one is being built.
    return Pace(max(BATCH, 3 * devices), math.ceil(BATCH / devices), per_search)


def grown_batch(task: JobTaskRow) -> int:
    """The more trials the cost model knows, the less a few more teach it."""
    return min(max(BATCH, task.trials_done // 2), _LARGEST_LOCAL_BATCH)


def next_batch_size(job: JobRow, searching: int, pending: int, most: int) -> int:
    """Zero once the budget is spent. A job always has at least one trial."""
    if not job.trials_done and not pending:
        return 1
    left = min(_search_seconds_left(job) / trial_s(job), _trials_left(job)) - pending
    sharers = 1 if job.default_ms else searching
    return 0 if left < 1 else math.ceil(min(left / sharers, most))


def next_task(job: JobRow, ready: Sequence[JobTaskRow], pending: Mapping[int, int]) -> JobTaskRow:
    """Named operators take turns. In a model, the whole's time decides."""
    given = [task.trials_done + pending.get(task.id, 0) for task in ready]
    if not job.default_ms:
        return ready[given.index(min(given))]
    return ready[most_promising(list(map(standing, ready, given)))]


def standing(task: JobTaskRow, trials: int) -> Standing:
    assert task.default_ms
    best_ms = task.default_ms * (task.best_relative or 1)
    return Standing(task.count, task.flops, task.default_ms, best_ms, trials)
