"""Creates jobs, their tasks, trials and records."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False, index=True),
        sa.Column("error", sa.Text),
        sa.Column("workload", sa.JSON, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("threads", sa.Integer, nullable=False),
        sa.Column("seed", sa.BigInteger, nullable=False),
        sa.Column("trials", sa.BigInteger),
        sa.Column("time_s", sa.Double),
        sa.Column("elapsed_s", sa.Double, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("idempotency_key", sa.Text, unique=True),
        sa.Column("is_local", sa.Boolean, nullable=False),
        sa.Column("turn", sa.Integer, nullable=False),
        sa.Column("heartbeat_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "job_tasks",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column(
            "job_number", sa.Integer, sa.ForeignKey("jobs.number"), nullable=False, index=True
        ),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("task_key", sa.Text, nullable=False, index=True),
        sa.Column("family", sa.Text, nullable=False, index=True),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("flops", sa.Double, nullable=False),
        sa.Column("phase", sa.Text, nullable=False),
        sa.Column("trials_done", sa.Integer, nullable=False),
        sa.Column("default_ms", sa.Double),
        sa.Column("best_relative", sa.Double),
        sa.Column("spread", sa.Double),
        sa.Column("note", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("record", sa.JSON),
    )
    op.create_table(
        "trials",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("job_task_id", sa.Integer, sa.ForeignKey("job_tasks.id"), nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("decisions", sa.JSON, nullable=False),
        sa.Column("steps", sa.JSON, nullable=False),
        sa.Column("source_hash", sa.Text, nullable=False),
        sa.Column("features", sa.JSON, nullable=False),
        sa.Column("generation", sa.Text, nullable=False),
        sa.Column("predicted_ms", sa.Double, nullable=False),
        sa.Column("samples_ms", sa.JSON, nullable=False),
        sa.Column("relative", sa.Double),
        sa.UniqueConstraint("job_task_id", "number"),
    )
    op.create_table(
        "records",
        sa.Column("task_key", sa.Text, primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("threads", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("family", sa.Text, nullable=False, index=True),
        sa.Column("record", sa.JSON, nullable=False),
    )
