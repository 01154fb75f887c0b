"""The fused and the quantised operators of ONNX Runtime give what it gives."""

import re

import numpy as np
import pytest

import tuner
from tests.support.microsoft import (
    assert_agrees,
    assert_close,
    changed,
    floats,
    in_numpy,
    microsoft_node,
    octets,
    with_free_sizes,
)
from tests.support.models import onnx_runtime
from tests.support.processes import ROOT
from tuner.base.errors import InputError
from tuner.frontends.onnx.microsoft import EXTENSIONS

X, ROW = floats(2, 3, 8) * 3, floats(8)
OLD = {"domain": "", "version": 14}


def named(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, ROW], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, ROW], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("SimplifiedLayerNormalization", [X, floats(3, 8)], OLD | {"axis": 1, "epsilon": 0.5}),
        ("LayerNormalization", [X, ROW, ROW * 2], OLD | {"stash_type": 1}),
        ("SkipLayerNormalization", [X, floats(3, 8), ROW], {}),
        ("SkipSimplifiedLayerNormalization", [X, floats(1, 3, 8), ROW], {}),
        ("FusedMatMul", [X, floats(5, 8)], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [X, ROW], {"transB": 1}),
        ("FusedMatMul", [X, floats(8, 3, 4)], {"transBatchA": 1, "transBatchB": 1}),
        ("FusedMatMul", [X, floats(3, 2, 4)], {"transBatchA": 1, "transA": 1}),
    ],
    ids=named,
)
def test_fused_steps_agree(op, inputs, attributes, dtype):
    assert_agrees(*microsoft_node(op, [x.astype(dtype) for x in inputs], **attributes))


@pytest.mark.parametrize(
    ("op", "more"),
    [("SkipLayerNormalization", [ROW * 3]), ("SkipSimplifiedLayerNormalization", [])],
)
def test_a_skip_gives_its_sum_but_no_statistics(op, more):
    inputs = [X, floats(2, 3, 8, seed=1), ROW, ROW * 2, *more]
    proto, feeds = microsoft_node(op, inputs, (0, 1), 4, epsilon=0.1)
    with_free_sizes(proto, in0=("batch", "tokens"), in1=("batch", "tokens"))
    with pytest.raises(InputError, match=r"output 2 of .* is not supported"):
        in_numpy(proto, feeds)
    del proto.graph.output[1:3]
    proto.graph.node[0].output[1:3] = ["", ""]
    assert_agrees(proto, feeds)


def embedding(swapped=None):
    ids, mask = np.array([[[4, 0, 6], [1, 2, 3]], [[1, 1, 1], [1, 1, 0]]], np.int32)
    inputs = [ids, ids % 2, floats(7, 8), floats(5, 8), floats(2, 8), ROW, ROW * 2, mask]
    return microsoft_node("EmbedLayerNormalization", changed(inputs, swapped), (0, 1, 7, 8), 3)


@pytest.mark.parametrize(
    "swapped", [{}, {1: None, 4: None, 7: None}, {8: np.array([[4, 1, 1]], np.int32)}]
)
def test_embeddings_agree(swapped):
    assert_agrees(*embedding(swapped))


def test_embeddings_run_at_any_length_that_they_have_positions_for():
    proto = with_free_sizes(embedding()[0], **dict.fromkeys(("in0", "in1", "in7"), ("b", "n")))
    module = tuner.compile(proto, threads=1)
    feeds = dict.fromkeys(module.inputs, np.tri(3, 5, dtype=np.int32))
    assert_close(module.run(feeds), onnx_runtime(proto, feeds))
    with pytest.raises(InputError, match="out of range"):
        module.run(feeds | {"in0": -feeds["in0"]})
    with pytest.raises(InputError, match="ends after 5 tokens"):
        module.run(dict.fromkeys(feeds, np.ones((1, 6), np.int32)))


def byte_cases(dtype):
    def given(*shape, scale=0.021, zero=7):
        return [octets(*shape, dtype=dtype), *result(scale, zero)]

    def result(scale=0.033, zero=11):
        return [np.float32(scale), dtype(zero)]

    image, chance = given(2, 4, 5, 6), result(1 / 256, np.iinfo(dtype).min)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    # Of 7 bits, because ONNX Runtime's own products saturate on some processors.
    weight = [octets(5, 9, dtype=np.int8) // 2, abs(floats(5)) / 99, np.zeros(5, np.int8)]
    bias = octets(5).astype(np.int32) * 9
    return [
        ("QLinearAdd", [*image, *given(5, 1, scale=0.017, zero=90), *result()], {}),
        ("QLinearAdd", [*image, *given(6), result()[0]], {}),
        ("QLinearMul", [*image, *given(6, scale=0.007), *result()], {}),
        ("QLinearSigmoid", [*image, *chance], {}),
        ("QLinearLeakyRelu", [*given(9, 9, zero=100), *result(0.019)], {"alpha": 0.2}),
        ("QLinearSoftmax", [*image, *chance], {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", [*image, *chance], {"opset": 11, "axis": 2}),
        ("QLinearAveragePool", [*image, *result(0.0331)], window),
        ("QLinearAveragePool", [*image, *result(0.0331)], window | {"count_include_pad": 1}),
        ("QLinearAveragePool", [*image, *result(0.0331)], window | {"channels_last": 1}),
        ("QLinearGlobalAveragePool", [*image, *result()], {}),
        ("QLinearGlobalAveragePool", [*image, *result()], {"channels_last": 1}),
        ("QLinearConcat", [*result(), *given(9, 2), *given(9, 3, scale=0.05)], {"axis": -1}),
        ("QLinearWhere", [floats(5, 6) > 0, *image, *given(6, scale=0.05), *result()], {}),
        ("QGemm", [*given(7, 9), *weight, bias, *result()], {"transB": 1, "alpha": 0.5}),
        ("QGemm", [*given(9, 7), *weight], {"transA": 1, "transB": 1}),
        ("QuantizeLinear", [X, *result()], {}),
        ("DequantizeLinear", image, {}),
    ]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"), [*byte_cases(np.uint8), *byte_cases(np.int8)], ids=named
)
def test_operators_on_bytes_agree(op, inputs, attributes):
    fed = max(range(len(inputs)), key=lambda at: np.size(inputs[at]))
    proto, feeds = microsoft_node(op, inputs, [fed], **attributes)
    [got], [wanted] = in_numpy(proto, feeds).values(), onnx_runtime(proto, feeds).values()
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    # A tie may round the other way.
    gaps = abs(got.astype(float) - wanted)
    assert gaps.max() <= 1
    assert gaps.mean() < 0.02


def test_products_of_bytes_give_floats():
    weight, scales, zeros = octets(8, 5), abs(floats(5)), octets(5)
    inputs = [octets(2, 3, 8), weight, np.float32(0.1), scales, np.uint8(9), zeros, floats(5)]
    assert_agrees(*microsoft_node("MatMulIntegerToFloat", inputs))
    proto, feeds = microsoft_node("DynamicQuantizeMatMul", [X, weight, scales, zeros, floats(5)])
    assert_agrees(with_free_sizes(proto, in0=("batch", "tokens")), feeds)


ONE = [np.float32(1), np.uint8(0)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "problem"),
    [
        ("Gelu", [], {}, "lacks its input x"),
        ("Gelu", [octets(3)], {}, "does not take"),
        ("BiasGelu", [X, floats(3)], {}, "a bias of shape"),
        ("QuickGelu", [X], {"alpha": 1}, "attribute alpha has the wrong type"),
        ("SkipLayerNormalization", [ROW, X, ROW], {}, "skip does not broadcast"),
        ("SimplifiedLayerNormalization", [X, ROW], OLD | {"stash_type": 10}, "stash_type=10"),
        ("FusedMatMul", [X, floats(8, 2)], {"transBatchA": 1}, "operands of one rank"),
        ("FusedMatMul", [X, floats(3)], {"transA": 1}, "not supported with a vector"),
        ("QLinearAdd", [X, *ONE, X, *ONE, *ONE], {}, "does not take float32"),
        ("QLinearSigmoid", [octets(2, 3), floats(3), None, *ONE], {}, "one scale and zero point"),
        ("QLinearConcat", [*ONE, octets(3), ONE[0]], {"axis": 0}, "each part needs"),
        ("QLinearAveragePool", [octets(1, 2, 3), *ONE, *ONE], {}, "window does not fit"),
        ("QLinearSoftmax", [octets(3), *ONE, *ONE], {}, "lacks its attribute opset"),
        ("MoE", [X], {}, "operator com.microsoft.MoE"),
    ],
    ids=named,
)
def test_a_bad_node_is_refused(op, inputs, attributes, problem):
    with pytest.raises(InputError, match=problem):
        in_numpy(*microsoft_node(op, inputs, **attributes))


def test_the_docs_list_the_operators():
    text = (ROOT / "docs/models.md").read_text().partition("## ONNX Runtime's operators")[2]
    listed = set(re.findall(r"\w+", text.partition("\n## ")[0]))
    assert {op for _, op in EXTENSIONS} <= listed
