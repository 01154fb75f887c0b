"""Finds the layers whose precision can be lowered: float32 sums of data times fixed weights."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from tuner.base.dtypes import DType
from tuner.base.precision import IN_BYTES, Precision
from tuner.ir.functions import Array
from tuner.ir.narrow import MOST_BYTE_TERMS
from tuner.ir.order import sources_first
from tuner.ir.program import Statement
from tuner.ir.value import Call, Const, Load, Op, Value
from tuner.nn.builder import Graph
from tuner.nn.known import constant_value
from tuner.nn.scan import scans_by_statement
from tuner.tasks.task import digest

BLOCK = 32
_FEWEST_TERMS = 16
"""In a shorter sum, such as a depthwise filter's, rounding costs more than it saves."""
_FEWEST_PRODUCTS = 1 << 14
_FEW_USES = 16
"""Of each weight. With more, a layer does not wait for its weights' memory."""


@dataclass(frozen=True)
class Layer:
    statement: Statement
    label: str
    data: Load
    guard: Value | None
    """Where it fails, the data is padding."""
    weight: Load
    weights: Array

    @property
    def summed(self) -> tuple[int, ...]:
        """The weight's dimensions along which it sums."""
        reduced = {axis.name for axis in self.statement.reduce_axes}
        return tuple(d for d, at in enumerate(self.weight.subscripts) if at.variables() & reduced)

    @property
    def channels(self) -> tuple[int, int] | None:
        """The data's dimension and the weight's that the same axis of the sum walks."""
        for axis in self.statement.reduce_axes:
            if axis.index in self.data.subscripts and axis.index in self.weight.subscripts:
                return self.data.subscripts.index(axis.index), self.weight.subscripts.index(
                    axis.index
                )
        return None

    def precisions(self, fast: Collection[Precision] = tuple(Precision)) -> list[Precision]:
        """Those that it can take and might gain from, on a target with those fast ones."""
        statement, (depth, *window) = self.statement, self.statement.reduce_axes
        axes = {statement.axes[-1].index, depth.index}
        is_dense = not (window or self.guard) and set(self.weight.subscripts) == axes
        is_dense = is_dense and self.data.subscripts[-1] == depth.index
        waits_for_weights = statement.iterations <= _FEW_USES * self.weights.size
        smaller = {Precision.HALF_WEIGHTS, *IN_BYTES} if waits_for_weights else set()
        offered = {Precision.FLOAT32, *(set(fast) - {Precision.HALF_WEIGHTS}), *smaller}
        suits = {
            Precision.INT8_BLOCKS: is_dense and depth.extent >= BLOCK,
            Precision.INT8_SMOOTH: self.channels is not None,
        }
        return [own for own in Precision if own in offered and suits.get(own, True)]


def find_layers(graph: Graph) -> list[Layer]:
    """In the order in which they run. Those in branches, loops and recurrences are left out."""
    live, scans = list(sources_first(graph.roots(), graph.sources)), scans_by_statement(graph)
    fixed = set(graph.constants)
    for name in live:
        statement = graph.statements.get(name)
        # A weight that comes from integers is as small as it gets.
        is_real = statement and all(graph.tensors[n].dtype.is_float for n in statement.sources)
        if statement and is_real and not statement.symbols and fixed.issuperset(statement.sources):
            fixed.add(name)
    found = (_as_layer(graph, name, fixed) for name in live if name not in scans)
    return list(filter(None, found))


def fingerprint(layers: list[Layer]) -> str:
    return digest([layer.label for layer in layers])


def _as_layer(graph: Graph, name: str, fixed: set[str]) -> Layer | None:
    statement = graph.statements.get(name)
    match statement:
        case Statement(body=Call(Op.MUL, factors, DType.FLOAT32), combine=Op.ADD):
            pass
        case _:
            return None
    is_fixed = not any(axis.is_free for axis in statement.reduce_axes)
    if not (is_fixed and _FEWEST_TERMS <= statement.terms <= MOST_BYTE_TERMS):
        return None
    for data, weight in (
        (factors, factors[::-1]) if statement.iterations >= _FEWEST_PRODUCTS else ()
    ):
        guard = None
        match data:
            case Call(Op.SELECT, (condition, inside, Const(0))):
                guard, data = condition, inside
        if isinstance(data, Load) and isinstance(weight, Load) and data.tensor not in fixed:
            weights = constant_value(graph, weight.tensor) if weight.tensor in fixed else None
            if weights is not None and math.isfinite(abs(weights).max(initial=0)):
                label = f"{graph.origins[name].op} {'x'.join(map(str, weights.shape))}"
                return Layer(statement, label, data, guard, weight, weights)
    return None
