"""Turns: the pieces of a service's job that workers claim. A broker message only names one.

A job has at most one search turn. Each other turn times some of its trials or holds a round, and
asks for a search when it ends.
"""

import itertools
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa
from sqlalchemy.orm import Session, load_only

from tuner.schema.job import JobState
from tuner.store import jobs
from tuner.store.database import Database
from tuner.store.tables import JobRow, TrialRow, TurnRow

_MOST_ABANDONED = 5


class Kind(StrEnum):
    SEARCH = "search"
    TRIALS = "trials"
    ROUND = "round"


@dataclass(frozen=True)
class Turn:
    id: str
    kind: Kind
    job_number: int
    job_id: str
    target: str


@dataclass(frozen=True)
class Pace:
    """How far a job's search may run ahead of its timings."""

    ahead: int
    """It proposes while no more trials than this are pending."""
    per_turn: int
    per_search: int


def start(db: Database, job_number: int) -> list[Turn]:
    """The first turn of a job that has none."""
    with db.writing() as session:
        job = jobs.lock(session, job_number)
        is_due = JobState(job.state).is_active and not _has_any(session, job)
        return [_add(db, session, job, Kind.SEARCH)] if is_due else []


def claim(db: Database, turn_id: str, holder: str) -> Turn | None:
    """Takes a turn, with its first heartbeat. Of several messages for it, one wins."""
    with db.writing() as session:
        if (number := session.scalar(sa.select(TurnRow.job_number).filter_by(id=turn_id))) is None:
            return None
        job = jobs.lock(session, number)
        if (row := session.get(TurnRow, turn_id, with_for_update=True)) is None or row.holder:
            return None
        row.holder, row.touched_at, row.again = holder, db.now, False
        job.state = JobState.RUNNING
        return _turn(row, job)


def finish_search(db: Database, turn: Turn, holder: str, pace: Pace) -> list[Turn]:
    """Hands out the new trials. With nothing else to do, a round follows."""
    with db.writing() as session:
        job = jobs.lock(session, turn.job_number)
        if (own := _remove(session, turn, holder)) is None:
            return []
        is_busy, due = _has_any(session, job), list[Turn]()
        query = sa.select(TrialRow).filter_by(job_number=job.number, position=None)
        pending = session.scalar(query.with_only_columns(sa.func.count(TrialRow.id))) or 0
        query = query.filter_by(turn_id=None).options(load_only(TrialRow.job_task_id))
        unassigned = session.scalars(query.order_by(TrialRow.id)).all()
        for _, group in itertools.groupby(unassigned, lambda trial: trial.job_task_id):
            for count, trial in enumerate(group):
                if count % pace.per_turn == 0:
                    due.append(_add(db, session, job, Kind.TRIALS))
                trial.turn_id = due[-1].id
        if own.again or (due and pending <= pace.ahead):
            due.append(_add(db, session, job, Kind.SEARCH))
        return due if due or is_busy else [_add(db, session, job, Kind.ROUND)]


def finish_measuring(db: Database, turn: Turn, holder: str) -> list[Turn]:
    with db.writing() as session:
        job = jobs.lock(session, turn.job_number)
        if _remove(session, turn, holder) is None:
            return []
        left = sa.update(TrialRow).filter_by(job_number=job.number, position=None, turn_id=turn.id)
        session.execute(left.values(turn_id=None))
        search = sa.update(TurnRow).filter_by(job_number=job.number, kind=Kind.SEARCH)
        if session.scalar(search.values(again=True).returning(TurnRow.id)):
            return []
        return [_add(db, session, job, Kind.SEARCH)]


def release(db: Database, holder: str) -> None:
    """Gives a turn back undone."""
    with db.writing() as session:
        held = sa.update(TurnRow).filter_by(holder=holder)
        session.execute(held.values(holder=None, touched_at=db.now))


def beat(db: Database, job_number: int, holders: Sequence[str]) -> set[str]:
    """Returns those that still have their turns."""
    with db.writing() as session:
        jobs.lock(session, job_number)
        held = sa.update(TurnRow).where(TurnRow.holder.in_(holders)).values(touched_at=db.now)
        return {own for own in session.scalars(held.returning(TurnRow.holder)) if own}


def take_back(db: Database, silent_s: float, holders_from: str = "") -> int:
    """Frees turns that have had no heartbeat for so long, and returns how many."""
    silent = (
        TurnRow.holder.startswith(holders_from, autoescape=True),
        TurnRow.touched_at <= db.now - silent_s,
    )
    with db.reading() as session:
        found = session.execute(sa.select(TurnRow.id, TurnRow.job_number).where(*silent)).all()
    for turn_id, job_number in found:
        with db.writing() as session:
            job = jobs.lock(session, job_number)
            free = sa.update(TurnRow).where(TurnRow.id == turn_id, *silent)
            free = free.values(holder=None, abandoned=TurnRow.abandoned + 1)
            # Work that kills its worker would otherwise kill one after another for ever.
            if session.scalar(free.returning(TurnRow.abandoned)) == _MOST_ABANDONED:
                error = f"{_MOST_ABANDONED} workers in a row died in one step; look at their memory"
                jobs.change_state(session, job, JobState.FAILED, error)
    return len(found)


def unclaimed(db: Database) -> list[tuple[Turn, float]]:
    """Each with the seconds since anyone touched it."""
    query = sa.select(TurnRow, JobRow.id, JobRow.target, db.now - TurnRow.touched_at).join(JobRow)
    query = query.where(TurnRow.holder.is_(None)).order_by(JobRow.priority.desc(), JobRow.number)
    with db.reading() as session:
        return [
            (Turn(row.id, Kind(row.kind), row.job_number, job_id, target), seconds)
            for row, job_id, target, seconds in session.execute(query)
        ]


def holders_by_job(db: Database) -> dict[int, int]:
    """For each job that has turns, how many of them are claimed."""
    query = sa.select(TurnRow.job_number, sa.func.count(TurnRow.holder))
    with db.reading() as session:
        return dict(session.execute(query.group_by(TurnRow.job_number)).all())


def _has_any(session: Session, job: JobRow) -> bool:
    return bool(session.scalar(sa.select(TurnRow.id).filter_by(job_number=job.number).limit(1)))


def _remove(session: Session, turn: Turn, holder: str) -> TurnRow | None:
    """None if the turn has gone to another worker, or its job has ended."""
    if row := session.scalar(sa.select(TurnRow).filter_by(id=turn.id, holder=holder)):
        session.delete(row)
    return row


def _add(db: Database, session: Session, job: JobRow, kind: Kind) -> Turn:
    row = TurnRow(id=secrets.token_hex(8), job_number=job.number, kind=kind, touched_at=db.now)
    session.add(row)
    return _turn(row, job)


def _turn(row: TurnRow, job: JobRow) -> Turn:
    return Turn(row.id, Kind(row.kind), job.number, job.id, job.target)
