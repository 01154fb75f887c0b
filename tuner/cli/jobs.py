"""`tuner jobs`, on a server or on the local database."""

import json
from contextlib import closing

from tuner.base.errors import InputError, suggest
from tuner.cli.text import gain, milliseconds, table
from tuner.client.rest import Client
from tuner.schema.job import Job
from tuner.store import jobs
from tuner.store.database import Database
from tuner.system.settings import Settings
from tuner.tuning.submission import job_log

_LISTED = 50
_ACTIONS = ("log", "cancel")


class _LocalJobs:
    """Answers as `Client` does."""

    def __init__(self) -> None:
        self._db = Database(Settings())

    def close(self) -> None:
        self._db.close()

    def jobs(self, limit: int) -> list[Job]:
        return list(map(jobs.describe, jobs.page(self._db, limit)[0]))

    def log(self, job_id: str) -> str:
        return job_log(self._db, jobs.load(self._db, job_id))

    def cancel(self, job_id: str) -> Job:
        return jobs.describe(jobs.cancel(self._db, job_id))


def run_jobs(action: str | None, job_id: str | None, server: str | None, as_json: bool) -> None:
    if action is not None and action not in _ACTIONS:
        raise InputError(f"unknown action {action!r}; {suggest(action, _ACTIONS)}")
    if action and not job_id:
        raise InputError(f"give a job's id: tuner jobs {action} ID")
    server = server or Settings().server
    source = Client(server) if server else _LocalJobs()
    with closing(source):
        if not job_id:
            _print_jobs(source.jobs(_LISTED), as_json)
        elif action == "log":
            print(source.log(job_id), end="")
        else:
            job = source.cancel(job_id)
            print(job.model_dump_json(indent=2) if as_json else f"job {job.id} is cancelled")


def _print_jobs(listed: list[Job], as_json: bool) -> None:
    if as_json:
        print(json.dumps([job.model_dump(mode="json") for job in listed], indent=2))
        return
    rows: list[tuple[object, ...]] = [
        ("id", "created", "state", "trials", "best", "speed-up", "name")
    ]
    for job in listed:
        created = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
        times = milliseconds(job.best_ms), gain(job)
        rows.append((job.id, created, job.state, job.trials_done, *times, job.name))
    print(table(rows) if listed else "no jobs yet; `tuner tune` starts one")
    for job in listed:
        if job.waiting_for:
            print(f"job {job.id} waits for {job.waiting_for}")
