"""Computes what depends on constants alone, and writes scalars into the expressions."""

import math

from tuner.ir.program import Statement, byte_size
from tuner.ir.sizes import product, value_of
from tuner.ir.value import Call, Load, Op, Read, Value, walk
from tuner.nn.builder import Graph
from tuner.nn.known import LARGE_BYTES, fold
from tuner.nn.terms import number

_MOST_GROWTH = 16


def fold_constants(graph: Graph) -> None:
    def as_literal(read: Read) -> Value:
        if isinstance(read, Load) and is_scalar(read.tensor):
            return number(graph.constants[read.tensor].item(), read.dtype).value
        return read

    def is_scalar(name: str) -> bool:
        return name in graph.constants and graph.constants[name].ndim == 0

    unread = {name: len(readers) for name, readers in graph.readers().items()}
    for statement in list(graph.statements.values()):
        with graph.naming(statement):
            is_folded = not is_large_expansion(graph, statement) and fold(graph, statement)
        if is_folded:
            for source in statement.sources:
                unread[source] -= 1
                if not unread[source]:
                    del graph.constants[source]
        elif any(map(is_scalar, statement.sources)) and not _takes_scales(statement):
            graph.map_reads(statement, as_literal)


def _takes_scales(statement: Statement) -> bool:
    """Whether it quantises, dequantises or combines scales.

    Each layer has its own, and as literals they would make a task of each, and of each calibration.
    """
    match statement.body:
        case Call(Op.MUL, (Call(Op.CAST, (whole,)), Load())) if whole.dtype.is_integer:
            return True
        case Call(Op.MUL, (Load(), Load()), dtype) if dtype.is_float and statement.iterations == 1:
            return True
    return rounds_to_integers(statement)


def rounds_to_integers(statement: Statement) -> bool:
    rounds = any(isinstance(node, Call) and node.op == Op.RINT for node in walk(statement.body))
    return rounds and statement.dtype.is_integer


def is_large_expansion(graph: Graph, statement: Statement) -> bool:
    """Such as a huge tensor of one value, which its readers can compute as they go."""
    if byte_size(statement) <= LARGE_BYTES:
        return False
    read = sum(value_of(product(graph.tensors[source].shape)) for source in statement.sources)
    return math.prod(statement.extents) > _MOST_GROWTH * read
