"""ONNX Runtime's results for a single node."""

import numpy as np
from onnx import helper

from tests.support.models import onnx_runtime


def node_model(op, inputs, outputs=1, opset=20, **attributes):
    """`inputs` are arrays, or None for those left out. Returns the model and its feeds."""
    feeds = {f"in{n}": np.asarray(array) for n, array in enumerate(inputs) if array is not None}
    names = [f"in{n}" if array is not None else "" for n, array in enumerate(inputs)]
    results = [f"out{n}" for n in range(outputs)]
    given = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feeds.items()
    ]
    node = helper.make_node(op, names, results, **attributes)
    graph = helper.make_graph(
        [node], op, given, [*map(helper.make_empty_tensor_value_info, results)]
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def run_node(op, *inputs, outputs=1, **attributes):
    results = list(onnx_runtime(*node_model(op, inputs, outputs, **attributes)).values())
    return results if outputs > 1 else results[0]
