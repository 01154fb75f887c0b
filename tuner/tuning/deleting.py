"""Deletes a job without losing what it found."""

from tuner.store import jobs, records, removal
from tuner.store.database import Database
from tuner.tuning.submission import job_records


def delete_job(db: Database, job_id: str) -> None:
    """A job that was cut short holds results that only its log has. They become records."""
    removal.check_deletable(job := jobs.load(db, job_id))
    # The others were offered when they were made, and may have been retracted since.
    concluded = [records.of_job_task(db, task.id) for task in job.tasks]
    records.offer(db, [record for record in job_records(db, job) if record not in concluded])
    removal.delete_job(db, job)
