"""Each operator as ONNX Runtime, OpenVINO, PyTorch and NumPy run it, on plain tensors."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Spec = dict[str, Any]
Arrays = dict[str, Any]
Call = Callable[[], Any]

CONSTANTS = ("weight", "bias", "gamma", "beta")
_PRODUCT = re.compile(r"out\[(\w),(\w)\] \+= x\[\1,(\w)\] \* y\[\3,\2\]")

# Merely importing OpenVINO would otherwise report to its makers.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"


def peer_op(spec: Spec) -> str:
    if spec["op"] == "expr" and not _PRODUCT.fullmatch(spec["source"]):
        raise SystemExit("the only expr that has a peer is out[i,j] += x[i,k] * y[k,j]")
    return {"expr": "matmul", "conv2d": "conv", "conv3d": "conv"}.get(spec["op"], spec["op"])


def session(model: Path | bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # Its warnings would be printed at every run.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def on_onnx_runtime(model: Path | bytes, feeds: Arrays, threads: int) -> Call:
    """A call that gives the model's first output."""
    run = session(model, threads).run
    return lambda: run(None, feeds)[0]


def on_openvino(model: Path | bytes, feeds: Arrays, threads: int) -> Call:
    """Likewise. In its favour, it reuses its output's memory; a fresh one would cost it a copy."""
    import openvino

    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        # It would choose bfloat16 where the processor has it.
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        # It would use only one thread of each core, whatever it is asked for.
        "ENABLE_HYPER_THREADING": True,
    }
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    if (used := compiled.get_property("INFERENCE_NUM_THREADS")) != threads:
        raise SystemExit(f"OpenVINO takes {used} threads, and the others {threads}")
    request = compiled.create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def onnx_runtime(spec: Spec, arrays: Arrays, threads: int) -> Call:
    return on_onnx_runtime(*_as_onnx(spec, arrays), threads)


def openvino(spec: Spec, arrays: Arrays, threads: int) -> Call:
    return on_openvino(*_as_onnx(spec, arrays), threads)


def _as_onnx(spec: Spec, arrays: Arrays) -> tuple[bytes, Arrays]:
    """The operator as a model, and the inputs that are not its weights."""
    from onnx import TensorProto, helper, numpy_helper

    names, rank = list(arrays), arrays["x"].ndim - 2
    match peer_op(spec):
        case "matmul":
            op, attributes = "MatMul", {}
        case "dense":
            op, attributes = "Gemm", {"transB": 1}
        case "softmax":
            op, attributes = "Softmax", {"axis": -1}
        case "layer_norm":
            op, attributes = "LayerNormalization", {"epsilon": spec.get("epsilon", 1e-5)}
        case _:
            op = "Conv"
            attributes = {
                "strides": [spec.get("stride", 1)] * rank,
                "pads": [spec.get("pad", 0)] * 2 * rank,
                "dilations": [spec.get("dilation", 1)] * rank,
                "group": spec.get("groups", 1),
            }
    activation = spec.get("activation")
    nodes = [helper.make_node(op, names, ["sum" if activation else "out"], **attributes)]
    if activation:
        nodes.append(helper.make_node(activation.capitalize(), ["sum"], ["out"]))
    feeds = {name: array for name, array in arrays.items() if name not in CONSTANTS}
    graph = helper.make_graph(
        nodes,
        "operator",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, a.shape) for n, a in feeds.items()],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(a, name) for name, a in arrays.items() if name in CONSTANTS],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return model.SerializeToString(), feeds


def pytorch(spec: Spec, arrays: Arrays, threads: int, device: str = "cpu") -> Call:
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    x, *rest = (torch.from_numpy(array).to(device, copy=True) for array in arrays.values())
    convolve = functional.conv2d if x.ndim == 4 else functional.conv3d
    options = {name: spec.get(name, 1) for name in ("stride", "dilation", "groups")}
    call = {
        "matmul": lambda: torch.matmul(x, *rest),
        "dense": lambda: functional.linear(x, *rest),
        "softmax": lambda: torch.softmax(x, -1),
        "layer_norm": lambda: functional.layer_norm(
            x, x.shape[-1:], *rest, spec.get("epsilon", 1e-5)
        ),
        "conv": lambda: convolve(x, *rest, padding=spec.get("pad", 0), **options),
    }[peer_op(spec)]
    if name := spec.get("activation"):
        activation = torch.relu_ if name == "relu" else getattr(functional, name)
        return lambda: activation(call())
    return call


def numpy(spec: Spec, arrays: Arrays, threads: int) -> Call | None:
    """None where NumPy has no such operator. Its threads are set through the environment."""
    x = arrays["x"]

    def dense() -> Any:
        out = x @ arrays["weight"].T
        if "bias" in arrays:
            out += arrays["bias"]
        return np.maximum(out, 0, out=out) if spec.get("activation") else out

    def softmax() -> Any:
        out = np.exp(x - x.max(-1, keepdims=True))
        return np.divide(out, out.sum(-1, keepdims=True), out=out)

    def layer_norm() -> Any:
        scale = 1 / np.sqrt(x.var(-1, keepdims=True) + spec.get("epsilon", 1e-5))
        return (x - x.mean(-1, keepdims=True)) * scale * arrays["gamma"] + arrays["beta"]

    calls = {
        "matmul": lambda: x @ arrays["y"],
        "dense": dense,
        "softmax": softmax,
        "layer_norm": layer_norm,
    }
    return calls.get(peer_op(spec)) if spec.get("activation") in (None, "relu") else None
