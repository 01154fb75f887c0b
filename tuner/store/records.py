"""The best record for each task, target and thread count."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from tuner.store.database import Database
from tuner.store.record import Record
from tuner.store.tables import JobTaskRow, RecordRow

_MAX_RELATIVES = 500
_BATCH = 500
_ORDER = RecordRow.op, RecordRow.task_key, RecordRow.target, RecordRow.threads


@dataclass(frozen=True)
class Search:
    op: str | None = None
    target: str | None = None
    """A full name, or its start up to a colon."""
    words: Sequence[str] = ()
    """Each is in the label."""


def offer(db: Database, records: Iterable[Record]) -> int:
    """Keeps those that are new or that supersede the stored one, and returns how many."""
    kept = 0
    with db.writing(alone_in="records") as session:
        for record in records:
            row = session.get(RecordRow, record.key)
            if row is None or record.supersedes(Record.model_validate(row.record)):
                key = dict(zip(("task_key", "target", "threads"), record.key, strict=True))
                family = record.decoded_task.family
                session.merge(
                    RecordRow(**key, op=record.op, family=family, record=record.model_dump())
                )
                kept += 1
    return kept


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


def page(db: Database, search: Search, limit: int, offset: int) -> tuple[list[Record], int]:
    texts, total = page_as_json(db, search, limit, offset)
    return [Record.model_validate(json.loads(text)) for text in texts], total


def page_as_json(db: Database, search: Search, limit: int, offset: int) -> tuple[list[str], int]:
    """As they are stored. Decoding and encoding them would take longer than finding them."""
    wanted = _conditions(search)
    # Cast outside the limit, or PostgreSQL unpacks every record that matches.
    rows = _ordered(wanted).limit(limit).offset(offset).subquery()
    query = sa.select(sa.cast(rows.c.record, sa.Text)).order_by(*(rows.c[c.key] for c in _ORDER))
    with db.reading() as session:
        total = session.scalar(sa.select(sa.func.count(RecordRow.op)).where(*wanted)) or 0
        return list(session.scalars(query)), total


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
        pairs = session.execute(sa.select(RecordRow.op, RecordRow.target).distinct()).all()
    return sorted({op for op, _ in pairs}), sorted({target for _, target in pairs})


def _ordered(wanted: list[sa.ColumnElement[bool]]) -> sa.Select[RecordRow]:
    return sa.select(RecordRow).where(*wanted).order_by(*_ORDER)


def _conditions(search: Search) -> list[sa.ColumnElement[bool]]:
    wanted = [RecordRow.op == search.op] if search.op else []
    if search.target:
        wanted.append((RecordRow.target + ":").startswith(f"{search.target}:", autoescape=True))
    label = sa.type_coerce(RecordRow.record["label"].as_string(), RecordRow.op.type)
    return wanted + [label.icontains(word, autoescape=True) for word in search.words]
