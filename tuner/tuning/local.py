"""Runs a job in this process, with no service."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tuner.measure import host_lock
from tuner.measure.device import Device, LocalDevice
from tuner.schema.job import Job, JobState
from tuner.schema.request import JobRequest
from tuner.store import jobs, removal, trials
from tuner.store.database import Database
from tuner.store.log import merge_into_log
from tuner.store.tables import JobRow
from tuner.system.locks import locked
from tuner.system.settings import Settings
from tuner.tasks.task_graph import TaskGraph
from tuner.tuning import batches, roofline
from tuner.tuning.builders import Builders
from tuner.tuning.engine import Engine
from tuner.tuning.resources import Cores, Resources
from tuner.tuning.submission import job_records, new_job

_WORTH_A_ROOFLINE_S = 30
"""Probing the device takes about a second of the budget."""


def tune_locally(
    request: JobRequest,
    graph: TaskGraph | None,
    log: Path | None,
    on_progress: Callable[[Job], None],
) -> Job:
    fresh, settings = new_job(request, is_local=True, graph=graph), Settings()
    with closing(Database(settings)) as db, _own_job(db, settings, fresh) as job_id:
        removal.prune_beyond(db, settings.most_trials)
        try:
            jobs.set_state(db, job_id, JobState.RUNNING)
            _run(db, job_id, lambda row: on_progress(jobs.describe(row)))
        finally:
            # An interrupted job waits for its command to be repeated, and logs its best so far.
            jobs.set_state(db, job_id, JobState.QUEUED)
            if log and (found := job_records(db, jobs.load(db, job_id))):
                merge_into_log(log, found)
        return jobs.describe(jobs.load(db, job_id))


def _run(db: Database, job_id: str, on_progress: Callable[[JobRow], None]) -> None:
    @contextmanager
    def lease(_: JobRow) -> Iterator[Device]:
        with host_lock.timing():
            yield device

    pace = batches.pace(1, all_on_this_host=True)
    resources = Resources(db, jobs.load(db, job_id), Cores(), lease)
    on_progress(resources.job)
    with closing(LocalDevice(resources.job.target)) as device, closing(Builders()) as builders:
        engine = Engine(db, on_progress, builders)
        if (resources.job.time_s or 0) >= _WORTH_A_ROOFLINE_S:
            roofline.measure_for_job(db, resources)
        while engine.search(resources, pace):
            resources.charge()
            if pending := trials.pending(db, resources.refresh().number):
                engine.time_trials(resources, pending)
            else:
                engine.hold_round(resources)
            resources.charge()
            on_progress(resources.refresh())


@contextmanager
def _own_job(db: Database, settings: Settings, fresh: JobRow) -> Iterator[str]:
    """An unfinished job for the same request that no process is running, or else a new one."""
    locks = settings.folder("locks")
    with ExitStack() as held:
        with locked(locks / "starting"):
            for job_id in jobs.unfinished_local(db, fresh.fingerprint):
                if held.enter_context(locked(locks / job_id, wait=False)):
                    break
            else:
                job_id = jobs.create(db, fresh).id
                held.enter_context(locked(locks / job_id))
        yield job_id
        (locks / job_id).unlink(missing_ok=True)
