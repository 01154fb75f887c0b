"""Deletes jobs, and prunes the trials of those that have ended."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tuner.base.errors import ConflictError
from tuner.schema.job import JobState
from tuner.store import jobs
from tuner.store.database import Database
from tuner.store.tables import JobRow, JobTaskRow, SpentNumberRow, TrialRow

_BATCH = 5000
"""Of trials in one transaction, during which a SQLite database takes no other write."""
_HAS_ENDED = JobRow.state.in_([state for state in JobState if not state.is_active])
_DONE = sa.select(sa.func.sum(JobTaskRow.trials_done)).where(JobTaskRow.job_number == JobRow.number)


def check_deletable(job: JobRow) -> None:
    if JobState(job.state).is_active:
        raise ConflictError(f"job {job.id} is still {job.state}; cancel it first")


def delete_job(db: Database, job: JobRow) -> None:
    _prune(db, job.number)
    with db.writing(alone_in="queue") as session:
        check_deletable(job := jobs.lock(session, job.number))
        ends = {"jobs": job.number, "job_tasks": max((task.id for task in job.tasks), default=0)}
        for name, last in ends.items():
            spent = session.get(SpentNumberRow, name)
            session.merge(SpentNumberRow(name=name, last=max(last, spent.last if spent else 0)))
        session.execute(sa.delete(TrialRow).filter_by(job_number=job.number))
        session.execute(sa.delete(JobTaskRow).filter_by(job_number=job.number))
        session.execute(sa.delete(JobRow).filter_by(number=job.number))


def prune_older_than(db: Database, seconds: float) -> int:
    """Of the jobs that last worked so long ago. Returns how many trials went."""
    created = JobRow.created_at <= datetime.now(UTC) - timedelta(seconds=seconds)
    is_old = (JobRow.charged_at <= db.now - seconds) & created
    return sum(_prune(db, number) for number in _prunable(db, is_old))


def prune_beyond(db: Database, most: int) -> int:
    """The oldest jobs' first, until so many trials are left."""
    is_capped = JobRow.is_capped == sa.true()
    kept = sa.select(sa.func.sum(_DONE.scalar_subquery() - JobRow.pruned)).where(is_capped)
    with db.reading() as session:
        excess = (session.scalar(kept) or 0) - most
    gone = 0
    for number in _prunable(db, is_capped) if excess > 0 else ():
        gone += _prune(db, number)
        if gone >= excess:
            break
    return gone


def _prunable(db: Database, wanted: sa.ColumnElement[bool]) -> Sequence[int]:
    query = sa.select(JobRow.number).where(_HAS_ENDED, wanted)
    query = query.where(JobRow.pruned_to < _DONE.scalar_subquery())
    with db.reading() as session:
        return session.scalars(query.order_by(JobRow.charged_at, JobRow.number)).all()


def _prune(db: Database, number: int) -> int:
    """Each task's default and each new best stay, so the job keeps its curve and its log."""
    gone = 0
    while True:
        with db.writing() as session:
            job = session.get(JobRow, number, with_for_update=True)
            if not job or JobState(job.state).is_active or job.pruned_to >= job.trials_done:
                return gone
            end = min(job.pruned_to + _BATCH, job.trials_done)
            dull = sa.delete(TrialRow).filter_by(job_number=number, is_leader=False)
            dull = dull.where(
                TrialRow.position.between(job.pruned_to, end - 1), TrialRow.number > 0
            )
            count = len(session.scalars(dull.returning(TrialRow.id)).all())
            job.pruned, job.pruned_to, gone = job.pruned + count, end, gone + count
