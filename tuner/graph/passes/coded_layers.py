"""Keeps quantised weights small: their readers decode them, so no float copy is ever folded."""

from dataclasses import replace
from functools import partial

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO
from tuner.ir.program import Statement
from tuner.ir.value import (
    Call,
    Load,
    Op,
    Read,
    Take,
    Value,
    cast,
    loads,
    map_reads,
    variables,
    walk,
)
from tuner.nn.builder import Graph
from tuner.nn.terms import with_item
from tuner.schedule.codes import find_coded_layer, whole_products

_MOST_NODES = 150
"""Of a weight's formula."""
_FEWEST_NARROWED = 1024


def coded_layers(graph: Graph) -> None:
    formulas = _formulas(graph)
    for statement in list(graph.statements.values()) if formulas else ():
        if statement.combine == Op.ADD:
            _decode_in_layer(graph, statement, formulas)
        elif statement.takes:
            graph.map_reads(statement, partial(_decode_taken, formulas))


def _formulas(graph: Graph) -> dict[str, Statement]:
    """The element-wise statements of constants that hold integers, in terms of constants alone."""
    found: dict[str, Statement] = {}
    for name, statement in graph.statements.items():
        is_known = all(source in found or source in graph.constants for source in statement.sources)
        if is_known and not (statement.combine or statement.takes or statement.symbols):
            body = _expanded(statement.body, found)
            if name not in graph.ends and len(list(walk(body))) <= _MOST_NODES:
                found[name] = replace(statement, body=body).simplified
    return {
        name: statement
        for name, statement in found.items()
        if statement.dtype.is_float
        and any(load.dtype.is_integer and load.dtype.size == 1 for load in loads(statement.body))
    }


def _expanded(value: Value, statements: dict[str, Statement]) -> Value:
    def definition(read: Read) -> Value:
        source = statements.get(read.tensor) if isinstance(read, Load) else None
        return source.body_at(read.subscripts) if source else read

    return map_reads(value, definition)


def _decode_in_layer(graph: Graph, layer: Statement, formulas: dict[str, Statement]) -> None:
    if formulas.keys().isdisjoint(layer.sources):
        return
    decoding = replace(layer, body=_expanded(layer.body, formulas)).simplified
    if not (coded := find_coded_layer(decoding, graph.constants)):
        return
    data = coded.data
    # Rounded data is read as its bytes too, through the statements that centre and scale it.
    for _ in range(2):
        inner = (graph.statements.get(load.tensor) for load in loads(data))
        own = {s.name: s for s in inner if s and not s.combine and s.dtype != DType.INT8}
        data = _expanded(
            data, {n: s for n, s in own.items() if s.extents[-1:] == (coded.depth.extent,)}
        )
        rounded = replace(layer, body=Call(Op.MUL, (data, coded.weight), layer.dtype)).simplified
        if (found := find_coded_layer(rounded, graph.constants)) and whole_products(found):
            coded = found
            break
    weight = map_reads(coded.weight, partial(_narrowest, graph))
    graph.set_body(layer, Call(Op.MUL, (coded.data, weight), layer.dtype))


def _narrowest(graph: Graph, read: Read) -> Value:
    """Scales that were worked out from half-precision weights often fit in half the room."""
    array = graph.constants[read.tensor]
    if read.dtype != DType.FLOAT32 or array.size < _FEWEST_NARROWED:
        return read
    for dtype in (DType.FLOAT16, DType.BFLOAT16):
        with np.errstate(over="ignore"):
            narrow = array.astype(dtype.value)
        if np.array_equal(narrow.astype(array.dtype), array):
            return cast(replace(read, tensor=graph.constant(narrow).name, dtype=dtype), read.dtype)
    return read


def _decode_taken(formulas: dict[str, Statement], read: Read) -> Value:
    """Takes a row of each tensor in the table's formula, if that needs nothing else of the row."""

    def taken(inner: Read) -> Value:
        assert isinstance(read, Take)
        if row not in inner.subscripts:
            return inner
        at = inner.subscripts.index(row)
        subscripts = with_item(inner.subscripts, at, ZERO)
        return Take(inner.tensor, subscripts, at, read.extent, read.args, inner.dtype)

    if not isinstance(read, Take) or not (table := formulas.get(read.tensor)):
        return read
    axis = table.axes[read.dimension]
    row = replace(axis, name="row").index
    point = with_item(read.subscripts, read.dimension, row)
    value = map_reads(table.body_at(point), taken)
    return read if row == ZERO or "row" in variables(value) else value
