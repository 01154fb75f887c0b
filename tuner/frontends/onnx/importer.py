"""Turns an ONNX model into a graph of tensor expressions."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    numpy_helper,
)

from tuner.base.dtypes import DType
from tuner.base.errors import InputError, UnboundError, UnsupportedError
from tuner.frontends.onnx import control
from tuner.frontends.onnx.extension import Extension
from tuner.frontends.onnx.functions import function_of
from tuner.frontends.onnx.handler import (
    LISTS_OF_SIZES,
    MAY_BE_PACKED,
    SINGLE_SIZES,
    Given,
    Handler,
    Passed,
    as_type,
    dtype_of,
    needs_value,
)
from tuner.frontends.onnx.inlining import inline_functions
from tuner.frontends.onnx.model_file import Mapped, check_self_contained, place_of
from tuner.frontends.onnx.model_inputs import Shapes, bind_inputs
from tuner.frontends.onnx.survey import (
    Surveyed,
    describe,
    node_name,
    opset_of,
    survey,
    survey_nodes,
)
from tuner.frontends.onnx.weights import PACKED_NAMES, array_of, packed_weight
from tuner.ir.functions import Array
from tuner.ir.order import sources_first
from tuner.nn.arithmetic import cast
from tuner.nn.branches import RanksDifferError, Result, taken
from tuner.nn.builder import Graph, Origin
from tuner.nn.checks import require
from tuner.nn.free_inputs import add_inputs
from tuner.nn.known import constant_value, sizes_of
from tuner.nn.movement import without_padding
from tuner.nn.packed import Packed
from tuner.nn.sequences import Items
from tuner.nn.terms import Tensor
from tuner.system.activity import counting

_NARROW = frozenset(dtype.value for dtype in DType if dtype.is_narrow)
_HALVES = frozenset({DType.FLOAT16, DType.BFLOAT16})
_MOST_SCOPES = 2000
_Results = Sequence[Passed | None]
_WITH_GRAPHS: dict[str, Callable[[control.Scope, NodeProto], list[Result]]] = {
    "If": control.import_if,
    "Loop": control.import_loop,
    "Scan": control.import_scan,
    "SequenceMap": control.import_map,
}


def import_model(
    model: ModelProto,
    input_shapes: Shapes,
    typical: Mapping[str, Sequence[int]] | None = None,
    mapped: Mapped | None = None,
) -> Graph:
    """`typical` gives inputs the shapes at which free sizes are estimated and timed."""
    check_self_contained(model, mapped := mapped or {})
    model = inline_functions(model)
    if model.graph.sparse_initializer:
        raise InputError("the model has sparse weights, which are not supported")
    nodes = survey(model)
    importer = _Importer(Graph(), opset_of(model.opset_import), mapped, model.graph.initializer)
    inputs = bind_inputs(model.graph, input_shapes)
    for spec in inputs:
        _check_name("input", spec.name)
    importer.values |= add_inputs(importer.graph, inputs, typical or {})
    outputs = list(dict.fromkeys(value.name for value in model.graph.output))
    importer.add_nodes(nodes, outputs)
    for name in outputs:
        _check_name("output", name)
        try:
            result = importer.tensor(name, may_be_padded=importer.graph.is_static)
        except InputError as error:
            raise InputError(f"output {name!r:.80}: {error}") from None
        importer.graph.origin = importer.graph.origins.get(result.name, Origin("Identity", name))
        importer.graph.add_output(name, result, outputs)
    return importer.graph


def _check_name(role: str, name: object) -> None:
    if not isinstance(name, str):
        raise InputError(f"the name of {role} {name!r:.80} is not UTF-8")


class _Importer:
    """Reads the nodes of one scope: the model's graph, an inner graph or a function."""

    def __init__(
        self,
        graph: Graph,
        opset: int,
        mapped: Mapped,
        weights: Iterable[TensorProto] = (),
        around: "_Importer | None" = None,
    ) -> None:
        self.graph, self._opset, self._mapped, self._around = graph, opset, mapped, around
        self.values: dict[str, Passed] = {}
        """By the model's names. An array becomes a tensor when an expression first reads it."""
        self._weights = {tensor.name: tensor for tensor in weights}
        self._packed: dict[str, Packed | None] = {}
        self._left_out: dict[str, str] = {}
        self._scopes: Iterator[int] = around._scopes if around else itertools.count()

    def add_nodes(
        self, nodes: Surveyed, outputs: Sequence[str], origin: Origin | None = None
    ) -> None:
        numbered = enumerate(nodes, 1)
        for done, (node, handler) in (
            numbered if self._around else counting("importing nodes", numbered, len(nodes))
        ):
            self.graph.origin = origin or Origin(node.op_type, node_name(node))
            try:
                results = self._results(node, handler)
            except RanksDifferError:
                if node.op_type != "If":
                    raise
                wanted = [ValueInfoProto(name=name) for name in outputs]
                rest = GraphProto(node=[later for later, _ in nodes[done:]], output=wanted)
                self.values |= dict(zip(outputs, control.import_if(self, node, rest), strict=True))
                return
            for number, name in enumerate(node.output, 1):
                if number > len(results) or (result := results[number - 1]) is None:
                    self._left_out[name] = f"output {number} of {describe(node)} is not supported"
                elif name:
                    self.values[name] = result

    def run(self, body: GraphProto, graph: Graph, inputs: Sequence[Result] = ()) -> list[Result]:
        if body.sparse_initializer or next(self._scopes) > _MOST_SCOPES:
            many = f"more than {_MOST_SCOPES:,} inner graphs or ways through them"
            cause = "sparse weights" if body.sparse_initializer else many
            raise UnsupportedError(f"it has {cause}, which are not supported")
        inner, outputs = (
            _Importer(graph, self._opset, self._mapped, body.initializer, self),
            [v.name for v in body.output],
        )
        inner.values |= dict(zip((value.name for value in body.input), inputs, strict=False))
        origin = graph.origin
        inner.add_nodes(survey_nodes(body.node, outputs, self._opset), outputs)
        graph.origin = origin
        return list(map(inner.result, outputs))

    def _results(self, node: NodeProto, handler: Handler | None) -> _Results:
        try:
            if isinstance(handler, Extension):
                return self._typed_as(node.input[handler.typed_as], self._define(node, handler))
            if handler:
                return self._as_declared(node, self._define(node, handler))
            if node.op_type in _WITH_GRAPHS:
                return _WITH_GRAPHS[node.op_type](self, node)
            return self._expand(node)
        except UnsupportedError as error:
            error.args = (f"{describe(node)}: {error}",)
            raise
        except (InputError, MemoryError) as error:
            raise InputError(f"{describe(node)}: {str(error) or 'out of memory'}") from None

    def _define(self, node: NodeProto, handler: Handler) -> _Results:
        parameters, names = handler.inputs, handler.input_names(node)
        if parameters and parameters[-1].kind == inspect.Parameter.VAR_POSITIONAL:
            parameters = parameters + parameters[-1:] * len(names)
        inputs = [self._argument(p, name) for p, name in zip(parameters, names, strict=False)]
        attributes = {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
        keywords = handler.keywords(attributes, len(node.output))
        results = handler.define(self.graph, *inputs, **keywords)
        return results if isinstance(results, Sequence) else [results]

    def _typed_as(self, name: str, results: _Results) -> _Results:
        """As `_as_declared`, where there is no schema."""

        def narrowed(result: Passed | None) -> Passed | None:
            if isinstance(result, Tensor) and result.dtype == DType.FLOAT32:
                return cast(self.graph, result, DType(wanted))
            return result

        wanted = str(self._given(name).dtype)
        return list(map(narrowed, results) if wanted in _HALVES else results)

    def _as_declared(self, node: NodeProto, results: _Results, otherwise: str = "") -> _Results:
        """Handlers compute narrow types in their wide ones. ONNX says which results go back."""
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        types = {
            formal.type_str: str(self._given(name).dtype)
            for formal, name in zip(schema.inputs, node.input, strict=False)
            if name and any(formal.type_str == own.type_str for own in schema.outputs)
        }
        converted = list(results)
        for number, result in enumerate(results[: len(node.output)]):
            formal = schema.outputs[min(number, len(schema.outputs) - 1)]
            wanted = types.get(formal.type_str, otherwise)
            if isinstance(result, Tensor) and wanted in _NARROW and result.dtype != wanted:
                converted[number] = cast(self.graph, result, DType(wanted))
        return converted

    def _expand(self, node: NodeProto) -> _Results:
        """Halves are rounded once, as a handler's are: a step on the way might overflow them."""
        given = [self._in_full_precision(name) if name else None for name in node.input]
        function = function_of(node, self._opset, list(map(_type_of, given)))
        inner = _Importer(self.graph, opset_of(function.opset_import), self._mapped)
        pairs = zip(function.input, given, strict=False)
        inner.values = {name: value for name, value in pairs if value is not None}
        absent = set(function.input) - inner.values.keys()
        for step in function.node:
            step.input[:] = ["" if name in absent else name for name in step.input]
        outputs = function.output[: len(node.output)]
        inner.add_nodes(
            survey_nodes(function.node, outputs, inner._opset), outputs, self.graph.origin
        )
        first = str(self._given(node.input[0]).dtype)
        return self._as_declared(node, list(map(inner._given, outputs)), first)

    def _in_full_precision(self, name: str) -> Given:
        if str((value := self._given(name)).dtype) in _HALVES:
            return cast(self.graph, self.tensor(name), DType.FLOAT32)
        return value if isinstance(value, np.ndarray) else self.tensor(name)

    def result(self, name: str) -> Result:
        return value if isinstance(value := self._given(name), Items) else self.tensor(name)

    def tensor(self, name: str, may_be_padded: bool = False) -> Tensor:
        if isinstance(value := self._given(name), Items):
            raise InputError(f"{name!r:.80} is a sequence, where a tensor is needed")
        if not isinstance(value, Tensor):
            dtype_of(value)
            value = self.values[name] = self.graph.constant(value)
        if value.name in self.graph.counts and not may_be_padded:
            value = self.values[name] = without_padding(self.graph, value)
        return self.graph.current(value)

    def _argument(self, parameter: inspect.Parameter, name: str) -> object:
        if not name and parameter.default is not parameter.empty:
            return parameter.default
        if not name and parameter.annotation == Tensor | None:
            return None
        if parameter.annotation in MAY_BE_PACKED:
            if name not in self._packed:
                self._packed[name] = self._as_packed(name)
            return self._packed[name] or self.tensor(name)
        kind, given = parameter.annotation, self._given(name)
        if kind in (Items, Passed):
            require(kind == Passed or isinstance(given, Items), f"{name!r:.80} is no sequence")
            return given
        if kind in (*LISTS_OF_SIZES, *SINGLE_SIZES) and self._value(name) is None:
            sizes = sizes_of(self.graph, tensor := self.tensor(name))
            fits = tensor.rank <= 1 if kind in LISTS_OF_SIZES else len(sizes) == 1
            require(fits, f"its {parameter.name} cannot have the shape {list(tensor.shape)}")
            return sizes if kind in LISTS_OF_SIZES else sizes[0]
        if needs_value(parameter):
            return as_type(kind, self._known(name, parameter.name))
        return given if kind == Given and isinstance(given, np.ndarray) else self.tensor(name)

    def _as_packed(self, name: str) -> Packed | None:
        if (stored := self._stored(name)) is None:
            return None
        return packed_weight(self.graph, stored, self._mapped.get(place_of(stored)))

    def _stored(self, name: str) -> TensorProto | None:
        """As the file has it, if it may be packed. `_given` would unpack it."""
        if isinstance(value := self.values.get(name), np.ndarray):
            return numpy_helper.from_array(value) if value.dtype.name in PACKED_NAMES else None
        if value is not None:
            return None
        if name in self._weights or not self._around:
            return self._weights.get(name)
        return self._around._stored(name)

    def _value(self, name: str) -> Array | None:
        if isinstance(value := self._given(name), np.ndarray):
            return value
        return constant_value(self.graph, self.tensor(name).name)

    def _known(self, name: str, role: str) -> Array:
        if (known := self._value(name)) is None:
            error = UnboundError(
                f"its {role}, {name!r:.80}, must be known when the model is compiled, but depends "
                "on the inputs; fix their values with --constants, or sizes with --input-shape"
            )
            sources = sources_first([self.tensor(name).name], self.graph.sources)
            inputs = {} if self.graph.around else self.graph.inputs
            error.inputs = tuple(inputs[source].name for source in sources if source in inputs)
            raise error
        require(known.dtype.kind not in "OSUc", f"its {role} must hold real numbers")
        return known

    def _given(self, name: str) -> Passed:
        if name not in self.values and name in self._weights:
            stored = self._weights[name]
            self.values[name] = array_of(stored, self._mapped.get(place_of(stored)))
        if name not in self.values and name not in self._left_out and (around := self._around):
            if isinstance(outer := around._given(name), np.ndarray) or around.graph is self.graph:
                return outer
            own, capture = around.result(name), partial(taken, self.graph)
            self.values[name] = capture(own) if isinstance(own, Tensor) else own.map(capture)
        if not name or name not in self.values:
            missing = f"it reads {name!r:.80}, which nothing before it computes"
            raise (UnsupportedError if name in self._left_out else InputError)(
                self._left_out.get(name, missing)
            )
        return self.values[name]


def _type_of(value: Given | None) -> TypeProto:
    if value is None:
        return TypeProto()
    dtype = value.dtype if isinstance(value, Tensor) else dtype_of(value)
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype.value))
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return onnx.helper.make_tensor_type_proto(code, shape)


def _attribute_value(attribute: AttributeProto) -> Any:
    if attribute.ref_attr_name:
        raise InputError(f"its attribute {attribute.name} has no value")
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return array_of(value)
    if attribute.strings:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
