"""The best record for each task, target and thread count."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from tuner.base.errors import NotFoundError
from tuner.store.database import Database
from tuner.store.record import Record
from tuner.store.record_terms import columns_of, is_size, split_words
from tuner.store.tables import JobRow, JobTaskRow, RecordRow

_MAX_RELATIVES = 500
_BATCH = 500
_ORDER = RecordRow.sort_key, RecordRow.task_key, RecordRow.target, RecordRow.threads


@dataclass(frozen=True)
class Search:
    op: str | None = None
    target: str | None = None
    """A full name, or its start up to a colon."""
    text: str = ""
    """Each of its words is in the label, or is one of the task's sizes."""


class Listed(NamedTuple):
    record: Record
    job_id: str | None
    """Of the job that timed it, while that exists."""


def offer(db: Database, records: Iterable[Record], job_id: str | None = None) -> int:
    """Keeps those that are new or that supersede the stored one, and returns how many."""
    kept = 0
    with db.writing(alone_in="records") as session:
        for record in records:
            row = session.get(RecordRow, record.key)
            if row is None or record.supersedes(Record.model_validate(row.record)):
                key = dict(zip(("task_key", "target", "threads"), record.key, strict=True))
                facts = {"id": record.id, "op": record.op, "family": record.decoded_task.family}
                facts |= columns_of(record)
                session.merge(RecordRow(**key, **facts, job_id=job_id, record=record.model_dump()))
                kept += 1
    return kept


def retract(db: Database, record_id: str) -> None:
    with db.writing(alone_in="records") as session:
        if not session.scalar(sa.delete(RecordRow).filter_by(id=record_id).returning(RecordRow.id)):
            raise NotFoundError(f"there is no record {record_id!r:.80}; `tuner records` lists them")


def best(db: Database, task_key: str, target: str, threads: int) -> Record | None:
    with db.reading() as session:
        row = session.get(RecordRow, (task_key, target, threads))
        return Record.model_validate(row.record) if row else None


def of_family(db: Database, family: str, targets: Sequence[str]) -> list[Record]:
    return _some(db, targets, family=family)


def of_operator(db: Database, op: str, targets: Sequence[str]) -> list[Record]:
    return _some(db, targets, op=op)


def _some(db: Database, targets: Sequence[str], **columns: str) -> list[Record]:
    query = sa.select(RecordRow.record).filter_by(**columns).where(RecordRow.target.in_(targets))
    with db.reading() as session:
        ordered = query.order_by(RecordRow.task_key, RecordRow.threads).limit(_MAX_RELATIVES)
        return list(map(Record.model_validate, session.scalars(ordered)))


def of_job_task(db: Database, task_id: int) -> Record | None:
    with db.reading() as session:
        data = session.scalar(sa.select(JobTaskRow.record).where(JobTaskRow.id == task_id))
        return Record.model_validate(data) if data else None


def page(db: Database, search: Search, limit: int, offset: int) -> tuple[list[Listed], int]:
    rows, total = _page(db, search, limit, offset)
    return [Listed(Record.model_validate(json.loads(text)), job) for text, _, job in rows], total


def page_as_json(db: Database, search: Search, limit: int, offset: int) -> tuple[list[str], int]:
    """As they are stored, and with an `id`. Decoding them would take longer than finding them."""
    rows, total = _page(db, search, limit, offset)
    return [f'{text[:-1]},"id":"{own}"}}' for text, own, _ in rows], total


def _page(db: Database, search: Search, limit: int, offset: int) -> tuple[Sequence[Any], int]:
    wanted = _conditions(search)
    # Cast outside the limit, or PostgreSQL unpacks every record that matches.
    rows = _ordered(wanted).limit(limit).offset(offset).subquery()
    query = sa.select(sa.cast(rows.c.record, sa.Text), rows.c.id, JobRow.id)
    query = query.outerjoin(JobRow, JobRow.id == rows.c.job_id)
    with db.reading() as session:
        total = session.scalar(sa.select(sa.func.count(RecordRow.op)).where(*wanted)) or 0
        return session.execute(query.order_by(*(rows.c[c.key] for c in _ORDER))).all(), total


def in_batches(db: Database, search: Search) -> Iterator[list[Record]]:
    """Each starts after the last one's key, so that records stored meanwhile shift none out."""
    after: list[sa.ColumnElement[bool]] = []
    while True:
        with db.reading() as session:
            rows = session.scalars(_ordered([*_conditions(search), *after]).limit(_BATCH)).all()
        if not rows:
            return
        yield [Record.model_validate(row.record) for row in rows]
        after = [sa.tuple_(*_ORDER) > tuple(getattr(rows[-1], column.key) for column in _ORDER)]


def operators_and_targets(db: Database) -> tuple[list[str], list[str]]:
    with db.reading() as session:
        pairs = session.execute(sa.select(RecordRow.listed_as, RecordRow.target).distinct()).all()
    return sorted({op for op, _ in pairs}), sorted({target for _, target in pairs})


def _ordered(wanted: list[sa.ColumnElement[bool]]) -> sa.Select[RecordRow]:
    return sa.select(RecordRow).where(*wanted).order_by(*_ORDER)


def _conditions(search: Search) -> list[sa.ColumnElement[bool]]:
    wanted: list[sa.ColumnElement[bool]] = (
        [(RecordRow.op == search.op) | (RecordRow.listed_as == search.op)] if search.op else []
    )
    if search.target:
        wanted.append((RecordRow.target + ":").startswith(f"{search.target}:", autoescape=True))
    for word in split_words(search.text):
        is_in = RecordRow.terms.contains(f" {word} " if is_size(word) else word, autoescape=True)
        wanted.append(is_in | (RecordRow.listed_as == word) | (RecordRow.id == word))
    return wanted
