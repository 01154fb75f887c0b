"""Trials in the database. They are stored as pending first, and completed at most once.

Every query here reads a bounded number of rows through an index, however many are stored.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import InstrumentedAttribute, Session, defer

from tuner.base.version import VERSION
from tuner.costmodel.features import FEATURES_VERSION
from tuner.schema.job import JobState
from tuner.schema.trial import Example, Outcome, Steps, Trial, TrialStatus
from tuner.store import jobs
from tuner.store.database import Database
from tuner.store.tables import JobRow, JobTaskRow, TrialRow

GENERATION = f"{VERSION}/{FEATURES_VERSION}"
_MAX_OWN = 4000
_MAX_OTHERS = 1500
_MAX_TASKS = 100
"""The cost model trains on the newest trials of the newest tasks."""
_STALLED = 2
"""A default's time that is so many times a later one was no drift."""


def add(db: Database, task: JobTaskRow, trials: Sequence[Trial]) -> None:
    """Leaves out what exceeds the job's budget, and what was added since `task` was read."""
    with db.writing() as session:
        job = jobs.lock(session, task.job_number)
        if not JobState(job.state).is_active:
            return
        known = _pending(job.number).with_only_columns(TrialRow.job_task_id, TrialRow.source_hash)
        waiting = session.execute(known).all()
        since = sa.select(TrialRow.source_hash).filter_by(job_task_id=task.id)
        taken = set(session.scalars(since.where(TrialRow.number >= task.trials_done)))
        taken |= {row.source_hash for row in waiting if row.job_task_id == task.id}
        fresh = [trial for trial in trials if trial.source_hash not in taken]
        if job.trials:
            del fresh[max(job.trials - job.trials_done - len(waiting), 0) :]
        for trial in fresh:
            row = TrialRow(
                job_number=job.number,
                job_task_id=task.id,
                decisions=trial.decisions,
                steps=trial.steps,
                source_hash=trial.source_hash,
                features=trial.features,
                generation=GENERATION,
                predicted_ms=trial.predicted_ms,
            )
            _record(session, job, row, trial.outcome)
            session.add(row)


def pending(db: Database, job_number: int, turn_id: str | None = None) -> Sequence[TrialRow]:
    query = _pending(job_number)
    with db.reading() as session:
        return session.scalars(query.filter_by(turn_id=turn_id) if turn_id else query).all()


def count_pending(db: Database, job_number: int) -> Counter[int]:
    """By their tasks' ids."""
    with db.reading() as session:
        return Counter(
            session.scalars(_pending(job_number).with_only_columns(TrialRow.job_task_id))
        )


def drop_pending(db: Database, task: JobTaskRow, only: Sequence[TrialRow] | None = None) -> None:
    which = sa.delete(TrialRow).filter_by(job_task_id=task.id, number=None)
    if only is not None:
        which = which.where(TrialRow.source_hash.in_([trial.source_hash for trial in only]))
    with db.writing() as session:
        jobs.lock(session, task.job_number)
        session.execute(which)


def complete(db: Database, trial: TrialRow, outcome: Outcome) -> None:
    complete_all(db, [(trial, outcome)])


def complete_all(db: Database, results: Sequence[tuple[TrialRow, Outcome]]) -> None:
    """Of one job. A trial's first result stands; a late or repeated one changes nothing."""
    with db.writing() as session:
        job = jobs.lock(session, results[0][0].job_number)
        for trial, outcome in results:
            if row := _if_still_pending(session, trial):
                _record(session, job, row, outcome)


def count_loss(db: Database, trial: TrialRow) -> int:
    """How often a device has been lost while it ran the trial, this time included."""
    with db.writing() as session:
        jobs.lock(session, trial.job_number)
        if (row := _if_still_pending(session, trial)) is None:
            return 0
        row.losses += 1
        return row.losses


def latest_outcomes(db: Database, task_id: int, count: int) -> list[Outcome]:
    columns = TrialRow.status, TrialRow.message, TrialRow.samples_ms, TrialRow.relative
    with db.reading() as session:
        rows = session.execute(_newest(task_id, count).with_only_columns(*columns))
        return [Outcome(TrialStatus(r.status), r.message, r.samples_ms, r.relative) for r in rows]


def best(db: Database, task: JobTaskRow) -> Trial | None:
    """The fastest, but for those whose time a last round has since shown to be luck."""
    query = _fastest(task.id).where(TrialRow.relative >= (task.best_relative or 0))
    with db.reading() as session:
        row = session.scalar(query)
        return _trial(row) if row else None


def count_known(db: Database, job: JobRow, task: JobTaskRow) -> int:
    """How many schedules of the task this job and comparable ones have tried."""
    tasks = _comparable(job).where(JobTaskRow.task_key == task.task_key)
    tasks = tasks.order_by((JobTaskRow.id == task.id).desc(), JobTaskRow.id.desc())
    query = sa.select(sa.func.count(TrialRow.source_hash.distinct())).where(TrialRow.number >= 0)
    with db.reading() as session:
        ids = session.scalars(tasks).all()
        return session.scalar(query.where(TrialRow.job_task_id.in_(ids))) or 0


def leaders(db: Database, task_id: int) -> list[Steps]:
    """The schedules that were each the task's fastest for a while, the latest first."""
    query = sa.select(TrialRow.steps).filter_by(job_task_id=task_id, is_leader=True)
    with db.reading() as session:
        return list(session.scalars(query.order_by(TrialRow.position.desc())))


def of_same_task(db: Database, job: JobRow, task: JobTaskRow) -> list[Trial]:
    """This job's trials of the task, pending ones too, and other jobs' timed ones."""
    tasks = _comparable(job).where(JobTaskRow.task_key == task.task_key)
    tasks = tasks.order_by((JobTaskRow.id == task.id).desc(), JobTaskRow.id.desc())
    with db.reading() as session:
        # Pending ones first: one that ends meanwhile is then read twice, and not missed.
        rows = list(session.scalars(_pending(job.number).filter_by(job_task_id=task.id)))
        rows += [
            row
            for _, row in _newest_of_each(session, tasks, _MAX_OWN)
            if row.job_task_id == task.id or row.status == TrialStatus.OK
        ]
        return [_trial(row) for row in reversed(dict.fromkeys(rows))]


def of_other_tasks(db: Database, job: JobRow, task: JobTaskRow) -> list[list[Example]]:
    """From timed trials on the same target, by task. Those of the same family are taken first."""
    tasks = _comparable(job).where(JobTaskRow.task_key != task.task_key)
    tasks = tasks.order_by((JobTaskRow.family == task.family).desc(), JobTaskRow.id.desc())
    columns = TrialRow.generation, TrialRow.features, TrialRow.relative
    groups: dict[str, list[Example]] = {}
    with db.reading() as session:
        for key, row in _newest_of_each(session, tasks, _MAX_OTHERS, columns):
            if row.relative:
                groups.setdefault(key, []).append(Example(row.features, row.relative))
    return list(groups.values())


def page(db: Database, job: JobRow, limit: int, offset: int) -> Sequence[TrialRow]:
    """In the order in which they ended."""
    query = sa.select(TrialRow).filter_by(job_number=job.number)
    end = min(offset + limit, job.trials_done)
    if job.pruned:
        query = query.where(TrialRow.position < job.trials_done).offset(offset).limit(limit)
    else:
        query = query.where(TrialRow.position.between(offset, end - 1))
    with db.reading() as session:
        return session.scalars(query.order_by(TrialRow.position)).all()


def _record(session: Session, job: JobRow, row: TrialRow, outcome: Outcome) -> None:
    if outcome.relative:
        best = session.scalar(_fastest(row.job_task_id).with_only_columns(TrialRow.relative))
        row.is_leader = best is None or outcome.relative < best
    row.status, row.message = outcome.status, outcome.message
    row.samples_ms, row.relative = list(outcome.samples_ms), outcome.relative
    if outcome.status == TrialStatus.PENDING:
        return
    task = job.task(row.job_task_id)
    row.number, row.position, row.turn_id = task.trials_done, job.trials_done, None
    task.trials_done += 1
    if outcome.ms and outcome.relative:
        default_ms = outcome.default_ms or outcome.ms / outcome.relative
        # A model's tasks keep their times inside it.
        was_stalled = not job.default_ms and (task.default_ms or 0) > _STALLED * default_ms
        if task.default_ms is None or was_stalled:
            task.default_ms = default_ms
        task.best_relative = min(task.best_relative or outcome.relative, outcome.relative)


def _if_still_pending(session: Session, trial: TrialRow) -> TrialRow | None:
    """Not by its id, which SQLite gives out again once a trial is dropped."""
    same = {"job_task_id": trial.job_task_id, "source_hash": trial.source_hash}
    query = _pending(trial.job_number).filter_by(**same)
    return session.scalar(query.options(defer(TrialRow.steps), defer(TrialRow.features)))


def _pending(job_number: int) -> sa.Select[TrialRow]:
    return sa.select(TrialRow).filter_by(job_number=job_number, position=None).order_by(TrialRow.id)


def _newest(task_id: int, count: int) -> sa.Select[TrialRow]:
    query = sa.select(TrialRow).where(TrialRow.job_task_id == task_id, TrialRow.number >= 0)
    return query.order_by(TrialRow.number.desc()).limit(count)


def _fastest(task_id: int) -> sa.Select[TrialRow]:
    query = sa.select(TrialRow).where(TrialRow.job_task_id == task_id, TrialRow.relative > 0)
    return query.order_by(TrialRow.relative).limit(1)


def _comparable(job: JobRow) -> sa.Select[int, str]:
    query = sa.select(JobTaskRow.id, JobTaskRow.task_key).join(JobRow).limit(_MAX_TASKS)
    same = JobRow.target == job.target, JobRow.threads == job.threads
    return query.where(*same, JobTaskRow.trials_done > 0)


def _newest_of_each(
    session: Session,
    tasks: sa.Select[int, str],
    total: int,
    columns: Sequence[InstrumentedAttribute[Any]] = (),
) -> Iterator[tuple[str, Any]]:
    """Whole rows, or those columns of them."""
    for task_id, key in session.execute(tasks).all():
        query = _newest(task_id, total)
        found = (
            session.execute(query.with_only_columns(*columns))
            if columns
            else session.scalars(query)
        )
        rows = found.all()
        yield from ((key, row) for row in rows if row.generation == GENERATION)
        if not (total := total - len(rows)):
            return


def _trial(row: TrialRow) -> Trial:
    outcome = Outcome(TrialStatus(row.status), row.message, row.samples_ms, row.relative)
    return Trial(row.decisions, row.steps, row.source_hash, row.features, row.predicted_ms, outcome)
