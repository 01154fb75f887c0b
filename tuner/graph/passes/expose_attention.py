"""Lets attention read its keys, values and mask where they come from, however it is spelled.

Exporters repeat grouped heads, turn and scale the keys, and write out a mask for every query and
key. Each of those is a copy that grows with the past, or with the square of the length.
"""

from dataclasses import replace

from tuner.base.dtypes import DType
from tuner.fusion.chains import is_worth_blocks
from tuner.ir.index import Div, Index
from tuner.ir.program import Statement
from tuner.ir.simplify import simplify_value
from tuner.ir.value import (
    Call,
    Const,
    FromIndex,
    Holds,
    Load,
    Op,
    Read,
    Value,
    loads,
    map_reads,
    rewrite,
    variables,
    walk,
)
from tuner.nn.builder import Graph
from tuner.schedule.soft_sums import KEY, SoftSum, find_soft_sum

_MOST_NODES = 60
"""Of a mask's formula."""


def expose_attention(graph: Graph) -> None:
    masks = _Masks(graph)
    for statement in [own for own in graph.statements.values() if own.combine == Op.ADD]:
        found = find_soft_sum(statement, graph.statements)
        if found and is_worth_blocks(product := graph.statements[found.product.tensor]):
            masks.note(found)
            _read_directly(graph, product, found.key)
            _read_directly(graph, statement, found.value, may_scale=False)
    masks.inline()


def _read_directly(graph: Graph, layer: Statement, factor: Value, may_scale: bool = True) -> None:
    """Through copies, and through factors that are numbers, which then scale the sums."""
    for load in loads(layer.body) if isinstance(factor, Load) else ():
        if load.tensor == factor.tensor and loads(layer.body).count(load) == 1:
            source, scale = _source(graph, layer, load, may_scale)
            body = rewrite(layer.body, {load: source}.get)
            if scale == 1:
                return graph.set_body(layer, body)
            graph.origin = graph.origins[layer.name]
            sums = graph.new_tensor(layer.shape, layer.dtype)
            graph.origins[sums.name] = graph.origin
            graph.set_body(replace(layer, name=sums.name), body)
            scaled = sums[layer.element().subscripts] * scale
            return graph.set_body(replace(layer, combine=None, reduce_axes=()), scaled.value)
    return None


def _source(graph: Graph, layer: Statement, load: Load, may_scale: bool) -> tuple[Load, float]:
    best, scale = (load, 1.0), 1.0
    while (copy := graph.statements.get(load.tensor)) and not copy.combine:
        match simplify_value(copy.body_at(load.subscripts), layer.facts()):
            case Load() as load:
                pass
            case Call(Op.MUL, (Load() as load, Const(by)) | (Const(by), Load() as load)) if (
                may_scale
            ):
                scale *= by
            case _:
                break
        if all(map(_is_plain, load.subscripts)):
            best = load, scale
    return best


def _is_plain(index: Index) -> bool:
    """A number, an axis, or an axis in groups."""
    match index:
        case Index(((Div(inner, int()), 1),), 0):
            return bool(inner.as_variable())
    return index.is_const or bool(index.as_variable())


class _Masks:
    """The element-wise tensors that differ by query and by key, and owe nothing to the product."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._formulas = graph, dict[str, Statement | None]()

    def note(self, found: SoftSum) -> None:
        def spans_both(load: Load) -> bool:
            return bool(found.queries and variables(load) >= {KEY, found.queries.name})

        for load in loads(found.score):
            if load != found.product and spans_both(load) and load.tensor not in self._formulas:
                self._formulas[load.tensor] = self._formula(load, found)

    def inline(self) -> None:
        def through(read: Read) -> Value:
            formula = self._formulas.get(read.tensor) if isinstance(read, Load) else None
            return formula.body_at(read.subscripts) if formula else read

        for reader in list(self._graph.statements.values()):
            if any(self._formulas.get(source) for source in reader.sources):
                self._graph.map_reads(reader, through)

    def _formula(self, load: Load, found: SoftSum) -> Statement | None:
        def through(read: Read) -> Value:
            source = self._graph.statements.get(read.tensor) if isinstance(read, Load) else None
            if not source or source.combine or source.pick or source.takes:
                return read
            is_square = variables(read) >= both
            return source.body_at(read.subscripts) if is_square or self._counts(source) else read

        if not (mask := self._graph.statements.get(load.tensor)) or not found.queries:
            return None
        pairs = zip(mask.axes, load.subscripts, strict=True)
        both = {a.name for a, at in pairs if at.variables() & {KEY, found.queries.name}}
        body: Value = mask.element()
        while (longer := map_reads(body, through)) != body:
            if len(list(walk(body := longer))) > _MOST_NODES:
                return None
        return (
            None
            if mask.name in (r.tensor for r in loads(body))
            else replace(mask, body=_as_indices(body))
        )

    def _counts(self, statement: Statement) -> bool:
        """Whether it is made of positions and sizes alone."""
        sources = [self._graph.statements.get(name) for name in statement.sources]
        return not (statement.combine or statement.dtype.is_float) and all(
            source and self._counts(source) for source in sources
        )


def _as_indices(value: Value) -> Value:
    """Comparisons of positions become conditions on indices, which are free inside most tiles."""

    def index(node: Value) -> Index | None:
        match node:
            case FromIndex(position, DType.INT64):
                return position
            case Const(number, DType.INT64) if DType.INT32.holds(number):
                return Index((), int(number))
            case Call(Op.ADD | Op.SUB as op, (a, b)) if (left := index(a)) and (right := index(b)):
                return left + right if op == Op.ADD else left - right
            case Call(Op.MUL, (a, Const(1, DType.INT64)) | (Const(1, DType.INT64), a)):
                return index(a)
        return None

    def condition(node: Value) -> Value | None:
        match node:
            case Call(Op.LE | Op.LT as op, (a, b)) if (left := index(a)) and (right := index(b)):
                return Holds(right - left - int(op == Op.LT))
        return None

    return rewrite(value, condition)
