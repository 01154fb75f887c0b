"""Sizes a job's next batch from its budget, and fills it with new candidates."""

import hashlib
import math

from tuner.base.errors import CompilerBugError, ScheduleError
from tuner.base.trial import Outcome, Steps, Trial, TrialStatus
from tuner.driver.workbench import Workbench, plain
from tuner.search.space import Candidate
from tuner.search.strategy import Knowledge, Proposals
from tuner.store.tables import JobRow

BATCH = 8
_ATTEMPTS = 3 * BATCH
_FINAL_SHARE = 0.06
_FINAL_ROUND_S = (0.05, 1.0, 6.0)
"""The shortest, the usual and the longest."""


def final_round_s(job: JobRow) -> float:
    shortest, usual, longest = _FINAL_ROUND_S
    if job.time_s is None:
        return usual
    return min(max(job.time_s * _FINAL_SHARE / len(job.tasks), shortest), longest)


def _search_seconds_left(job: JobRow) -> float:
    """What the final rounds leave over. Checking their finalists takes time too."""
    if job.time_s is None:
        return math.inf
    return job.time_s - job.elapsed_s - 1.3 * final_round_s(job) * len(job.tasks)


def _trials_left(job: JobRow) -> float:
    return (job.trials or math.inf) - sum(task.trials_done for task in job.tasks)


def is_spent(job: JobRow) -> bool:
    return _trials_left(job) < 1 or _search_seconds_left(job) < 0


def next_batch_size(job: JobRow, searching: int) -> int:
    """Zero once the budget is spent. A job always has at least one trial."""
    done = sum(task.trials_done for task in job.tasks)
    if done == 0:
        return 1
    affordable = _search_seconds_left(job) / max(job.elapsed_s / done, 1e-3)
    left = min(affordable, _trials_left(job))
    return 0 if left < 1 else math.ceil(min(left / searching, BATCH))


def default_trial(bench: Workbench) -> Trial:
    default = bench.space.default
    return _trial(bench, default, math.exp(default.log_estimate))


def new_trials(
    bench: Workbench, knowledge: Knowledge, seed: int, count: int, default_ms: float
) -> list[Trial] | None:
    """None if the space is exhausted. A batch is short where many candidates were duplicates."""
    proposals = Proposals(bench.space, knowledge, seed, frozenset(bench.duplicates))
    sources = {trial.source_hash for trial in knowledge.trials}
    batch: list[Trial] = []
    for attempts, candidate in enumerate(proposals, 1):
        predicted_ms = default_ms * math.exp(proposals.predicted_log_ratio(candidate))
        trial = _trial(bench, candidate, predicted_ms)
        if trial.source_hash in sources:
            bench.duplicates.add(candidate.key)
        else:
            sources.add(trial.source_hash)
            batch.append(trial)
        if len(batch) == count or attempts == _ATTEMPTS:
            return batch
    return batch or None


def _trial(bench: Workbench, candidate: Candidate, predicted_ms: float) -> Trial:
    steps: Steps = []
    outcome = Outcome()
    try:
        steps = plain(bench.space.trace(candidate).steps)
        text = bench.source(steps)
    except (ScheduleError, CompilerBugError) as error:
        text, outcome = repr(candidate.decisions), Outcome(TrialStatus.INVALID, str(error))
    source_hash = hashlib.sha256(text.encode()).hexdigest()[:32]
    return Trial(candidate.decisions, steps, source_hash, candidate.features, predicted_ms, outcome)
