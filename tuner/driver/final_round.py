"""Re-times a task's finalists, interleaved with the default and the standing record."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.base.trial import Decisions, Steps, Trial, ranked
from tuner.driver.workbench import Workbench
from tuner.measure.device import CandidateError, LocalDevice
from tuner.search.verdict import Samples, ratio, winner
from tuner.store.record import Record, schedule_id

_FINALISTS = 8
_SURVIVORS = 3
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 101
_LOADED_BYTES = 256 << 20
"""Each loaded finalist holds its own packed constants and workspace."""


@dataclass(frozen=True)
class Entrant:
    decisions: Decisions
    steps: Steps
    binary: bytes


@dataclass(frozen=True)
class Result:
    winner: Entrant
    samples_ms: Samples
    default_ms: float
    relative: float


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
    return [Entrant(*schedule, binary) for schedule, binary in pairs if isinstance(binary, bytes)]


def run_final_round(
    device: LocalDevice,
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
    holders = [e for e in field if standing and schedule_id(e.steps) == standing.schedule_id]
    favoured = [*holders, field[0]]
    if len(field) > _SURVIVORS + 1:
        heat = time(field, 0.5)
        order = sorted(range(len(field)), key=lambda at: ratio(heat[at], heat[0]))
        field = [e for at, e in enumerate(field) if e in favoured or at in order[:_SURVIVORS]]
    samples = time(field, 0.5)
    best = winner(samples, [field.index(entrant) for entrant in favoured])
    relative = ratio(samples[best], samples[0])
    return Result(field[best], samples[best], statistics.median(samples[best]) / relative, relative)
