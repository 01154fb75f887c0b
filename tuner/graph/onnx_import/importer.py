"""Turns an ONNX model into a graph of tensor expressions."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, numpy_helper
from onnx.inliner import inline_local_functions

from tuner.base.errors import InputError
from tuner.graph.graph import Graph, Origin
from tuner.graph.onnx_import.handler import Given, Handler, dtype_of, needs_value
from tuner.graph.onnx_import.model_file import check_self_contained
from tuner.graph.onnx_import.model_inputs import Shapes, bind_inputs
from tuner.graph.onnx_import.survey import describe, node_name, survey
from tuner.graph.passes.fold_constants import constant_value
from tuner.graph.terms import Tensor
from tuner.ops.functions import Array


def import_model(model: ModelProto, input_shapes: Shapes) -> Graph:
    check_self_contained(model)
    if model.functions:
        try:
            model = inline_local_functions(model)
        except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
            raise InputError(f"the model's functions cannot be inlined: {error!s:.300}") from None
    if model.graph.sparse_initializer:
        raise InputError("the model has sparse weights, which are not supported")
    nodes, importer = survey(model), _Importer(model)
    for info in bind_inputs(model.graph, input_shapes):
        _check_boundary("input", info.name, info.shape)
        importer.values[info.name] = importer.graph.add_input(info)
    for node, handler in nodes:
        try:
            importer.add_node(node, handler)
        except InputError as error:
            raise InputError(f"{describe(node)}: {error}") from None
    for name in dict.fromkeys(value.name for value in model.graph.output):
        try:
            result = importer.tensor(name)
        except InputError as error:
            raise InputError(f"output {name!r:.80}: {error}") from None
        _check_boundary("output", name, result.shape)
        importer.graph.origin = importer.graph.origins.get(result.name, Origin("Identity", name))
        importer.graph.add_output(name, result)
    return importer.graph


def _check_boundary(role: str, name: object, shape: Sequence[int]) -> None:
    if not isinstance(name, str):
        raise InputError(f"the name of {role} {name!r:.80} is not UTF-8")
    if 0 in shape:
        raise InputError(
            f"{role} {name!r:.80} has shape {list(shape)}: empty ones are not supported"
        )


class _Importer:
    def __init__(self, model: ModelProto) -> None:
        self.graph = Graph()
        self.values: dict[str, Given] = {}
        """By the model's names. An array becomes a tensor when an expression first reads it."""
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._left_out: dict[str, str] = {}

    def add_node(self, node: NodeProto, handler: Handler) -> None:
        self.graph.origin = Origin(node.op_type, node_name(node))
        parameters = handler.inputs
        if parameters and parameters[-1].kind == inspect.Parameter.VAR_POSITIONAL:
            parameters = parameters[-1:] * len(node.input)
        inputs = [self._argument(p, name) for p, name in zip(parameters, node.input, strict=False)]
        keywords = {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
        keywords |= {p.name: np.array(keywords[p.name]) for p in parameters if p.name in keywords}
        if "outputs" in handler.parameters:
            keywords["outputs"] = len(node.output)
        results = handler.define(self.graph, *inputs, **keywords)
        given = results if isinstance(results, Sequence) else [results]
        self.values |= dict(zip(node.output, given, strict=False))
        for number, name in enumerate(node.output[len(given) :], len(given) + 1):
            self._left_out[name] = f"output {number} of {describe(node)} is not supported"

    def tensor(self, name: str) -> Tensor:
        if not isinstance(value := self._given(name), Tensor):
            dtype_of(value)
            value = self.values[name] = self.graph.constant(value)
        return value

    def _argument(self, parameter: inspect.Parameter, name: str) -> Given | None:
        if not name and parameter.default is None:
            return None
        if needs_value(parameter):
            return self._known(name, parameter.name)
        return self._given(name) if parameter.annotation == Given else self.tensor(name)

    def _known(self, name: str, role: str) -> Array:
        value = self._given(name)
        known = constant_value(self.graph, value.name) if isinstance(value, Tensor) else value
        if known is None:
            raise InputError(
                f"its {role}, {name!r:.80}, depends on the inputs' values, so the shape of its "
                "result would too. Shapes must be static: fix such an input with --constants"
            )
        return known

    def _given(self, name: str) -> Given:
        if name not in self.values and name in self._weights:
            self.values[name] = _array(self._weights[name])
        if not name or name not in self.values:
            missing = f"it reads {name!r:.80}, which nothing before it computes"
            raise InputError(self._left_out.get(name, missing))
        return self.values[name]


def _attribute_value(attribute: AttributeProto) -> Any:
    if attribute.ref_attr_name:
        raise InputError(f"its attribute {attribute.name} has no value")
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return _array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _array(tensor: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"the tensor {tensor.name!r:.80} is malformed: {error!s:.200}") from None
