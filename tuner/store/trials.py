"""Trials in the database. They are stored as pending first, and completed at most once."""

import math
from collections.abc import Sequence

import sqlalchemy as sa

from tuner.base.trial import Outcome, Steps, Trial, TrialStatus
from tuner.base.version import VERSION
from tuner.costmodel.features import FEATURES_VERSION
from tuner.store.database import Database
from tuner.store.tables import JobRow, JobTaskRow, TrialRow

_GENERATION = f"{VERSION}/{FEATURES_VERSION}"
_MAX_OWN = 4000
_MAX_OTHERS = 1500
"""The cost model trains on the newest trials, so that a step's time stays bounded."""
_IS_PENDING = TrialRow.status == TrialStatus.PENDING


def add(db: Database, task: JobTaskRow, trials: Sequence[Trial]) -> None:
    """Adds nothing if another worker has added trials since `task` was read."""
    # Those that are complete already come first, so that dropping the rest leaves no gap.
    trials = sorted(trials, key=lambda trial: trial.outcome.status == TrialStatus.PENDING)
    with db.writing() as session:
        current = session.get_one(JobTaskRow, task.id, with_for_update=True)
        stored = sa.select(sa.func.count(TrialRow.id)).where(TrialRow.job_task_id == task.id)
        if session.scalar(stored) != task.trials_done:
            return
        current.trials_done += sum(t.outcome.status != TrialStatus.PENDING for t in trials)
        session.add_all(
            TrialRow(
                job_task_id=task.id,
                number=number,
                status=trial.outcome.status,
                message=trial.outcome.message,
                decisions=trial.decisions,
                steps=trial.steps,
                source_hash=trial.source_hash,
                features=trial.features,
                generation=_GENERATION,
                predicted_ms=trial.predicted_ms,
                samples_ms=[],
            )
            for number, trial in enumerate(trials, task.trials_done)
        )


def pending(db: Database, job: JobRow) -> Sequence[TrialRow]:
    with db.reading() as session:
        own = TrialRow.job_task_id.in_([task.id for task in job.tasks])
        return session.scalars(
            sa.select(TrialRow).where(own, _IS_PENDING).order_by(TrialRow.id)
        ).all()


def drop_pending(db: Database, task_id: int) -> None:
    with db.writing() as session:
        session.execute(sa.delete(TrialRow).where(TrialRow.job_task_id == task_id, _IS_PENDING))


def complete(db: Database, trial: TrialRow, outcome: Outcome) -> None:
    """The first result stands; a late or repeated one changes nothing."""
    with db.writing() as session:
        task = session.get_one(JobTaskRow, trial.job_task_id, with_for_update=True)
        row = session.get(TrialRow, trial.id)
        if row is None or row.status != TrialStatus.PENDING or row.source_hash != trial.source_hash:
            return
        row.status, row.message = outcome.status, outcome.message
        row.samples_ms, row.relative = list(outcome.samples_ms), outcome.relative
        task.trials_done += 1
        if outcome.ms and outcome.relative:
            task.default_ms = task.default_ms or outcome.ms / outcome.relative
            task.best_relative = min(task.best_relative or outcome.relative, outcome.relative)


def latest(db: Database, task_id: int, count: int) -> list[Trial]:
    with db.reading() as session:
        query = sa.select(TrialRow).where(TrialRow.job_task_id == task_id, ~_IS_PENDING)
        return list(map(_trial, session.scalars(query.order_by(TrialRow.id.desc()).limit(count))))


def fastest(db: Database, task_id: int) -> Trial | None:
    with db.reading() as session:
        timed = TrialRow.job_task_id == task_id, TrialRow.relative.is_not(None)
        row = session.scalar(sa.select(TrialRow).where(*timed).order_by(TrialRow.relative).limit(1))
        return _trial(row) if row else None


def leaders(db: Database, task_id: int) -> list[Steps]:
    """The schedules that were each the task's fastest for a while, the latest first."""
    timed = TrialRow.job_task_id == task_id, TrialRow.relative.is_not(None)
    query = sa.select(TrialRow.relative, TrialRow.steps).where(*timed).order_by(TrialRow.id)
    best, found = math.inf, list[Steps]()
    with db.reading() as session:
        for relative, steps in session.execute(query):
            if relative is not None and relative < best:
                best = relative
                found.insert(0, steps)
    return found


def of_same_task(db: Database, job: JobRow, task: JobTaskRow) -> list[Trial]:
    """This job's trials of the task, and other jobs' timed ones, oldest first."""
    usable = sa.or_(JobTaskRow.id == task.id, TrialRow.status == TrialStatus.OK)
    query = _comparable(job).where(JobTaskRow.task_key == task.task_key, usable, ~_IS_PENDING)
    with db.reading() as session:
        return [_trial(row) for row, _ in session.execute(query.limit(_MAX_OWN))][::-1]


def of_other_tasks(db: Database, job: JobRow, task: JobTaskRow) -> list[list[Trial]]:
    """Timed trials on the same target, by task. Those of the same family are taken first."""
    query = _comparable(job).where(JobTaskRow.task_key != task.task_key)
    query = query.where(TrialRow.status == TrialStatus.OK).order_by(None)
    query = query.order_by((JobTaskRow.family == task.family).desc(), TrialRow.id.desc())
    groups: dict[str, list[Trial]] = {}
    with db.reading() as session:
        for row, key in session.execute(query.limit(_MAX_OTHERS)):
            groups.setdefault(key, []).append(_trial(row))
    return list(groups.values())


def page(db: Database, job: JobRow, limit: int, offset: int) -> tuple[Sequence[TrialRow], int]:
    own = TrialRow.job_task_id.in_([task.id for task in job.tasks]), ~_IS_PENDING
    query = sa.select(TrialRow).where(*own).order_by(TrialRow.id).limit(limit).offset(offset)
    with db.reading() as session:
        return session.scalars(query).all(), sum(task.trials_done for task in job.tasks)


def _comparable(job: JobRow) -> sa.Select[TrialRow, str]:
    query = sa.select(TrialRow, JobTaskRow.task_key).select_from(TrialRow).join(JobTaskRow)
    query = query.join(JobRow).where(JobRow.target == job.target, JobRow.threads == job.threads)
    return query.where(TrialRow.generation == _GENERATION).order_by(TrialRow.id.desc())


def _trial(row: TrialRow) -> Trial:
    outcome = Outcome(TrialStatus(row.status), row.message, row.samples_ms, row.relative)
    return Trial(row.decisions, row.steps, row.source_hash, row.features, row.predicted_ms, outcome)
