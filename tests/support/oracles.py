"""Makes cases whose oracle is a PyTorch function."""

import inspect

import numpy as np
import pytest

from tests.support.catalogue import Case
from tuner.cli.arguments import parse_workload

torch = pytest.importorskip("torch")
F = torch.nn.functional

_TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3}


def case(words, oracle, **inputs):
    """`words` are as on the command line. The oracle gets the inputs, with floats as float64.

    They come by name if its parameters have their names, and else in their order.
    """

    def expected(**arrays):
        tensors = {name: _tensor(array) for name, array in arrays.items()}
        is_named = inspect.isfunction(oracle) and {*inspect.getfullargspec(oracle).args} == {
            *arrays
        }
        return oracle(**tensors) if is_named else oracle(*tensors.values())

    spec = parse_workload(words.split())
    tolerance = _TOLERANCES.get(spec.get("dtype"), Case.tolerance)
    return Case(spec, expected, inputs, tolerance)


def _tensor(array):
    return torch.from_numpy(array.astype(float) if "float" in array.dtype.name else array.copy())


def positive(array):
    return np.abs(array) + 0.1


def with_ties(array):
    return np.round(array * 2)
