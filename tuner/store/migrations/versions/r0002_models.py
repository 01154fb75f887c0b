"""Gives jobs a model's graph of tasks, and its times as a whole."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("note", sa.Text))
    op.add_column("jobs", sa.Column("graph", sa.JSON))
    for name in ("survey_s", "default_ms", "best_ms"):
        op.add_column("jobs", sa.Column(name, sa.Double))
