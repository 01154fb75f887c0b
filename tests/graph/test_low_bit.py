"""Weights of two, four and eight bits give what ONNX Runtime gives."""

import numpy as np
import pytest

import tuner
from tests.support.microsoft import (
    assert_agrees,
    assert_close,
    floats,
    in_numpy,
    microsoft_node,
    octets,
)
from tests.support.models import onnx_runtime
from tuner.base.errors import InputError


def product(bits=4, block=32, depth=80, zeros=None, dtype=np.float32, swapped=None, **attributes):
    blocks = -(-depth // block)
    zero_points = {
        "packed": octets(6, -(-blocks * bits // 8), seed=1),
        "flat": octets(6 * -(-blocks * bits // 8), seed=1),
        "float": floats(6, blocks, dtype=dtype, seed=1) + 2,
    }
    inputs = [
        floats(2, 3, depth, dtype=dtype),
        octets(6, blocks, block * bits // 8),
        floats(*([6 * blocks] if zeros == "flat" else [6, blocks]), dtype=dtype),
        zero_points.get(zeros),
        None,
        floats(6, dtype=dtype) if zeros else None,
    ]
    inputs = list((dict(enumerate(inputs)) | (swapped or {})).values())
    attributes = {"K": depth, "N": 6, "bits": bits, "block_size": block} | attributes
    return microsoft_node("MatMulNBits", inputs, **attributes)


@pytest.mark.parametrize("zeros", [None, "packed", "flat"])
@pytest.mark.parametrize(("bits", "block", "depth"), [(2, 16, 77), (4, 32, 81), (8, 64, 128)])
def test_products_agree(bits, block, depth, zeros):
    assert_agrees(*product(bits, block, depth, zeros))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_zero_points_may_be_floats(dtype):
    assert_agrees(*product(zeros="float", dtype=dtype))


def test_accuracy_level_4_rounds_the_input_and_keeps_nan():
    proto, feeds = product(zeros="packed", accuracy_level=4)
    module, x = tuner.compile(proto, threads=1), feeds["in0"]
    x[0, 0, :32] = 0
    assert_close(module.run(feeds), onnx_runtime(proto, feeds))
    x[0, 1, 5], x[1, 2, 79] = np.nan, np.inf
    is_nan = np.isnan(module.run(feeds)["out0"])
    assert is_nan.all(-1).tolist() == is_nan.any(-1).tolist() == [[0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"swapped": {4: np.zeros(80, np.int32)}}, "not supported: input g_idx of MatMulNBits"),
        ({"swapped": {2: None}}, "lacks its input scales"),
        ({"swapped": {6: floats(1)}}, "7 inputs, which is too many"),
        ({"swapped": {1: octets(6, 2, 16)}}, "weights have the shape"),
        ({"swapped": {1: floats(6, 3, 16)}}, "must be uint8"),
        ({"swapped": {2: floats(3, 6)}}, "scales have the shape"),
        ({"swapped": {5: floats(1)}}, "needs 6 biases"),
        ({"K": 64}, "does not end in K=64"),
        ({"K": None}, "lacks its attribute K"),
        ({"N": "six"}, "attribute N has the wrong type"),
        ({"block_size": 0}, "must be positive"),
        ({"bits": 3}, "bits=3 is not supported"),
        ({"weight_prepacked": 1}, "weight_prepacked=1 is not supported"),
        ({"colour": 1}, "attribute colour of MatMulNBits"),
    ],
)
def test_a_bad_product_is_refused(change, problem):
    with pytest.raises(InputError, match=problem):
        in_numpy(*product(**change))
