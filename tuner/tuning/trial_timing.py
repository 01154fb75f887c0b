"""Builds a task's pending trials, times them on a device and stores each result."""

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from tuner.compiling.workbench import Workbench
from tuner.measure.device import CandidateError, Device, DeviceLostError
from tuner.measure.timing import SCREENING_ROUNDS
from tuner.schema.job import JobState
from tuner.schema.trial import Outcome, TrialStatus
from tuner.search.verdict import gain, ratio
from tuner.store import trials
from tuner.store.database import Database
from tuner.store.tables import JobRow, JobTaskRow, TrialRow
from tuner.tuning import batches
from tuner.tuning.resources import Resources
from tuner.tuning.sampling import seconds_for

_STORED_EVERY_S = 0.2
"""Storing each result by itself would take half as long as timing it."""
_ROUNDS = 7
_SECONDS = 0.08
_GIVE_UP_FACTOR = 1.02
"""A trial that takes so many times the best in every round will not win."""
_FEWEST_TO_LEAD = 3
"""Rounds, each of which a slow kernel must then win."""
_MOST_LOSSES = 3
"""A device that goes down so often under one candidate is taken to go down because of it."""


def time_trials(
    db: Database,
    resources: Resources,
    bench: Workbench,
    pending: Sequence[TrialRow],
    on_trial: Callable[[JobRow], None],
) -> None:
    """Stops early once the job has ended or is spent. Raises the default's failure."""
    if _should_stop(resources.job):
        return
    with resources.building(len(pending)):
        schedules = [bench.default_steps, *(trial.steps for trial in pending)]
        with bench.building_ahead() as start_building:
            start_building(schedules[0])
            bench.problem  # noqa: B018 (computed here, where it disturbs no timing)
        default, *binaries = bench.build(schedules)
    if isinstance(default, CandidateError):
        trials.complete(db, pending[0], default.outcome)
        raise default
    results: list[tuple[TrialRow, Outcome]] = []

    def store() -> None:
        if results:
            trials.complete_all(db, results)
            results.clear()
            resources.charge()
            on_trial(resources.refresh())

    with resources.device() as device, ExitStack() as at_the_end:
        at_the_end.callback(store)
        resources.refresh()
        for trial, binary in zip(pending, binaries, strict=True):
            if _should_stop(resources.job):
                return
            task = resources.job.task(trial.job_task_id)
            try:
                outcome = _time(device, bench, task, default, binary)
            except DeviceLostError as error:
                if trials.count_loss(db, trial) < _MOST_LOSSES:
                    raise
                message = f"{_MOST_LOSSES} times, the last because {error}"
                results.append((trial, Outcome(TrialStatus.DEVICE_LOST, message)))
                return
            results.append((trial, outcome))
            if binary == default and outcome.status != TrialStatus.OK:
                raise CandidateError(outcome.status, outcome.message)
            leads = (outcome.relative or math.inf) < (task.best_relative or math.inf)
            if leads or resources.unpaid_s > _STORED_EVERY_S:
                store()


def run_limit_s(bench: Workbench, task: JobTaskRow) -> float:
    """Scales with the default's time, and leaves room for loading and packing constants."""
    if task.default_ms is None:
        return bench.first_run_limit_s
    return 5 + 20 * task.default_ms / 1e3 + sum(t.bytes for t in bench.problem.launch.inputs) / 2e7


def _should_stop(job: JobRow) -> bool:
    return not JobState(job.state).is_active or (job.trials_done > 0 and batches.is_spent(job))


def _time(
    device: Device,
    bench: Workbench,
    task: JobTaskRow,
    default: bytes,
    binary: bytes | CandidateError,
) -> Outcome:
    """Each candidate is timed beside the default, since the machine's own speed drifts."""
    if isinstance(binary, CandidateError):
        return binary.outcome
    binaries, best = list(dict.fromkeys([binary, default])), task.best_relative or 1

    def time(rounds: int, seconds: float) -> list[list[float]]:
        limit_s = run_limit_s(bench, task)
        give_up = _GIVE_UP_FACTOR * best if binary != default else math.inf
        return device.time(bench.problem, binaries, limit_s, rounds, seconds, give_up)

    try:
        samples = time(SCREENING_ROUNDS if binary != default else _ROUNDS, _SECONDS)
        if (relative := ratio(samples[0], samples[-1])) < best and binary != default:
            # A job shows and logs its best trial, and the best of many timings is a lucky one.
            run_ms = (min(samples[0]) + min(samples[-1])) / 2
            samples = time(_ROUNDS, max(_SECONDS, seconds_for(run_ms, 2, _FEWEST_TO_LEAD)))
            relative = _confirmed(samples[0], samples[-1], best)
    except CandidateError as error:
        return error.outcome
    return Outcome(TrialStatus.OK, "", samples[0], relative, statistics.median(samples[-1]))


def _confirmed(ours: Sequence[float], default: Sequence[float], best: float) -> float:
    """Without a certain gain it ranks just behind the best, where the last round will find it."""
    if won := gain(ours, default, fewest=_FEWEST_TO_LEAD):
        return 1 / won.value
    return max(ratio(ours, default), math.nextafter(best, math.inf))
