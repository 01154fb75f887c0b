"""Names the part that neighbouring accesses' offsets have in common, so each adds a constant.

Working through the same products hundreds of times is otherwise half of the C compiler's time.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tuner.ir import loops
from tuner.ir import value as values
from tuner.ir.index import Index, variable
from tuner.ir.loops import For, If, Let, Stmt, Store

_FEWEST_USES = 3


def share_offsets(body: Stmt) -> Stmt:
    names = (f"At{number}" for number in itertools.count())

    def visit(statement: Stmt) -> Stmt:
        return loops.map_children(
            statement, scope if isinstance(statement, For | If | Let) else visit
        )

    def scope(statement: Stmt) -> Stmt:
        uses = Counter(Index(offset.terms) for offset in _offsets(statement) if offset.terms)
        common = (base for base, n in uses.items() if n >= _FEWEST_USES and not base.as_variable())
        bases = {base: next(names) for base in common}
        statement = visit(_shorten(statement, bases) if bases else statement)
        for base, name in reversed(bases.items()):
            statement = Let(name, base, statement)
        return statement

    return scope(body)


def _offsets(statement: Stmt) -> Iterator[Index]:
    """Those outside any inner loop, branch or definition."""
    if not isinstance(statement, For | If | Let):
        if isinstance(statement, Store):
            yield statement.offset
        for value in loops.own_values(statement):
            yield from values.indices(value)
        for child in loops.children(statement):
            yield from _offsets(child)


def _shorten(statement: Stmt, bases: Mapping[Index, str]) -> Stmt:
    def shorten(offset: Index) -> Index:
        name = bases.get(Index(offset.terms))
        return variable(name) + offset.const if name else offset

    if isinstance(statement, For | If | Let):
        return statement
    if isinstance(statement, Store):
        statement = replace(statement, offset=shorten(statement.offset))
    statement = loops.map_own_values(statement, lambda value: values.map_indices(value, shorten))
    return loops.map_children(statement, lambda child: _shorten(child, bases))
