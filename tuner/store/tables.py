"""The database's tables. A change here needs a migration."""

from datetime import datetime
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Text,
    TypeDecorator,
    UniqueConstraint,
    case,
    false,
    func,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, column_property, mapped_column, relationship


class _AnyText(TypeDecorator[str]):
    """Escapes what a database refuses: NUL, and halves of surrogate pairs."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\\0").encode(errors="backslashreplace").decode()


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: _AnyText,
        float: Double,
        datetime: DateTime(timezone=True),
        list[Any]: JSON(none_as_null=True),
        dict[str, Any]: JSON(none_as_null=True),
    }


class JobRow(Base):
    __tablename__ = "jobs"

    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    state: Mapped[str] = mapped_column(index=True)
    error: Mapped[str | None]
    workload: Mapped[dict[str, Any]]
    device: Mapped[str | None]
    """The key of the devices that time it."""
    target: Mapped[str]
    threads: Mapped[int]
    """Zero until a device decides it."""
    priority: Mapped[int] = mapped_column(server_default="0")
    waiting_for: Mapped[str | None]
    seed: Mapped[int] = mapped_column(BigInteger)
    trials: Mapped[int | None] = mapped_column(BigInteger)
    time_s: Mapped[float | None]
    elapsed_s: Mapped[float] = mapped_column(default=0)
    charged_at: Mapped[float] = mapped_column(server_default="0")
    """When `elapsed_s` last grew, by the database's clock."""
    fingerprint: Mapped[str]
    """Equal for equal requests."""
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    is_local: Mapped[bool]
    """Run by a command, so that no service takes it over."""
    created_at: Mapped[datetime] = mapped_column(default=func.now())
    note: Mapped[str | None]
    graph: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """A model's tasks and how they connect. The rest are a model's too."""
    survey_s: Mapped[float | None]
    """The part of `elapsed_s` that went before its first trial."""
    default_ms: Mapped[float | None]
    """Set while it can be timed as a whole."""
    best_ms: Mapped[float | None]
    pruned: Mapped[int] = mapped_column(server_default="0")
    pruned_to: Mapped[int] = mapped_column(server_default="0")
    """So many of its trials are gone, of those before this position."""
    is_capped: Mapped[bool] = mapped_column(default=True, server_default=false())
    """Whether its trials count toward the cap, and are pruned to keep it."""
    tasks: Mapped[list["JobTaskRow"]] = relationship(lazy="selectin", order_by="JobTaskRow.id")

    @property
    def trials_done(self) -> int:
        return sum(task.trials_done for task in self.tasks)

    def task(self, task_id: int) -> "JobTaskRow":
        return next(task for task in self.tasks if task.id == task_id)


class TurnRow(Base):
    """Only an active job has any."""

    __tablename__ = "turns"

    id: Mapped[str] = mapped_column(primary_key=True)
    job_number: Mapped[int] = mapped_column(ForeignKey("jobs.number"), index=True)
    kind: Mapped[str]
    holder: Mapped[str | None]
    touched_at: Mapped[float]
    """Its last heartbeat, or when it became due."""
    again: Mapped[bool] = mapped_column(default=False)
    """Results came in after this search began, so another must follow."""
    abandoned: Mapped[int] = mapped_column(default=0)


class JobTaskRow(Base):
    __tablename__ = "job_tasks"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_number: Mapped[int] = mapped_column(ForeignKey("jobs.number"), index=True)
    name: Mapped[str]
    task_key: Mapped[str] = mapped_column(index=True)
    family: Mapped[str] = mapped_column(index=True)
    count: Mapped[int]
    flops: Mapped[float]
    phase: Mapped[str]
    trials_done: Mapped[int] = mapped_column(default=0)
    default_ms: Mapped[float | None]
    best_relative: Mapped[float | None]
    spread: Mapped[float | None]
    note: Mapped[str | None]
    error: Mapped[str | None]
    record: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """The winner of its last final round."""
    intervals: ClassVar[Mapped[dict[str, list[float]] | None]]
    """The record's, if this job timed it. They are read without the rest of it."""


JobTaskRow.intervals = column_property(
    case((JobTaskRow.spread.is_not(None), JobTaskRow.record["intervals"])), expire_on_flush=False
)


class TrialRow(Base):
    __tablename__ = "trials"
    __table_args__ = (
        UniqueConstraint("job_task_id", "number"),
        Index("ix_trials_position", "job_number", "position", unique=True),
        Index("ix_trials_relative", "job_task_id", "relative"),
        Index("ix_trials_leaders", "job_task_id", "is_leader"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    job_task_id: Mapped[int] = mapped_column(ForeignKey("job_tasks.id"))
    job_number: Mapped[int]
    number: Mapped[int | None]
    position: Mapped[int | None]
    """How many of its task's trials ended before it, and of its job's. None while it is pending."""
    turn_id: Mapped[str | None]
    losses: Mapped[int] = mapped_column(server_default="0")
    status: Mapped[str]
    message: Mapped[str]
    decisions: Mapped[dict[str, Any]]
    steps: Mapped[list[Any]]
    source_hash: Mapped[str]
    features: Mapped[list[Any]]
    generation: Mapped[str]
    """The versions of the product and the features. Trials compare only within one."""
    predicted_ms: Mapped[float]
    samples_ms: Mapped[list[Any]]
    relative: Mapped[float | None]
    is_leader: Mapped[bool] = mapped_column(server_default=false())
    """Faster than all of its task that ended before it."""


class RecordRow(Base):
    __tablename__ = "records"
    __table_args__ = (
        Index("ix_records_order", "op", "task_key", "target", "threads"),
        Index("ix_records_listing", "sort_key", "task_key", "target", "threads"),
    )

    task_key: Mapped[str] = mapped_column(primary_key=True)
    target: Mapped[str] = mapped_column(primary_key=True)
    threads: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    op: Mapped[str]
    family: Mapped[str] = mapped_column(index=True)
    record: Mapped[dict[str, Any]]
    id: Mapped[str] = mapped_column(server_default="", index=True)
    listed_as: Mapped[str] = mapped_column(server_default="")
    terms: Mapped[str] = mapped_column(server_default="")
    sort_key: Mapped[str] = mapped_column(server_default="")
    job_id: Mapped[str | None]
    """The job that timed it. None if it was imported."""


class SpentNumberRow(Base):
    """The last number of a table's that was deleted.

    SQLite would give it out again, while a worker may still be about to write to the old row.
    """

    __tablename__ = "spent_numbers"

    name: Mapped[str] = mapped_column(primary_key=True)
    last: Mapped[int]


class RooflineRow(Base):
    __tablename__ = "rooflines"

    target: Mapped[str] = mapped_column(primary_key=True)
    threads: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    flops_per_ms: Mapped[float]
    """In float32."""
    bytes_per_ms: Mapped[list[Any]]
    """Pairs of a size in bytes and the rate at which it is read again and again, smallest first."""
    measured_at: Mapped[float]
    """Zero while every measurement has been disturbed."""
