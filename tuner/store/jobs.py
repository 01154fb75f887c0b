"""Jobs in the database: creating, reading and ending them.

Whatever changes several of a job's rows locks the job's own first, so writers never deadlock.
"""

import secrets
import statistics
from collections.abc import Sequence
from datetime import UTC, datetime
from enum import StrEnum

import sqlalchemy as sa
from sqlalchemy.orm import InstrumentedAttribute, Session, defer, raiseload

from tuner.base.errors import ConflictError, NotFoundError, TooManyError
from tuner.schema.job import Interval, Job, JobState, JobTask
from tuner.schema.request import is_model
from tuner.store.database import Database
from tuner.store.tables import JobRow, JobTaskRow, SpentNumberRow, TrialRow, TurnRow
from tuner.tasks.task_graph import TaskGraph, decode_graph

MAX_ACTIVE = 1000
WAITING = "waiting"
_SHORTEST_ID = 4
_IS_ACTIVE = JobRow.state.in_([state for state in JobState if state.is_active])


class Phase(StrEnum):
    """How far one task of a job has come."""

    SEARCHING = "searching"
    FINAL_ROUND = "final_round"
    ENDED = "ended"


def create(db: Database, job: JobRow) -> JobRow:
    """Stores the job, or returns the one that was stored under its idempotency key."""
    with db.writing(alone_in="queue") as session:
        key = job.idempotency_key
        if key and (old := session.scalar(sa.select(JobRow).where(JobRow.idempotency_key == key))):
            if (old.fingerprint, old.name) != (job.fingerprint, job.name):
                raise ConflictError(
                    "Idempotency-Key: it was used for another request; use a new key"
                )
            return old
        if not job.is_local:
            _check_room(session)
        job.id, job.state = secrets.token_hex(6), JobState.QUEUED
        if db.is_sqlite:
            job.number = _next_number(session, JobRow.number)
            for number, task in enumerate(job.tasks, _next_number(session, JobTaskRow.id)):
                task.id = number
        session.add(job)
    return load(db, job.id)


def load(db: Database, job_id: str) -> JobRow:
    with db.reading() as session:
        return _row(session, job_id)


def page(
    db: Database, limit: int, offset: int = 0, state: str = "", words: Sequence[str] = ()
) -> tuple[Sequence[JobRow], int]:
    """The newest jobs first, and how many there are in all. Each word is in the name or the id.

    A job that is `waiting` is listed under that, and not under its own state.
    """
    is_waiting = _IS_ACTIVE & JobRow.waiting_for.is_not(None)
    is_in_state = is_waiting if state == WAITING else (JobRow.state == state) & ~is_waiting
    wanted: list[sa.ColumnElement[bool]] = [is_in_state] if state else []
    for word in words:
        in_name, in_id = (own.icontains(word, autoescape=True) for own in (JobRow.name, JobRow.id))
        # A short number is in every tenth id.
        wanted.append(in_name | in_id if len(word) >= _SHORTEST_ID else in_name)
    query = sa.select(JobRow).where(*wanted).order_by(JobRow.number.desc())
    with db.reading() as session:
        total = session.scalar(sa.select(sa.func.count(JobRow.number)).where(*wanted)) or 0
        return session.scalars(query.limit(limit).offset(offset)).all(), total


def unfinished_local(db: Database, fingerprint: str) -> Sequence[str]:
    with db.reading() as session:
        same = sa.select(JobRow.id).where(JobRow.is_local, JobRow.fingerprint == fingerprint)
        return session.scalars(same.where(_IS_ACTIVE).order_by(JobRow.number.desc())).all()


def lock(session: Session, number: int) -> JobRow:
    if (job := session.get(JobRow, number, with_for_update=True)) is None:
        raise NotFoundError("the job has been deleted")
    return job


def set_state(db: Database, job_id: str, state: JobState, error: str | None = None) -> None:
    with db.writing() as session:
        change_state(session, _row(session, job_id, lock=True), state, error)


def change_state(session: Session, job: JobRow, state: JobState, error: str | None) -> None:
    """Does nothing to a job that has ended, so that a cancellation always stands."""
    if JobState(job.state).is_active:
        job.state, job.error, job.waiting_for = state, error, None
        if not state.is_active:
            session.execute(sa.delete(TurnRow).filter_by(job_number=job.number))
            session.execute(sa.delete(TrialRow).filter_by(job_number=job.number, position=None))


def cancel(db: Database, job_id: str) -> JobRow:
    set_state(db, job_id, JobState.CANCELLED)
    if (job := load(db, job_id)).state != JobState.CANCELLED:
        raise ConflictError(f"job {job_id} cannot be cancelled: it is already {job.state}")
    return job


def resume(db: Database, job_id: str, trials: int | None, time_s: float | None) -> JobRow:
    """Hands an ended job to the service, with this much budget from where it stands."""
    with db.writing(alone_in="queue") as session:
        job = _row(session, job_id, lock=True)
        if JobState(job.state).is_active:
            raise ConflictError(f"job {job_id} is still {job.state}; wait for it, or cancel it")
        _check_room(session)
        job.trials = trials and trials + job.trials_done
        job.time_s = time_s and time_s + job.elapsed_s
        job.state, job.error, job.is_local, job.best_ms = JobState.QUEUED, None, False, None
        if job.default_ms:
            job.note = None
        for task in job.tasks:
            task.phase, task.note, task.error, task.spread = Phase.SEARCHING, None, None, None
    return load(db, job_id)


def charge(db: Database, job_id: str, seconds: float) -> None:
    """For work that ends now. Where turns overlap, the job pays once."""
    gap = db.now - JobRow.charged_at
    owed = sa.case((gap.between(0, seconds), gap), else_=seconds)
    update(db, job_id, elapsed_s=JobRow.elapsed_s + owed, charged_at=db.now)


def update(db: Database, job_id: str, **values: object) -> None:
    with db.writing() as session:
        session.execute(sa.update(JobRow).where(JobRow.id == job_id).values(**values))


def graph(db: Database, job_id: str) -> TaskGraph:
    with db.reading() as session:
        return decode_graph(_row(session, job_id).graph)


def has_graph(db: Database, job_id: str) -> bool:
    query = sa.select(JobRow.graph.is_not(None)).where(JobRow.id == job_id)
    with db.reading() as session:
        return bool(session.scalar(query))


def update_task(db: Database, task: JobTaskRow, **values: object) -> None:
    """Does nothing if the task has changed phase since it was read, as resuming makes it."""
    with db.writing() as session:
        unchanged = sa.update(JobTaskRow).filter_by(id=task.id, phase=task.phase)
        session.execute(unchanged.values(**values))


def active(db: Database) -> Sequence[JobRow]:
    """The service's unfinished jobs, without their tasks and workloads."""
    query = sa.select(JobRow).where(_IS_ACTIVE, ~JobRow.is_local).order_by(JobRow.number)
    with db.reading() as session:
        return session.scalars(query.options(raiseload("*"), defer(JobRow.workload))).all()


def totals(db: Database) -> tuple[dict[str, int], int]:
    """How many jobs are in each state, and how many trials they have done."""
    by_state = sa.select(JobRow.state, sa.func.count()).group_by(JobRow.state)
    with db.reading() as session:
        counts = dict(session.execute(by_state).all())
        return counts, session.scalar(sa.func.sum(JobTaskRow.trials_done)) or 0


def describe(job: JobRow) -> Job:
    tasks = list(map(_describe_task, job.tasks))
    timed = [task for task in tasks if task.default_ms and task.best_ms]
    default_ms = sum(task.count * (task.default_ms or 0) for task in timed) or None
    best_ms = sum(task.count * (task.best_ms or 0) for task in timed) or None
    interval = _joint_interval(timed)
    if job.best_ms:
        default_ms, best_ms = job.default_ms, job.best_ms
        interval = next(filter(None, (_interval(task, "model") for task in job.tasks)), None)
    return Job(
        id=job.id,
        name=job.name,
        state=JobState(job.state),
        error=job.error,
        note=job.note,
        waiting_for=job.waiting_for if JobState(job.state).is_active else None,
        device=job.device,
        target=job.target,
        threads=job.threads or None,
        priority=job.priority,
        seed=job.seed,
        trials=job.trials,
        time_s=job.time_s,
        trials_done=job.trials_done,
        elapsed_s=round(job.elapsed_s, 3),
        default_ms=default_ms,
        best_ms=best_ms,
        speed_up_interval=interval,
        created_at=_with_zone(job.created_at),
        tasks=tasks,
        precision=job.workload.get("precision") if is_model(job.workload) else None,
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
        speed_up_interval=_interval(task, "kernel"),
        spread=task.spread,
        note=task.note,
        error=task.error,
    )


def _interval(task: JobTaskRow, which: str) -> Interval | None:
    ends = (task.intervals or {}).get(which)
    return (ends[0], ends[1]) if ends else None


def _joint_interval(tasks: Sequence[JobTask]) -> Interval | None:
    """With every task at its own interval's end. None while any gain lacks one."""
    gainers = [task for task in tasks if task.best_ms != task.default_ms]
    if not gainers or not all(task.speed_up_interval for task in gainers):
        return None
    weights = [task.count * (task.default_ms or 0) for task in tasks]
    ends = zip(*(task.speed_up_interval or (1, 1) for task in tasks), strict=True)
    low, high = (statistics.harmonic_mean(end, weights) for end in ends)
    return low, high


def _with_zone(moment: datetime) -> datetime:
    """SQLite keeps no zone; its clock is UTC."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _next_number(session: Session, column: InstrumentedAttribute[int]) -> int:
    spent = session.get(SpentNumberRow, column.class_.__tablename__)
    return max(session.scalar(sa.func.max(column)) or 0, spent.last if spent else 0) + 1


def _check_room(session: Session) -> None:
    served = sa.select(sa.func.count(JobRow.number)).where(_IS_ACTIVE, ~JobRow.is_local)
    if (session.scalar(served) or 0) >= MAX_ACTIVE:
        raise TooManyError(f"{MAX_ACTIVE:,} jobs are unfinished; wait for some, or cancel some")


def _row(session: Session, job_id: str, lock: bool = False) -> JobRow:
    query = sa.select(JobRow).where(JobRow.id == job_id)
    if (job := session.scalar(query.with_for_update() if lock else query)) is None:
        raise NotFoundError(f"there is no job {job_id!r:.80}; `tuner jobs` lists them")
    return job
