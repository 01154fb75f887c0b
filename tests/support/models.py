"""Small ONNX models, and ONNX Runtime as the judge of their values."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from tuner.driver.models import open_model
from tuner.ops.evaluate import evaluate
from tuner.ops.task_graph import Role, Slot

NETWORK = """
(float[batch,3,12,12] x) => (float[batch,10] y) {
    a = Conv<pads=[1,1,1,1]>(x, w1)
    b = Relu(a)
    c = Conv<pads=[1,1,1,1]>(b, w2)
    d = Relu(c)
    e = Conv<pads=[1,1,1,1]>(d, w3)
    f = Relu(e)
    g = GlobalAveragePool(f)
    h = Flatten(g)
    y = Gemm<transB=1>(h, w4)
}"""
NETWORK_WEIGHTS = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (16, 16, 3, 3), "w4": (10, 16)}
NETWORK_SHAPES = {"x": [2, 3, 12, 12]}


def model(text, opset=18, **weights):
    """From ONNX's text syntax. A weight is an array, or a shape to fill with random floats."""
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {text}')
    rng = np.random.default_rng(1)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = rng.uniform(-1, 1, weight).astype(np.float32)
        parsed.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), name))
    return parsed


def network():
    """Five kernels, two of them one task."""
    return model(NETWORK, **NETWORK_WEIGHTS)


def tasks_of(proto, input_shapes=None):
    return open_model(proto, input_shapes, None).extract()[0]


def random_feeds(tensors, seed=0):
    """Integers are -2 to 1: valid positions in any table of two or more."""
    rng = np.random.default_rng(seed)
    return {
        t.name: np.asarray(
            rng.uniform(-1, 1, t.shape) if "float" in t.dtype else rng.integers(-2, 2, t.shape),
            t.dtype,
        )
        for t in tensors
    }


def onnx_runtime(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def relative_error(got, expected):
    gap = np.linalg.norm(got.astype(float) - expected)
    return gap and gap / np.linalg.norm(expected.astype(float))


def assert_matches(results, expected):
    assert results.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (results[name].shape, results[name].dtype) == (wanted.shape, wanted.dtype), name
        assert relative_error(results[name], wanted) < 1e-4, name


def assert_module_matches(module, proto):
    feeds = random_feeds(module.inputs.values())
    assert_matches(module.run(feeds), onnx_runtime(proto, feeds))


def assert_tasks_match(proto):
    """Runs the tasks in NumPy, which tests the importer and the passes without building."""
    graph, constants = open_model(proto, None, None).extract()
    feeds = random_feeds(graph.inputs)
    memory = {Slot(Role.INPUT, number): array for number, array in enumerate(feeds.values())}
    memory |= {Slot(Role.CONSTANT, number): array for number, array in enumerate(constants)}
    for call in graph.calls:
        program = call.task.program
        pairs = zip(program.inputs, call.inputs, strict=True)
        arrays = {tensor.name: memory[slot].reshape(tensor.shape) for tensor, slot in pairs}
        for statement in program.statements:
            arrays[statement.name] = evaluate(statement, arrays)
        memory |= zip(call.outputs, map(arrays.get, program.outputs), strict=True)
    results = {t.name: memory[Role.OUTPUT, n].reshape(t.shape) for n, t in enumerate(graph.outputs)}
    assert_matches(results, onnx_runtime(proto, feeds))
    return graph
