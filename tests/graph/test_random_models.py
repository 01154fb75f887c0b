"""Random graphs agree with ONNX Runtime. FUZZ_SEEDS=1000:3000 runs other seeds."""

import os
import random

import onnx
import pytest

import tuner
from tests.support.models import assert_module_matches, assert_tasks_match, tasks_of
from tests.support.random_models import random_model
from tests.support.records import record_of, write_log
from tests.support.schedules import RUNNABLE, random_schedule

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:200").split(":")))


def draw(rng, **options):
    model = random_model(rng, **options)
    print(onnx.printer.to_text(model))
    return model


@pytest.mark.parametrize("seed", SEEDS)
def test_the_passes_keep_the_values(seed):
    assert_tasks_match(draw(random.Random(seed)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("seed", SEEDS[::16])
def test_a_module_is_right_under_random_schedules(seed):
    rng = random.Random(seed)
    model, arch = draw(rng, most_steps=8), rng.choice(RUNNABLE[:2])
    tasks = [call.task for call in tasks_of(model).distinct.values()]
    target = f"cpu:{arch.name}:any"
    records = [record_of(t, {}, random_schedule(t.program, arch, rng).steps, target) for t in tasks]
    assert_module_matches(tuner.compile(model, log=write_log(*records), strict=True), model)
