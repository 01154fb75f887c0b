"""Jobs and trials that were not measured, for tests of the store."""

import sqlalchemy as sa

from tests.support.records import MATMUL
from tuner.schema.request import JobRequest
from tuner.schema.trial import Outcome, Trial, TrialStatus
from tuner.store import jobs, trials
from tuner.store.database import upgrade
from tuner.tuning.submission import new_job

TIMED = Outcome(TrialStatus.OK, "", [2.0], 1.0)


def add_job(db, is_local=False, key=None, **fields):
    return jobs.create(db, new_job(JobRequest(**{"workload": MATMUL} | fields), is_local, key))


def new_trials(count, first=0):
    return [Trial({"s0.rows": n}, [], f"hash{n}", [0.0], 1.0) for n in range(first, first + count)]


def complete_trials(db, job, results):
    """Each is an outcome, or a time as a multiple of the default's 2 ms."""
    trials.add(db, job.tasks[0], new_trials(len(results)))
    for row, own in zip(trials.pending(db, job.number), results, strict=True):
        is_time = not isinstance(own, Outcome)
        trials.complete(db, row, Outcome(TrialStatus.OK, "", [2 * own], own) if is_time else own)
    return jobs.load(db, job.id)


def copy_rows(source, url, revision):
    """From a connection into a new database of that revision, as far as it has their columns."""
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    theirs, ours = sa.MetaData(), sa.MetaData()
    with engine.begin() as connection:
        upgrade(connection, revision)
        ours.reflect(connection)
        theirs.reflect(source)
        for table in (own for own in ours.sorted_tables if own.name != "alembic_version"):
            old = theirs.tables[table.name]
            for row in source.execute(sa.select(*(old.c[c.name] for c in table.c))).mappings():
                connection.execute(
                    table.insert().values({k: v for k, v in row.items() if v is not None})
                )
            if engine.name == "postgresql" and (key := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, key.name)
                connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(key))))
    engine.dispose()


def copy_database(db, url, revision):
    with db.reading() as session:
        copy_rows(session.connection(), url, revision)
