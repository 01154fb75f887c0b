"""How an operator is declared: a schema for its fields, and a call of `tuner.nn`.

The class's docstring and its fields' descriptions are what users read in `tuner ops` and the docs.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field

from tuner.base.dtypes import DType
from tuner.base.errors import InputError, suggest
from tuner.frontends.catalogue.fields import FloatType, show_field
from tuner.frontends.catalogue.tasks import OperatorTasks
from tuner.frontends.notation.build import DEFAULT_CONSTANTS
from tuner.graph.extract_tasks import extract_tasks
from tuner.ir.functions import Array
from tuner.ir.limits import MAX_ELEMENTS, check_memory
from tuner.ir.program import Input
from tuner.ir.sizes import Size, Symbolic, symbols_in
from tuner.nn.arithmetic import cast
from tuner.nn.builder import Graph, Origin
from tuner.nn.terms import Tensor
from tuner.schema.fields import SampleShapes
from tuner.targets.registry import KINDS
from tuner.tasks.task_graph import TaskGraph

EVERY_TARGET = tuple(KINDS)


class Operator(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True, defer_build=True
    )

    example: ClassVar[str]
    """A typical use's fields, as words (`m=8 k=3,3`) or JSON. The reference shows its tensors."""
    targets: ClassVar[tuple[str, ...]] = EVERY_TARGET
    leading: ClassVar[tuple[str, ...]] = ("kind", "batch")
    """The fields that are shown first, if it has them. The required ones follow."""

    dtype: FloatType = "float32"
    """The tensors' type."""
    constant: list[str] | None = None
    """The inputs that will be fixed at compile time. By default, the weights."""
    winograd: bool = True
    """Whether convolutions, dense layers and attention may use Winograd's algorithms."""
    sample_shapes: SampleShapes = Field([])
    """Where sizes are names: for each sample, its inputs' shapes. Tuning aims at them."""

    @abstractmethod
    def tasks(self, op: str, label: str) -> OperatorTasks: ...

    @abstractmethod
    def input_shapes(self) -> Sequence[Input]:
        """Its inputs, by their labels."""

    @classmethod
    def field_names(cls) -> list[str]:
        fields = cls.model_fields
        required = (name for name, field in fields.items() if field.is_required())
        own = (name for name in fields if name not in Operator.model_fields)
        return [n for n in dict.fromkeys((*cls.leading, *required, *own, *fields)) if n in fields]

    def label_words(self) -> list[str]:
        fields = type(self).model_fields
        given = {n: v for n, v in self if v != fields[n].default and n != "sample_shapes"}
        return [f"{name}={show_field(given[name])}" for name in self.field_names() if name in given]


class OperatorGraph(Graph):
    """What a `GraphOperator` defines itself in. Weights are inputs here: tuning has no values."""

    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self.dtype = dtype
        self.weights: list[str] = []

    def input(self, name: str, shape: Sequence[Size], dtype: DType | None = None) -> Tensor:
        if name in DEFAULT_CONSTANTS:
            return self.weight(name, shape, dtype)
        return self._add(name, shape, dtype)

    def weight(self, name: str, shape: Sequence[Size], dtype: DType | None = None) -> Tensor:
        """An input that is constant by default."""
        self.weights.append(name)
        return self._add(name, shape, dtype)

    def step(self, name: str) -> None:
        """Names the statements that are defined next, in labels and generated code."""
        self.origin = Origin(name, name)

    def stored(self, tensor: Tensor) -> Tensor:
        """In the operator's type, if it was computed in that type's wide one."""
        if tensor.dtype == self.dtype or tensor.dtype != self.dtype.wide:
            return tensor
        self.origin = self.origins.get(tensor.name, self.origin)
        return cast(self, tensor, self.dtype)

    def _add(self, name: str, shape: Sequence[Size], dtype: DType | None) -> Tensor:
        for own in symbols_in(shape):
            if own.name not in self.assumptions.births:
                self.new_symbol(own.name, own.typical)
        tensor = self.add_input(name, shape, dtype or self.dtype)
        check_memory(sum(info.bytes for info in self.inputs.values()))
        return tensor


class GraphOperator(Operator):
    """Built by `tuner.nn` as a model is, and then fused into one task or several."""

    rounds_results: ClassVar[bool] = True
    """Whether float32 results are stored in `dtype`, where that is a half type."""

    @abstractmethod
    def define(self, graph: OperatorGraph) -> Tensor | Mapping[str, Tensor]:
        """Returns `out`, or the outputs by name."""

    def input_shapes(self) -> Sequence[Input]:
        graph = OperatorGraph(DType(self.dtype))
        graph.step("")
        self.define(graph)
        constant = graph.weights if self.constant is None else self.constant
        return [
            Input(name, graph.shapes[name], DType(t.dtype), t.name in constant, t.name)
            for name, t in graph.inputs.items()
        ]

    def tasks(self, op: str, label: str) -> OperatorTasks:
        graph = OperatorGraph(DType(self.dtype))
        graph.step(op)
        results = self.define(graph)
        for name, result in (results if isinstance(results, Mapping) else {"out": results}).items():
            if 0 in result.shape:
                raise InputError(f"{name} would be empty, with shape {list(result.shape)}")
            graph.origin = graph.origins.get(result.name, graph.origin)
            is_rounded = self.rounds_results and result.dtype.is_float
            graph.add_output(name, graph.stored(result) if is_rounded else result)
        self._limit_named_sizes(graph)
        names = [info.name for info in graph.inputs.values()]
        constant = graph.weights if self.constant is None else self.constant
        for name in constant:
            if name not in names:
                raise InputError(f"constant: no input is {name!r:.80}; {suggest(name, names)}")
        original = graph.snapshot()
        tasks, tables = self.extract(graph)
        return OperatorTasks.of_extracted(op, label, tasks, frozenset(constant), original, tables)

    def _limit_named_sizes(self, graph: Graph) -> None:
        """A run keeps to the limit that a field has for numbers."""
        for name, value in self:
            limits = (getattr(own, "le", None) for own in type(self).model_fields[name].metadata)
            for most in filter(None, limits) if isinstance(value, Symbolic) else ():
                if most < MAX_ELEMENTS:
                    graph.at_least(most - value, 0, f"{name} is limited to {most:,}")

    def extract(self, graph: Graph) -> tuple[TaskGraph, Sequence[Array]]:
        return extract_tasks(graph, self.winograd)
