from contextlib import closing

from tests.support.records import MATMUL, record_for
from tests.support.stored import add_job, complete_trials, copy_database
from tuner.schema.trial import Outcome, TrialStatus
from tuner.store import jobs, progress, records, rooflines
from tuner.store.database import Database
from tuner.store.progress import Listing
from tuner.system.settings import Settings

CRASH = Outcome(TrialStatus.CRASH, "SIGSEGV")
RESULTS = [1, 1.2, CRASH, 0.9, 0.9, 0.95, CRASH, 0.7]


def test_leaders_samples_and_failures(db):
    complete_trials(db, add_job(db), [0.1, CRASH])
    job = complete_trials(db, add_job(db), RESULTS)
    for task in (None, job.tasks[0]):
        assert [point.position for point in progress.leaders(db, job, task)] == [0, 3, 7]
        assert [point.relative for point in progress.sample(db, job, task, 2)] == [1, 0.9]
        [group] = progress.failures(db, job, task)
        assert (group.status, group.total, group.latest.position) == ("crash", 2, 6)
        pages = [progress.listed(db, job, task, which, 2, 1) for which in Listing]
        found = [([trial.position for trial in rows], total) for rows, total in pages]
        assert found == [([6, 5], 8), ([3, 0], 3), ([2], 2)]


def test_an_older_databases_leaders_are_found(db):
    job = complete_trials(db, add_job(db), RESULTS)
    copy_database(db, old := "sqlite:///old.db", "0003")
    with closing(Database(Settings(database_url=old))) as upgraded:
        assert [point.position for point in progress.leaders(upgraded, job, None)] == [0, 3, 7]


def test_jobs_and_records_are_searched_by_their_words(db, monkeypatch):
    first, _ = add_job(db, name="100% Conv"), add_job(db, name="1000 convs")
    for words, count in ((["conv"], 2), (["0%", "CONV"], 1), ([first.id], 1), (["_", "\0"], 0)):
        assert jobs.page(db, 9, 0, "queued", words)[1] == count
    assert jobs.page(db, 9, 0, "done") == ([], 0)

    records.offer(db, [record_for(MATMUL | {"m": m}) for m in (7, 70, 71, 72, 73, 8)])
    monkeypatch.setattr(records, "_BATCH", 2)
    batches = list(records.in_batches(db, records.Search("matmul", "cpu", "matmul n=40")))
    assert list(map(len, batches)) == [2, 2, 2]
    assert len({record.label for batch in batches for record in batch}) == 6
    assert records.page(db, records.Search(text="\0"), 9, 0) == ([], 0)


def test_a_roofline_keeps_its_highest_rates_and_goes_stale(db, monkeypatch):
    job = add_job(db)
    assert not rooflines.is_fresh(db, job.target, job.threads)
    rooflines.offer(db, job.target, job.threads, 5, {10: 3, 100: 1})
    rooflines.offer(db, job.target, job.threads, 4, {10: 2, 100: 2})
    kept = rooflines.of_target(db, job.target, job.threads)
    assert (kept.flops_per_ms, kept.bytes_per_ms) == (5, [[10, 3], [100, 2]])
    assert rooflines.is_fresh(db, job.target, job.threads)
    monkeypatch.setattr(rooflines, "_FRESH_S", 0)
    assert not rooflines.is_fresh(db, job.target, job.threads)
