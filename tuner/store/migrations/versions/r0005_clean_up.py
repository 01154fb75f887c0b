"""Lets records be searched by size and retracted, and jobs and trials be removed."""

import sqlalchemy as sa
from alembic import op

from tuner.store.record import Record
from tuner.store.record_terms import columns_of

revision = "0005"
down_revision = "0004"

_BATCH = 500
_KEY = "task_key", "target", "threads"
_DERIVED = "id", "listed_as", "terms", "sort_key"
_JOB_OF_EACH = """
UPDATE records SET job_id = (
    SELECT jobs.id FROM job_tasks JOIN jobs ON jobs.number = job_tasks.job_number
    WHERE job_tasks.task_key = records.task_key AND jobs.target = records.target
        AND jobs.threads = records.threads
        AND CAST(job_tasks.record AS TEXT) = CAST(records.record AS TEXT)
    ORDER BY job_tasks.id LIMIT 1
)
"""


def upgrade() -> None:
    op.add_column("jobs", sa.Column("pruned", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("pruned_to", sa.Integer, nullable=False, server_default="0"))
    # Nobody who stored these had been told of a cap.
    op.add_column(
        "jobs", sa.Column("is_capped", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.create_table(
        "spent_numbers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("last", sa.Integer, nullable=False),
    )
    for name in _DERIVED:
        op.add_column("records", sa.Column(name, sa.Text, nullable=False, server_default=""))
    op.add_column("records", sa.Column("job_id", sa.Text))
    op.execute(_JOB_OF_EACH)
    _derive(op.get_bind())
    op.create_index("ix_records_id", "records", ["id"])
    op.create_index("ix_records_listing", "records", ["sort_key", *_KEY])


def _derive(connection: sa.Connection) -> None:
    table = sa.table("records", sa.column("record", sa.JSON), *map(sa.column, (*_KEY, *_DERIVED)))
    key, after = [table.c[name] for name in _KEY], list[sa.ColumnElement[bool]]()
    query = sa.select(table.c.record, *key).order_by(*key).limit(_BATCH)
    while rows := connection.execute(query.where(*after)).all():
        for data, *own in rows:
            record = Record.model_validate(data)
            columns = {"id": record.id, **columns_of(record)}
            connection.execute(table.update().where(sa.tuple_(*key) == tuple(own)).values(columns))
        after = [sa.tuple_(*key) > tuple(rows[-1][1:])]
