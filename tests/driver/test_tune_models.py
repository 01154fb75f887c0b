import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest

import tuner
from tests.support.models import NETWORK_SHAPES, assert_module_matches, network
from tests.support.processes import run_tuner
from tuner.base.cpus import Architecture
from tuner.base.trial import TrialStatus
from tuner.driver import batches, model_rounds, trial_timing
from tuner.driver.engine import Engine
from tuner.driver.model_timing import ModelTimer
from tuner.measure.device import CandidateError, LocalDevice
from tuner.search.budget import Standing, most_promising


def tune(**options):
    return tuner.tune(network(), input_shapes=NETWORK_SHAPES, log="log.jsonl", **options)


def build(folder, **options):
    module = tuner.compile(network(), input_shapes=NETWORK_SHAPES, **options)
    assert_module_matches(module, network())
    module.save(folder)
    return Path(folder, "model.c").read_text()


def rig_timings(monkeypatch, task_factor, whole_factor):
    """Scales every variant but the first, the untuned model, from one time for all."""
    real = ModelTimer.time

    def time(self, variants, seconds):
        first, *others = real(self, variants, 0.01)
        by_task = {key: [ms * task_factor for ms in own] for key, own in first.by_task.items()}
        rigged = replace(first, by_task=by_task, whole=[ms * whole_factor for ms in first.whole])
        return [first, *[rigged] * len(others)]

    monkeypatch.setattr(ModelTimer, "time", time)


def test_equal_tasks_are_tuned_once_and_a_faster_model_is_kept(monkeypatch):
    rig_timings(monkeypatch, 0.5, 0.8)
    job = tune(trials=4)
    assert (job.trials_done, job.note) == (4, None)
    assert job.best_ms / job.default_ms == pytest.approx(0.8)
    assert [task.count for task in job.tasks] == [1, 2, 1, 1]
    assert len(Path("log.jsonl").read_text().splitlines()) == len(job.tasks)
    assert build("tuned", log="log.jsonl", strict=True) != build("untuned")


def test_a_model_that_tuning_made_slower_keeps_its_defaults(monkeypatch):
    rig_timings(monkeypatch, 0.5, 1.1)
    job = tune(trials=4)
    assert job.best_ms == job.default_ms
    assert "keeps its defaults" in job.note
    assert build("tuned", log="log.jsonl", strict=True) == build("untuned")


def test_one_failing_task_does_not_stop_the_others(monkeypatch):
    refuses_gemm = (
        "for a; do case $a in *.c) grep -q tt_gemm $a && echo broken && exit 1;; esac; done"
    )
    Path("cc").write_text(f'#!/bin/sh\n{refuses_gemm}\nexec cc "$@"')
    Path("cc").chmod(0o755)
    monkeypatch.setenv("CC", "./cc")
    with pytest.raises(tuner.TunerError, match=r"failed: Gemm .*compile_error.*broken"):
        tune(trials=6)
    lines = Path("log.jsonl").read_text().splitlines()
    assert [json.loads(line)["op"] for line in lines] == ["conv", "conv", "globalaveragepool"]


def test_kernels_that_the_builder_cannot_run_are_checked_on_the_device(monkeypatch):
    def build_and_turn_foreign(*arguments):
        built = real(*arguments)
        monkeypatch.setattr(Architecture, "missing_features", lambda _: ["all"])
        monkeypatch.setattr(LocalDevice, "check", refuse)
        return built

    def refuse(*_):
        raise CandidateError(TrialStatus.WRONG_RESULT, "seen on the device")

    real = model_rounds.build_kernels
    monkeypatch.setattr(model_rounds, "build_kernels", build_and_turn_foreign)
    with pytest.raises(tuner.TunerError, match=r"default schedule failed.*seen on the device"):
        tune(trials=1)
    assert json.loads(run_tuner("jobs", "--json").stdout)[0]["trials_done"] == 0


def test_the_budget_follows_a_tasks_share_of_the_model():
    tasks = [Standing(1, 1e8, 1, 1, 0), Standing(12, 1e8, 1, 1, 0), Standing(1, 1e5, 1e-3, 1e-3, 0)]
    for _ in range(20):
        at = most_promising(tasks)
        tasks[at] = replace(tasks[at], trials=tasks[at].trials + 8)
    once, often, tiny = (task.trials for task in tasks)
    assert often > 5 * once > tiny == 0


def test_a_task_far_from_the_best_rate_comes_first():
    assert most_promising([Standing(1, 2e8, 1, 1, 8), Standing(1, 1e8, 1, 1, 8)]) == 1


def test_what_an_interrupted_run_logged_gives_way_to_the_final_choice(monkeypatch):
    """A hot loop's time is lower than one inside the model, and `compile` takes the lowest."""
    gains = (0.9**n for n in itertools.count())
    monkeypatch.setattr(trial_timing, "ratio", lambda *_: next(gains))
    real = Engine.search

    def interrupted(self, resources, pace):
        if resources.job.trials_done > 1:
            raise KeyboardInterrupt
        return real(self, resources, pace)

    monkeypatch.setattr(batches, "BATCH", 1)
    monkeypatch.setattr(batches, "most_promising", lambda _: 0)
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "search", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tune(trials=8)
    [early] = Path("log.jsonl").read_text().splitlines()
    job = tune(trials=8)
    lines = Path("log.jsonl").read_text().splitlines()
    assert (early in lines, len(lines)) == (False, len(job.tasks))
