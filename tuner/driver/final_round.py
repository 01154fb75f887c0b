"""Re-times a task's finalists, interleaved with the default and the standing record."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.base.trial import Decisions, Steps, Trial, ranked
from tuner.driver.submission import make_record
from tuner.driver.workbench import Workbench
from tuner.measure.device import CandidateError, Device
from tuner.ops.task import Task
from tuner.search.verdict import Samples, ratio, spread, winner
from tuner.store import jobs, records, trials
from tuner.store.database import Database
from tuner.store.jobs import Phase
from tuner.store.record import Record, schedule_id
from tuner.store.tables import JobRow, JobTaskRow

_FINALISTS = 8
_SURVIVORS = 3
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 101
_REMEMBERED_LOSERS = 32
_LOADED_BYTES = 256 << 20
"""Each loaded finalist holds its own packed constants and workspace."""


class Schedule(NamedTuple):
    decisions: Decisions
    steps: Steps


@dataclass(frozen=True)
class Entrant:
    schedule: Schedule
    binary: bytes


@dataclass(frozen=True)
class Result:
    winner: Schedule
    field: Sequence[Schedule]
    samples_ms: Samples
    relative: float
    """The winner's time as a multiple of the default's."""


def build_entrants(
    bench: Workbench, known: Sequence[Trial], standing: Record | None, seconds: float, run_ms: float
) -> list[Entrant]:
    """The default, the standing record, then as many finalists as time and memory allow."""
    affordable = int(seconds * 1e3 / run_ms / _FEWEST_ROUNDS)
    fitting = _LOADED_BYTES // max(sum(t.bytes for t in bench.problem.launch.inputs), 1)
    finalists = ranked(known)[: max(min(_FINALISTS, affordable, fitting), 1)]
    schedules = [(bench.space.default.decisions, bench.default_steps)]
    schedules += [(source.decisions, source.steps) for source in (standing, *finalists) if source]
    unique = {schedule_id(steps): (decisions, steps) for decisions, steps in schedules}.values()
    binaries = bench.build([steps for _, steps in unique])
    if isinstance(binaries[0], CandidateError):
        raise binaries[0]
    pairs = zip(unique, binaries, strict=True)
    return [
        Entrant(Schedule(*schedule), binary)
        for schedule, binary in pairs
        if isinstance(binary, bytes)
    ]


def run_final_round(
    device: Device,
    bench: Workbench,
    entrants: list[Entrant],
    standing: Record | None,
    seconds: float,
    limit_s: float,
) -> Result:
    """A heat thins the field. The winner comes from fresh timings of those that are left."""

    def time(field: list[Entrant], share: float) -> list[list[float]]:
        binaries = [entrant.binary for entrant in field]
        return device.time(bench.problem, binaries, limit_s, _MOST_ROUNDS, seconds * share)

    field = entrants[:1]
    for entrant in entrants[1:]:
        try:
            device.check(bench.problem, [e.binary for e in (*field, entrant)], limit_s)
        except CandidateError:
            continue  # An imported record, or a kernel that is wrong only now and then.
        field.append(entrant)
    holders = [
        e for e in field if standing and schedule_id(e.schedule.steps) == standing.schedule_id
    ]
    favoured = [*holders, field[0]]
    if len(field) > _SURVIVORS + 1:
        heat = time(field, 0.5)
        order = sorted(range(len(field)), key=lambda at: ratio(heat[at], heat[0]))
        field = [e for at, e in enumerate(field) if e in favoured or at in order[:_SURVIVORS]]
    samples = time(field, 0.5)
    best = winner(samples, [field.index(entrant) for entrant in favoured])
    schedules = [entrant.schedule for entrant in entrants]
    return Result(field[best].schedule, schedules, samples[best], ratio(samples[best], samples[0]))


def conclude(
    db: Database, job: JobRow, row: JobTaskRow, task: Task, standing: Record | None, result: Result
) -> None:
    """Stores a final round's winner, and ends its task."""
    won, record = schedule_id(result.winner.steps), standing
    default_ms = statistics.median(result.samples_ms) / result.relative
    if record is None or record.schedule_id != won:
        losers = [standing.schedule_id, *standing.outran] if standing else []
        losers += [schedule_id(schedule.steps) for schedule in result.field]
        # An interrupted run may have logged any of these as its best, with a luckier time.
        losers += map(schedule_id, trials.leaders(db, row.id))
        outran = [loser for loser in dict.fromkeys(losers) if loser != won][:_REMEMBERED_LOSERS]
        kept = result.samples_ms[-_MOST_ROUNDS:]
        record = make_record(job, task, result.winner, kept, default_ms, outran)
        records.offer(db, [record])
    jobs.update_task(
        db,
        row,
        phase=Phase.ENDED,
        record=record.model_dump(),
        default_ms=default_ms,
        best_relative=result.relative,
        spread=spread(result.samples_ms),
    )
