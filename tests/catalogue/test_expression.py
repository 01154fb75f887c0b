"""Integers, positions from data and arg-reductions in a user's own notation."""

import numpy as np
import pytest

import tuner
from tests.support.catalogue import Case, check_operators, with_nan


def expr(source, shapes, dtypes, oracle, inputs=(), **fields):
    spec = {"op": "expr", "source": source, "shapes": shapes, "dtypes": dtypes, **fields}
    return Case(spec, oracle, dict(inputs))


def test_positions_from_data_match_numpy():
    def looked_up(x, at):
        return {"out": np.sqrt(x * x + 1)[at]}

    def nearest(x):
        best = x.argmax(1)
        return {"out": x[np.arange(len(x)), best], "last": x.argmin(0).astype(np.int32)}

    check_operators(
        expr(
            "t[r,j] = sqrt(x[r,j] * x[r,j] + 1)\nout[i,j] = t[at[i], j]",
            *({"x": [6, 19], "at": [5]}, {"at": "int64"}, looked_up),
            {"at": lambda at: at - 4},
        ),
        expr(
            "out[i] = x[rows[i], cols[i]]",
            {"x": [9, 10], "rows": [21], "cols": [21]},
            {"rows": "int32", "cols": "uint8"},
            lambda x, rows, cols: x[rows, cols],
            {"rows": lambda rows: rows - 9},
        ),
        expr(
            "out[i] = where(at[i] < 7, x[at[i]] - x[at[i] + 1], 0)",
            {"x": [8], "at": [53]},
            {"at": "int32"},
            lambda x, at: np.where(at < 7, x[at % 8] - x[(at + 1) % 8], 0),
            {"at": lambda at: np.where(at == 8, 10**9, at - (at == 0))},
        ),
        expr(
            "best[i] argmax= x[i,j]\nout[i] = x[i, best[i]]\nlast[j] argmin= x[i,j]",
            *({"x": [5, 37]}, {"last": "int32"}, nearest),
            {"x": lambda x: with_nan(np.round(x * 3))},
        ),
        expr(
            "counts[b] += where(b == x[i], 1, 0)\nout[b] = counts[b] * 2",
            {"x": [300], "counts": [7]},
            {"x": "int32", "counts": "int32"},
            lambda x: np.bincount(x)[:7] * 2,
        ),
    )


def test_integers_wrap_and_divide_as_in_numpy():
    def oracle(a, b):
        wide = a.astype(np.int32)
        return {
            "ratio": wide // b * 1000 + wide % b,
            "low": (wide * 37).astype(np.uint8),
            "is_less": a < b,
            "half": wide / 2,
        }

    source = """
        ratio[i] = a[i] // b[i] * 1000 + a[i] % b[i]
        low[i] = uint8(a[i] * 37)
        is_less[i] = a[i] < b[i]
        half[i] = a[i] / 2
    """
    inputs = {"a": np.arange(-128, 127, 7), "b": lambda b: 2 * b - 9}
    dtypes = {"a": "int8", "b": "int32", "is_less": "bool"}
    check_operators(expr(source, {"a": [37], "b": [37]}, dtypes, oracle, inputs))


def test_a_lane_out_of_range_fails_the_run():
    spec = {"op": "expr", "source": "out[i] = x[at[i]]", "dtypes": {"at": "int32"}}
    module, at = tuner.compile(spec | {"shapes": {"x": [8], "at": [40]}}), np.zeros(40, np.int32)
    for stray in (8, -9, 2**31 - 1):
        at[17] = stray
        with pytest.raises(tuner.InputError, match=f"index {stray}, but its table has 8"):
            module.run({"x": np.zeros(8, np.float32), "at": at})
