from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.stored import TIMED, add_job, new_trials
from tuner.schema.job import JobState
from tuner.store import jobs, trials, turns
from tuner.store.turns import Kind, Pace


def started(db, **fields):
    job = add_job(db, **fields)
    [search] = turns.start(db, job.number)
    assert turns.claim(db, search.id, "first") == search
    return job, search


def test_of_many_messages_for_a_turn_one_wins(db):
    job = add_job(db)
    with ThreadPoolExecutor(8) as pool:
        [[turn]] = filter(None, pool.map(lambda _: turns.start(db, job.number), range(8)))
        claims = pool.map(lambda n: turns.claim(db, turn.id, f"worker{n}"), range(8))
        assert list(filter(None, claims)) == [turn]
    assert jobs.load(db, job.id).state == "running"


def test_a_cancellation_stands_and_leaves_nothing_to_do(db):
    job, search = started(db)
    trials.add(db, job.tasks[0], new_trials(2))
    jobs.cancel(db, job.id)
    jobs.set_state(db, job.id, JobState.DONE)
    trials.add(db, job.tasks[0], new_trials(3))
    assert not turns.beat(db, job.number, ["first"])
    assert turns.finish_search(db, search, "first", Pace(0, 8, 8)) == []
    assert turns.start(db, job.number) == trials.pending(db, job.number) == []
    assert jobs.load(db, job.id).state == "cancelled"


def test_a_silent_workers_turn_goes_to_another_and_its_late_end_counts_for_nothing(db):
    _, search = started(db)
    assert (turns.take_back(db, 3600), turns.take_back(db, 0, "embedded/")) == (0, 0)
    assert turns.take_back(db, 0) == 1
    assert [turn for turn, _ in turns.unclaimed(db)] == [search]
    assert turns.claim(db, search.id, "second")
    assert turns.beat(db, search.job_number, ["first", "second"]) == {"second"}
    assert turns.finish_search(db, search, "first", Pace(0, 8, 8)) == []
    assert [t.kind for t in turns.finish_search(db, search, "second", Pace(0, 8, 8))] == ["round"]


def test_a_step_that_kills_worker_after_worker_fails_its_job(db):
    job, search = started(db)
    for _ in range(4):
        turns.take_back(db, 0)
        assert turns.claim(db, search.id, "next")
    turns.take_back(db, 0)
    assert "5 workers in a row died" in jobs.load(db, job.id).error


@pytest.mark.parametrize(("ahead", "more"), [(4, []), (5, [Kind.SEARCH])])
def test_trials_are_shared_out_and_the_search_runs_ahead(db, ahead, more):
    job, search = started(db)
    trials.add(db, job.tasks[0], new_trials(5))
    due = turns.finish_search(db, search, "first", Pace(ahead, 2, 8))
    assert [turn.kind for turn in due] == [Kind.TRIALS] * 3 + more
    owners = [trial.turn_id for trial in trials.pending(db, job.number)]
    assert owners == [due[n].id for n in (0, 0, 1, 1, 2)]


def test_results_that_come_during_a_search_bring_one_more_search(db):
    job, search = started(db)
    trials.add(db, job.tasks[0], new_trials(2))
    *measuring, search = turns.finish_search(db, search, "first", Pace(8, 1, 8))
    for turn in (*measuring, search):
        turns.claim(db, turn.id, turn.id)
    for trial, turn in zip(trials.pending(db, job.number), measuring, strict=True):
        trials.complete(db, trial, TIMED)
        assert turns.finish_measuring(db, turn, turn.id) == []
    assert [t.kind for t in turns.finish_search(db, search, search.id, Pace(8, 1, 8))] == ["search"]
