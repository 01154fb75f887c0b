import multiprocessing
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.records import MATMUL, record_for
from tuner import InputError, TunerError
from tuner.base.job import JobState
from tuner.base.settings import Settings
from tuner.base.trial import Outcome, Trial, TrialStatus
from tuner.driver.request import JobRequest
from tuner.driver.submission import new_job
from tuner.store import jobs, records, trials
from tuner.store.database import SCHEMA_REVISION, Database
from tuner.store.tables import Base

TRIAL = Trial({"s0.rows": 4}, [], "hash", [0.0], 1.0)


@pytest.fixture
def db():
    with closing(Database(Settings())) as database:
        yield database


def add_job(db, is_local=False):
    return jobs.create(db, new_job(JobRequest(workload=MATMUL), is_local))


def test_migrations_build_the_tables_that_the_code_uses(db):
    with db.reading() as session:
        context = MigrationContext.configure(session.connection())
        assert context.get_current_revision() == SCHEMA_REVISION
        assert compare_metadata(context, Base.metadata) == []


def open_and_write(barrier):
    barrier.wait()
    add_job(Database(Settings()))


def test_32_processes_open_a_new_database_at_once():
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(32)
    processes = [context.Process(target=open_and_write, args=(barrier,)) for _ in range(32)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 32
    assert jobs.page(Database(Settings()), 1)[1] == 32


def test_a_newer_or_damaged_database_is_left_alone(db, monkeypatch, tmp_path):
    with db.writing() as session:
        session.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="needs a newer"):
        Database(Settings())
    (tmp_path / "notes.db").write_text("my notes " * 100)
    monkeypatch.setenv("TUNER_DATABASE_URL", f"sqlite:///{tmp_path}/notes.db")
    with pytest.raises(TunerError, match="not a database"):
        Database(Settings())
    assert (tmp_path / "notes.db").read_text() == "my notes " * 100


def test_a_late_batch_or_result_changes_nothing(db):
    job = add_job(db)
    trials.add(db, job.tasks[0], [TRIAL])
    trials.add(db, job.tasks[0], [replace(TRIAL, source_hash="late")])
    [pending] = trials.pending(db, job)
    trials.complete(db, pending, Outcome(TrialStatus.OK, "", [2.0], 1.0))
    trials.complete(db, pending, Outcome(TrialStatus.TIMEOUT, "late"))
    described = jobs.describe(jobs.load(db, job.id))
    assert (described.trials_done, described.best_ms) == (1, 2.0)
    assert [trial.outcome.status for trial in trials.latest(db, job.tasks[0].id, 9)] == ["ok"]


def test_a_turn_is_claimed_once_and_a_cancellation_stands(db):
    job = add_job(db)
    assert [jobs.claim(db, job.id, turn) for turn in (0, 0, 1)] == [True, False, True]
    jobs.cancel(db, job.id)
    jobs.set_state(db, job.id, JobState.DONE)
    assert not jobs.claim(db, job.id, 2)
    assert jobs.load(db, job.id).state == "cancelled"


def test_only_the_services_jobs_go_stale(db):
    served, _ = add_job(db), add_job(db, is_local=True)
    assert jobs.stale_turns(db, 3600) == []
    assert jobs.stale_turns(db, 0) == [(served.id, 0)]


def test_a_direct_match_outweighs_a_lucky_time(db):
    lucky = record_for(seed=1, ms=1.0)
    better = record_for(seed=2, ms=1.3, outran=[lucky.schedule_id])
    offers = (lucky, record_for(seed=3, ms=1.1), better, lucky)
    assert [records.offer(db, [record]) for record in offers] == [1, 0, 1, 0]
    assert records.best(db, *lucky.key) == better
