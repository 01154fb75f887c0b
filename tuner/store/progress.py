"""Views of a job's finished trials that stay small however many it has.

`task` narrows each to one of the job's tasks.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import sqlalchemy as sa

from tuner.base.errors import NotFoundError
from tuner.schema.trial import Steps
from tuner.store.database import Database
from tuner.store.tables import JobRow, JobTaskRow, TrialRow

_MOST_FINALISTS = 64
_Condition = sa.ColumnElement[bool]


class Point(NamedTuple):
    position: int
    task_id: int
    number: int
    relative: float
    predicted_ms: float


class Failures(NamedTuple):
    status: str
    total: int
    latest: TrialRow


class Listing(StrEnum):
    ALL = "all"
    LEADERS = "leaders"
    FAILED = "failed"


def leaders(db: Database, job: JobRow, task: JobTaskRow | None) -> list[Point]:
    """The trials that were faster than all of their task before them."""
    return _points(db, _leading(job, task))


def sample(db: Database, job: JobRow, task: JobTaskRow | None, stride: int) -> list[Point]:
    """The timed ones among each `stride`-th trial."""
    return _points(db, _among(job, task, range(0, (task or job).trials_done, stride)))


def failures(db: Database, job: JobRow, task: JobTaskRow | None) -> list[Failures]:
    """The most frequent first."""
    query = sa.select(TrialRow.status, sa.func.count(), sa.func.max(TrialRow.id))
    query = query.where(_failed(job, task)).group_by(TrialRow.status)
    with db.reading() as session:
        groups = session.execute(query.order_by(sa.func.count().desc(), TrialRow.status)).all()
        return [Failures(status, n, session.get_one(TrialRow, id_)) for status, n, id_ in groups]


def listed(
    db: Database, job: JobRow, task: JobTaskRow | None, which: Listing, limit: int, offset: int
) -> tuple[Sequence[TrialRow], int]:
    """The newest first, and how many there are in all."""
    query = sa.select(TrialRow).order_by(TrialRow.position.desc())
    with db.reading() as session:
        if which == Listing.ALL and not job.pruned:
            total = (task or job).trials_done
            wanted = range(total)[::-1][offset : offset + limit]
            return session.scalars(query.where(_among(job, task, wanted))).all(), total
        chosen = _CHOICES[which](job, task)
        total = session.scalar(sa.select(sa.func.count(TrialRow.id)).where(chosen)) or 0
        return session.scalars(query.where(chosen).limit(limit).offset(offset)).all(), total


def trial_at(db: Database, job: JobRow, position: int) -> TrialRow:
    if not 0 <= position < job.trials_done:
        raise NotFoundError(f"job {job.id} has no such trial; it has done {job.trials_done:,}")
    with db.reading() as session:
        if not (trial := session.scalar(sa.select(TrialRow).where(_among(job, None, [position])))):
            raise NotFoundError(f"this trial of job {job.id} has been pruned")
        return trial


def neighbours(db: Database, job: JobRow, position: int) -> tuple[int | None, int | None]:
    """The positions of the trials before and after, among those that are kept."""
    own, at = (
        sa.select(TrialRow.position).filter_by(job_number=job.number).limit(1),
        TrialRow.position,
    )
    with db.reading() as session:
        before = session.scalar(own.where(at < position).order_by(at.desc()))
        return before, session.scalar(own.where(at > position).order_by(at))


def trial_with(db: Database, task: JobTaskRow, steps: Steps) -> TrialRow | None:
    """Among the default and the fastest, from which a last round picks its winner."""
    own = sa.select(TrialRow).filter_by(job_task_id=task.id)
    fastest = own.where(TrialRow.relative > 0).order_by(TrialRow.relative).limit(_MOST_FINALISTS)
    with db.reading() as session:
        rows = (
            row for query in (own.filter_by(number=0), fastest) for row in session.scalars(query)
        )
        return next((row for row in rows if row.steps == steps), None)


def _points(db: Database, which: _Condition) -> list[Point]:
    places = TrialRow.position, TrialRow.job_task_id, TrialRow.number
    query = sa.select(*places, TrialRow.relative, TrialRow.predicted_ms).where(which)
    with db.reading() as session:
        return sorted(Point._make(row) for row in session.execute(query) if row.relative)


def _among(job: JobRow, task: JobTaskRow | None, places: Sequence[int]) -> _Condition:
    if task:
        return (TrialRow.job_task_id == task.id) & TrialRow.number.in_(list(places))
    return (TrialRow.job_number == job.number) & TrialRow.position.in_(list(places))


def _leading(job: JobRow, task: JobTaskRow | None) -> _Condition:
    return _of_tasks(job, task) & (TrialRow.is_leader == sa.true())


def _failed(job: JobRow, task: JobTaskRow | None) -> _Condition:
    return _ended(job, task) & TrialRow.relative.is_(None)


def _ended(job: JobRow, task: JobTaskRow | None) -> _Condition:
    return _of_tasks(job, task) & TrialRow.position.is_not(None)


def _of_tasks(job: JobRow, task: JobTaskRow | None) -> _Condition:
    return TrialRow.job_task_id.in_([own.id for own in ([task] if task else job.tasks)])


_CHOICES = {Listing.ALL: _ended, Listing.LEADERS: _leading, Listing.FAILED: _failed}
