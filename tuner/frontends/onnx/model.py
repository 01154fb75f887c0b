"""An ONNX model with its sizes bound and its chosen inputs fixed. Importing this loads `onnx`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx import ModelProto, numpy_helper

from tuner.base.abi import TensorSpec
from tuner.base.errors import InputError
from tuner.frontends.onnx.declared import Declared, ExternalData
from tuner.frontends.onnx.importer import import_model
from tuner.frontends.onnx.inlining import inline_functions
from tuner.frontends.onnx.model_file import (
    Mapped,
    check_self_contained,
    parse_model,
    read_model,
    self_contained,
)
from tuner.frontends.onnx.model_inputs import as_declared, bind_inputs, free_inputs
from tuner.frontends.onnx.survey import survey
from tuner.graph.carry import carry_state
from tuner.graph.extract_tasks import extract_tasks
from tuner.graph.timed_sizes import over_a_range
from tuner.ir.functions import Array
from tuner.nn.builder import Graph
from tuner.nn.free_inputs import Shapes, largest, other_sizes, sizes_in
from tuner.runtime import arrays
from tuner.runtime.npz import read_npz
from tuner.schema.fields import validate
from tuner.schema.request import ModelShapes
from tuner.system.files import PathLike
from tuner.targets.backend import check_flow
from tuner.tasks.task_graph import TaskGraph
from tuner.tasks.timed_graph import as_timed

_MAX_NAME = 100


@dataclass(frozen=True)
class Model:
    name: str
    outline: ModelProto
    """Without the data that is `mapped`."""
    input_shapes: dict[str, list[int | str]]
    winograd: bool = True
    sample_shapes: Sequence[Shapes] = ()
    carry: Mapping[str, str] = field(default_factory=dict)
    external: ExternalData | None = None
    mapped: Mapped = field(default_factory=dict)
    rewrite: Callable[[Graph], None] = lambda _: None
    """Changes the graph as soon as it is imported, as lowering its precision does."""

    @property
    def proto(self) -> ModelProto:
        """With all its data in memory, so that it no longer depends on any file."""
        if not (self.mapped and self.external):
            return self.outline
        whole = self_contained(self.outline, self.mapped)
        self.external.check_unchanged()
        return whole

    @property
    def declared(self) -> Declared:
        proto, graph = self.outline, self.outline.graph
        texts = {
            "producer_name": proto.producer_name,
            "graph_name": graph.name,
            "domain": proto.domain,
            "description": proto.doc_string,
            "graph_description": graph.doc_string,
        }
        metadata: dict[str, Any] = {name: str(text) for name, text in texts.items()}
        metadata["version"] = proto.model_version
        metadata["custom_metadata_map"] = {str(p.key): str(p.value) for p in proto.metadata_props}
        sides = free_inputs(graph).values(), graph.output
        inputs, outputs = (list(map(as_declared, side)) for side in sides)
        return Declared(inputs, outputs, metadata)

    @property
    def inputs(self) -> list[TensorSpec]:
        return bind_inputs(self.outline.graph, self.input_shapes)

    @property
    def fixed_inputs(self) -> list[str]:
        """Those that have values: weights, and what `constants` gave."""
        free = {spec.name for spec in self.inputs}
        return [value.name for value in self.outline.graph.input if value.name not in free]

    def imported(self) -> Graph:
        for sample in self.sample_shapes:
            sizes_in(self.inputs, sample)
        typical = largest(self.sample_shapes)
        self.rewrite(graph := import_model(self.outline, self.input_shapes, typical, self.mapped))
        return graph

    def _with_state(self) -> Graph:
        carry_state(graph := self.imported(), self.carry)
        return graph

    def extract(self) -> tuple[TaskGraph, list[Array]]:
        return extract_tasks(self._with_state(), self.winograd)

    def as_timed(self, target: str | None) -> TaskGraph:
        """What a job tunes. Only here is it known whether the target could run the whole."""
        tasks, _ = extract_tasks(graph := self._with_state(), self.winograd)
        if target:
            check_flow(tasks, target)
        return as_timed(over_a_range(tasks, graph, other_sizes(self.inputs, self.sample_shapes)))


def open_model(
    source: Any,
    input_shapes: object,
    constants: Mapping[str, Any] | PathLike | None,
    carry: object = None,
) -> Model:
    """`source` is a path, a file's bytes, or a `ModelProto`, which is left as it is."""
    shapes = validate(ModelShapes, {"input_shapes": _as_lists(input_shapes or {})}).input_shapes
    source = parse_model(source, "the data") if isinstance(source, bytes) else source
    mapped: Mapped
    if isinstance(source, ModelProto):
        name, proto, mapped, external = str(source.graph.name), source, {}, None
    else:
        name, (proto, mapped, external) = Path(source).name, read_model(Path(source))
    name = "".join(filter(str.isprintable, name))[:_MAX_NAME] or "model"
    model = Model(
        name, proto, shapes, carry=_checked_carry(carry), external=external, mapped=mapped
    )
    return model if constants is None else _with_constants(model, constants)


def parse_upload(data: bytes) -> ModelProto:
    """Refuses what is wrong whatever the input shapes will be."""
    model = parse_model(data, "the file")
    check_self_contained(model, advice="send both, as in `curl -F file=@MODEL -F file=@DATA`")
    survey(model := inline_functions(model))
    return model


def _checked_carry(carry: object) -> dict[str, str]:
    if carry is None:
        return {}
    if isinstance(carry, Mapping) and all(isinstance(n, str) for n in (*carry, *carry.values())):
        return dict(carry)
    example = '{"present.*": "past.*"}'
    raise InputError(f"carry: map outputs' names to inputs', as in {example}, not {carry!r:.80}")


def _as_lists(shapes: object) -> object:
    if not isinstance(shapes, Mapping):
        return shapes
    return {name: list(s) if isinstance(s, tuple) else s for name, s in shapes.items()}


def _with_constants(model: Model, constants: Mapping[str, Any] | PathLike) -> Model:
    infos = {info.name: info for info in bind_inputs(model.outline.graph, model.input_shapes)}
    if isinstance(constants, str | os.PathLike):
        constants = read_npz(Path(constants), infos, "constant")
    arrays.check_names("constant", constants, infos, required=False)
    proto = ModelProto()
    proto.CopyFrom(model.outline)
    sizes: dict[int | str, int] = {}
    for name, value in constants.items():
        array = arrays.readable(value, infos[name])
        proto.graph.initializer.append(numpy_helper.from_array(array, name))
        for axis, (own, size) in enumerate(zip(infos[name].shape, array.shape, strict=True)):
            if sizes.setdefault(own, size) != size:
                raise InputError(f"{name} has {size} along axis {axis}, but {own} is {sizes[own]}")
    left = (info for name, info in infos.items() if name not in constants)
    shapes = {info.name: [sizes.get(size, size) for size in info.shape] for info in left}
    return replace(model, outline=proto, input_shapes=shapes)
