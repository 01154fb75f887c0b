"""The first and the last step of tuning a model, which both run it whole.

Inside a model a kernel meets cold weights and its neighbours' data, so the winner of a hot loop may
lose there. The last round therefore picks each task's winner by its time inside the model.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.compiling.kernel_builds import Built, BuiltKernel, Order, build_kernels, link_alone
from tuner.compiling.workbench import BUILD_FAILURES, Workbench, as_candidate_error
from tuner.measure.device import CandidateError
from tuner.schema.trial import Outcome, Trial, ranked
from tuner.search.space import ALGORITHM
from tuner.search.verdict import gain, is_precise, winner
from tuner.store import jobs, trials
from tuner.store.database import Database
from tuner.store.jobs import Phase
from tuner.store.record import Record, schedule_id
from tuner.store.tables import JobTaskRow
from tuner.targets.target import parse_target
from tuner.tuning import batches
from tuner.tuning.conclusion import Result, Schedule, conclude, standing_record, too_noisy
from tuner.tuning.model_timing import ModelTimer, Timing
from tuner.tuning.model_verdict import ModelVerdict, judge_model
from tuner.tuning.resources import Resources

_SURVEY_S = 0.5
_HEAT_SHARE = 0.6
_LOADED_BYTES = 1 << 30
"""Each variant of the model holds its own packed weights."""


@dataclass(frozen=True)
class _Field:
    """A task's entrants. Once they are built, the default is the first."""

    row: JobTaskRow
    standing: Record | None
    schedules: Sequence[Schedule]
    kernels: Sequence[BuiltKernel] = ()

    def built(self, results: Sequence[Built]) -> "_Field":
        """Takes the default's kernel and then each schedule's. Repeats and failures drop out."""
        if isinstance(default := results[0], CandidateError):
            raise default
        schedules = Schedule(default.default_decisions or {}, default.steps), *self.schedules
        entrants = {
            schedule_id(schedule.steps): (schedule, kernel)
            for schedule, kernel in zip(schedules, results, strict=True)
            if isinstance(kernel, BuiltKernel)
        }
        return _Field(self.row, self.standing, *zip(*entrants.values(), strict=True))

    @property
    def holder(self) -> int:
        """The entrant that stays in a tie: the standing record, or else the default."""
        held = self.standing and self.standing.schedule_id
        return next((n for n, s in enumerate(self.schedules) if schedule_id(s.steps) == held), 0)

    def winner(self, timings: Sequence[Timing]) -> int:
        samples = [timing.by_task[self.row.task_key] for timing in timings[: len(self.kernels)]]
        return winner(samples, [self.holder, 0])


class ModelRounds:
    def __init__(self, db: Database, resources: Resources) -> None:
        self._db, self._resources, self._job = db, resources, resources.job
        self._graph, self._arch = jobs.graph(db, self._job.id), parse_target(self._job.target).arch
        self._timer = ModelTimer(self._graph, self._arch, resources)

    def survey(self) -> None:
        """Times the untuned model, which shows where trials can gain most."""
        db, job = self._db, self._job
        orders = [Order(self._graph.distinct[row.task_key], [None]) for row in job.tasks]
        defaults = {}
        for row, [built] in zip(job.tasks, self._build(orders), strict=True):
            if isinstance(built, BuiltKernel):
                defaults[row.task_key] = built
            else:
                jobs.update_task(db, row, phase=Phase.ENDED, error=default_failure(built.outcome))
        if len(defaults) < len(job.tasks):
            self._give_up("a task's default failed")
            return
        try:
            [timing] = self._timer.time([defaults], _SURVEY_S)
        except CandidateError as error:
            self._give_up(str(error))
            return
        for row in job.tasks:
            default_ms = statistics.median(timing.by_task[row.task_key])
            jobs.update_task(db, row, default_ms=default_ms, best_relative=1.0)
        jobs.update(db, job.id, default_ms=statistics.median(timing.whole))

    def finish(self) -> None:
        """Ends every task. Unless fresh timings show the tuned model faster, nothing changes."""
        db, job, seconds = self._db, self._job, batches.model_round_s(self._job)
        try:
            fields = self._build_fields()
            columns = range(max(len(field.kernels) for field in fields.values()))
            variants = [_variant(fields, dict.fromkeys(fields, column)) for column in columns]
            last = heat = self._timer.time(variants, seconds * _HEAT_SHARE)
            picks = {key: field.winner(heat) for key, field in fields.items()}
            if changed := {key: self._graph.counts[key] for key in picks if picks[key]}:
                finalists = [variants[0], _variant(fields, picks)]
                last = self._timer.time(finalists, seconds * (1 - _HEAT_SHARE))
                verdict = judge_model(last[1], last[0], changed)
            else:
                is_clear = all(is_precise(own.whole, heat[0].whole) for own in heat[1:])
                verdict = ModelVerdict(is_decided=is_clear)
        except CandidateError as error:
            self._give_up(str(error))
            return
        untuned, tuned = last[0], last[-1] if verdict.gain else last[0]
        if not verdict.gain:
            # A record stays unless the default has beaten it, alone or as part of the model.
            staying = () if verdict.is_slower else changed
            picks = {key: field.holder if key in staying else 0 for key, field in fields.items()}
        best_ms = statistics.median(tuned.whole)
        default_ms = best_ms * (verdict.gain.value if verdict.gain else 1)
        has_records, rounds = any(picks.values()), len(untuned.whole)
        outcome = _outcome(verdict, has_records, rounds) if len(heat) > 1 else None
        note = "; ".join(dict.fromkeys(filter(None, (job.note, outcome)))) or None
        jobs.update(db, job.id, default_ms=default_ms, best_ms=best_ms, note=note)
        for key, field in fields.items():
            samples = (tuned if verdict.gain else heat[picks[key]]).by_task[key]
            own = gain(samples, untuned.by_task[key]) if verdict.gain and picks[key] else None
            schedule, is_decided = field.schedules[picks[key]], verdict.is_decided
            result = Result(schedule, field.schedules, samples, own, is_decided, None, verdict.gain)
            conclude(db, job, field.row, self._graph.distinct[key].task, field.standing, result)

    def _build_fields(self) -> dict[str, _Field]:
        db, job = self._db, self._job
        fitting = _LOADED_BYTES // max(self._graph.weight_bytes, 1)
        count = max(min(batches.model_finalists(job), fitting - 1), 1)
        fields, orders = {}, []
        for row in job.tasks:
            standing = standing_record(db, job, row)
            finalists = _finalists(trials.of_same_task(db, job, row))[:count]
            rivals = [Schedule(s.decisions, s.steps) for s in (standing, *finalists) if s]
            fields[row.task_key] = _Field(row, standing, rivals)
            schedules = [None, *(rival.steps for rival in rivals)]
            orders.append(Order(self._graph.distinct[row.task_key], schedules))
        results = self._build(orders)
        return {
            key: field.built(own) for (key, field), own in zip(fields.items(), results, strict=True)
        }

    def _build(self, orders: Sequence[Order]) -> list[list[Built]]:
        with self._resources.building(len(orders)):
            results = build_kernels(orders, self._arch, self._job.threads)
        if not self._arch.missing_features():
            return results
        return list(map(self._checked_on_device, orders, results))

    def _checked_on_device(self, order: Order, kernels: Sequence[Built]) -> list[Built]:
        """For kernels that this machine can build and cannot run."""
        bench = Workbench(order.call.task, self._arch, self._job.threads, order.call.fixed)

        def checked(kernel: BuiltKernel) -> Built:
            try:
                with self._resources.building(1):
                    problem, binary = bench.problem, link_alone(bench, kernel)
                with self._resources.device() as device:
                    device.check(problem, [binary], bench.first_run_limit_s)
            except BUILD_FAILURES as error:
                return as_candidate_error(error)
            except CandidateError as error:
                return error
            return kernel

        return [checked(k) if isinstance(k, BuiltKernel) else k for k in kernels]

    def _give_up(self, cause: str) -> None:
        """The tasks go on one by one, as named operators do."""
        note = f"the model could not be timed as a whole ({cause})"
        jobs.update(self._db, self._job.id, default_ms=None, best_ms=None, note=note)


def default_failure(outcome: Outcome) -> str:
    return f"the default schedule failed ({outcome.status}): {outcome.message}"


def _outcome(verdict: ModelVerdict, has_records: bool, rounds: int) -> str | None:
    if verdict.gain:
        return None
    keeps = f"keeps its {'earlier records' if has_records else 'defaults'}"
    if verdict.is_decided:
        return f"nothing that was tried made the whole model faster, so it {keeps}"
    return f"the model {keeps}, as {too_noisy(rounds)}"


def _finalists(known: Sequence[Trial]) -> list[Trial]:
    """Each algorithm's best comes first: they differ most in what cold weights cost them."""
    # The default's own time relative to itself is exactly one, and it is entered anyway.
    timed = [trial for trial in ranked(known) if trial.outcome.relative != 1]
    leaders = {trial.decisions.get(ALGORITHM): id(trial) for trial in reversed(timed)}
    return sorted(timed, key=lambda trial: id(trial) not in leaders.values())


def _variant(fields: Mapping[str, _Field], picks: Mapping[str, int]) -> dict[str, BuiltKernel]:
    """A task with too few entrants runs its last."""
    return {key: f.kernels[min(picks[key], len(f.kernels) - 1)] for key, f in fields.items()}
