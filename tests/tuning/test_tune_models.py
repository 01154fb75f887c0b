import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support.fake_timings import fake_timings
from tests.support.models import NETWORK_SHAPES, assert_module_matches, model, network
from tests.support.processes import run_tuner
from tuner.measure.device import CandidateError, LocalDevice
from tuner.schema.trial import TrialStatus
from tuner.search.budget import Standing, most_promising, trials_to_cover
from tuner.targets.cpu.architectures import Architecture
from tuner.tuning import batches, model_rounds
from tuner.tuning.engine import Engine
from tuner.tuning.model_timing import ModelTimer, Timing
from tuner.tuning.model_verdict import judge_model


def tune(**options):
    return tuner.tune(network(), input_shapes=NETWORK_SHAPES, log="log.jsonl", **options)


def build(folder, **options):
    module = tuner.compile(network(), input_shapes=NETWORK_SHAPES, **options)
    assert_module_matches(module, network())
    module.save(folder)
    return Path(folder, "model.c").read_text()


def rig_timings(monkeypatch, task_factor, whole_factor, rounds=7):
    """Scales every variant but the first, the untuned model, whose tasks take 1 ms a call."""

    def time(self, variants, seconds):
        def timing(task, whole):
            by_task = {key: [task] * rounds for key in variants[0]}
            return Timing([whole * len(self._graph.calls)] * rounds, by_task)

        return [timing(1.0, 1.0), *[timing(task_factor, whole_factor)] * (len(variants) - 1)]

    monkeypatch.setattr(ModelTimer, "time", time)
    fake_timings(monkeypatch, lambda number, _: [0.9**number] * 7)


def test_equal_tasks_are_tuned_once_and_a_faster_model_is_kept(monkeypatch):
    rig_timings(monkeypatch, 0.5, 0.8)
    job = tune(trials=4)
    assert [task.trials_done for task in job.tasks] == [0, 4, 0, 0]
    assert (job.default_ms, job.best_ms, job.speed_up_interval) == (5, 4, (1.25, 1.25))
    assert job.note.startswith(
        "the budget was too short: nothing but the default was tried for 3 of 4 tasks, "
        "which take 60% of the time; about --trials "
    )
    assert [task.count for task in job.tasks] == [1, 2, 1, 1]
    assert len(Path("log.jsonl").read_text().splitlines()) == len(job.tasks)
    assert build("tuned", log="log.jsonl", strict=True) != build("untuned")
    assert [kernel.reason.split(" ms, ")[1] for kernel in tuner.load("tuned").kernels[:2]] == [
        "0 trials: no schedule but the default was tried",
        "the best of 4 trials",
    ]

    # Timings that are all stalled neither claim that gain again nor undo it.
    rig_timings(monkeypatch, 2, 2, rounds=1)
    monkeypatch.setattr(batches, "most_promising", lambda _: 1)
    tuned, job = Path("log.jsonl").read_text(), tune(trials=2)
    assert (job.best_ms, job.speed_up_interval) == (job.default_ms, None)
    assert "keeps its earlier records, as the machine was too busy" in job.note
    assert Path("log.jsonl").read_text() == tuned


def test_a_model_is_credited_with_no_more_than_its_changed_kernels_saved():
    untuned = Timing([12.1] * 7, {"changed": [1.0] * 7})
    verdict = judge_model(Timing([10.0] * 7, {"changed": [0.97] * 7}), untuned, {"changed": 2})
    assert verdict.gain.value == pytest.approx(12.1 / 12.04)
    assert not judge_model(Timing([10.0] * 7, untuned.by_task), untuned, {"changed": 2}).gain


def test_a_budget_that_the_survey_uses_up_says_so_and_what_would_do(monkeypatch):
    rig_timings(monkeypatch, 1, 1)
    job = tune(time_s=0.001)
    assert job.trials_done == 1
    assert re.fullmatch(
        r"the budget was too short: nothing but the default was tried for 4 of 4 tasks, "
        r"which take 100% of the time; about --time \d+[sm] would do",
        job.note,
    )


def test_a_model_that_tuning_made_slower_keeps_its_defaults(monkeypatch):
    rig_timings(monkeypatch, 0.5, 1.1)
    job = tune(trials=4)
    assert job.best_ms == job.default_ms
    assert "keeps its defaults" in job.note
    assert build("tuned", log="log.jsonl", strict=True) == build("untuned")


@pytest.mark.parametrize(
    ("nodes", "gives_nan"),
    [("a = Add(x, hidden) b = Softmax(a)", False), ("a = Sqrt(x) b = Add(a, hidden)", True)],
    ids=["mask", "root"],
)
def test_no_winner_is_chosen_by_its_speed_on_nan(monkeypatch, nodes, gives_nan):
    masked = model(
        f"""(float[32,64] x, int64[64] mask) => (float[32,64] y) {{
            seen = Cast<to=1>(mask) unseen = Sub(one, seen) hidden = Mul(unseen, lowest)
            {nodes} y = MatMul(b, w) }}""",
        one=np.float32(1),
        lowest=np.finfo(np.float32).min,
        w=np.eye(64, dtype=np.float32),
    )
    fake_timings(monkeypatch, lambda number, _: [0.9**number] * 7)
    job = tuner.tune(masked, trials=8, log="log.jsonl")
    assert ("as a whole (on random data it gives NaN" in (job.note or "")) == gives_nan
    kernels = tuner.compile(masked, log="log.jsonl", strict=True).kernels
    assert {kernel.status for kernel in kernels} == {"tuned"}


def test_one_failing_task_does_not_stop_the_others(monkeypatch):
    refuses_gemm = (
        "for a; do case $a in *.[cs]) grep -q tt_gemm $a && echo broken && exit 1;; esac; done"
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


def test_the_first_trials_go_to_the_task_with_most_of_the_time():
    near_the_peak, far_from_it = Standing(3, 1e9, 2, 2, 1), Standing(1, 1e6, 2, 2, 0)
    assert most_promising([far_from_it, near_the_peak]) == 1


def test_the_trials_that_would_do_are_those_that_reach_the_tasks_that_matter():
    tasks = [Standing(1, 1e8 * ms, ms, ms, 0) for ms in (5, 4.5, 0.01)]
    assert trials_to_cover(tasks, 0.1, 8) == 2 * (1 + 8)


def test_a_task_far_from_the_best_rate_comes_first():
    assert most_promising([Standing(1, 2e8, 1, 1, 8), Standing(1, 1e8, 1, 1, 8)]) == 1


def test_what_an_interrupted_run_logged_gives_way_to_the_final_choice(monkeypatch):
    """A hot loop's time is lower than one inside the model, and `compile` takes the lowest."""
    rig_timings(monkeypatch, 1, 1)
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
