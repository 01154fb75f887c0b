import itertools
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support.kernels import input_infos, load_plan, run_library, run_loaded, run_program
from tests.support.models import assert_module_matches, model, onnx_runtime, relative_error
from tests.support.operators import convolve, random_inputs
from tests.support.records import record_of, write_log
from tests.support.schedules import RUNNABLE
from tuner.base.errors import ScheduleError
from tuner.frontends.catalogue.workload import operator_task
from tuner.schedule.trace import replay
from tuner.search.algorithms import algorithms
from tuner.search.space import ALGORITHM, Space
from tuner.targets.backend import backend_for
from tuner.targets.target import parse_target

CONV = {"op": "conv2d", "n": 1, "c": 32, "h": 20, "w": 20, "k": 32, "kernel": 3, "pad": 1}
CONV |= {"stride": 1, "groups": 1}
SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:16").split(":")))
LARGEST_ERRORS = {"winograd2": 1e-6, "winograd4": 3e-6}


def channels_last(spec):
    n, c, h, w, k, (top, left, bottom, right) = (spec[f] for f in ("n", "c", "h", "w", "k", "pad"))
    step, groups = spec["stride"], spec["groups"]
    y, x = f"{step} * h + i - {top}", f"{step} * w + j - {left}"
    channel = f"k // {k // groups} * {c // groups} + c" if groups > 1 else "c"
    pixel = f"where(0 <= {y} < {h} and 0 <= {x} < {w}, x[n, {y}, {x}, {channel}], 0)"
    shapes = {"x": [n, h, w, c], "weight": [k, c // groups, 3, 3]}
    shapes["out"] = [n, (h + top + bottom - 3) // step + 1, (w + left + right - 3) // step + 1, k]
    return {"op": "expr", "source": f"out[n,h,w,k] += weight[k,c,i,j] * {pixel}", "shapes": shapes}


@pytest.fixture
def at_any_size(monkeypatch):
    """Strides and groups are otherwise offered only at sizes that take long to check."""
    for limit in ("STRIDED_CHANNELS", "STRIDED_TERMS", "GROUPED_PIXELS"):
        monkeypatch.setattr(f"tuner.search.algorithms._FEWEST_{limit}", 1)


def exactly(spec, x, weight):
    with np.errstate(invalid="ignore"):
        steps = [spec["stride"]] * 2
        return convolve(x.astype(float), weight, steps, spec["pad"], [1, 1], spec["groups"])


@pytest.mark.usefixtures("at_any_size")
@pytest.mark.parametrize("seed", SEEDS)
def test_any_shape_layout_and_schedule_stays_within_the_stated_error(seed):
    rng, algorithm = random.Random(seed), list(LARGEST_ERRORS)[seed % 2]
    spec = CONV | {"n": rng.randint(1, 2), "c": rng.choice([16, 19, 256]), "k": rng.randint(16, 50)}
    spec |= {"h": rng.randint(4, 15), "w": rng.randint(4, 15), "pad": rng.choices(range(3), k=4)}
    if seed >= 8:
        groups, most = rng.choice([1, 1, 2, 3]), rng.choice([15, 90])
        spec |= {"groups": groups, "c": groups * rng.choice([16, 19]), "stride": 1 + (groups == 1)}
        spec |= {"k": groups * rng.choice([16, 24, 48, 70])}
        spec |= {side: rng.randint(most // 2, most) for side in "hw"}
    is_last, arch = seed % 4 > 1, rng.choice(RUNNABLE[:2])
    task = operator_task(channels_last(spec) if is_last else spec)
    space = Space(task.program, backend_for(arch), 2)
    candidate = space.candidate({ALGORITHM: algorithm}, rng)
    assert candidate.algorithm == algorithm
    tree, inputs = space.trace(candidate).tree, random_inputs(input_infos(task), seed)
    if seed % 8 < 4:
        got = run_library(task, tree, arch, inputs, fixed=task.program.constant_inputs)["out"]
    else:
        got = run_program(task, tree, arch, inputs)["out"]
    x, got = (np.moveaxis(a, 3, 1) if is_last else a for a in (inputs["x"], got))
    assert relative_error(got, exactly(spec, x, inputs["weight"])) < LARGEST_ERRORS[algorithm]


@pytest.mark.parametrize(
    "change",
    [{"stride": 3}, {"stride": [1, 2]}, {"dilation": 2}, {"kernel": [3, 5]}, {"winograd": False}],
)
def test_other_convolutions_have_one_algorithm_and_refuse_the_step(change):
    program = operator_task(CONV | change).program
    assert list(algorithms(program, 2)) == ["direct"]
    with pytest.raises(ScheduleError, match=r"no 3x3 convolution|switched off"):
        replay(program, [["winograd", "s0", 4, "s0_w"]])


@pytest.mark.usefixtures("at_any_size")
@pytest.mark.parametrize(
    ("change", "is_last", "algorithm"),
    [
        ({"c": 64, "h": 13}, False, "winograd4"),
        ({"h": 7, "w": 10, "pad": [0, 2, 1, 1]}, True, "winograd2"),
        # With one tile an image, the padded copy is made inside the transform.
        ({"n": 3, "h": 4, "w": 4, "k": 19}, False, "winograd4"),
        ({"h": 13, "stride": 2}, False, "winograd4"),
        ({"h": 12, "w": 9, "stride": 2, "pad": [0, 1, 1, 0]}, True, "winograd2"),
        ({"n": 9, "h": 10, "w": 9, "groups": 2}, True, "winograd4"),
    ],
)
def test_an_outlier_anywhere_leaves_the_results_that_do_not_see_it_alone(
    change, is_last, algorithm
):
    spec, arch, rng = CONV | {"pad": [1] * 4} | change, RUNNABLE[0], np.random.default_rng(0)
    task = operator_task(channels_last(spec) if is_last else spec)
    space, fixed = Space(task.program, backend_for(arch), 2), task.program.constant_inputs
    [default] = (candidate for candidate in space.defaults if candidate.algorithm == algorithm)
    weight = rng.standard_normal((spec["k"], spec["c"] // spec["groups"], 3, 3), np.float32)
    plan = backend_for(arch).plan_alone(task, space.trace(default).tree, fixed)
    library = load_plan(plan, arch, [weight])
    sizes = itertools.cycle([100, 350, 600, 1e4, 1e6, -1e9, 1e30, np.inf, np.nan])
    for row, column, size in zip(
        *np.indices((spec["h"], spec["w"])).reshape(2, -1), sizes, strict=False
    ):
        x = rng.standard_normal([spec[field] for field in "nchw"], np.float32)
        x[-1, 21, row, column] = size
        expected, spot = exactly(spec, x, weight), np.zeros_like(x)
        spot[-1, 21, row, column] = 1
        given = np.moveaxis(x, 1, 3).copy() if is_last else x
        got = run_loaded(task, library, [given])["out"]
        got, is_far = np.moveaxis(got, 3, 1) if is_last else got, exactly(spec, spot, weight) == 0
        np.testing.assert_allclose(got[is_far], expected[is_far], 0, 1e-3)
        np.testing.assert_allclose(
            got, expected, 0, 1e-3 + 1e-5 * np.nan_to_num(abs(size), posinf=0)
        )


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_a_default_keeps_an_infinity_to_the_pixels_that_see_it(target, request):
    if target == "opencl":
        request.getfixturevalue("opencl")
    text = "(float[1,32,20,20] x) => (float[1,32,20,20] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    proto, x = model(text, w=(32, 32, 3, 3)), np.ones((1, 32, 20, 20), np.float32)
    x[0, 0, 9, 9] = np.inf
    (module := tuner.compile(proto, target=target)).save("module")
    assert "_products" in next(Path("module").glob("model.c*")).read_text()
    np.testing.assert_allclose(
        module.run({"x": x})["y"], onnx_runtime(proto, {"x": x})["y"], 0, 1e-4
    )


def test_a_channel_with_small_weights_does_not_hide_an_outlier_in_another():
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(s, np.float32) for s in ((1, 32, 20, 20), (32, 32, 3, 3)))
    x[:, 0] *= 1e7
    weight[:, 0] /= 1e7
    x[0, 1, 0, 0] = 1e6
    got = tuner.compile(CONV, constants={"weight": weight}).run({"x": x})["out"]
    expected = convolve(x.astype(float), weight, [1, 1], [1] * 4, [1, 1], 1)
    np.testing.assert_allclose(got[..., 2:], expected[..., 2:], 0, 1e-3)


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 4)])
def test_a_large_image_of_any_size_is_transformed_a_block_at_a_time(stride, groups):
    text = f"""(float[n,64,h,w] x) => (float[n,64,p,q] y) {{
        a = Conv(x, w1)
        b = Conv<pads=[1,1,1,1], strides=[{stride},{stride}], group={groups}>(a, w2)
        c = Relu(b)
        y = Conv(c, w1)
    }}"""
    proto, rng = (
        model(text, w1=(64, 64, 1, 1), w2=(64, 64 // groups, 3, 3)),
        np.random.default_rng(0),
    )
    sample = {"x": np.zeros((1, 64, 160, 160), np.float32)}
    (module := tuner.compile(proto, samples=[sample], threads=2)).save("module")
    source = Path("module/model.c").read_text()
    assert "_products" in source
    assert not re.search(r"_stage_\w+_products\(", source)
    for n, h, w in [(1, 1, 1), (2, 7, 203), (1, 41, 18), (3, 16, 96)]:
        feeds = {"x": rng.standard_normal((n, 64, h, w), np.float32)}
        assert relative_error(module.run(feeds)["y"], onnx_runtime(proto, feeds)["y"]) < 5e-6


@pytest.mark.usefixtures("at_any_size")
@pytest.mark.parametrize("seed", range(3))
def test_a_volume_s_slices_count_as_channels(seed):
    rng, algorithm = random.Random(seed), list(LARGEST_ERRORS)[seed % 2]
    steps = [rng.randint(1, 3), *[1 + seed // 2] * 2]
    spec = CONV | {"op": "conv3d", "n": 1 + seed % 2, "c": 16, "d": 7, "h": 30, "w": 21, "k": 20}
    task = operator_task(spec | {"kernel": [2 + seed, 3, 3], "stride": steps})
    space = Space(task.program, backend_for(RUNNABLE[0]), 2)
    candidate, inputs = (
        space.candidate({ALGORITHM: algorithm}, rng),
        random_inputs(input_infos(task), seed),
    )
    assert candidate.algorithm == algorithm
    inputs["x"][0, 3, 2, 8, 8] = np.nan
    got = run_program(task, space.trace(candidate).tree, RUNNABLE[0], inputs)["out"]
    wanted = convolve(inputs["x"].astype(float), inputs["weight"], steps, [1] * 6, [1] * 3, 1)
    np.testing.assert_allclose(got, wanted, 0, 1e-4)


@pytest.mark.usefixtures("at_any_size", "opencl")
@pytest.mark.parametrize("change", [{"stride": 2}, {"groups": 2}])
def test_strides_and_groups_on_a_gpu(change):
    task = operator_task(spec := CONV | {"pad": [1] * 4} | change)
    space, inputs = (
        Space(task.program, backend_for(parse_target("opencl").arch), 1),
        random_inputs(input_infos(task), 0),
    )
    [chosen] = (own for own in space.defaults if own.algorithm == "winograd4")
    log = write_log(
        record_of(task, chosen.decisions, space.trace(chosen).steps, parse_target("opencl").name, 1)
    )
    inputs["x"][0, 20, 9, 9] = np.nan
    weight = {"weight": inputs.pop("weight")}
    module = tuner.compile(spec, constants=weight, target="opencl", log=log, strict=True)
    np.testing.assert_allclose(
        module.run(inputs)["out"], exactly(spec, inputs["x"], *weight.values()), 0, 1e-4
    )


def test_the_switch_makes_a_task_of_its_own():
    text = "(float[1,32,20,20] x) => (float[1,32,20,20] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    proto = model(text, w=(32, 32, 3, 3))
    tuner.tune(proto, trials=1, winograd=False, log="direct.jsonl")
    direct = tuner.compile(proto, winograd=False, log="direct.jsonl", strict=True)
    assert_module_matches(direct, proto)
    direct.save("direct")
    assert "_products" not in Path("direct/model.c").read_text()


def test_weights_that_each_run_passes_are_not_transformed_by_default():
    tuner.compile(CONV).save("passed")
    tuner.compile(CONV, constants={"weight": np.ones((32, 32, 3, 3), np.float32)}).save("fixed")
    sources = (Path(folder, "conv2d.c").read_text() for folder in ("passed", "fixed"))
    assert ["_products" in source for source in sources] == [False, True]
