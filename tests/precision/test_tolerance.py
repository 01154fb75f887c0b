"""`tolerance` from end to end. Most tests pretend that lower precisions are always faster."""

import json

import numpy as np
import pytest

import tuner
from tests.support.models import model, onnx_runtime, relative_error
from tuner.base.errors import InputError
from tuner.base.precision import IN_BYTES, Precision
from tuner.compiling.given import Given
from tuner.compiling.tolerance import PrecisionSearch
from tuner.ir.narrow import MOST_BYTE_TERMS
from tuner.targets.target import parse_target

NETWORK = """(float[batch,3,12,12] x) => (float[batch,20] y, int64[batch,1] best) {
    a = Conv<pads=[1,1,1,1]>(x, w1)
    b = Relu(a)
    c = Conv<pads=[1,1,1,1], strides=[2,2]>(b, w2)
    d = Flatten(c)
    e = Gemm<transB=1>(d, w3)
    f = Mul(e, gains)
    y = MatMul(f, w4)
    best = ArgMax<axis=1>(y)
}"""
COSTS = {precision: 10.0 - number for number, precision in enumerate(Precision)}
COARSE = {*IN_BYTES, Precision.INT7}


def network():
    """Its last layer's data has an outlier, which a single int8 step cannot cover."""
    gains, w4 = np.ones(300, np.float32), np.random.default_rng(2).uniform(-1, 1, (300, 20))
    gains[7], w4[7] = 300, w4[7] / 300
    weights = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (300, 576)}
    return model(NETWORK, **weights, gains=gains, w4=w4.astype(np.float32))


def samples(count=8, seed=0):
    arrays = np.random.default_rng(seed).uniform(-1, 1, (count, 4, 3, 12, 12)).astype(np.float32)
    return [{"x": x} for x in arrays]


def unseen_error(module):
    pairs = ((module.run(feeds), onnx_runtime(network(), feeds)) for feeds in samples(4, seed=9))
    return max(relative_error(got["y"], wanted["y"]) for got, wanted in pairs)


@pytest.fixture
def lower_is_faster(monkeypatch):
    def costs(search, *_):
        return [{precision: COSTS[precision] for precision in own} for own in search._options]

    monkeypatch.setattr(PrecisionSearch, "_costs", costs)


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [
        (Precision.HALF_WEIGHTS, 1e-5, 1e-3),
        (Precision.BFLOAT16, 1e-3, 8e-3),
        (Precision.INT16, 1e-4, 0.02),
        (Precision.INT8_BLOCKS, 5e-3, 0.2),
        (Precision.INT8_SMOOTH, 5e-3, 0.2),
        (Precision.INT8, 0.5, 1.1),
        (Precision.INT7, 5e-3, 0.2),
    ],
)
def test_each_precision_has_the_error_that_it_should(precision, least, most):
    search = PrecisionSearch(Given(network(), samples=samples(), tolerance=0.5), None)
    mix = [
        precision if precision in own.precisions() else Precision.FLOAT32 for own in search.layers
    ]
    assert [layer.label for layer in search.layers][1:] == [
        "Conv 16x16x3x3",
        "Gemm 300x576",
        "MatMul 300x20",
    ]
    assert least < unseen_error(search.on_this_processor(search.model_in(mix))) < most


@pytest.mark.parametrize("silent", [0, -0.02], ids=["after ReLU", "after GELU"])
@pytest.mark.parametrize("precision", ["int16", "int8", "int8-smooth", "int7"])
def test_features_that_the_samples_lack_are_not_clamped(precision, silent):
    proto = model("(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", w=(64, 64))
    *known, other = np.random.default_rng(0).uniform(0, 1, (7, 8, 64)).astype(np.float32)
    given = [{"x": np.where(np.arange(64) < 32, x, np.float32(silent))} for x in known]
    search = PrecisionSearch(Given(proto, samples=given, tolerance=0.5), None)
    feeds = {"x": other * np.float32(0.7)}
    got = search.on_this_processor(search.model_in([Precision(precision)])).run(feeds)
    assert relative_error(got["y"], onnx_runtime(proto, feeds)["y"]) < 0.02


@pytest.mark.parametrize("precision", [Precision.INT8, Precision.INT8_SMOOTH])
def test_rounded_weights_leave_no_bias_in_a_mean(precision):
    text = """(float[2000,64] x) => (float[64] y) {
        each = MatMul(x, w)
        y = ReduceMean<keepdims=0>(each, rows)
    }"""
    proto = model(text, w=(64, 64), rows=np.array([0]))
    arrays = np.random.default_rng(0).uniform(0, 1, (7, 2000, 64)) * np.linspace(0.3, 1, 64)
    *given, feeds = ({"x": x} for x in arrays.astype(np.float32))
    search = PrecisionSearch(Given(proto, samples=given, tolerance=0.5), None)
    got = search.on_this_processor(search.model_in([precision])).run(feeds)
    # Uncorrected, it is 0.004.
    assert 1e-5 < relative_error(got["y"], onnx_runtime(proto, feeds)["y"]) < 5e-4


@pytest.mark.parametrize("terms", [16, 999, MOST_BYTE_TERMS])
@pytest.mark.parametrize("precision", [Precision.INT16, Precision.INT7])
def test_the_largest_sums_do_not_overflow(precision, terms):
    text = f"(float[64,{terms}] x) => (float[64,16] y) {{ y = MatMul(x, w) }}"
    signs = np.resize(np.float32([1, -1]), 16)
    proto = model(text, w=np.ones((terms, 1), np.float32) * signs)
    given = [{"x": np.full((64, terms), 1 - n / 1000, np.float32)} for n in range(4)]
    search = PrecisionSearch(Given(proto, samples=given, tolerance=0.5), None)
    module = search.on_this_processor(search.model_in([precision]))
    headroom = 4 if precision == Precision.INT16 else 1.5
    for value, clamped in ((1, 1), (1e6, headroom)):
        got = module.run({"x": np.full((64, terms), value, np.float32)})["y"]
        np.testing.assert_allclose(got[0], signs * terms * clamped, rtol=0.01)


@pytest.mark.parametrize(
    ("arch", "offered"),
    [
        ("x86-64-v3", {Precision.INT16, Precision.INT7}),
        ("x86-64-v4-vnni", {Precision.INT16, *IN_BYTES}),
        ("x86-64-v4-zen", {Precision.BFLOAT16, *IN_BYTES}),
        ("aarch64-dotprod", IN_BYTES),
    ],
)
def test_a_large_layer_is_offered_what_its_processor_multiplies_fast(arch, offered):
    proto = model("(float[64,64] x) => (float[64,64] y) { y = MatMul(x, w) }", w=(64, 64))
    arrays = np.random.default_rng(0).uniform(-1, 1, (4, 64, 64)).astype(np.float32)
    search = PrecisionSearch(Given(proto, samples=[{"x": x} for x in arrays], tolerance=0.5), None)
    search.narrow_to(parse_target(f"cpu:{arch}"))
    graph = search.switchable_tasks
    [costs] = search._costs(graph, dict.fromkeys(graph.distinct, 1.0))
    assert set(costs) == {Precision.FLOAT32, *offered}


def test_the_sensitive_layer_keeps_more_bits(lower_is_faster, tmp_path):
    tuner.compile(network(), samples=samples(), tolerance=0.04).save(tmp_path)
    module = tuner.load(tmp_path)
    *others, last = (precision for _, precision in module.precision.layers)
    assert set(others) <= COARSE
    assert last not in COARSE
    assert 0.002 < module.precision.error <= module.precision.tolerance == 0.04
    assert 0.002 < unseen_error(module) <= 0.04
    assert list(module.inputs) == ["x"]
    assert list(module.outputs) == ["y", "best"]


def test_a_log_lowers_precision_only_with_a_tolerance_as_large(lower_is_faster, tmp_path):
    given, log = {"samples": samples(), "input_shapes": {"x": [4, 3, 12, 12]}}, tmp_path / "log"
    job = tuner.tune(network(), tolerance=0.04, trials=1, log=log, **given)
    [line] = (own for own in map(json.loads, log.read_text().splitlines()) if "precision" in own)
    assert line["precision"] == job.precision.model_dump(mode="json")
    other_samples = given | {"samples": samples(seed=1)}
    module = tuner.compile(network(), log=log, tolerance=0.05, strict=True, **other_samples)
    assert tuple(precision for _, precision in module.precision.layers) == job.precision.precisions
    assert unseen_error(tuner.compile(network(), log=log, tolerance=0.001, **given)) <= 0.001
    module = tuner.compile(network(), log=log, **given)
    assert module.precision is None
    assert unseen_error(module) < 1e-5


def test_real_times_and_estimates_cover_every_option():
    search = PrecisionSearch(Given(network(), samples=samples(), tolerance=0.5), None)
    target = tuner.targets.target.host_target()
    for times in (search.estimated_times(target, 1), search.measured_times(target, 1)):
        costs = search._costs(search.switchable_tasks, times)
        assert [list(own) for own in costs] == [own.precisions() for own in search.layers]
        assert all(ms > 0 for own in costs for ms in own.values())


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"samples": None}, "at least 4 different samples of real inputs, and there are 0"),
        ({"samples": samples(3)}, "there are 3"),
        ({"samples": samples(1) * 8}, "there is 1"),
        *(({"tolerance": bad}, "above 0 and below 1") for bad in (0, 5, -0.1, np.nan, "0.1", True)),
        ({"workload": {"op": "dense", "m": 1, "k": 64, "n": 64}}, "is for ONNX models"),
        ({"workload": model("(float[4,3,12,12] x) => (int64[] y) { y = ArgMax(x) }")}, "has none"),
    ],
)
def test_bad_requests_are_refused(change, problem):
    with pytest.raises(InputError, match=problem):
        tuner.compile(**{"workload": network(), "samples": samples(), "tolerance": 0.05} | change)


def test_a_model_without_layers_stays_as_it_is():
    module = tuner.compile(
        model("(float[4,3,12,12] x) => (float[] y) { y = Relu(x) }"),
        samples=samples(),
        tolerance=0.1,
    )
    assert (module.precision.error, module.precision.layers) == (0, ())
