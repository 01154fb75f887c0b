import json
import math
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import tuner
from tests.support.records import MATMUL, record_for
from tests.support.stored import TIMED, add_job, new_trials
from tuner import InputError, TunerError
from tuner.base.errors import TooManyError
from tuner.schema.trial import Outcome, TrialStatus
from tuner.store import database, jobs, records, trials
from tuner.store.database import SCHEMA_REVISION, Database
from tuner.store.tables import Base
from tuner.system.settings import Settings


def test_migrations_build_the_tables_that_the_code_uses(db):
    with db.reading() as session:
        context = MigrationContext.configure(session.connection())
        assert context.get_current_revision() == SCHEMA_REVISION
        assert compare_metadata(context, Base.metadata) == []


def test_trials_from_before_the_fleet_keep_their_order(database_url, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(database, "SCHEMA_REVISION", "0002")
        old = Database(Settings())
    with closing(old), old.writing() as session:
        tables = sa.MetaData()
        tables.reflect(session.connection())

        def insert(name, **values):
            blank = {str: "", int: 0, float: 0.0, bool: False}
            required = {
                column.name: blank.get(column.type.python_type, [])
                for column in tables.tables[name].c
                if not column.nullable and not column.primary_key
            }
            session.execute(sa.insert(tables.tables[name]).values(required | values))

        times = dict.fromkeys(("heartbeat_at", "created_at"), sa.func.now())
        insert("jobs", number=7, id="old", state="running", target="cpu", threads=2, **times)
        for task in (1, 2):
            insert("job_tasks", id=task, job_number=7, trials_done=3 - task)
        for task, number, status in (
            (1, 0, "ok"),
            (2, 0, "crash"),
            (1, 1, "ok"),
            (1, 2, "pending"),
        ):
            insert("trials", job_task_id=task, number=number, status=status)
    with closing(Database(Settings())) as db:
        job = jobs.load(db, "old")
        assert (jobs.describe(job).trials_done, job.priority) == (3, 0)
        found = [(t.job_task_id, t.number, t.status) for t in trials.page(db, job, 9, 1)]
        assert found == [(2, 0, "crash"), (1, 1, "ok")]


def open_and_write(barrier):
    os.environ["TUNER_HOME"] += f"/{os.getpid()}" * ("postgres" in Settings().database_url)
    barrier.wait()
    add_job(Database(Settings()))


def test_32_processes_open_a_new_database_at_once(database_url):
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


def test_an_old_sqlite_is_refused_by_its_version_before_anything_is_written(monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(InputError, match=r"SQLite 3\.34\.1, and the database needs 3\.35 or later"):
        Database(Settings())
    assert os.listdir(Settings().folder()) == []


def test_a_late_batch_or_result_changes_nothing(db):
    job = add_job(db)
    for _ in range(2):
        trials.add(db, job.tasks[0], new_trials(1))
    [pending] = trials.pending(db, job.number)
    trials.complete(db, pending, TIMED)
    trials.complete(db, pending, Outcome(TrialStatus.TIMEOUT, "late"))
    trials.add(db, job.tasks[0], new_trials(1))
    described = jobs.describe(jobs.load(db, job.id))
    assert (described.trials_done, described.best_ms, trials.pending(db, job.number)) == (
        1,
        2.0,
        [],
    )
    assert [own.status for own in trials.latest_outcomes(db, job.tasks[0].id, 9)] == ["ok"]


def test_racing_workers_fill_the_budget_exactly(db):
    job = add_job(db, trials=20)

    def work(first):
        trials.add(db, job.tasks[0], new_trials(8, first))
        for trial in trials.pending(db, job.number):
            trials.complete(db, trial, TIMED)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(0, 32, 4)))
    done = trials.page(db, jobs.load(db, job.id), 100, 0)
    assert [(trial.number, trial.position) for trial in done] == [(n, n) for n in range(20)]
    assert len({trial.source_hash for trial in done}) == 20


def test_racing_requests_make_one_job_and_one_record(db):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: add_job(db, key="once").id, range(8)))) == 1
        offers = [[record_for(ms=1 + n)] for n in range(8)]
        list(pool.map(lambda offer: records.offer(db, offer), offers))
    assert [
        record.ms for record, _ in records.page(db, records.Search("matmul", "cpu"), 9, 0)[0]
    ] == [1]


def test_the_queue_is_bounded_and_holds_only_the_services_jobs(db, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_ACTIVE", 1)
    ended = jobs.cancel(db, add_job(db).id)
    served, _ = add_job(db), add_job(db, is_local=True)
    assert [job.id for job in jobs.active(db)] == [served.id]
    for more in (lambda: add_job(db), lambda: jobs.resume(db, ended.id, 1, None)):
        with pytest.raises(TooManyError):
            more()


def test_overlapping_work_is_charged_once(db):
    job = add_job(db)
    for _ in range(8):
        jobs.charge(db, job.id, 1000)
    assert 1000 <= jobs.load(db, job.id).elapsed_s < 1500


def test_any_text_and_number_can_be_stored(db):
    job = add_job(db)
    trials.add(db, job.tasks[0], new_trials(1))
    [pending] = trials.pending(db, job.number)
    trials.complete(db, pending, Outcome(TrialStatus.CRASH, "a\0b\ud800é"))
    assert trials.latest_outcomes(db, job.tasks[0].id, 1)[0].message == r"a\0b\ud800é"
    records.offer(db, [record := record_for(later={"nan": math.nan, "nul": "\0"})])
    assert records.best(db, *record.key).later == {"nan": None, "nul": "\0"}


def test_a_local_job_runs_on_it(db, tmp_path):
    job = tuner.tune(MATMUL, trials=3, log=tmp_path / "log")
    assert (job.trials_done, job.created_at.utcoffset().total_seconds()) == (3, 0)
    assert records.page(db, records.Search(), 9, 0)[0][0].record.model_dump() == json.loads(
        (tmp_path / "log").read_text()
    )


def test_a_direct_match_outweighs_a_lucky_time(db):
    lucky = record_for(seed=1, ms=1.0)
    better = record_for(seed=2, ms=1.3, outran=[lucky.schedule_id])
    offers = (lucky, record_for(seed=3, ms=1.1), better, lucky)
    assert [records.offer(db, [record]) for record in offers] == [1, 0, 1, 0]
    assert records.best(db, *lucky.key) == better
