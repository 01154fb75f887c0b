"""Lets a job take several turns at once on named devices, and numbers trials as they end."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_NUMBER_TRIALS = """
UPDATE trials SET job_number = ordered.job_number, position = ordered.position
FROM (
    SELECT trials.id, job_tasks.job_number,
        row_number() OVER (PARTITION BY job_tasks.job_number ORDER BY trials.id) - 1 AS position
    FROM trials JOIN job_tasks ON job_tasks.id = trials.job_task_id
) AS ordered
WHERE ordered.id = trials.id
"""


def upgrade() -> None:
    op.drop_column("jobs", "turn")
    op.drop_column("jobs", "heartbeat_at")
    op.add_column("jobs", sa.Column("device", sa.Text))
    op.add_column("jobs", sa.Column("waiting_for", sa.Text))
    op.add_column("jobs", sa.Column("priority", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("charged_at", sa.Double, nullable=False, server_default="0"))
    op.create_table(
        "turns",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column(
            "job_number", sa.Integer, sa.ForeignKey("jobs.number"), nullable=False, index=True
        ),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("touched_at", sa.Double, nullable=False),
        sa.Column("again", sa.Boolean, nullable=False),
        sa.Column("abandoned", sa.Integer, nullable=False),
    )
    # Pending trials hold no result, and the search proposes them again.
    op.execute("DELETE FROM trials WHERE status = 'pending'")
    op.add_column("trials", sa.Column("job_number", sa.Integer))
    op.add_column("trials", sa.Column("position", sa.Integer))
    op.add_column("trials", sa.Column("turn_id", sa.Text))
    op.add_column("trials", sa.Column("losses", sa.Integer, nullable=False, server_default="0"))
    op.execute(_NUMBER_TRIALS)
    with op.batch_alter_table("trials") as trials:
        trials.alter_column("job_number", existing_type=sa.Integer, nullable=False)
        trials.alter_column("number", existing_type=sa.Integer, nullable=True)
    op.create_index("ix_trials_position", "trials", ["job_number", "position"], unique=True)
    op.create_index("ix_trials_relative", "trials", ["job_task_id", "relative"])
    op.create_index("ix_records_order", "records", ["op", "task_key", "target", "threads"])
