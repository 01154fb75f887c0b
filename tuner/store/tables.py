"""The database's tables. A change here needs a migration."""

from datetime import datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, DateTime, Double, ForeignKey, Text, UniqueConstraint, func
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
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
    target: Mapped[str]
    threads: Mapped[int]
    seed: Mapped[int] = mapped_column(BigInteger)
    trials: Mapped[int | None] = mapped_column(BigInteger)
    time_s: Mapped[float | None]
    elapsed_s: Mapped[float] = mapped_column(default=0)
    fingerprint: Mapped[str]
    """Equal for equal requests."""
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    is_local: Mapped[bool]
    """Run by a command, so that no service takes it over."""
    turn: Mapped[int] = mapped_column(default=0)
    """Counts claims. A broker message is good for the turn that it names and no other."""
    heartbeat_at: Mapped[datetime] = mapped_column(default=func.now())
    created_at: Mapped[datetime] = mapped_column(default=func.now())
    note: Mapped[str | None]
    graph: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """A model's tasks and how they connect. The rest are a model's too."""
    survey_s: Mapped[float | None]
    """The part of `elapsed_s` that went before its first trial."""
    default_ms: Mapped[float | None]
    """Set while it can be timed as a whole."""
    best_ms: Mapped[float | None]
    tasks: Mapped[list["JobTaskRow"]] = relationship(lazy="selectin", order_by="JobTaskRow.id")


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


class TrialRow(Base):
    __tablename__ = "trials"
    __table_args__ = (UniqueConstraint("job_task_id", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_task_id: Mapped[int] = mapped_column(ForeignKey("job_tasks.id"))
    number: Mapped[int]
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


class RecordRow(Base):
    __tablename__ = "records"

    task_key: Mapped[str] = mapped_column(primary_key=True)
    target: Mapped[str] = mapped_column(primary_key=True)
    threads: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    op: Mapped[str]
    family: Mapped[str] = mapped_column(index=True)
    record: Mapped[dict[str, Any]]
