"""The step that sums a softmax's terms in blocks of keys, so that no matrix of scores exists.

A block has three accumulators: its greatest score, the sum of its exponentials relative to that,
and its weighted sums. Rescaled to the greatest score of all, the blocks' sums add up.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.ir.index import ZERO, Index, constant, variable
from tuner.ir.order import sources_first
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.sizes import Size, ceil_div
from tuner.ir.value import (
    Const,
    FromIndex,
    Holds,
    Load,
    Op,
    Value,
    all_of,
    call,
    certain_nodes,
    identity,
    rewrite,
    substitute,
    variables,
)
from tuner.schedule.program_steps import check_prefix, editable, finish
from tuner.schedule.soft_sums import DEPTH, KEY, SoftSum, find_soft_sum
from tuner.schedule.tree import Domain

GROUP, LANE, BLOCK, COLUMN = "group", "lane", "block", "column"
"""The new statements' axes, besides the old rows' and `KEY`. A group has `LANE` queries."""
WIDE, SHORT, SINGLE = "wide", "short", "single"
_REAL = DType.FLOAT32
_LEAST = -3.4028234663852886e38
_BARRED = 1e30
"""A bias this far below its row's greatest leaves a weight of zero for any sane score."""
_MOST_ROWS = 1024
_FEWEST_SIDE_BY_SIDE = 3
"""A query by itself costs about as much as six in a vector."""


def soften_in_blocks(
    tree: Domain, statement: str, queries: int, keys: int, name: str, short: int = 0
) -> Domain:
    """Whole groups of so many queries go side by side, as `name_wide`, and the rest one by one.

    With `short`, most of that rest goes side by side too: as one group, or if its length is free,
    in groups of that size. Blocks that a group finds masked, before and after those that it
    sees, are not computed.
    """
    return softened(tree, statement, queries, keys, name, short, Form)


def softened(
    tree: Domain, statement: str, queries: int, keys: int, name: str, short: int, form: "type[Form]"
) -> Domain:
    """Each kind of group takes that form, if it has the lanes for it."""
    program, old = editable(tree, statement, name)
    check_prefix(program, name)
    found = find_soft_sum(old, {own.name: own for own in program.statements})
    if not found or not (1 < queries <= _MOST_ROWS and 1 < keys < 2**32 and 0 <= short < queries):
        raise ScheduleError(f"{statement} is no softmax-weighted sum to take in such blocks")
    axis, forms = found.queries or Axis("", 1), list[Form]()
    start: Size = 0
    for kind, lanes, count in _groups(axis.size, queries, short):
        if count != 0:
            own = form if lanes >= form.fewest_lanes else Form
            forms.append(own(found, name, kind, count, lanes, start, keys))
        start += count * lanes
    body = forms[0].result(axis.index)
    for later in forms[1:]:
        body = call(Op.SELECT, Holds(axis.index - later.start), later.result(axis.index), body)
    for condition in found.zeroing:
        body = call(Op.SELECT, condition, _real(0), body)
    whole = Statement(statement, old.axes, body, label=old.label)
    added = {made.name: made for each in forms for made in each.added}.values()
    return finish(_without_unread(program.replacing(statement, *added, whole)))


def _groups(size: Size, queries: int, short: int) -> list[tuple[str, int, Size]]:
    """Each kind, with its groups' size and their number."""
    wide, left = (WIDE, queries, size // queries), size % queries
    if short > 1 and not isinstance(left, int):
        return [wide, (SHORT, short, left // short), (SINGLE, 1, left % short)]
    if short and isinstance(left, int) and left >= _FEWEST_SIDE_BY_SIDE:
        return [wide, (SHORT, left, 1)]
    return [wide, (SINGLE, 1, left)]


class Form:
    """The statements for `count` groups of queries from `start` on."""

    fewest_lanes = 1

    def __init__(
        self, found: SoftSum, name: str, kind: str, count: Size, lanes: int, start: Size, keys: int
    ) -> None:
        self._found, self._name, self.start, self._size = found, name, start, keys
        self._kind = kind
        self.added: list[Statement] = []
        self._group, self._lane = Axis(GROUP, count, "group"), Axis(LANE, lanes, "lane")
        self._heads = tuple(axis for axis in found.rows if axis != found.queries)
        length, self._columns = found.keys.size, found.column.extent
        self._key = Axis(KEY, length, "key")
        self._block = Axis(BLOCK, ceil_div(length, keys), "block")
        first = self._block.index * keys
        self._term = Axis("r0", keys, "key", constant(length) - first if length % keys else None)
        self._in_block = {KEY: first + self._term.index}
        query = self._group.index * lanes + self._lane.index + start
        self._at_query = {found.queries.name: query} if found.queries else {}

    def result(self, query: Index) -> Value:
        found, columns = self._found, self._columns
        column, blocks = Axis(COLUMN, columns + 1, "column"), replace(self._block, name="r0")
        parts = substitute(self._parts(), {BLOCK: blocks.index})
        peak = self._add("peak", (), _at(parts, columns + 1), Op.MAX, blocks)
        gap = call(Op.SUB, substitute(_at(parts, columns + 1), {"r0": self._block.index}), peak)
        share = self._add("share", (self._block,), call(Op.EXP, gap))
        term = call(Op.MUL, substitute(share, {BLOCK: blocks.index}), parts)
        sums = self._add("sums", (column,), term, Op.ADD, blocks)
        total = _at(sums, columns)
        has_terms = Holds(constant(found.keys.size) - 1)
        is_sound = call(Op.LT, _real(0), total) if found.drops_nan else has_terms
        scale = self._add("scale", (), call(Op.DIV, _real(1), total))
        body = call(Op.SELECT, is_sound, call(Op.MUL, sums, scale), _real(0))
        axes = (*self._heads, self._group, self._lane, replace(column, size=columns))
        name = f"{self._name}_{self._kind}_result"
        self.added.append(Statement(name, axes, body, label="result"))
        place, lanes = query - self.start, self._lane.size
        point = {GROUP: place // lanes, LANE: place % lanes, COLUMN: found.column.index}
        return substitute(self.added[-1].element(), point)

    def _parts(self) -> Value:
        """For each block: its weighted sums, then its total, and then its peak."""
        found, columns = self._found, self._columns
        is_needed, score = self._is_needed(), self._scores()
        top = self._add("top", (self._block,), self._each(score), Op.MAX, self._term)
        # A block of minus infinities must give zeros, not NaN.
        top = call(Op.MAX, top, _real(_LEAST))
        own_top = substitute(top, {BLOCK: self._key.index // self._size})
        column = Axis(COLUMN, columns, "column")
        value = substitute(found.value, {found.column.name: column.index})
        sums, total = self._weighted(call(Op.EXP, call(Op.SUB, score, own_top)), value, column)
        column = replace(column, size=columns + 2)
        is_total, is_peak = (Holds(column.index - at) for at in (columns, columns + 1))
        body = call(Op.SELECT, is_total, call(Op.SELECT, is_peak, top, total), sums)
        if is_needed:
            unused = call(Op.SELECT, is_peak, _real(-math.inf), _real(0))
            body = call(Op.SELECT, is_needed, body, unused)
        return self._add("parts", (self._block, column), body)

    def _weighted(self, power: Value, value: Value, column: Axis) -> tuple[Value, Value]:
        """A block's sums of the values times the powers, and of the powers alone."""
        power = self._add("power", (self._key,), power)
        total = self._add("total", (self._block,), self._each(power), Op.ADD, self._term)
        term = self._each(call(Op.MUL, power, value))
        return self._add("weighted", (self._block, column), term, Op.ADD, self._term), total

    def _product(self) -> Value:
        found, depth = self._found, replace(self._found.depth, name=DEPTH)
        query = substitute(found.query, self._at_query)
        query = self._add("query", (depth,), query)
        term = substitute(
            call(Op.MUL, query, found.key), {DEPTH: variable("r0") * (depth.extent > 1)}
        )
        return self._add("product", (self._key,), term, Op.ADD, replace(depth, name="r0"))

    def _scores(self) -> Value:
        found = self._found
        staged: dict[Value, Value] = {found.product: self._product()}
        read = (node for node in certain_nodes(found.score) if isinstance(node, Load))
        for load in dict.fromkeys(read) if self._lane.extent > 1 else ():
            # A bias that differs for each query and key is turned, to run along the lanes.
            if load != found.product and variables(load) >= {KEY, *self._at_query}:
                own = substitute(load, self._at_query)
                staged[load] = self._add(f"bias{len(staged) - 1}", (self._key,), own)
        score = substitute(rewrite(found.score, staged.get), self._at_query)
        return self._add("score", (self._key,), score)

    def _is_needed(self) -> Value | None:
        """Whether a block lies within those that have a key which the group may see."""
        bias = substitute(self._found.bias, self._at_query)
        if KEY not in variables(bias) or self._block.size == 1:
            return None
        used, blocks = variables(bias), replace(self._block, name="r0")
        outer = [axis for axis in (*self._heads, self._group) if axis.name in used]
        lanes = [self._lane] * (LANE in used)
        axes = (*outer, *lanes, self._block)
        reach = self._define("reach", axes, self._each(bias), Op.MAX, self._term)
        furthest = substitute(reach, {BLOCK: blocks.index})
        furthest = self._define("furthest", (*outer, *lanes), furthest, Op.MAX, blocks)
        is_barred = call(Op.LT, reach, call(Op.SUB, furthest, _real(_BARRED)))
        seen = substitute(call(Op.SELECT, is_barred, _real(0), _real(1)), {LANE: variable("r0")})
        over = replace(self._lane, name="r0") if lanes else None
        needed = self._define("needed", (*outer, self._block), seen, Op.MAX, over)
        # Only the first and the last are kept, which takes no memory for each block.
        side = Axis("side", 2, "side")
        ends = (FromIndex(self._block.index * way, DType.INT32) for way in (1, -1))
        place = call(Op.SELECT, Holds(side.index - 1), *ends)
        term = call(Op.SELECT, call(Op.LT, _real(0), needed), place, identity(Op.MAX, DType.INT32))
        end = self._define(
            "ends", (*outer, side), substitute(term, {BLOCK: blocks.index}), Op.MAX, blocks
        )
        return all_of([substitute(call(Op.LE, place, end), {side.name: ZERO + n}) for n in (0, 1)])

    def _each(self, value: Value) -> Value:
        return substitute(value, self._in_block)

    def _add(
        self,
        role: str,
        axes: Sequence[Axis],
        body: Value,
        combine: Op | None = None,
        over: Axis | None = None,
    ) -> Value:
        every = (*self._heads, self._group, *axes, self._lane)
        return self._define(role, every, body, combine, over)

    def _define(
        self,
        role: str,
        axes: Sequence[Axis],
        body: Value,
        combine: Op | None,
        over: Axis | None,
        kind: str = "",
    ) -> Value:
        label, reduced = f"{kind or self._kind}_{role}", (over,) if over else ()
        name = f"{self._name}_{label}"
        self.added.append(
            Statement(name, tuple(axes), body, combine if over else None, reduced, label)
        )
        return self.added[-1].element()


def _real(number: float) -> Const:
    return Const(float(number), _REAL)


def _at(value: Value, column: int) -> Value:
    return substitute(value, {COLUMN: ZERO + column})


def _without_unread(program: Program) -> Program:
    sources = {own.name: own.sources for own in program.statements}
    read = set(sources_first(program.outputs, lambda name: sources.get(name, ())))
    return replace(program, statements=tuple(s for s in program.statements if s.name in read))
