"""Recognises integers that only count positions, such as a `Range` that is moved or repeated."""

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO, Index
from tuner.ir.size_bounds import lowest
from tuner.ir.value import Call, Const, FromIndex, Holds, Load, Op, Value
from tuner.nn.builder import Graph

_DEEPEST = 16


def as_index(graph: Graph, value: Value, depth: int = _DEEPEST) -> Index | None:
    """An int64 value as a sum of indices and sizes, if it is one."""

    def inner(part: Value) -> Index | None:
        return as_index(graph, part, depth - 1)

    match value if depth and value.dtype == DType.INT64 else None:
        case FromIndex(index):
            return index
        case Const(number) if DType.INT32.holds(number):
            return ZERO + int(number)
        case Load(name) if name in graph.constants and graph.constants[name].size == 1:
            return inner(Const(graph.constants[name].item(), value.dtype))
        case Load(name, point) if (source := graph.statements.get(name)) and not source.combine:
            return inner(source.body_at(point))
        case Call(Op.SELECT, (Holds(index), then, otherwise)) if index.is_const:
            return inner(then if index.const >= 0 else otherwise)
        case Call(Op.ADD | Op.SUB as op, (a, b)) if (left := inner(a)) and (right := inner(b)):
            return left + right if op == Op.ADD else left - right
        case Call(Op.MUL, (a, Const(1))):
            return inner(a)
    return None


def as_subscript(graph: Graph, value: Value) -> Index | None:
    """As `as_index`, if it is never negative, and so never counts from an axis's end."""
    index = as_index(graph, value)
    is_plain = index and all(
        (not unit.terms or unit.as_variable()) and lowest(by) >= 0
        for unit, by in index.parts().items()
    )
    return index if is_plain else None
