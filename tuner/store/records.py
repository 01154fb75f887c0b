"""The best record for each task, target and thread count."""

from collections.abc import Iterable

import sqlalchemy as sa

from tuner.store.database import Database
from tuner.store.record import Record
from tuner.store.tables import JobTaskRow, RecordRow

_MAX_RELATIVES = 500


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


def of_family(db: Database, family: str, target: str) -> list[Record]:
    query = sa.select(RecordRow.record).filter_by(family=family, target=target)
    with db.reading() as session:
        ordered = query.order_by(RecordRow.task_key, RecordRow.threads).limit(_MAX_RELATIVES)
        return list(map(Record.model_validate, session.scalars(ordered)))


def of_job_task(db: Database, task_id: int) -> Record | None:
    with db.reading() as session:
        data = session.scalar(sa.select(JobTaskRow.record).where(JobTaskRow.id == task_id))
        return Record.model_validate(data) if data else None


def page(
    db: Database, op: str | None, target: str | None, limit: int, offset: int
) -> tuple[list[Record], int]:
    """`target` is a full name, or its start up to a colon."""
    wanted = [RecordRow.op == op] if op else []
    if target:
        wanted.append((RecordRow.target + ":").startswith(f"{target}:", autoescape=True))
    order = RecordRow.op, RecordRow.task_key, RecordRow.target, RecordRow.threads
    query = sa.select(RecordRow.record).where(*wanted).order_by(*order).limit(limit).offset(offset)
    with db.reading() as session:
        total = session.scalar(sa.select(sa.func.count(RecordRow.op)).where(*wanted)) or 0
        return list(map(Record.model_validate, session.scalars(query))), total
