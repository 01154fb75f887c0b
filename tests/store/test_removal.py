from contextlib import closing

import pytest

import tuner
from tests.support.records import record_for
from tests.support.stored import add_job, complete_trials, new_trials
from tuner.base.errors import ConflictError, InputError, NotFoundError
from tuner.schema.job import JobState
from tuner.schema.trial import Outcome, TrialStatus
from tuner.store import jobs, progress, records, removal, trials
from tuner.store.database import Database
from tuner.store.jobs import Phase
from tuner.store.progress import Listing
from tuner.system.settings import Settings
from tuner.tuning.deleting import delete_job
from tuner.tuning.submission import job_log, job_records

RESULTS = [1, 1.2, 0.8, Outcome(TrialStatus.CRASH, "SIGSEGV"), 0.9, 0.5, 0.7]
KEPT = [0, 2, 5]


def ended(db, results=RESULTS):
    job = complete_trials(db, add_job(db, is_local=True), results)
    return jobs.cancel(db, job.id)


def positions(db, job):
    return [row.position for row in trials.page(db, jobs.load(db, job.id), 99, 0)]


def test_deleting_a_job_keeps_its_best_result_and_the_other_jobs(db):
    other, job = ended(db, [1, 2]), ended(db)
    [best] = job_records(db, job)
    delete_job(db, job.id)
    assert records.page(db, records.Search(), 9, 0)[0] == [(best, None)]
    assert ([own.id for own in jobs.page(db, 9)[0]], positions(db, other)) == ([other.id], [0, 1])
    assert jobs.totals(db)[1] == 2
    with pytest.raises(NotFoundError):
        delete_job(db, job.id)


def test_an_unfinished_job_is_not_deleted(db):
    job = complete_trials(db, add_job(db, is_local=True), RESULTS)
    with pytest.raises(ConflictError, match="cancel it first"):
        delete_job(db, job.id)
    assert (len(positions(db, job)), records.page(db, records.Search(), 9, 0)[1]) == (7, 0)


def test_a_late_worker_cannot_write_into_the_next_job(db):
    delete_job(db, (old := ended(db)).id)
    new = add_job(db)
    jobs.update_task(db, old.tasks[0], note="late")
    with pytest.raises(NotFoundError):
        trials.add(db, old.tasks[0], new_trials(1))
    assert (jobs.load(db, new.id).tasks[0].note, trials.pending(db, new.number)) == (None, [])


def test_a_retracted_record_does_not_return_when_its_job_is_deleted(db):
    job, record, later = ended(db), record_for(), record_for(seed=1, ms=0.5)
    jobs.update_task(db, job.tasks[0], phase=Phase.ENDED, record=record.model_dump())
    records.offer(db, [record, later], job.id)
    with pytest.raises(NotFoundError):
        records.retract(db, record.id)
    records.retract(db, later.id)
    delete_job(db, job.id)
    assert records.best(db, *record.key) is None


def test_pruning_keeps_the_curve_and_the_log_and_the_job_can_go_on(db, monkeypatch):
    monkeypatch.setattr(removal, "_BATCH", 3)
    job, running = ended(db), complete_trials(db, add_job(db), RESULTS)
    log = job_log(db, job)
    assert removal.prune_older_than(db, 3600) == 0
    assert [removal.prune_older_than(db, 0) for _ in range(2)] == [4, 0]
    job = jobs.load(db, job.id)
    assert (positions(db, job), len(positions(db, running)), job_log(db, job)) == (KEPT, 7, log)
    rows, total = progress.listed(db, job, None, Listing.ALL, 2, 1)
    assert ([row.position for row in rows], total) == ([2, 0], 3)
    assert progress.neighbours(db, job, 2) == (0, 5)
    with pytest.raises(NotFoundError, match="pruned"):
        progress.trial_at(db, job, 1)
    job = complete_trials(db, jobs.resume(db, job.id, 2, None), [0.4, 3])
    assert positions(db, job) == [*KEPT, 7, 8]
    jobs.cancel(db, job.id)
    assert removal.prune_older_than(db, 0) == 1


def test_the_cap_takes_the_oldest_jobs_first(db):
    found = [ended(db) for _ in range(3)]
    assert [removal.prune_beyond(db, most) for most in (21, 16, 16)] == [0, 8, 0]
    assert [len(positions(db, job)) for job in found] == [3, 3, 7]


def test_jobs_from_before_the_cap_are_pruned_only_on_request(db):
    jobs.update(db, (old := ended(db)).id, is_capped=False)
    new = ended(db)
    assert [removal.prune_beyond(db, most) for most in (7, 0)] == [0, 4]
    assert [len(positions(db, job)) for job in (old, new)] == [7, 3]


def test_a_local_job_applies_the_cap(monkeypatch):
    with closing(Database(Settings())) as db:
        old = ended(db)
        monkeypatch.setenv("TUNER_MAX_TRIALS", "many")
        with pytest.raises(InputError, match="TUNER_MAX_TRIALS"):
            tuner.tune(old.workload, trials=1)
        monkeypatch.setenv("TUNER_MAX_TRIALS", "5")
        assert tuner.tune(old.workload, trials=1).state == JobState.DONE
        assert positions(db, old) == KEPT
