"""Advances a job by one step at a time. The database holds all that a next step needs.

A command takes the steps in turn; the service sends each through Celery, and several may overlap.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tuner.compiling.relatives import carried_over, is_relative, unlikeness
from tuner.compiling.workbench import Workbench
from tuner.measure.device import CandidateError
from tuner.schema.job import JobState
from tuner.search.strategy import Knowledge
from tuner.store import jobs, records, trials
from tuner.store.database import Database
from tuner.store.jobs import Phase
from tuner.store.tables import JobRow, JobTaskRow, TrialRow
from tuner.store.turns import Pace
from tuner.targets.target import parse_target
from tuner.tuning import batches
from tuner.tuning.builders import Builders
from tuner.tuning.conclusion import conclude, standing_record
from tuner.tuning.final_round import build_entrants, run_final_round
from tuner.tuning.model_rounds import ModelRounds, default_failure
from tuner.tuning.proposing import BATCH, default_trial, new_trials, tracing
from tuner.tuning.resources import Resources
from tuner.tuning.shortfall import note_short_budget
from tuner.tuning.submission import job_tasks
from tuner.tuning.trial_timing import run_limit_s, time_trials

_CACHED_WORKBENCHES = 64
_HINTS = 3
_FEW = 2 * BATCH


class Engine:
    def __init__(
        self,
        db: Database,
        on_trial: Callable[[JobRow], None] = lambda _: None,
        builders: Builders | None = None,
    ) -> None:
        """One with builders takes all of a job's steps, so it builds trials as it chooses them."""
        self._db, self._on_trial, self._builders = db, on_trial, builders
        self._benches: OrderedDict[tuple[int, str, int], Workbench] = OrderedDict()
        self._benches_lock = threading.Lock()

    def search(self, resources: Resources, pace: Pace) -> bool:
        """Decides what to measure next. Returns False once the job has ended."""
        # Before the job: a trial that ends in between then counts twice, and never not at all.
        pending = trials.count_pending(self._db, resources.job.number)
        job = resources.refresh()
        if not JobState(job.state).is_active:
            return False
        if all(task.phase == Phase.ENDED for task in job.tasks):
            errors = [(task.name, task.error) for task in job.tasks if task.error]
            error = "; ".join(f"{name}: {text}" for name, text in errors[:3]) or None
            jobs.set_state(self._db, job.id, JobState.FAILED if error else JobState.DONE, error)
            return False
        searching = [task for task in job.tasks if task.phase == Phase.SEARCHING]
        if not searching or _needs_survey(job) or pending.total() > pace.ahead:
            return True
        ready = [task for task in searching if _has_default(task) or not pending[task.id]]
        chosen = batches.next_task(job, ready, pending) if ready else None
        most = batches.grown_batch(chosen) if chosen and self._builders else pace.per_search
        count = batches.next_batch_size(job, len(searching), pending.total(), most)
        if count and chosen:
            with resources.searching():
                self._propose(job, chosen, count)
        elif not pending:
            note_short_budget(self._db, job, searching)
            for task in searching:
                self._stop_searching(task)
        return True

    def time_trials(self, resources: Resources, pending: Sequence[TrialRow]) -> None:
        """The trials are of one task. None is left pending, unless the device is away."""
        db, job = self._db, resources.job
        task = job.task(pending[0].job_task_id)
        with self._ending_on_failure(task):
            time_trials(db, resources, self._bench(job, task), pending, self._on_trial)
            trials.drop_pending(db, task, only=pending)
            recent = trials.latest_outcomes(db, task.id, BATCH)
            if len(recent) == BATCH and not any(outcome.samples_ms for outcome in recent):
                last = recent[0]
                error = f"{len(recent)} trials in a row failed ({last.status}: {last.message})"
                self._stop_searching(resources.job.task(task.id), error=error)

    def hold_round(self, resources: Resources) -> None:
        """A model's survey or a final round, if one is due."""
        job = resources.job
        phases = {task.phase for task in job.tasks}
        if _needs_survey(job):
            ModelRounds(self._db, resources).survey()
            resources.charge()
            jobs.update(self._db, job.id, survey_s=resources.refresh().elapsed_s)
        elif job.default_ms:
            if Phase.FINAL_ROUND in phases and Phase.SEARCHING not in phases:
                ModelRounds(self._db, resources).finish()
        elif Phase.FINAL_ROUND in phases:
            task = next(task for task in job.tasks if task.phase == Phase.FINAL_ROUND)
            with self._ending_on_failure(task):
                self._run_final_round(resources, task)

    @contextmanager
    def _ending_on_failure(self, task: JobTaskRow) -> Iterator[None]:
        try:
            yield
        except CandidateError as error:
            jobs.update_task(
                self._db, task, phase=Phase.ENDED, error=default_failure(error.outcome)
            )
            trials.drop_pending(self._db, task)

    def _propose(self, job: JobRow, task: JobTaskRow, count: int) -> None:
        db, bench = self._db, self._bench(job, task)
        if not _has_default(task):
            default = default_trial(bench)
            trials.add(db, task, [default])
            if default.outcome.message:
                jobs.update_task(db, task, phase=Phase.ENDED, error=default.outcome.message)
            return
        names = parse_target(job.target).record_names
        relatives = records.of_family(db, task.family, names)
        if not relatives:
            alike = records.of_operator(db, bench.task.op, names)
            relatives = [own for own in alike if is_relative(bench.task, own.decoded_task)]
        relatives.sort(key=lambda record: unlikeness(bench.task, record.decoded_task))
        knowledge = Knowledge(
            trials.of_same_task(db, job, task),
            trials.of_other_tasks(db, job, task),
            [carried_over(bench, own.decoded_task, own.decisions) for own in relatives[:_HINTS]],
        )
        # Large batches are for many devices, which would all wait for this one search.
        builders, by_source = self._builders, count <= _FEW
        tracer = builders.tracing(bench) if builders else tracing(bench, by_source)
        batch = new_trials(bench, knowledge, job.seed, count, task.default_ms or 0, tracer)
        if batch is None:
            self._stop_searching(task, note="the space is exhausted: every schedule was tried")
        else:
            trials.add(db, task, batch)

    def _stop_searching(self, task: JobTaskRow, **reason: str) -> None:
        if task.default_ms is not None:
            jobs.update_task(self._db, task, phase=Phase.FINAL_ROUND, **reason)
            return
        if last := trials.latest_outcomes(self._db, task.id, 1):
            reason = {"error": default_failure(last[0])}
        jobs.update_task(self._db, task, phase=Phase.ENDED, **reason)

    def _run_final_round(self, resources: Resources, task: JobTaskRow) -> None:
        db, job = self._db, resources.job
        bench, seconds = self._bench(job, task), batches.final_round_s(job)
        standing = standing_record(db, job, task)
        run_ms = task.default_ms or 1
        with resources.building(BATCH):
            known = trials.of_same_task(db, job, task)
            entrants = build_entrants(bench, known, standing, seconds, run_ms)
        with resources.device() as device:
            limit_s = run_limit_s(bench, task)
            result = run_final_round(device, bench, entrants, standing, seconds, limit_s, run_ms)
        conclude(db, job, task, bench.task, standing, result)

    def _bench(self, job: JobRow, task: JobTaskRow) -> Workbench:
        key = task.id, job.target, job.threads
        with self._benches_lock:
            if key not in self._benches:
                own, arch = job_tasks(self._db, job)[task.task_key], parse_target(job.target).arch
                self._benches[key] = Workbench(own, arch, job.threads, own.program.constant_inputs)
                if len(self._benches) > _CACHED_WORKBENCHES:
                    self._benches.popitem(last=False)
            self._benches.move_to_end(key)
            return self._benches[key]


def _needs_survey(job: JobRow) -> bool:
    return job.survey_s is None


def _has_default(task: JobTaskRow) -> bool:
    """A task's first trial is its default, and the others wait for its result."""
    return task.default_ms is not None and task.trials_done > 0
