"""Stores what a task's last round found."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.schema.trial import Decisions, Steps
from tuner.search.verdict import FEWEST_ROUNDS, Samples, SpeedUp, spread
from tuner.store import jobs, records, trials
from tuner.store.database import Database
from tuner.store.jobs import Phase
from tuner.store.record import Record, schedule_id, time_after
from tuner.store.tables import JobRow, JobTaskRow
from tuner.targets.target import parse_target
from tuner.tasks.task import Task
from tuner.tuning.submission import make_record

_REMEMBERED_LOSERS = 32
_KEPT_SAMPLES = 101


class Schedule(NamedTuple):
    decisions: Decisions
    steps: Steps


@dataclass(frozen=True)
class Result:
    winner: Schedule
    field: Sequence[Schedule]
    samples_ms: Samples
    gain: SpeedUp | None
    """The winner's over the default, if it is certain."""
    is_decided: bool
    """False where noise hid who is faster, so that the winner has beaten nobody."""
    note: str | None = None
    model_gain: SpeedUp | None = None


def too_noisy(rounds: int) -> str:
    scatter = "its timings scattered too widely"
    cause = scatter if rounds >= FEWEST_ROUNDS else "too many of its timings were stalled"
    return f"the machine was too busy to confirm a gain: {cause}. Tune again when it is quieter"


def standing_record(db: Database, job: JobRow, row: JobTaskRow) -> Record | None:
    """The one that a job's winner must beat, though its device may have had another name."""
    for name in parse_target(job.target).record_names:
        if record := records.best(db, row.task_key, name, job.threads):
            return record.model_copy(update={"target": job.target})
    return None


def conclude(
    db: Database, job: JobRow, row: JobTaskRow, task: Task, standing: Record | None, result: Result
) -> None:
    """Stores the winner, and ends its task."""
    speed_up = result.gain.value if result.gain else 1.0
    default_ms = statistics.median(result.samples_ms) * speed_up
    is_held = standing is not None and standing.schedule_id == schedule_id(result.winner.steps)
    if standing and is_held and not result.is_decided:
        record = standing
    else:
        gains = {"kernel": result.gain, "model": result.model_gain}
        record = make_record(
            job,
            task,
            result.winner,
            result.samples_ms[-_KEPT_SAMPLES:],
            default_ms,
            intervals={name: gain.interval for name, gain in gains.items() if gain},
            outran=_losers(db, row, standing, result),
            timed_at=time_after(standing),
            trials=_trials_behind(db, job, row, standing),
        )
        records.offer(db, [record], job.id)
    jobs.update_task(
        db,
        row,
        phase=Phase.ENDED,
        record=record.model_dump(),
        default_ms=default_ms,
        best_relative=1 / speed_up,
        spread=None if record is standing else spread(result.samples_ms),
        note="; ".join(filter(None, (row.note, result.note))) or None,
    )


def _losers(db: Database, row: JobTaskRow, standing: Record | None, result: Result) -> list[str]:
    losers = [standing.schedule_id] if standing else []
    if result.is_decided:
        losers += [schedule_id(schedule.steps) for schedule in result.field]
        # An interrupted run may have logged any of these as its best, with a luckier time.
        losers += map(schedule_id, trials.leaders(db, row.id))
    losers += standing.outran if standing else []
    won = schedule_id(result.winner.steps)
    return [loser for loser in dict.fromkeys(losers) if loser != won][:_REMEMBERED_LOSERS]


def _trials_behind(
    db: Database, job: JobRow, row: JobTaskRow, standing: Record | None
) -> int | None:
    count = trials.count_known(db, job, row)
    if standing and standing.trials is None:
        return count if count > 1 else None
    return max(count, (standing and standing.trials) or 0)
