"""Finds the schedules that a compile may use: the exact record, a similar one, the default."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tuner.base.errors import ScheduleError
from tuner.compiling.relatives import carried_over, is_relative, unlikeness
from tuner.compiling.workbench import Workbench, plain
from tuner.schedule.pair_products import pair_products
from tuner.schedule.soften_in_pairs import soften_in_pairs
from tuner.schema.trial import Steps
from tuner.store.log import Entry, Warn
from tuner.store.record import Record
from tuner.system import host
from tuner.targets.target import Target
from tuner.tasks.task import Task, has_window

_SIMILAR_TRIED = 3
_PAIRING_STEPS = pair_products.__name__, soften_in_pairs.__name__


@dataclass(frozen=True)
class Choice:
    status: Literal["tuned", "similar", "default"]
    reason: str
    steps: Steps | None
    """None for the default, which is worked out where it is built."""
    entry: Entry | None = None
    is_excused: bool = False
    """From `strict`: the task was tuned, but this compile rules the winner's algorithm out."""


def resolve_threads(keys: Sequence[str], target: Target, entries: Sequence[Entry]) -> int:
    """The records' count. Among several, this machine's, or else the largest."""
    records = [entry.record for entry in entries if entry.record.target in target.record_names]
    counts = {r.threads for r in records if r.task_key in keys} or {r.threads for r in records}
    cores = host.usable_cores()
    return cores if cores in counts or not counts else max(counts)


def choices(
    bench: Workbench,
    keys: Sequence[str],
    target: Target,
    entries: Sequence[Entry],
    warn: Warn,
) -> Iterator[Choice]:
    """Best first, whatever the entries' order. `keys` are the task's, the closest match first."""
    task, threads, names = bench.task, bench.threads, target.record_names
    ours = _winners_first([entry for entry in entries if entry.record.target in names])
    if not (task.program.may_use_winograd or has_window(task.program)):
        keys = [*keys, replace(task, program=replace(task.program, may_use_winograd=True)).key]
    exact = [
        entry
        for key in dict.fromkeys(keys)
        for entry in ours
        if (entry.record.task_key, entry.record.threads) == (key, threads)
    ]
    for entry in exact:
        is_paired = any(step[0] in _PAIRING_STEPS for step in entry.record.steps if step)
        if is_paired and not bench.may_use_winograd:
            needs = "constant weights and Winograd's algorithm"
            yield Choice("default", f"{entry.origin} needs {needs}", None, is_excused=True)
            continue
        reason = f"{entry.origin}: {entry.record.ms:.4g} ms{_evidence(entry.record.trials)}"
        yield Choice("tuned", reason, entry.record.steps, entry)

    others = [(entry, entry.record.decoded_task) for entry in ours if entry not in exact]
    relatives = [(entry, theirs) for entry, theirs in others if is_relative(task, theirs)]
    relatives.sort(key=lambda pair: _unlikeness(task, threads, *pair))
    for entry, theirs in relatives[:_SIMILAR_TRIED]:
        try:
            wanted = carried_over(bench, theirs, entry.record.decisions)
            steps = plain(bench.space.trace(bench.space.candidate(wanted)).steps)
        except ScheduleError as error:
            warn(f"{entry.origin} is skipped: {error}")
            continue
        same_task = theirs.key in keys
        source = f"{entry.record.threads} threads, not {threads}" if same_task else theirs.label
        yield Choice("similar", f"{entry.origin}: tuned for {source}", steps, entry)

    elsewhere = sorted({e.record.target for e in entries if e.record.task_key in keys})
    if exact or relatives:
        reason = "its records no longer apply"
    elif elsewhere:
        reason = f"it was tuned for {', '.join(elsewhere)}, not for {target.name}"
    else:
        reason = (
            "no record is for it or a similar task" if entries else "there are no records to apply"
        )
    yield Choice("default", reason, None)


def _winners_first(entries: Sequence[Entry]) -> list[Entry]:
    """Times taken apart drift, so they only order the records that no other has replaced.

    All are for one device, under any of its names.
    """
    rivals = defaultdict(list)
    for entry in entries:
        rivals[entry.record.task_key, entry.record.threads].append(entry.record)

    def rank(record: Record) -> tuple[int, float, str]:
        others = rivals[record.task_key, record.threads]
        defeats = sum(rival.replaces(record) for rival in others if rival is not record)
        return defeats, record.ms, record.schedule_id

    return sorted(entries, key=lambda entry: rank(entry.record))


def _evidence(trials: int | None) -> str:
    if trials is None:
        return ""
    if trials > 1:
        return f", the best of {trials:,} trials"
    return f", {trials} trial{'s' * (not trials)}: no schedule but the default was tried"


def _unlikeness(task: Task, threads: int, entry: Entry, theirs: Task) -> tuple[float, bool, int]:
    return unlikeness(task, theirs), theirs.key != task.key, abs(entry.record.threads - threads)
