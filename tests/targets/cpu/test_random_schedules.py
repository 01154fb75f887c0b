"""Random operators on odd shapes, under random legal schedules, agree with NumPy.

FUZZ_SEEDS=1000:3000 runs other seeds. A failure prints its workload and steps.
"""

import json
import os
import random
import shutil

import pytest

from tests.support.kernels import input_infos, run_library, run_program
from tests.support.operators import assert_close, random_inputs, random_operator
from tests.support.schedules import RUNNABLE, random_schedule
from tuner.frontends.catalogue.workload import operator_task
from tuner.schedule.trace import replay
from tuner.targets.cpu.architectures import ARCHITECTURES

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:100").split(":")))


def draw(seed, architectures=RUNNABLE[:3]):
    rng = random.Random(seed)
    spec, expected = random_operator(rng)
    task, arch = operator_task(spec), rng.choice(architectures)
    steps = json.dumps(random_schedule(task.program, arch, rng).steps)
    print(json.dumps(spec), arch.name, steps, sep="\n")
    inputs = random_inputs(input_infos(task), seed)
    return task, replay(task.program, json.loads(steps)), arch, inputs, expected(inputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_library_agrees_with_numpy(seed, monkeypatch):
    monkeypatch.setenv("TUNER_ONLY_C", "1" * (seed % 5 == 0))
    task, tree, arch, inputs, expected = draw(seed)
    fixed = task.program.constant_inputs if seed % 2 else frozenset()
    assert_close(run_library(task, tree, arch, inputs, 1 + seed % 3, fixed), expected)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_sanitizers_find_nothing(seed):
    *case, expected = draw(seed + 10**6)
    assert_close(run_program(*case), expected)


@pytest.mark.skipif(
    not all(map(shutil.which, ("aarch64-linux-gnu-gcc", "qemu-aarch64"))),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)
@pytest.mark.parametrize("seed", SEEDS[::20])
def test_neon_code_agrees_with_numpy(seed):
    *case, expected = draw(seed, [ARCHITECTURES["aarch64"]])
    assert_close(run_program(*case, flags=["-static"], emulator=["qemu-aarch64"]), expected)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.parametrize("seed", SEEDS[::20])
def test_clang_agrees_with_numpy(seed, monkeypatch):
    monkeypatch.setenv("CC", "clang")
    *case, expected = draw(seed + 1)
    assert_close(run_program(*case, flags=[]), expected)
