"""Makes a task's next trials. It needs no database."""

import hashlib
import json
import math
from collections.abc import Callable

from tuner.base.errors import CompilerBugError, ScheduleError
from tuner.compiling.workbench import Workbench, plain
from tuner.schema.trial import Outcome, Steps, Trial, TrialStatus
from tuner.search.space import Candidate
from tuner.search.strategy import Knowledge, Proposals

BATCH = 8
"""The cost model learns between batches. Larger ones would follow it for too long."""
_ATTEMPTS_PER_TRIAL = 3


def default_trial(bench: Workbench) -> Trial:
    default = bench.space.default
    return _trial(bench, default, math.exp(default.log_estimate))


def new_trials(
    bench: Workbench,
    knowledge: Knowledge,
    seed: int,
    count: int,
    default_ms: float,
    on_chosen: Callable[[Steps], object] = lambda _: None,
    compares_sources: bool = True,
) -> list[Trial] | None:
    """None if the space is exhausted. A batch is short where many candidates were duplicates.

    Comparing sources finds more of those than comparing steps, but takes most of a search's time.
    """
    proposals = Proposals(bench.space, knowledge, seed, frozenset(bench.duplicates))
    sources = {trial.source_hash for trial in knowledge.trials}
    batch: list[Trial] = []
    for attempts, candidate in enumerate(proposals, 1):
        predicted_ms = default_ms * math.exp(proposals.predicted_log_ratio(candidate))
        trial = _trial(bench, candidate, predicted_ms, compares_sources)
        if trial.source_hash in sources:
            bench.duplicates.add(candidate.key)
        else:
            sources.add(trial.source_hash)
            batch.append(trial)
            if trial.outcome.status == TrialStatus.PENDING:
                on_chosen(trial.steps)
        if len(batch) == count or attempts == _ATTEMPTS_PER_TRIAL * max(count, BATCH):
            return batch
    return batch or None


def _trial(
    bench: Workbench, candidate: Candidate, predicted_ms: float, by_source: bool = True
) -> Trial:
    steps: Steps = []
    outcome = Outcome()
    try:
        steps = plain(bench.space.trace(candidate).steps)
        text = bench.source(steps) if by_source else json.dumps(steps)
    except (ScheduleError, CompilerBugError) as error:
        text, outcome = repr(candidate.decisions), Outcome(TrialStatus.INVALID, str(error))
    source_hash = hashlib.sha256(text.encode()).hexdigest()[:32]
    return Trial(candidate.decisions, steps, source_hash, candidate.features, predicted_ms, outcome)
