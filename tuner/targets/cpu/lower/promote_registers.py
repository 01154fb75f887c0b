"""Keeps a small buffer in variables, where all accesses are to fixed, disjoint pieces of it."""

from tuner.base.immutable import immutable
from tuner.ir import loops
from tuner.ir.index import Index
from tuner.ir.loops import Allocate, Assign, Declare, Scope, Stmt, Store
from tuner.ir.sizes import Size
from tuner.ir.value import Load, Local, Value, VectorLoad, lanes_of, rewrite


@immutable
class _Piece:
    offset: Index
    stride: Size = 1
    active: int = 1
    lanes: int = 1
    skipped: int | None = None


def promote_registers(statement: Stmt) -> Stmt:
    statement = loops.map_children(statement, promote_registers)
    if not isinstance(statement, Allocate) or statement.buffer.scope != Scope.REGISTER:
        return statement
    buffer, body = statement.buffer, statement.body
    accesses = (_piece(node, buffer.name) for node in (*loops.walk(body), *loops.value_nodes(body)))
    pieces = list(dict.fromkeys(filter(None, accesses)))
    elements = [p.offset.const + lane * p.stride for p in pieces for lane in range(p.active)]
    is_fixed = all(piece.offset.is_const and isinstance(piece.stride, int) for piece in pieces)
    if not is_fixed or len(set(elements)) < len(elements):
        return statement
    variables = {
        piece: Local(f"{buffer.name}_R{number}", buffer.dtype, piece.lanes)
        for number, piece in enumerate(pieces)
    }

    def variable_for(node: Stmt | Value) -> Local | None:
        piece = _piece(node, buffer.name)
        return variables[piece] if piece else None

    def promote(inner: Stmt) -> Stmt:
        inner = loops.map_own_values(inner, lambda value: rewrite(value, variable_for))
        if isinstance(inner, Store) and (target := variable_for(inner)):
            return Assign(target, inner.value)
        return loops.map_children(inner, promote)

    return Declare(tuple(variables.values()), promote(body))


def _piece(node: Stmt | Value, tensor: str) -> _Piece | None:
    if not isinstance(node, Load | VectorLoad | Store) or node.tensor != tensor:
        return None
    if isinstance(node, Load):
        return _Piece(node.subscripts[0])
    if isinstance(node, Store):
        return _Piece(node.offset, node.stride, node.active, lanes_of(node.value))
    return _Piece(node.offset, node.stride, node.active, node.lanes, node.skipped)
