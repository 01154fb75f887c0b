"""The inline functions keep the errors that docs/compiler.md states."""

import numpy as np
import pytest

import tuner
from tests.support.operators import ACTIVATIONS, erf
from tests.support.schedules import RUNNABLE

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42, 3e38, -3e38, 89, -104, 1, -1]
EPS, TINY = np.finfo(np.float32).eps, np.finfo(np.float32).tiny
# Each function, and its largest error in units of float32's epsilon.
FUNCTIONS = {
    "exp(x[i])": (np.exp, 2),
    "log(x[i])": (np.log, 2),
    "erf(x[i])": (erf, 4),
    "tanh(x[i])": (np.tanh, 4),
    "sigmoid(x[i])": (ACTIVATIONS["sigmoid"], 4),
    "silu(x[i])": (ACTIVATIONS["silu"], 4),
    "mish(x[i])": (ACTIVATIONS["mish"], 4),
    "gelu(x[i])": (ACTIVATIONS["gelu"], 4),
    "sqrt(x[i])": (np.sqrt, 1),
    "sin(x[i])": (np.sin, 1),
    "abs(x[i])": (np.abs, 0),
    "floor(x[i])": (np.floor, 0),
    "relu(x[i])": (ACTIVATIONS["relu"], 0),
    "max(1, x[i])": (lambda x: np.maximum(1, x), 0),
    "min(x[i], -x[i])": (lambda x: np.minimum(x, -x), 0),
    "x[i] % 3": (lambda x: x % 3, 1),
    "x[i] ** 2.5": (lambda x: x**2.5, 1),
}
BY_LIBM = {"sin(x[i])", "x[i] % 3"}
"""A kernel that calls it is all in C."""


@pytest.fixture(params=["assembly", "C"])
def language(request, monkeypatch):
    monkeypatch.setenv("TUNER_ONLY_C", "1" * (request.param == "C"))
    return request.param


@pytest.mark.parametrize("arch", RUNNABLE, ids=lambda arch: arch.name)
def test_errors_and_special_values(arch, language):
    functions = {k: v for k, v in FUNCTIONS.items() if language == "C" or k not in BY_LIBM}
    sizes = np.geomspace(1e-38, 1e38, 20_000)
    sweeps = [SPECIAL, np.linspace(-10, 10, 60_001), np.linspace(-110, 110, 20_001), sizes, -sizes]
    x = np.concatenate(sweeps).astype(np.float32)
    source = "\n".join(f"y{number}[i] = {text}" for number, text in enumerate(functions))
    spec = {"op": "expr", "source": source, "shapes": {"x": x.shape}}
    results = tuner.compile(spec, target=f"cpu:{arch.name}").run({"x": x})
    for got, (text, (function, units)) in zip(results.values(), functions.items(), strict=True):
        with np.errstate(all="ignore"):
            exact = function(x.astype(float))
            rounded = exact.astype(np.float32)
            finite = np.isfinite(rounded)
            np.testing.assert_array_equal(got[~finite], rounded[~finite], err_msg=text)
            scale = np.abs(x if text.startswith("gelu") else exact)
            # Below -87 the exponential inside SiLU and Mish leaves float32's range.
            floor = 128 * TINY if text.startswith(("silu", "mish")) else TINY
            assert np.all((np.abs(got - exact) <= units * EPS * scale + floor)[finite]), text
            if text.startswith("gelu"):
                np.testing.assert_allclose(got[x > -4.5], exact[x > -4.5], 2e-4, TINY)


@pytest.mark.parametrize("arch", RUNNABLE, ids=lambda arch: arch.name)
def test_powers_are_those_of_c(arch, language):
    rng, whole = np.random.default_rng(0), np.arange(-12, 13)
    edges = [*SPECIAL, *whole, 0.5, -0.5, 1 + EPS, 1 - EPS, 2**24 - 1, 1 - 2**24, 2**24 + 2, 1e9]
    bases = np.concatenate([np.geomspace(1e-44, 1e38, 20_000), rng.uniform(0.6, 1.5, 20_000)])
    drawn = [bases, rng.uniform(-155, 135, len(bases)) / np.log2(bases)]
    pairs = np.concatenate([np.reshape(np.meshgrid(edges, edges), (2, -1)), drawn], 1)
    x, y = pairs.astype(np.float32)
    spec = {"op": "expr", "source": "z[i] = x[i] ** y[i]", "shapes": {"x": x.shape, "y": y.shape}}
    got = tuner.compile(spec, target=f"cpu:{arch.name}").run({"x": x, "y": y})["z"]
    with np.errstate(all="ignore"):
        exact = x.astype(float) ** y.astype(float)
        rounded = exact.astype(np.float32)
    np.testing.assert_allclose(got, rounded, EPS, EPS * TINY)
    np.testing.assert_array_equal(got[rounded == exact], exact[rounded == exact])
    assert np.all((np.signbit(got) == np.signbit(exact)) | np.isnan(exact))


@pytest.mark.parametrize("arch", RUNNABLE, ids=lambda arch: arch.name)
def test_a_nan_anywhere_reaches_a_reduction(arch, language):
    x = np.random.default_rng(0).normal(size=(38, 37)).astype(np.float32)
    x[np.arange(37), np.arange(37)] = np.nan
    spec = {"op": "expr", "source": "a[i] max= x[i,j]\nb[i] min= x[i,j]", "shapes": {"x": x.shape}}
    results = tuner.compile(spec, target=f"cpu:{arch.name}").run({"x": x})
    np.testing.assert_array_equal(results["a"], x.max(1))
    np.testing.assert_array_equal(results["b"], x.min(1))


def test_names_that_mean_something_in_c_stay_data():
    source = "float[int, linux] = stdout[int, linux] + tt_div[linux] * größe[int] + NULL[int]"
    shapes = {"stdout": [3, 20], "tt_div": [20], "größe": [3], "NULL": [3]}
    module = tuner.compile({"op": "expr", "source": source, "shapes": shapes})
    inputs = {name: np.full(shape, 2, np.float32) for name, shape in shapes.items()}
    np.testing.assert_array_equal(module.run(inputs)["float"], np.full((3, 20), 8))


def test_operators_mean_what_they_do_in_python():
    x = np.array([1, 6, -1, 0, 7.5, -7.5, 3, 0, np.inf], np.float32)
    y = np.array([0.1, 0.2, np.inf, 5, -2, 2, 0, 0, 2], np.float32)
    source = "a[i] = x[i] // y[i]\nb[i] = x[i] or y[i] or 9\nc[i] = i > 1 and x[i] and y[i]"
    spec = {"op": "expr", "source": source, "shapes": {"x": [9], "y": [9]}}
    results = tuner.compile(spec).run({"x": x, "y": y})
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(results["a"], x // y)
    assert list(results["b"]) == [x[i] or y[i] or 9 for i in range(9)]
    assert list(results["c"]) == [i > 1 and x[i] and y[i] for i in range(9)]


def test_whole_numbers_stay_exact_beyond_float32():
    source = "out[i,j] = (i + 4900) * (j + 4900) % 7 + i * 3000000000 % 11"
    out = tuner.compile({"op": "expr", "source": source, "shapes": {"out": [20, 30]}}).run({})[
        "out"
    ]
    i, j = np.indices((20, 30))
    np.testing.assert_array_equal(out, (i + 4900) * (j + 4900) % 7 + i * 3000000000 % 11)
