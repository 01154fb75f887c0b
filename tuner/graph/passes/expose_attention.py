"""Lets attention read its keys, values and mask where they come from, however it is spelled.

Exporters repeat grouped heads, turn and scale the keys, and write out a mask for every query and
key. Each of those is a copy that grows with the past, or with the square of the length.
"""

from collections.abc import Iterator
from dataclasses import replace

from tuner.fusion.chains import large_attentions
from tuner.ir.index import Div, Index
from tuner.ir.program import Statement, exact_bytes
from tuner.ir.simplify import simplify_value
from tuner.ir.value import (
    Call,
    Const,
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
from tuner.nn.counting import as_index
from tuner.schedule.soft_sums import KEY, SoftSum

_LARGEST_STORED_BYTES = 16 << 20
_MOST_NODES = 60
"""Of a mask's formula."""


def expose_attention(graph: Graph) -> None:
    def through_mask(read: Read) -> Value:
        formula = formulas.get(read.tensor) if isinstance(read, Load) else None
        return formula.body_at(read.subscripts) if formula else read

    masks: dict[str, set[str]] = {}
    for found in large_attentions(graph.statements):
        masks.update(_masks(graph, found))
        _read_directly(graph, graph.statements[found.product.tensor], found.key, may_scale=True)
        _read_directly(graph, found.statement, found.value, may_scale=False)
    large = (own for own in map(graph.statements.__getitem__, masks) if _may_be_huge(own))
    formulas = {mask.name: _formula(graph, mask, masks[mask.name]) for mask in large}
    for reader in list(graph.statements.values()):
        if any(map(formulas.get, reader.sources)):
            graph.map_reads(reader, through_mask)


def _read_directly(graph: Graph, layer: Statement, factor: Value, may_scale: bool) -> None:
    """Through copies, and through factors that are numbers, which then scale the sums."""
    if not isinstance(factor, Load) or len(own := layer.reads(factor.tensor)) != 1:
        return
    source, scale = _source(graph, layer, own[0], may_scale)
    body = rewrite(layer.body, lambda node: source if node == own[0] else None)
    if scale != 1:
        sums = graph.new_tensor(layer.shape, layer.dtype)
        graph.origins[sums.name] = graph.origins[layer.name]
        graph.set_body(replace(layer, name=sums.name), body)
        body = (sums[layer.element().subscripts] * scale).value
        layer = replace(layer, combine=None, reduce_axes=())
    graph.set_body(layer, body)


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


def _masks(graph: Graph, found: SoftSum) -> Iterator[tuple[str, set[str]]]:
    """The other tensors in its score that differ by query and by key, and those two axes."""
    both = {KEY, found.queries.name} if found.queries else None
    for load in loads(found.score):
        mask = graph.statements.get(load.tensor)
        if mask and both and load != found.product and variables(load) >= both:
            pairs = zip(mask.axes, load.subscripts, strict=True)
            yield mask.name, {axis.name for axis, at in pairs if at.variables() & both}


def _may_be_huge(mask: Statement) -> bool:
    return not isinstance(size := exact_bytes(mask), int) or size > _LARGEST_STORED_BYTES


def _formula(graph: Graph, mask: Statement, both: set[str]) -> Statement | None:
    """In terms of tensors that lack one of these axes."""

    def through(read: Read) -> Value:
        source = graph.statements.get(read.tensor) if isinstance(read, Load) else None
        if not source or source.combine or source.pick or source.takes:
            return read
        return source.body_at(read.subscripts) if variables(read) >= both else read

    def condition(node: Value) -> Value | None:
        """Inside most tiles, a condition on indices is decided once."""
        if isinstance(node, Call) and node.op in (Op.LE, Op.LT):
            left, right = (as_index(graph, side) for side in node.args)
            if left and right:
                return Holds(right - left - int(node.op == Op.LT))
        return None

    body: Value = mask.element()
    while (longer := map_reads(body, through)) != body:
        if len(list(walk(body := longer))) > _MOST_NODES:
            return None
    return None if body == mask.element() else replace(mask, body=rewrite(body, condition))
