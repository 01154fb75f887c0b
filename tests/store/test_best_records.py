"""Which record counts: in a job's log, in the database, in a merged log and for `compile`."""

import itertools
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support.records import MATMUL, record_for
from tests.support.stored import add_job, complete_trials, new_trials
from tuner.compiling import lookup
from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.workload import operator_task
from tuner.schema.job import JobState
from tuner.schema.trial import Outcome, Trial, TrialStatus
from tuner.search.verdict import SpeedUp
from tuner.store import jobs, records, trials
from tuner.store.log import Entry, merge_into_log, read_log
from tuner.store.tables import RecordRow
from tuner.targets.target import parse_target
from tuner.tuning.conclusion import Result, Schedule, conclude, standing_record
from tuner.tuning.submission import job_records

TASK = operator_task(MATMUL)
A, B, C = (Schedule(r.decisions, r.steps) for r in (record_for(seed=n) for n in (1, 2, 3)))


def finish(db, job, winner, ms, speed_up=1.25):
    """A last round that all three schedules ran in."""
    standing = standing_record(db, job, job.tasks[0])
    result = Result(winner, [A, B, C], [ms] * 7, SpeedUp(speed_up, 1.2, 1.3), True)
    conclude(db, job, job.tasks[0], TASK, standing, result)
    jobs.set_state(db, job.id, JobState.DONE)
    [record] = job_records(db, jobs.load(db, job.id))
    return record


def resume_and_cancel(db, job, relative):
    job = jobs.resume(db, job.id, 9, None)
    [trial] = new_trials(1, job.trials_done)
    outcome = Outcome(TrialStatus.OK, "", [3 * relative] * 7, relative)
    trials.add(db, job.tasks[0], [Trial(*B, trial.source_hash, [0.0], 1.0, outcome)])
    job = jobs.cancel(db, job.id)
    [record] = job_records(db, job)
    return jobs.describe(job), record


def test_a_resumed_and_cancelled_job_logs_its_best_so_far(db):
    # The last round shows that the trial at 0.3 was lucky.
    job = complete_trials(db, add_job(db, is_local=True), [1, 0.3, 0.8])
    first = finish(db, job, A, 1.6)
    assert jobs.describe(jobs.load(db, job.id)).speed_up_interval == pytest.approx((1.2, 1.3))
    assert resume_and_cancel(db, job, 0.9)[1] == first

    described, best = resume_and_cancel(db, job, 0.4)
    assert (best.steps, best.speed_up) == (B.steps, pytest.approx(2.5))
    assert (described.best_ms, described.speed_up_interval) == (0.8, None)
    assert_wins_in_any_order(db, [first, best])


@pytest.mark.parametrize("winners", [[A, B], [A, B, C], [A, B, A]], ids=["two", "three", "back"])
def test_the_newer_direct_comparison_wins_in_any_order(db, monkeypatch, winners):
    # The machine grows slower, and its clock runs backwards.
    clock = itertools.count(2e9, -100)
    monkeypatch.setattr("tuner.store.record.time", type("", (), {"time": lambda: next(clock)}))
    exports = [
        finish(db, add_job(db, is_local=True), winner, ms) for ms, winner in enumerate(winners, 1)
    ]
    assert exports[0].schedule_id in exports[1].outran
    assert exports[1].schedule_id in exports[0].outran
    assert_wins_in_any_order(db, exports)


def test_of_undated_records_the_one_that_took_over_the_others_losers_is_newer(db):
    a, b = (record_for(seed=seed).schedule_id for seed in (1, 2))
    first = record_for(seed=1, ms=1.0, outran=["x", b])
    assert_wins_in_any_order(db, [first, record_for(seed=2, ms=2.0, outran=[a, "x", "y"])])


def test_timing_a_schedule_again_elsewhere_does_not_erase_whom_it_beat(db):
    a, b = (record_for(seed=seed).schedule_id for seed in (1, 2))
    loser = record_for(seed=2, ms=1.0, outran=[a], timed_at=1.0)
    winner = record_for(seed=1, ms=2.0, outran=[b], timed_at=2.0)
    assert_wins_in_any_order(db, [record_for(seed=1, ms=3.0, timed_at=3.0), winner])
    assert_wins_in_any_order(db, [loser, winner])


def test_a_record_under_the_devices_former_name_must_be_beaten_and_then_gives_way(db):
    target = parse_target("cpu:x86-64-v3-vnni:lake")
    old = record_for(seed=4, ms=0.1, target="cpu:x86-64-v3:lake")
    records.offer(db, [old])
    job = add_job(db, target=target.name, threads=old.threads)
    standing = standing_record(db, job, job.tasks[0])
    assert (standing.steps, standing.target) == (old.steps, target.name)

    new = finish(db, job, A, 2.0)
    bench = Workbench(TASK, target.arch, new.threads, frozenset())
    entries = [Entry(record, "a log") for record in (old, new)]
    assert next(lookup.choices(bench, [TASK.key], target, entries, pytest.fail)).entry.record == new
    assert records.best(db, *old.key) == old


def assert_wins_in_any_order(db, offers):
    """The last of them."""
    newest, log = offers[-1], Path("merged.jsonl")
    target = parse_target(newest.target)
    bench = Workbench(TASK, target.arch, newest.threads, frozenset())
    for order in itertools.permutations(offers):
        with db.writing() as session:
            session.execute(sa.delete(RecordRow))
        log.unlink(missing_ok=True)
        for record in order:
            records.offer(db, [record])
            merge_into_log(log, [record])
        assert records.best(db, *newest.key) == newest
        assert [entry.record for entry in read_log(log, pytest.fail)] == [newest]
        entries = [Entry(record, "a log") for record in order]
        first = next(lookup.choices(bench, [TASK.key], target, entries, pytest.fail))
        assert first.entry.record == newest
        similar = next(lookup.choices(bench, ["another key"], target, entries, pytest.fail))
        assert (similar.status, similar.entry.record) == ("similar", newest)
