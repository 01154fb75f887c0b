"""Single nodes of ONNX Runtime's own operators, and how ours compare with it."""

import numpy as np
from onnx import helper, numpy_helper

from tests.support.models import onnx_runtime, relative_error
from tests.support.nodes import node_model
from tuner.frontends.onnx.model import open_model
from tuner.graph.interpret import interpret


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(dtype)


def octets(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape).astype(dtype)


def microsoft_node(
    op, inputs, fed=(0,), outputs=1, domain="com.microsoft", version=21, **attributes
):
    """The inputs at the positions `fed` are the model's, and the others are its weights."""
    proto, feeds = node_model(op, inputs, outputs, version)
    given = (
        helper.make_attribute(n, value) for n, value in attributes.items() if value is not None
    )
    proto.graph.node[0].attribute.extend(given)
    proto.graph.node[0].domain = domain
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for value in list(proto.graph.input):
        if int(value.name[2:]) not in fed:
            proto.graph.input.remove(value)
            weight = numpy_helper.from_array(feeds.pop(value.name), value.name)
            proto.graph.initializer.append(weight)
    return proto, feeds


def with_free_sizes(proto, **shapes):
    """Names some of the inputs' sizes. None leaves one as it is."""
    for value in proto.graph.input:
        for dim, name in zip(
            value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False
        ):
            if name:
                dim.dim_param = name
    return proto


def changed(inputs, swapped):
    by_position = dict(enumerate(inputs)) | (swapped or {})
    return [by_position.get(position) for position in range(max(by_position) + 1)]


def in_numpy(proto, feeds):
    return interpret(open_model(proto, None, None).imported(), feeds)


def assert_close(results, expected, tolerance=1e-5):
    assert results.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (results[name].shape, results[name].dtype) == (wanted.shape, wanted.dtype), name
        allowed = max(tolerance, 3e-3) if wanted.dtype == np.float16 else tolerance
        assert relative_error(results[name], wanted) < allowed, name


def assert_agrees(proto, feeds, tolerance=1e-5):
    assert_close(in_numpy(proto, feeds), onnx_runtime(proto, feeds), tolerance)
