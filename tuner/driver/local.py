"""Runs a job in this process, with no service."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tuner.base.job import Job, JobState
from tuner.base.locks import locked
from tuner.base.settings import Settings
from tuner.driver.engine import Engine
from tuner.driver.request import JobRequest
from tuner.driver.submission import job_records, new_job
from tuner.ops.task_graph import TaskGraph
from tuner.store import jobs
from tuner.store.database import Database
from tuner.store.log import merge_into_log
from tuner.store.tables import JobRow


def tune_locally(
    request: JobRequest,
    graph: TaskGraph | None,
    log: Path | None,
    on_progress: Callable[[Job], None],
) -> Job:
    fresh, settings = new_job(request, is_local=True, graph=graph), Settings()
    with (
        closing(Database(settings)) as db,
        _own_job(db, settings, fresh) as job_id,
        closing(Engine(db, lambda row: on_progress(jobs.describe(row)))) as engine,
    ):
        try:
            jobs.set_state(db, job_id, JobState.RUNNING)
            on_progress(jobs.describe(jobs.load(db, job_id)))
            while engine.search(job_id):
                engine.measure(job_id)
        finally:
            # An interrupted job waits for its command to be repeated, and logs its best so far.
            jobs.set_state(db, job_id, JobState.QUEUED)
            if log and (found := job_records(db, jobs.load(db, job_id))):
                merge_into_log(log, found)
        return jobs.describe(jobs.load(db, job_id))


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
