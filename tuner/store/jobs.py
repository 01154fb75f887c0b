"""Jobs in the database: creating, reading, ending and claiming them."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from enum import StrEnum

import sqlalchemy as sa
from sqlalchemy.orm import Session

from tuner.base.errors import ConflictError, NotFoundError
from tuner.base.job import Job, JobState, JobTask
from tuner.ops.task_graph import TaskGraph, decode_graph
from tuner.store.database import Database
from tuner.store.tables import JobRow, JobTaskRow

_IS_ACTIVE = JobRow.state.in_([state for state in JobState if state.is_active])


class Phase(StrEnum):
    """How far one task of a job has come."""

    SEARCHING = "searching"
    FINAL_ROUND = "final_round"
    ENDED = "ended"


def create(db: Database, job: JobRow) -> JobRow:
    """Stores the job, or returns the one that was stored under its idempotency key."""
    with db.writing() as session:
        key = job.idempotency_key
        if key and (old := session.scalar(sa.select(JobRow).where(JobRow.idempotency_key == key))):
            if (old.fingerprint, old.name) != (job.fingerprint, job.name):
                raise ConflictError(
                    "Idempotency-Key: it was used for another request; use a new key"
                )
            return old
        job.id, job.state = secrets.token_hex(6), JobState.QUEUED
        session.add(job)
    return load(db, job.id)


def load(db: Database, job_id: str) -> JobRow:
    with db.reading() as session:
        return _row(session, job_id)


def page(db: Database, limit: int, offset: int = 0) -> tuple[Sequence[JobRow], int]:
    """The newest jobs first, and how many there are in all."""
    with db.reading() as session:
        query = sa.select(JobRow).order_by(JobRow.number.desc()).limit(limit).offset(offset)
        return session.scalars(query).all(), session.scalar(sa.func.count(JobRow.number)) or 0


def unfinished_local(db: Database, fingerprint: str) -> Sequence[str]:
    with db.reading() as session:
        same = sa.select(JobRow.id).where(JobRow.is_local, JobRow.fingerprint == fingerprint)
        return session.scalars(same.where(_IS_ACTIVE).order_by(JobRow.number.desc())).all()


def set_state(db: Database, job_id: str, state: JobState, error: str | None = None) -> None:
    """Does nothing to a job that has ended, so that a cancellation always stands."""
    with db.writing() as session:
        active = sa.update(JobRow).where(JobRow.id == job_id, _IS_ACTIVE)
        session.execute(active.values(state=state, error=error))


def cancel(db: Database, job_id: str) -> JobRow:
    set_state(db, job_id, JobState.CANCELLED)
    if (job := load(db, job_id)).state != JobState.CANCELLED:
        raise ConflictError(f"job {job_id} cannot be cancelled: it is already {job.state}")
    return job


def resume(db: Database, job_id: str, trials: int | None, time_s: float | None) -> JobRow:
    """Hands an ended job to the service, with this much budget from where it stands."""
    with db.writing() as session:
        job = _row(session, job_id, lock=True)
        if JobState(job.state).is_active:
            raise ConflictError(f"job {job_id} is still {job.state}; wait for it, or cancel it")
        job.trials = trials and trials + sum(task.trials_done for task in job.tasks)
        job.time_s = time_s and time_s + job.elapsed_s
        job.state, job.error, job.is_local, job.turn = JobState.QUEUED, None, False, job.turn + 1
        job.best_ms = None
        for task in job.tasks:
            task.phase, task.note, task.error = Phase.SEARCHING, None, None
    return job


def charge(db: Database, job_id: str, seconds: float) -> None:
    with db.writing() as session:
        job = sa.update(JobRow).where(JobRow.id == job_id)
        session.execute(job.values(elapsed_s=JobRow.elapsed_s + seconds))


def update(db: Database, job_id: str, **values: object) -> None:
    with db.writing() as session:
        session.execute(sa.update(JobRow).where(JobRow.id == job_id).values(**values))


def graph(db: Database, job_id: str) -> TaskGraph:
    with db.reading() as session:
        return decode_graph(session.scalar(sa.select(JobRow.graph).where(JobRow.id == job_id)))


def update_task(db: Database, task: JobTaskRow, **values: object) -> None:
    """Does nothing if the task has changed phase since it was read, as resuming makes it."""
    with db.writing() as session:
        unchanged = sa.update(JobTaskRow).filter_by(id=task.id, phase=task.phase)
        session.execute(unchanged.values(**values))


def claim(db: Database, job_id: str, turn: int) -> bool:
    """Takes a turn, with its first heartbeat. Of several messages for one turn, one wins."""
    with db.writing() as session:
        due = sa.update(JobRow).where(JobRow.id == job_id, JobRow.turn == turn, _IS_ACTIVE)
        taken = due.values(turn=turn + 1, state=JobState.RUNNING, heartbeat_at=sa.func.now())
        return session.scalar(taken.returning(JobRow.id)) is not None


def beat(db: Database, job_id: str) -> None:
    with db.writing() as session:
        job = sa.update(JobRow).where(JobRow.id == job_id)
        session.execute(job.values(heartbeat_at=sa.func.now()))


def stale_turns(db: Database, seconds: float) -> list[tuple[str, int]]:
    """The service's jobs that nobody has touched for so long, by the database's clock."""
    with db.reading() as session:
        columns = sa.select(JobRow.id, JobRow.turn, JobRow.heartbeat_at, sa.func.now())
        rows = session.execute(columns.where(_IS_ACTIVE, ~JobRow.is_local).order_by(JobRow.number))
        return [(id_, turn) for id_, turn, at, now in rows if (now - at).total_seconds() >= seconds]


def describe(job: JobRow) -> Job:
    tasks = list(map(_describe_task, job.tasks))
    timed = [task for task in tasks if task.default_ms and task.best_ms]
    default_ms = sum(task.count * (task.default_ms or 0) for task in timed) or None
    best_ms = sum(task.count * (task.best_ms or 0) for task in timed) or None
    if job.best_ms:
        default_ms, best_ms = job.default_ms, job.best_ms
    return Job(
        id=job.id,
        name=job.name,
        state=JobState(job.state),
        error=job.error,
        note=job.note,
        target=job.target,
        threads=job.threads,
        seed=job.seed,
        trials=job.trials,
        time_s=job.time_s,
        trials_done=sum(task.trials_done for task in tasks),
        elapsed_s=round(job.elapsed_s, 3),
        default_ms=default_ms,
        best_ms=best_ms,
        created_at=_with_zone(job.created_at),
        tasks=tasks,
    )


def _describe_task(task: JobTaskRow) -> JobTask:
    best_ms = task.default_ms and task.best_relative and task.default_ms * task.best_relative
    return JobTask(
        name=task.name,
        count=task.count,
        trials_done=task.trials_done,
        default_ms=task.default_ms,
        best_ms=best_ms,
        best_gflops=best_ms and task.flops / best_ms / 1e6,
        spread=task.spread,
        note=task.note,
        error=task.error,
    )


def _with_zone(moment: datetime) -> datetime:
    """SQLite keeps no zone; its clock is UTC."""
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _row(session: Session, job_id: str, lock: bool = False) -> JobRow:
    query = sa.select(JobRow).where(JobRow.id == job_id)
    if (job := session.scalar(query.with_for_update() if lock else query)) is None:
        raise NotFoundError(f"there is no job {job_id!r:.80}; `tuner jobs` lists them")
    return job
