"""Weights of two, four and eight bits give what ONNX Runtime gives."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import tuner
from tests.support.microsoft import (
    assert_agrees,
    assert_close,
    changed,
    floats,
    in_numpy,
    microsoft_node,
    octets,
)
from tests.support.models import onnx_runtime
from tuner.base.errors import InputError
from tuner.frontends.onnx.model import open_model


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
    attributes = {"K": depth, "N": 6, "bits": bits, "block_size": block} | attributes
    return microsoft_node("MatMulNBits", changed(inputs, swapped), **attributes)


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
        ({"swapped": {5: floats(1)}}, "a bias of shape"),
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


NARROW = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]


def narrow(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    values = np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape)
    return values.astype(dtype)


def dequantizing(inputs, **attributes):
    return microsoft_node("DequantizeLinear", inputs, (1,), domain="", version=25, **attributes)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(
    ("shape", "scales", "attributes"),
    [
        ((5, 8), (), {}),
        ((5, 7), (7,), {}),
        ((37, 8), (3, 8), {"axis": 0, "block_size": 16}),
        ((3, 2, 37), (3, 2, 3), {"axis": -1, "block_size": 16}),
    ],
)
def test_narrow_weights_are_dequantised(dtype, shape, scales, attributes):
    for zeros in (None, narrow(dtype, *scales, seed=1)):
        assert_agrees(*dequantizing([narrow(dtype, *shape), floats(*scales), zeros], **attributes))


def test_narrow_weights_may_be_listed_or_in_a_constant_node():
    weight = narrow(ml_dtypes.int4, 3, 5)
    proto, feeds = dequantizing([weight, floats(5, dtype=np.float16)])
    wanted, stored = onnx_runtime(proto, feeds), proto.graph.initializer.pop()
    listed = helper.make_tensor(stored.name, stored.data_type, weight.shape, weight)
    proto.graph.initializer.append(listed)
    assert_close(in_numpy(proto, feeds), wanted)
    del proto.graph.initializer[:]
    proto.graph.node.insert(0, helper.make_node("Constant", [], [stored.name], value=stored))
    assert_close(in_numpy(proto, feeds), wanted)


def test_narrow_weights_are_never_unpacked_by_numpy(monkeypatch):
    proto, feeds = dequantizing([narrow(ml_dtypes.uint4, 6, 8), floats(8)])
    wanted = onnx_runtime(proto, feeds)
    monkeypatch.delattr(numpy_helper, "to_array")
    assert_close(in_numpy(proto, feeds), wanted)


def test_bad_narrow_weights_are_refused():
    weight = narrow(ml_dtypes.int4, 6, 8)
    for zeros in (narrow(ml_dtypes.uint4, 8), octets(8)):
        with pytest.raises(InputError, match="zero point's type"):
            in_numpy(*dequantizing([weight, floats(8), zeros]))
    proto, feeds = dequantizing([weight, floats(8)])
    proto.graph.initializer[0].raw_data = b"cut"
    with pytest.raises(InputError, match="3 bytes do not fit"):
        in_numpy(proto, feeds)


INDICES = np.array([[0, 4, -1], [-5, 2, 2]])


def gathering(data, scales, zeros=None, indices=INDICES, **attributes):
    inputs, attributes = [data, indices, scales, zeros], {"block_size": 16} | attributes
    return microsoft_node("GatherBlockQuantized", inputs, (1,), **attributes)


@pytest.mark.parametrize("dtype", NARROW[:2])
@pytest.mark.parametrize(
    ("shape", "scales", "axes"),
    [
        ((5, 48), (5, 3), (0, 1)),
        ((5, 37), (5, 3), (0, -1)),
        ((20, 6), (2, 6), (1, 0)),
        ((20, 6), (2, 6), (0, 0)),
        ((2, 5, 32), (2, 5, 2), (1, 2)),
    ],
)
def test_narrow_tables_are_gathered(dtype, shape, scales, axes):
    attributes = {"gather_axis": axes[0], "quantize_axis": axes[1]}
    for zeros in (None, narrow(dtype, *scales, seed=1)):
        assert_agrees(*gathering(narrow(dtype, *shape), floats(*scales), zeros, **attributes))


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_tables_of_bytes_are_gathered(bits):
    table, scales = octets(5, 6 * bits), floats(5, 3, dtype=np.float16)
    for zeros in (None, octets(5, -(-3 * bits // 8), seed=1)):
        assert_agrees(*gathering(table, scales, zeros, bits=bits))


@pytest.mark.parametrize("width", [64, 63])
def test_a_table_stays_packed_and_its_indices_are_checked(width):
    table, zeros = narrow(ml_dtypes.int4, 200, width), narrow(ml_dtypes.int4, 200, 4)
    proto, feeds = gathering(table, floats(200, 4), zeros)
    constants = open_model(proto, None, None).extract()[1]
    assert sum(array.nbytes for array in constants) < table.size
    module = tuner.compile(proto, threads=1)
    assert_close(module.run(feeds), onnx_runtime(proto, feeds))
    for stray in (200, -201):
        with pytest.raises(InputError, match=f"index {stray}, but its table has 200 entries"):
            module.run({"in1": np.full_like(INDICES, stray)})


@pytest.mark.parametrize(
    ("arguments", "attributes", "problem"),
    [
        ((octets(5, 24), floats(5, 2)), {}, r"of shape \[5, 3\], not \[5, 2\]"),
        ((octets(5, 24), floats(5, 3), octets(5, 3)), {}, "packed codes of shape"),
        ((octets(5, 24), floats(5, 3)), {"gather_axis": 1}, "needs gather_axis=0"),
        ((octets(5, 24), floats(5, 3)), {"block_size": 0}, "must be positive"),
        ((floats(5, 24), floats(5, 3)), {}, "does not take float32"),
        ((octets(5, 24), floats(5, 3), None, floats(2)), {}, "must be integers"),
    ],
)
def test_a_bad_table_is_refused(arguments, attributes, problem):
    with pytest.raises(InputError, match=problem):
        in_numpy(*gathering(*arguments, **attributes))
