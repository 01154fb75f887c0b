import random
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support.kernels import input_infos, run_library, run_program
from tests.support.models import assert_module_matches, model, relative_error
from tests.support.operators import convolve, random_inputs
from tests.support.schedules import RUNNABLE
from tuner.base.errors import ScheduleError
from tuner.catalogue.workload import operator_task
from tuner.schedule.trace import replay
from tuner.search.algorithms import algorithms
from tuner.search.space import ALGORITHM, Space

CONV = {"op": "conv2d", "n": 1, "c": 32, "h": 20, "w": 20, "k": 32, "kernel": 3, "pad": 1}
LARGEST_ERRORS = {"winograd2": 1e-6, "winograd4": 3e-6}


def channels_last(spec):
    n, c, h, w, k, (top, left, bottom, right) = (spec[f] for f in ("n", "c", "h", "w", "k", "pad"))
    y, x = f"h + i - {top}", f"w + j - {left}"
    pixel = f"where(0 <= {y} < {h} and 0 <= {x} < {w}, x[n, {y}, {x}, c], 0)"
    shapes = {"x": [n, h, w, c], "weight": [k, c, 3, 3]}
    shapes["out"] = [n, h + top + bottom - 2, w + left + right - 2, k]
    return {"op": "expr", "source": f"out[n,h,w,k] += weight[k,c,i,j] * {pixel}", "shapes": shapes}


@pytest.mark.parametrize("seed", range(8))
def test_any_shape_layout_and_schedule_stays_within_the_stated_error(seed):
    rng, algorithm = random.Random(seed), list(LARGEST_ERRORS)[seed % 2]
    spec = CONV | {"n": rng.randint(1, 2), "c": rng.choice([16, 19, 256]), "k": rng.randint(16, 50)}
    spec |= {"h": rng.randint(4, 15), "w": rng.randint(4, 15), "pad": rng.choices(range(3), k=4)}
    is_last, arch = seed % 4 > 1, rng.choice(RUNNABLE[:2])
    task = operator_task(channels_last(spec) if is_last else spec)
    space = Space(task.program, arch, 2)
    candidate = space.candidate({ALGORITHM: algorithm}, rng)
    assert candidate.algorithm == algorithm
    tree, inputs = space.trace(candidate).tree, random_inputs(input_infos(task), seed)
    if seed % 8 < 4:
        got = run_library(task, tree, arch, inputs, fixed=task.program.constant_inputs)["out"]
    else:
        got = run_program(task, tree, arch, inputs)["out"]
    x, got = (np.moveaxis(a, 3, 1) if is_last else a for a in (inputs["x"], got))
    expected = convolve(x.astype(float), inputs["weight"], [1, 1], spec["pad"], [1, 1], 1)
    assert relative_error(got, expected) < LARGEST_ERRORS[algorithm]


@pytest.mark.parametrize(
    "change",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"kernel": [3, 5]}, {"winograd": False}],
)
def test_other_convolutions_have_one_algorithm_and_refuse_the_step(change):
    program = operator_task(CONV | change).program
    assert list(algorithms(program, 2)) == ["direct"]
    with pytest.raises(ScheduleError, match=r"no 3x3 convolution|switched off"):
        replay(program, [["winograd", "s0", 4, "s0_w"]])


def test_the_switch_keeps_an_infinity_to_the_pixels_that_see_it():
    text = "(float[1,32,20,20] x) => (float[1,32,20,20] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    proto, x = model(text, w=(32, 32, 3, 3)), np.ones((1, 32, 20, 20), np.float32)
    x[0, 0, 9, 9] = np.inf
    tuner.tune(proto, trials=1, winograd=False, log="direct.jsonl")
    direct = tuner.compile(proto, winograd=False, log="direct.jsonl", strict=True)
    usual = tuner.compile(proto)
    assert_module_matches(usual, proto)
    spoilt = [np.count_nonzero(~np.isfinite(m.run({"x": x})["y"][0, 0])) for m in (direct, usual)]
    assert spoilt[0] == 9 < spoilt[1]


def test_weights_that_each_run_passes_are_not_transformed_by_default():
    tuner.compile(CONV).save("passed")
    tuner.compile(CONV, constants={"weight": np.ones((32, 32, 3, 3), np.float32)}).save("fixed")
    sources = (Path(folder, "conv2d.c").read_text() for folder in ("passed", "fixed"))
    assert ["_products" in source for source in sources] == [False, True]
