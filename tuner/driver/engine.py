"""Advances a job by one step at a time. The database holds all that a next step needs.

A command calls `search` and `measure` in turn; the service sends each through Celery.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tuner.base.job import JobState
from tuner.base.target import measurable_target
from tuner.base.trial import Outcome, TrialStatus
from tuner.driver import batches
from tuner.driver.final_round import build_entrants, conclude, run_final_round
from tuner.driver.model_rounds import ModelRounds, default_failure
from tuner.driver.request import is_model
from tuner.driver.submission import job_tasks
from tuner.driver.workbench import Workbench
from tuner.measure.device import CandidateError, LocalDevice
from tuner.measure.host_lock import HostLock
from tuner.search.strategy import Knowledge
from tuner.search.verdict import ratio
from tuner.store import jobs, records, trials
from tuner.store.database import Database
from tuner.store.jobs import Phase
from tuner.store.tables import JobRow, JobTaskRow, TrialRow

_CACHED_WORKBENCHES = 64
_HINTS = 3
_TRIAL_ROUNDS = 7
_TRIAL_S = 0.08
_GIVE_UP_FACTOR = 3


class Engine:
    def __init__(self, db: Database, on_progress: Callable[[JobRow], None] = lambda _: None):
        self._db, self._on_progress = db, on_progress
        self._device, self._host = LocalDevice(), HostLock()
        self._benches: OrderedDict[int, Workbench] = OrderedDict()
        self._charged_until = 0.0

    def close(self) -> None:
        self._device.close()

    def search(self, job_id: str) -> bool:
        """Decides what to measure next. Returns False once the job has ended."""
        job = self._begin(job_id)
        if not JobState(job.state).is_active:
            return False
        if all(task.phase == Phase.ENDED for task in job.tasks):
            errors = [(task.name, task.error) for task in job.tasks if task.error]
            error = "; ".join(f"{name}: {text}" for name, text in errors[:3]) or None
            jobs.set_state(self._db, job_id, JobState.FAILED if error else JobState.DONE, error)
            return False
        searching = [task for task in job.tasks if task.phase == Phase.SEARCHING]
        if searching and not _needs_survey(job) and not trials.pending(self._db, job):
            if count := batches.next_batch_size(job, len(searching)):
                with self._host.working():
                    self._propose(job, batches.next_task(job, searching), count)
            else:
                for task in searching:
                    self._stop_searching(task)
        self._charge(job)
        return True

    def measure(self, job_id: str) -> bool:
        """Times the pending trials, or holds a final round. Returns False if the job has ended."""
        job = self._begin(job_id)
        if not JobState(job.state).is_active:
            return False
        pending = trials.pending(self._db, job)
        phases = {task.phase for task in job.tasks}
        if _needs_survey(job):
            self._model_rounds(job).survey()
            jobs.update(self._db, job.id, survey_s=self._charge(job).elapsed_s)
        elif pending:
            task = next(task for task in job.tasks if task.id == pending[0].job_task_id)
            with self._ending_on_failure(task):
                self._run_trials(job, task, [t for t in pending if t.job_task_id == task.id])
        elif job.default_ms:
            if Phase.FINAL_ROUND in phases and Phase.SEARCHING not in phases:
                self._model_rounds(job).finish()
        elif Phase.FINAL_ROUND in phases:
            task = next(task for task in job.tasks if task.phase == Phase.FINAL_ROUND)
            with self._ending_on_failure(task):
                self._run_final_round(job, task)
        self._charge(job)
        return True

    @contextmanager
    def _ending_on_failure(self, task: JobTaskRow) -> Iterator[None]:
        try:
            yield
        except CandidateError as error:
            trials.drop_pending(self._db, task.id)
            jobs.update_task(self._db, task, phase=Phase.ENDED, error=default_failure(error))

    def _propose(self, job: JobRow, task: JobTaskRow, count: int) -> None:
        db, bench = self._db, self._bench(job, task)
        if task.default_ms is None or not task.trials_done:
            default = batches.default_trial(bench)
            trials.add(db, task, [default])
            if default.outcome.message:
                jobs.update_task(db, task, phase=Phase.ENDED, error=default.outcome.message)
            return
        relatives = records.of_family(db, task.family, job.target)
        relatives.sort(key=lambda record: record.decoded_task.distance(bench.task))
        knowledge = Knowledge(
            trials.of_same_task(db, job, task),
            trials.of_other_tasks(db, job, task),
            [record.decisions for record in relatives[:_HINTS]],
        )
        batch = batches.new_trials(bench, knowledge, job.seed, count, task.default_ms)
        if batch is None:
            self._stop_searching(task, note="the space is exhausted: every schedule was tried")
        else:
            trials.add(db, task, batch)

    def _stop_searching(self, task: JobTaskRow, **reason: str) -> None:
        if task.default_ms is None:
            ending = {"phase": Phase.ENDED, "note": "the budget ended before its first trial"}
            jobs.update_task(self._db, task, **ending)
        else:
            jobs.update_task(self._db, task, phase=Phase.FINAL_ROUND, **reason)

    def _run_trials(self, job: JobRow, task: JobTaskRow, pending: Sequence[TrialRow]) -> None:
        db, bench = self._db, self._bench(job, task)
        with self._host.working():
            bench.problem  # noqa: B018 (computed here, where it disturbs no timing)
            default, *binaries = bench.build([bench.default_steps, *(t.steps for t in pending)])
        for trial, binary in zip(pending, binaries, strict=True):
            with self._host.timing():
                outcome = self._time(bench, task, default, binary)
            trials.complete(db, trial, outcome)
            if isinstance(default, CandidateError):
                raise default
            if binary == default and outcome.status != TrialStatus.OK:
                raise CandidateError(outcome.status, outcome.message)
            job = self._charge(job)
            task = next(fresh for fresh in job.tasks if fresh.id == task.id)
            if not JobState(job.state).is_active or batches.is_spent(job):
                break
        trials.drop_pending(db, task.id)
        recent = [trial.outcome for trial in trials.latest(db, task.id, batches.BATCH)]
        if len(recent) == batches.BATCH and not any(outcome.samples_ms for outcome in recent):
            cause = f"{recent[0].status}: {recent[0].message}"
            self._stop_searching(task, error=f"{len(recent)} trials in a row failed ({cause})")

    def _time(
        self,
        bench: Workbench,
        task: JobTaskRow,
        default: bytes | CandidateError,
        binary: bytes | CandidateError,
    ) -> Outcome:
        """Each candidate is timed beside the default, since the machine's own speed drifts."""
        try:
            if isinstance(binary, CandidateError):
                raise binary
            if isinstance(default, CandidateError):
                raise default
            samples = self._device.time(
                bench.problem,
                list(dict.fromkeys([binary, default])),
                _run_limit_s(bench, task),
                _TRIAL_ROUNDS,
                _TRIAL_S,
                _GIVE_UP_FACTOR * (task.best_relative or 1),
            )
        except CandidateError as error:
            return Outcome(error.status, str(error))
        return Outcome(TrialStatus.OK, "", samples[0], ratio(samples[0], samples[-1]))

    def _run_final_round(self, job: JobRow, task: JobTaskRow) -> None:
        db, bench, seconds = self._db, self._bench(job, task), batches.final_round_s(job)
        standing = records.best(db, task.task_key, job.target, job.threads)
        with self._host.working():
            known = trials.of_same_task(db, job, task)
            entrants = build_entrants(bench, known, standing, seconds, task.default_ms or 1)
        with self._host.timing():
            limit_s = _run_limit_s(bench, task)
            result = run_final_round(self._device, bench, entrants, standing, seconds, limit_s)
        conclude(db, job, task, bench.task, standing, result)

    def _model_rounds(self, job: JobRow) -> ModelRounds:
        return ModelRounds(self._db, job, jobs.graph(self._db, job.id), self._device, self._host)

    def _bench(self, job: JobRow, task: JobTaskRow) -> Workbench:
        if task.id not in self._benches:
            own, arch = job_tasks(self._db, job)[task.task_key], measurable_target(job.target).arch
            self._benches[task.id] = Workbench(own, arch, job.threads, own.program.constant_inputs)
            if len(self._benches) > _CACHED_WORKBENCHES:
                self._benches.popitem(last=False)
        self._benches.move_to_end(task.id)
        return self._benches[task.id]

    def _begin(self, job_id: str) -> JobRow:
        self._charged_until = time.monotonic() - self._host.waited_s
        return jobs.load(self._db, job_id)

    def _charge(self, job: JobRow) -> JobRow:
        """Books the time since the last charge, less queueing, and reads the job afresh."""
        now = time.monotonic() - self._host.waited_s
        jobs.charge(self._db, job.id, now - self._charged_until)
        self._charged_until = now
        self._on_progress(job := jobs.load(self._db, job.id))
        return job


def _needs_survey(job: JobRow) -> bool:
    return is_model(job.workload) and job.survey_s is None


def _run_limit_s(bench: Workbench, task: JobTaskRow) -> float:
    """Scales with the default's time, and leaves room for loading and packing constants."""
    if task.default_ms is None:
        return bench.first_run_limit_s
    return 5 + 20 * task.default_ms / 1e3 + sum(t.bytes for t in bench.problem.launch.inputs) / 2e7
