"""Marks the trials that each led their task for a while, and keeps devices' rooflines."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_MARK_LEADERS = """
UPDATE trials SET is_leader = true WHERE id IN (
    SELECT id FROM (
        SELECT id, relative, min(relative) OVER (
            PARTITION BY job_task_id ORDER BY number
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS best
        FROM trials WHERE relative > 0
    ) AS timed
    WHERE best IS NULL OR relative < best
)
"""


def upgrade() -> None:
    is_leader = sa.Column("is_leader", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("trials", is_leader)
    op.execute(_MARK_LEADERS)
    op.create_index("ix_trials_leaders", "trials", ["job_task_id", "is_leader"])
    op.create_table(
        "rooflines",
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("threads", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("flops_per_ms", sa.Double, nullable=False),
        sa.Column("bytes_per_ms", sa.JSON, nullable=False),
        sa.Column("measured_at", sa.Double, nullable=False),
    )
