import json
import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import tuner
from tests.support.fake_timings import fake_timings
from tests.support.processes import TUNER, children_of, is_gone, run_tuner, wait_until
from tests.support.records import MATMUL
from tuner.schema.request import JobRequest
from tuner.tuning.proposing import BATCH
from tuner.tuning.submission import new_job


def stored_trials():
    path = Path(os.environ["TUNER_HOME"], "tuner.db")
    if not path.exists():
        return []
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT source_hash, status, samples_ms FROM trials WHERE status != 'pending'"
        try:
            return connection.execute(f"{query} ORDER BY id").fetchall()
        except sqlite3.OperationalError:
            return []


def test_a_repeated_job_starts_from_what_is_known():
    first = tuner.tune(MATMUL, trials=5, log="log.jsonl")
    second = tuner.tune(MATMUL, trials=5, log="log.jsonl")
    assert (first.state, first.trials_done, second.trials_done) == ("done", 5, 5)
    assert first.id != second.id
    assert second.best_ms > 0
    assert len({source for source, *_ in stored_trials()}) == 9, "only the default is timed again"
    assert len(Path("log.jsonl").read_text().splitlines()) == 1
    assert tuner.compile(MATMUL, log="log.jsonl", strict=True).kernels[0].status == "tuned"


def test_a_seed_fixes_the_first_batch(monkeypatch, tmp_path):
    def sources(home, seed):
        monkeypatch.setenv("TUNER_HOME", str(tmp_path / home))
        tuner.tune(MATMUL, trials=4, seed=seed)
        return [source for source, *_ in stored_trials()]

    assert sources("a", 1) == sources("b", 1) != sources("c", 2)


def test_named_operators_share_the_budget_and_equal_ones_are_tuned_once():
    softmax = {"op": "softmax", "rows": 40, "cols": 50}
    job = tuner.tune({"a": MATMUL, "b": softmax, "again": MATMUL}, trials=7, log="log.jsonl")
    assert [(task.name, task.count) for task in job.tasks] == [("a", 2), ("b", 1)]
    assert job.trials_done == 7
    assert min(task.trials_done for task in job.tasks) >= 2
    assert job.best_ms == pytest.approx(2 * job.tasks[0].best_ms + job.tasks[1].best_ms)
    assert len(Path("log.jsonl").read_text().splitlines()) == 2


def test_an_exhausted_space_ends_early_and_says_so():
    job = tuner.tune({"op": "expr", "source": "out[i] = -x[i]", "shapes": {"x": [3]}}, trials=500)
    assert job.trials_done < 10
    assert "exhausted" in job.tasks[0].note


def test_a_time_budget_ends_the_job_after_at_least_one_trial():
    job = tuner.tune(MATMUL, time_s=0.001, trials=1000)
    assert (job.state, job.trials_done) == ("done", 1)
    assert re.search(r"too short .* about --time \d+[sm] would do", job.tasks[0].note)
    assert job.best_ms == job.default_ms


def test_the_budget_is_60_seconds_only_if_none_is_given():
    assert new_job(JobRequest(workload=MATMUL), True).time_s == 60
    assert new_job(JobRequest(workload=MATMUL, trials=3), True).time_s is None


def test_the_default_stays_when_nothing_beats_it(monkeypatch):
    """A first timing flatters every candidate; in the final round they all tie."""

    fake_timings(monkeypatch, lambda number, stage: [0.7 if number and stage == "trial" else 1] * 7)
    mean = {"op": "expr", "source": "out[i] += x[i,j] / 1024", "shapes": {"x": [2048, 1024]}}
    job = tuner.tune(mean, trials=6, log="log.jsonl")
    assert (job.best_ms, job.tasks[0].note) == (job.default_ms, None)
    tuner.compile(mean, log="log.jsonl", strict=True).save("tuned")
    tuner.compile(mean).save("default")
    assert Path("tuned/expr.c").read_text() == Path("default/expr.c").read_text()


def test_a_broken_compiler_stops_the_job_at_once_with_the_cause(monkeypatch):
    monkeypatch.setenv("CC", "cc --no-such-flag")
    with pytest.raises(tuner.TunerError, match=r"compile_error.*no-such-flag"):
        tuner.tune(MATMUL, trials=100)
    assert [status for _, status, _ in stored_trials()] == ["compile_error"]


def test_a_failing_batch_stops_the_job_and_keeps_its_best(monkeypatch):
    after_one = "{ [ -e built ] && echo licence expired && exit 1; touch built; }"
    kernels = f"for a; do case $a in *.[cs]) grep -q tt_matmul $a && {after_one};; esac; done"
    Path("cc").write_text(f'#!/bin/sh\n{kernels}\nexec cc "$@"')
    Path("cc").chmod(0o755)
    monkeypatch.setenv("CC", "./cc")
    with pytest.raises(tuner.TunerError, match=r"8 trials in a row failed.*licence expired"):
        tuner.tune(MATMUL, trials=100, log="log.jsonl")
    assert 1 + BATCH <= len(stored_trials()) <= 2 * BATCH
    assert len(Path("log.jsonl").read_text().splitlines()) == 1


def test_limits_grow_with_the_work():
    job = tuner.tune({"op": "matmul", "m": 2043, "k": 2043, "n": 2043}, trials=2)
    assert [status for _, status, _ in stored_trials()] == ["ok", "ok"]
    assert job.best_ms > 0


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_command_resumes_and_repeats_no_trial(interruption):
    arguments = [
        "tune",
        "matmul",
        "m=40",
        "k=50",
        "n=60",
        "--trials",
        "14",
        "-o",
        "log.jsonl",
        "--json",
    ]
    # A shell starts background jobs with Ctrl-C ignored.
    command = ["env", "--default-signal", *TUNER, *arguments]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: len(stored_trials()) >= 2)
    helpers = children_of(process.pid)
    process.send_signal(interruption)
    assert "Traceback" not in process.communicate()[1]
    assert Path("log.jsonl").exists() == (interruption != signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, helpers)))
    before = stored_trials()

    resumed = run_tuner(*arguments)
    assert f"resumes after {len(before)} trials" in resumed.stderr
    assert json.loads(resumed.stdout)["trials_done"] == 14
    assert stored_trials()[: len(before)] == before
    assert len({source for source, *_ in stored_trials()}) == 14
    assert len(json.loads(run_tuner("jobs", "--json").stdout)) == 1
