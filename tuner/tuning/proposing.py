"""Makes a task's next trials. It needs no database."""

import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tuner.base.errors import CompilerBugError, ScheduleError
from tuner.compiling.workbench import Workbench
from tuner.schema.trial import Outcome, Steps, Trial, TrialStatus
from tuner.search.space import Candidate
from tuner.search.strategy import Knowledge, Proposals

BATCH = 8
"""The cost model learns between batches. Larger ones would follow it for too long."""
_WAVES = 8
_FULL_ENOUGH = 0.75


class Traced(NamedTuple):
    steps: Steps
    digest: str
    """The same for schedules that give the same kernel."""
    outcome: Outcome


Tracer = Callable[[Sequence[Candidate]], Iterable[Traced]]


def traced(bench: Workbench, candidate: Candidate, by_source: bool = True) -> Traced:
    """Comparing sources finds more duplicates than comparing steps, but takes far longer."""
    steps: Steps = []
    outcome = Outcome()
    try:
        steps = bench.steps_of(candidate)
        text = bench.source(steps) if by_source else json.dumps(steps)
    except (ScheduleError, CompilerBugError) as error:
        text, outcome = repr(candidate.decisions), Outcome(TrialStatus.INVALID, str(error))
    return Traced(steps, hashlib.sha256(text.encode()).hexdigest()[:32], outcome)


def tracing(bench: Workbench, by_source: bool = True) -> Tracer:
    return lambda candidates: [traced(bench, own, by_source) for own in candidates]


def default_trial(bench: Workbench) -> Trial:
    default = bench.space.default
    return _trial(default, traced(bench, default), math.exp(default.log_estimate))


def new_trials(
    bench: Workbench,
    knowledge: Knowledge,
    seed: int,
    count: int,
    default_ms: float,
    tracer: Tracer | None = None,
) -> list[Trial] | None:
    """None if the space is exhausted. A batch is short where many candidates were duplicates."""
    proposals = Proposals(bench.space, knowledge, seed, frozenset(bench.duplicates))
    candidates, sources = iter(proposals), {trial.source_hash for trial in knowledge.trials}
    batch: list[Trial] = []
    for _ in range(_WAVES):
        if not (wave := list(itertools.islice(candidates, count - len(batch)))):
            return batch or None
        predicted_ms = [default_ms * math.exp(own) for own in proposals.predicted_log_ratios(wave)]
        trials = map(_trial, wave, (tracer or tracing(bench))(wave), predicted_ms)
        for candidate, trial in zip(wave, trials, strict=True):
            if trial.source_hash in sources:
                bench.duplicates.add(candidate.key)
            else:
                sources.add(trial.source_hash)
                batch.append(trial)
        if len(batch) >= _FULL_ENOUGH * count:
            break
    return batch


def _trial(candidate: Candidate, found: Traced, predicted_ms: float) -> Trial:
    steps, digest, outcome = found
    return Trial(candidate.decisions, steps, digest, candidate.features, predicted_ms, outcome)
