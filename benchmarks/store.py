"""Times the routes and a search step on a full database, SQLite and then PostgreSQL.

python benchmarks/store.py [--trials 100000 1000000]

It copies one real job's rows: a tenth of the trials go to one job, and the rest to jobs of 200.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa
from commands import print_header, print_row, run_tuner
from servers import Fleet, Postgres

from tuner.store import jobs, trials
from tuner.store.database import Database
from tuner.store.tables import JobRow, JobTaskRow, RecordRow, TrialRow
from tuner.system.settings import Settings
from tuner.tuning import batches
from tuner.tuning.engine import Engine
from tuner.tuning.proposing import BATCH
from tuner.tuning.resources import Cores, Resources

WORKLOAD = json.loads(Path(__file__).with_name("suite.json").read_text())["matmul-prime"]
_REAL_TRIALS = 20
_PER_JOB = 200
_REQUESTS = 200
LARGE_JOB = "job2"


def filled(folder: Path, url: str, sizes: list[int]) -> str:
    """Returns the target. Every tenth job is of the first's task; the others have a record each."""
    tune = "tune", json.dumps(WORKLOAD), "--trials", _REAL_TRIALS
    run_tuner(folder, *tune, TUNER_DATABASE_URL=url)
    with closing(Database(Settings(database_url=url, home=folder))) as db, db.writing() as session:
        job, task, record = (
            dict(session.execute(sa.select(table.__table__)).mappings().one())
            for table in (JobRow, JobTaskRow, RecordRow)
        )
        for number, size in enumerate(sizes, 2):
            key = task["task_key"] if number % 10 == 2 else f"task{number}"
            own = {"id": number, "job_number": number, "trials_done": size, "task_key": key}
            session.execute(sa.insert(JobRow), [job | {"number": number, "id": f"job{number}"}])
            session.execute(sa.insert(JobTaskRow), [task | own])
            if key != task["task_key"]:
                session.execute(sa.insert(RecordRow), [record | {"task_key": key, "id": key}])
            session.execute(_copies(number, size))
        session.execute(sa.text("ANALYZE"))
    return job["target"]


def _copies(job: int, size: int) -> sa.Insert:
    rounds = sa.select(sa.literal_column("0").label("round")).cte(recursive=True, nesting=True)
    rounds = rounds.union_all(
        sa.select(rounds.c.round + 1).where(rounds.c.round + 1 < size // _REAL_TRIALS)
    )
    number = TrialRow.number + _REAL_TRIALS * rounds.c.round
    columns = {column.name: column for column in TrialRow.__table__.c if column.name != "id"}
    columns |= dict.fromkeys(("job_number", "job_task_id"), sa.literal(job))
    columns |= {"number": number, "position": number.label("position")}
    columns["is_leader"] = TrialRow.is_leader & (rounds.c.round == 0)
    rows = sa.select(*columns.values()).join_from(TrialRow, rounds, sa.true())
    return sa.insert(TrialRow).from_select(list(columns), rows.where(TrialRow.job_number == 1))


def slow_ms(fleet: Fleet, paths: list[str]) -> str:
    """The 95th percentile."""
    times = []
    for path in paths:
        start = time.perf_counter()
        response = fleet.client.get(path).raise_for_status()
        times.append((time.perf_counter() - start) * 1e3)
        assert response.json()
    return f"{statistics.quantiles(times, n=20)[-1]:.1f}"


def search_step(url: str) -> None:
    """In a process of its own, for its memory. The second step is timed: the first imports."""
    db = Database(Settings(database_url=url))
    jobs.resume(db, LARGE_JOB, 100, None)
    engine, resources = Engine(db), Resources(db, jobs.load(db, LARGE_JOB), Cores(), None)
    for _ in range(2):
        trials.drop_pending(db, resources.job.tasks[0])
        start = time.perf_counter()
        engine.search(resources, batches.pace(1, all_on_this_host=True))
    seconds = time.perf_counter() - start
    assert len(trials.pending(db, resources.job.number)) == BATCH
    print(f"{seconds:.2f} {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}")


def measure(folder: Path, url: str, total: int) -> list[str]:
    rng, turns, count = random.Random(0), range(_REQUESTS), total * 9 // 10 // _PER_JOB
    target = filled(folder, url, [total // 10] + [_PER_JOB] * count)
    with closing(Fleet(folder, url)) as fleet:
        fleet.wait_until_ready()
        offsets = (rng.randrange(total // 10 - 100) for _ in turns)
        cells = [
            slow_ms(fleet, [f"/v1/jobs/job{rng.randrange(2, count)}" for _ in turns]),
            slow_ms(fleet, [f"/v1/jobs/{LARGE_JOB}/trials?offset={at}" for at in offsets]),
            slow_ms(fleet, [f"/v1/records?op=matmul&target={target}" for _ in turns]),
        ]
    step = subprocess.check_output([sys.executable, __file__, "--search", url], text=True)
    return cells + step.split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--search", help=argparse.SUPPRESS)
    if url := (options := parser.parse_args()).search:
        search_step(url)
        return
    routes = "Job ms", "100 trials ms", "100 records ms"
    print_header("Database", "Trials", *routes, "Search step s", "Its MiB")
    for kind in ("SQLite", "PostgreSQL"):
        for total in options.trials:
            with tempfile.TemporaryDirectory() as folder, closing(Postgres()) as postgres:
                url = f"sqlite:///{folder}/db" if kind == "SQLite" else postgres.new_database()
                print_row(kind, f"{total:,}", *measure(Path(folder), url, total))


if __name__ == "__main__":
    main()
