"""Quantised models agree with ONNX Runtime, and their layers run on bytes."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import tuner
from tests.support.models import model, onnx_runtime, random_feeds, run_in_numpy, tasks_of
from tests.support.operators import convolve
from tuner.frontends.onnx.model import open_model
from tuner.ir.value import reads

NETWORK = """
(float[2,3,9,9] x) => (float[2,10] y) {
    a = Conv<pads=[1,1,1,1]>(x, w1, b1)
    b = Relu(a)
    c = Conv<pads=[1,1,1,1], group=7>(b, w2)
    d = Add(b, c)
    e = Conv<strides=[2,2]>(d, w3)
    f = Flatten(e)
    y = MatMul(f, w4)
}"""
WEIGHTS = {"w1": (7, 3, 3, 3), "b1": (7,), "w2": (7, 1, 3, 3), "w3": (5, 7, 1, 1), "w4": (125, 10)}
X = np.random.default_rng(0).uniform(-1, 1, (2, 3, 9, 9)).astype(np.float32)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": X}]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantized(how, **options):
    onnx.save(model(NETWORK, **WEIGHTS), "float.onnx")
    # Of 7 bits, because ONNX Runtime's own products of uint8 and int8 saturate on some processors.
    options |= {"reduce_range": True}
    if how == "dynamic":
        quantization.quantize_dynamic("float.onnx", "bytes.onnx", **options)
    else:
        options |= {"quant_format": quantization.QuantFormat[how]}
        quantization.quantize_static("float.onnx", "bytes.onnx", Samples(), **options)
    return onnx.load("bytes.onnx")


@pytest.mark.parametrize(
    ("how", "options"),
    [
        ("QDQ", {"per_channel": True}),
        (
            "QOperator",
            {
                "activation_type": quantization.QuantType.QUInt8,
                "op_types_to_quantize": ["Conv", "MatMul"],
            },
        ),
        ("QOperator", {"activation_type": quantization.QuantType.QUInt8}),
        ("dynamic", {"weight_type": quantization.QuantType.QUInt8}),
    ],
)
def test_a_quantised_network_runs_on_integers(how, options):
    proto = quantized(how, **options)
    statements = (s for call in tasks_of(proto).calls for s in call.task.program.statements)
    layers = [s for s in statements if s.combine == "add"]
    assert [layer.dtype for layer in layers] == ["int32"] * 4
    for layer in layers:
        assert {read.dtype for read in reads(layer.body)} <= {"int8", "uint8", "int16"}
    got, wanted = tuner.compile(proto, threads=1).run({"x": X})["y"], onnx_runtime(proto, {"x": X})
    # A tie that rounds the other way moves a later result by a step of 1/255 of its range.
    assert np.abs(got - wanted["y"]).max() <= 1.1 * np.ptp(wanted["y"]) / 255


def test_layers_that_differ_only_in_scales_share_their_tasks():
    def keys(scale):
        text = """(float[3,4] x) => (float[3,5] y) {
            q = QuantizeLinear(x, s)
            a = DequantizeLinear(q, s)
            b = DequantizeLinear(w, s)
            y = MatMul(a, b)
        }"""
        proto = model(text, s=np.float32(scale), w=full_range("w", np.int8, (4, 5)))
        return list(tasks_of(proto).distinct)

    assert keys(0.01) == keys(0.03)


def full_range(name, dtype, shape):
    limits = np.iinfo(dtype)
    rng = np.random.default_rng(list(name.encode()))
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def test_integer_layers_are_exact_with_any_zero_points():
    proto = model(
        """(uint8[2,5,37] a, int8[37,19] b, uint8[2,5,1] pa, int8[19] pb,
            int8[1,6,7,5] x, int8 px) => (int32[2,5,19] y, int32[2,5,19] z, int32[1,4,4,5] c) {
            y = MatMulInteger(a, b, pa, pb)
            z = MatMulInteger(a, w, three, pw)
            c = ConvInteger<pads=[1,1,1,1], strides=[2,1], group=2>(x, k, px, pk)
        }""",
        **(
            given := {
                "w": full_range("w", np.int8, (37, 19)),
                "pw": full_range("pw", np.int8, 19),
                "k": full_range("k", np.uint8, (4, 3, 3, 3)),
                "pk": full_range("pk", np.uint8, 4),
                "three": np.uint8(3),
            }
        ),
    )
    module = tuner.compile(proto, threads=1)
    feeds = {t.name: full_range(t.name, t.dtype, t.shape) for t in module.inputs.values()}
    wide = {name: np.int64(array) for name, array in (feeds | given).items()}
    results = module.run(feeds)
    np.testing.assert_array_equal(results["y"], (wide["a"] - wide["pa"]) @ (wide["b"] - wide["pb"]))
    np.testing.assert_array_equal(results["z"], (wide["a"] - 3) @ (wide["w"] - wide["pw"]))
    centred = wide["x"] - wide["px"], wide["k"] - wide["pk"][:, None, None, None]
    np.testing.assert_array_equal(results["c"], convolve(*centred, [2, 1], [1] * 4, [1, 1], 2))


def test_a_scale_along_the_sum_keeps_the_layer_in_floats():
    proto = model(
        """(float[3,4] x) => (float[3,5] y) {
            q = QuantizeLinear(x, s)
            a = DequantizeLinear(q, s)
            b = DequantizeLinear<axis=0>(w, t)
            y = MatMul(a, b)
        }""",
        s=np.float32(0.01),
        t=(4,),
        w=full_range("w", np.int8, (4, 5)),
    )
    graph, constants = open_model(proto, None, None).extract()
    feeds = random_feeds(graph.inputs)
    got = run_in_numpy(graph, constants, feeds)["y"]
    np.testing.assert_allclose(got, onnx_runtime(proto, feeds)["y"], 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("QuantizeLinear(x, three)", "shape .3. does not fit .2, 4. along axis 1"),
        ("DequantizeLinear(x, three)", "does not take float32"),
        ("MatMulInteger(q, w, zeros)", "shape .3. "),
        ("MatMulInteger(x, w)", "does not take float32"),
    ],
)
def test_what_does_not_fit_is_refused(node, message):
    text = f"(float[2,4] x, uint8[2,4] q) => (float[2,4] y) {{ y = {node} }}"
    proto = model(text, three=(3,), zeros=np.ones(3, np.uint8), w=np.ones((4, 4), np.int8))
    with pytest.raises(tuner.InputError, match=message):
        tasks_of(proto)
