"""Where commands find jobs and records: on a server, or in the local database."""

from tuner.client.rest import Client
from tuner.schema.job import Job, Outlook
from tuner.store import jobs, records, removal
from tuner.store.database import Database
from tuner.store.record import Record
from tuner.system.settings import Settings
from tuner.tuning.deleting import delete_job
from tuner.tuning.outlook import job_outlook
from tuner.tuning.submission import job_log


class LocalSource:
    """Answers as `Client` does."""

    def __init__(self) -> None:
        self._db = Database(Settings())

    def close(self) -> None:
        self._db.close()

    def jobs(self, limit: int) -> list[Job]:
        return list(map(jobs.describe, jobs.page(self._db, limit)[0]))

    def log(self, job_id: str) -> str:
        return job_log(self._db, jobs.load(self._db, job_id))

    def outlook(self, job_id: str) -> Outlook:
        return job_outlook(self._db, jobs.load(self._db, job_id))

    def cancel(self, job_id: str) -> Job:
        return jobs.describe(jobs.cancel(self._db, job_id))

    def delete(self, job_id: str) -> None:
        delete_job(self._db, job_id)

    def prune(self, older_than_s: float) -> int:
        return removal.prune_older_than(self._db, older_than_s)

    def records(self, search: str, limit: int) -> tuple[list[Record], int]:
        rows, total = records.page(self._db, records.Search(text=search), limit, 0)
        return [row.record for row in rows], total

    def retract(self, record_id: str) -> None:
        records.retract(self._db, record_id)


def open_source(server: str | None) -> Client | LocalSource:
    server = server or Settings().server
    return Client(server) if server else LocalSource()
