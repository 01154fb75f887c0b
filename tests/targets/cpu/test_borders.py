"""Windows that read a padded operand in place: masks at the borders, and no copy."""

import os
import random
import shutil

import numpy as np
import pytest

from tests.support.kernels import input_infos, run_library, run_program
from tests.support.operators import assert_close, convolve, random_inputs
from tests.support.schedules import RUNNABLE
from tuner.frontends.catalogue.workload import operator_task
from tuner.ir import loops
from tuner.ir.loops import Allocate, Assign, Block
from tuner.ir.value import Holds, Local, Pack, VectorLoad, walk
from tuner.search.space import Space
from tuner.targets.backend import backend_for
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.cpu.lower.pipeline import lower
from tuner.targets.cpu.lower.share_loads import share_loads

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:120").split(":")), 10)
DEPTHWISE = {"op": "conv2d", "n": 1, "c": 8, "k": 8, "groups": 8, "kernel": 3, "pad": 1}
POOL = """out[c,i,j] max= where(i+r >= 1 and i+r <= {h} and j+s >= 1 and j+s <= {w}, \
x[c,i+r-1,j+s-1], {fill})"""


def in_place(task, arch, rng=None, **decisions):
    space = Space(task.program, backend_for(arch), 2)
    wanted = {"pack0": "none", "vector_axis": task.main.axes[-1].name} | decisions
    candidate = space.candidate({f"s0.{name}": made for name, made in wanted.items()}, rng)
    assert candidate.decisions["s0.pack0"] == "none"
    return space.trace(candidate).tree


def depthwise(seed, arch):
    rng = random.Random(seed)
    kernel, dilation = rng.choice([3, 3, 5]), rng.choice([1, 1, 2])
    pad, h, w = rng.randint(1, kernel), rng.randint(9, 20), rng.randint(9, 90)
    sizes = {"h": h, "w": w, "kernel": kernel, "pad": pad, "dilation": dilation}
    task = operator_task(DEPTHWISE | sizes)
    inputs = random_inputs(input_infos(task), seed)
    expected = convolve(*inputs.values(), [1, 1], [pad] * 4, [dilation] * 2, 8)
    return task, in_place(task, arch, rng, unroll=kernel**2), arch, inputs, {"out": expected}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_depthwise_convolution_agrees_with_numpy(seed):
    *case, expected = depthwise(seed, random.Random(seed).choice(RUNNABLE[:3]))
    assert_close((run_library if seed % 40 else run_program)(*case), expected)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.parametrize("arch", RUNNABLE[:2], ids=lambda arch: arch.name)
def test_clang_takes_the_masked_loads(arch, monkeypatch):
    monkeypatch.setenv("CC", "clang")
    *case, expected = depthwise(1, arch)
    assert_close(run_library(*case), expected)


@pytest.mark.parametrize("fill", [-9.0, 0.0, 0.5])
def test_the_border_has_the_value_of_its_fill(fill):
    shapes = {"x": [3, 6, 21], "out": [3, 6, 21]}
    source = POOL.format(h=6, w=21, fill=fill)
    task = operator_task(
        {"op": "expr", "source": source, "shapes": shapes, "ranges": {"r": 3, "s": 3}}
    )
    x = -np.random.default_rng(0).uniform(1, 2, shapes["x"]).astype("float32")
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=fill)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).max((-1, -2))
    tree = in_place(task, RUNNABLE[0], unroll=9)
    np.testing.assert_array_equal(run_library(task, tree, RUNNABLE[0], {"x": x})["out"], expected)


@pytest.fixture(scope="module")
def tiles():
    task = operator_task(DEPTHWISE | {"h": 40, "w": 44})
    tree = in_place(task, ARCHITECTURES["x86-64-v4"], vectors=3, rows=4, unroll=9)
    [stage] = lower(tree, frozenset()).stages
    return stage.body


def test_no_copy_is_made_and_no_lane_is_tested(tiles):
    assert not any(isinstance(statement, Allocate) for statement in loops.walk(tiles))
    terms = [s.value for s in loops.walk(tiles) if isinstance(s, Assign)]
    nodes = [node for term in terms for node in walk(term)]
    assert not any(isinstance(node, Holds | Pack) for node in nodes)
    masks = {(n.skipped or 0, n.active) for n in nodes if isinstance(n, VectorLoad)}
    assert masks == {(1, 16), (0, 16), (0, 12), (0, 11)}


def test_a_loaded_vector_is_used_up_before_the_next(tiles):
    runs = (s.body for s in loops.walk(share_loads(tiles)) if isinstance(s, Block))
    longest = [s for s in max(runs, key=len) if isinstance(s, Assign)]
    loaded = {s.target: at for at, s in enumerate(longest) if isinstance(s.value, VectorLoad)}
    uses = [(n, at) for at, s in enumerate(longest) for n in walk(s.value) if isinstance(n, Local)]
    lives = [at - loaded[local] for local, at in uses if local in loaded]
    assert lives
    assert max(lives) <= 6
