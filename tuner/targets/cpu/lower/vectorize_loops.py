"""Turns marked loops into vector statements, and every `combine` into a read and a write.

Lanes past the end of a loop hold unspecified values and never touch memory. Integers of 64 bits
are computed a lane at a time.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tuner.base.dtypes import DType
from tuner.base.immutable import immutable
from tuner.ir import loops
from tuner.ir import value as values
from tuner.ir.bounds import Facts
from tuner.ir.index import Index, constant, variable
from tuner.ir.loops import Assign, Block, Declare, For, If, Prefetch, Stmt, Store, Unroll, Vectorize
from tuner.ir.simplify import simplify_value
from tuner.ir.size_bounds import is_endless, lowest
from tuner.ir.sizes import Size, ceil_div
from tuner.ir.value import (
    FALSE,
    LAZY_OPS,
    TRUE,
    Call,
    Const,
    FromIndex,
    Holds,
    Horizontal,
    Load,
    Local,
    Op,
    Pack,
    Read,
    Take,
    Value,
    VectorLoad,
    all_of,
    broadcast,
    call,
    identity,
)

_GATHERED = (DType.FLOAT32, DType.INT32, DType.UINT8)
_MOST_UNROLLED = 8
_FIRST, _ONE = Const(0, DType.INT32), Const(1, DType.INT32)


@immutable
class _Vector:
    """`active` consecutive iterations of a loop, from `start`; or fewer, if fewer are `left`."""

    var: str
    start: Index
    active: int
    lanes: int
    left: tuple[Index, ...] = ()

    def lane(self, lane: int) -> dict[str, Index]:
        return {self.var: self.start + lane}

    def where_active(self, value: Value, otherwise: Value) -> Value:
        tests: list[Value] = []
        if self.active < self.lanes:
            tests.append(Pack((TRUE,) * self.active, DType.BOOL, self.lanes))
        numbers = Pack(
            tuple(Const(n, DType.INT32) for n in range(self.lanes)), DType.INT32, self.lanes
        )
        for length in self.left:
            tests.append(
                call(Op.LT, numbers, broadcast(FromIndex(length, DType.INT32), self.lanes))
            )
        return call(Op.SELECT, all_of(tests), value, otherwise) if tests else value

    def scalar(self, value: Value, lane: int) -> Value:
        own = values.substitute(value, self.lane(lane))
        if not (self.left and values.reads(own)):
            return own
        is_active = all_of([Holds(length - lane - 1) for length in self.left])
        return call(Op.SELECT, is_active, own, Const(0, own.dtype))


def vectorize_loops(body: Stmt) -> Stmt:
    return _expand_combines(_visit(body))


def _visit(statement: Stmt) -> Stmt:
    if not isinstance(statement, For) or not isinstance(statement.mark, Vectorize):
        return loops.map_children(statement, _visit)
    stores = (inner for inner in loops.walk(statement.body) if isinstance(inner, Store))
    if _has_divergent_control(statement) or not all(_fits(s.value) for s in stores):
        return replace(statement, mark=None)
    return _vectorize(statement, statement.mark)


def _has_divergent_control(loop: For) -> bool:
    for inner in loops.walk(loop.body):
        match inner:
            case If(condition) if loop.var in values.variables(condition):
                return True
            case For(limits=limits) if any(loop.var in limit.variables() for limit in limits):
                return True
    stores = [inner for inner in loops.walk(loop.body) if isinstance(inner, Store)]
    strides = [store.offset.pitch(loop.var) for store in stores]
    # Accumulators are finished after the loop, where inner variables and guards are gone.
    straight = all(isinstance(s, Store | Prefetch | Block) for s in loops.walk(loop.body))
    reduces = straight and all(store.combine for store in stores)
    return None in strides or (0 in strides and not (reduces and not any(strides)))


def _vectorize(loop: For, mark: Vectorize) -> Stmt:
    stores = [inner for inner in loops.walk(loop.body) if isinstance(inner, Store)]
    reduced = {store.offset: store for store in stores if store.offset.stride(loop.var) == 0}
    count = min(mark.count, ceil_div(loop.extent, mark.lanes))
    sums = [
        {
            offset: Local(f"{store.tensor}_A{row}_{turn}", store.value.dtype, mark.lanes)
            for row, (offset, store) in enumerate(reduced.items())
        }
        for turn in range(count)
    ]
    body = (_limited if loop.limits else _fixed)(loop, mark.lanes, sums)
    starts, ends = [], []
    for offset, store in reduced.items():
        assert store.combine
        partials = [turn[offset] for turn in sums]
        initial = broadcast(identity(store.combine, store.value.dtype), mark.lanes)
        starts += [Assign(partial, initial) for partial in partials]
        total = Horizontal(store.combine, (_fold(store.combine, [*partials]),), store.value.dtype)
        ends.append(replace(store, value=total))
    if not reduced:
        return body
    return Declare(tuple(start.target for start in starts), loops.block([*starts, body, *ends]))


def _fixed(loop: For, lanes: int, sums: list[dict[Index, Local]]) -> Stmt:
    def vectors(start: Index, length: int) -> list[Stmt]:
        pieces = (
            _Vector(loop.var, start + at, min(lanes, length - at), lanes)
            for at in range(0, length, lanes)
        )
        return [_statement(loop.body, piece, sums[n % len(sums)]) for n, piece in enumerate(pieces)]

    stride = lanes * len(sums)
    rounds = loop.extent // stride
    if rounds < 2:
        return loops.block(vectors(constant(0), loop.extent))
    # A short sum's loop costs as much as its terms.
    mark = Unroll(rounds) if sums[0] and rounds * len(sums) <= _MOST_UNROLLED else None
    main = For(
        loop.var, rounds, (), loops.block(vectors(variable(loop.var) * stride, stride)), mark
    )
    return loops.block([main, *vectors(constant(rounds * stride), loop.extent % stride)])


def _limited(loop: For, lanes: int, sums: list[dict[Index, Local]]) -> Stmt:
    """The length is known only at run time, so the last vectors are masked."""

    def vector(start: Index, active: int, ends: Sequence[Index], turn: int) -> Stmt:
        left = tuple(end - start for end in ends)
        return _statement(loop.body, _Vector(loop.var, start, active, lanes, left), sums[turn])

    def counts(lengths: Iterable[Index], step: int) -> tuple[Index, ...]:
        return tuple((length + step - 1) // step for length in lengths)

    stride, steps = lanes * len(sums), list(enumerate(range(0, lanes * len(sums), lanes)))
    if loop.extent <= stride:
        return loops.block(
            vector(constant(at), min(lanes, loop.extent - at), loop.limits, turn)
            for turn, at in steps
        )
    is_cut = loop.extent % stride and not is_endless(loop.extent)
    ends, start = (
        [*[constant(loop.extent)] * bool(is_cut), *loop.limits],
        variable(loop.var) * stride,
    )
    left, last = [end - start for end in ends], f"{loop.var}_L"
    whole = loops.block(vector(start + at, lanes, (), turn) for turn, at in steps)
    masked = vector(start + variable(last) * lanes, lanes, ends, 0)
    rest = For(last, len(sums), counts(left, lanes), masked)
    body = If(all_of([Holds(length - stride) for length in left]), whole, rest)
    return For(loop.var, ceil_div(loop.extent, stride), counts(loop.limits, stride), body)


def _statement(statement: Stmt, vector: _Vector, sums: Mapping[Index, Local]) -> Stmt:
    if isinstance(statement, Prefetch):
        return loops.substitute(statement, vector.lane(0))
    if not isinstance(statement, Store):
        return loops.map_children(statement, lambda child: _statement(child, vector, sums))
    value = broadcast(_value(statement.value, vector), vector.lanes)
    if stride := statement.offset.pitch(vector.var):
        offset = statement.offset.substitute(vector.lane(0))
        place = offset, value, statement.combine, stride, vector.active, vector.left
        return Store(statement.tensor, *place)
    assert statement.combine
    partial = sums[statement.offset]
    return Assign(partial, vector.where_active(call(statement.combine, partial, value), partial))


def _value(value: Value, vector: _Vector) -> Value:
    """The value across the lanes. It stays a scalar where all lanes agree."""
    if isinstance(value, Call) and value.op not in LAZY_OPS and _has_vector_form(value):
        args = [_value(arg, vector) for arg in value.args]
        if all(map(operator.is_, args, value.args)):
            return value
        spread = tuple([broadcast(arg, vector.lanes) for arg in args])
        return Call(value.op, spread, value.dtype, vector.lanes)
    if not values.depends_on(value, vector.var):
        return value
    match value:
        case _ if not _has_vector_form(value):
            pass
        case Take(args=(position,)) if _can_gather(value, vector):
            rest, further = _split_step(position, value.extent)
            at = broadcast(_value(rest, vector), vector.lanes)
            at = vector.where_active(at, broadcast(_FIRST, vector.lanes))
            at = call(Op.ADD, at, broadcast(_ONE, vector.lanes)) if further else at
            return replace(value, args=(at,), active=vector.active, lanes=vector.lanes)
        case Take(_, (offset,), args=(position,)) if offset.stride(vector.var) == 1:
            if vector.var not in values.variables(position) and not vector.left:
                start = (offset.substitute(vector.lane(0)),)
                return replace(value, subscripts=start, active=vector.active, lanes=vector.lanes)
        case Load(tensor, (offset,), dtype) if pitch := offset.pitch(vector.var):
            first, active = offset.substitute(vector.lane(0)), vector.active
            return VectorLoad(tensor, first, pitch, active, dtype, vector.lanes, left=vector.left)
        case FromIndex(index, DType.INT32) if stride := index.stride(vector.var):
            base = broadcast(FromIndex(index.substitute(vector.lane(0)), value.dtype), vector.lanes)
            if value.dtype.holds(stride * vector.lanes):
                steps = tuple(Const(stride * lane, value.dtype) for lane in range(vector.lanes))
                return call(Op.ADD, base, Pack(steps, value.dtype, vector.lanes))
        case Holds(index) if index.stride(vector.var) in (1, -1):
            if not (first := index.substitute(vector.lane(0))).is_const:
                return _holds_by_lane(first, index.stride(vector.var) or 0, vector.lanes)
        case Call(op, (condition, *branches)):
            if vector.var not in values.variables(condition):
                sides = {Op.AND: [*branches, FALSE], Op.OR: [TRUE, *branches]}.get(op, branches)
                return call(Op.SELECT, condition, *_vectors(sides, vector))
            if op == Op.SELECT and (padded := _across_border(value, vector)):
                return padded
            # A blend reads both sides, which is safe unless a guard keeps one in bounds.
            if all(_can_blend(read, vector) for side in branches for read in values.reads(side)):
                pairs = zip(branches, values.reached_when(value), strict=True)
                sides = [_taking_only_if(condition, outcome, side) for side, outcome in pairs]
                return Call(op, _vectors([condition, *sides], vector), value.dtype, vector.lanes)
    scalars = (vector.scalar(value, lane) for lane in range(vector.active))
    return Pack(tuple(scalars), value.dtype, vector.lanes)


def _holds_by_lane(first: Index, stride: int, lanes: int) -> Value:
    """Beyond the number of lanes the first one's index decides all, so 32 bits hold it."""
    above = call(Op.MAX, FromIndex(first, DType.INT64), Const(-lanes, DType.INT64))
    near = values.cast(call(Op.MIN, above, Const(lanes, DType.INT64)), DType.INT32)
    steps = tuple(Const(-stride * lane, DType.INT32) for lane in range(lanes))
    return call(Op.LE, Pack(steps, DType.INT32, lanes), broadcast(near, lanes))


def _can_gather(take: Take, vector: _Vector) -> bool:
    """Only its position differs among the lanes, and an element fits in one."""
    (offset,), (position,) = take.subscripts, take.args
    return (
        take.dtype in _GATHERED
        and position.dtype == DType.INT32
        and vector.var in values.variables(position) - offset.variables()
    )


def _split_step(position: Value, extent: Size) -> tuple[Value, bool]:
    """A position without its last `+ 1`, which stays outermost so that neighbours are seen."""
    if lowest(extent) > 1 and isinstance(position, Call) and position.op == Op.ADD:
        if position.args[1] == _ONE:
            return position.args[0], True
        rest, further = _split_step(position.args[1], extent)
        return call(Op.ADD, position.args[0], rest), further
    return position, False


def _can_blend(read: Read, vector: _Vector) -> bool:
    return not read.guarded and (isinstance(read, Load) or _can_gather(read, vector))


def _taking_only_if(condition: Value, outcome: bool, side: Value) -> Value:
    """Where a blend discards a lane, its position may be out of range, so it takes the first."""

    def masked(read: Read) -> Value:
        if not isinstance(read, Take):
            return read
        rest, further = _split_step(read.args[0], read.extent)
        at = call(Op.SELECT, condition, *((rest, _FIRST) if outcome else (_FIRST, rest)))
        return replace(read, args=(call(Op.ADD, at, _ONE) if further else at,))

    return values.map_reads(side, masked)


def _across_border(select: Call, vector: _Vector) -> Value | None:
    """A masked load for `where(inside, load, fill)`, if it is known which lanes are inside."""
    condition, load, fill = select.args
    if not (isinstance(load, Load) and load.guarded and isinstance(fill, Const)):
        return None
    parts = _conjuncts(condition)
    moving = all_of([part for part in parts if vector.var in values.variables(part)])
    is_known = vector.start.is_const and values.variables(moving) == {vector.var}
    is_known = is_known and not vector.left
    if not is_known or values.reads(moving) or load.subscripts[0].stride(vector.var) != 1:
        return None
    each = (values.substitute(moving, vector.lane(lane)) for lane in range(vector.active))
    truths = tuple(simplify_value(truth, Facts()) for truth in each)
    inside = [lane for lane, truth in enumerate(truths) if truth == TRUE]
    filled = broadcast(fill, vector.lanes)
    if not set(truths) <= {TRUE, FALSE} or (inside and inside[-1] - inside[0] >= len(inside)):
        return None
    if not inside:
        return filled
    start = load.subscripts[0].substitute(vector.lane(0))
    read: Value = VectorLoad(
        load.tensor, start, 1, inside[-1] + 1, load.dtype, vector.lanes, inside[0]
    )
    if FALSE in truths and repr(fill.value) not in ("0", "0.0"):
        read = call(Op.SELECT, Pack(truths, DType.BOOL, vector.lanes), read, filled)
    steady = [part for part in parts if vector.var not in values.variables(part)]
    return call(Op.SELECT, all_of(steady), read, filled) if steady else read


def _conjuncts(condition: Value) -> list[Value]:
    if isinstance(condition, Call) and condition.op == Op.AND:
        return [part for side in condition.args for part in _conjuncts(side)]
    return [condition]


def _has_vector_form(value: Value) -> bool:
    return _fits(value) and (not isinstance(value, Call) or all(map(_fits, value.args)))


def _fits(value: Value) -> bool:
    return not value.dtype.is_integer or value.dtype.wide == DType.INT32


def _vectors(scalars: list[Value], vector: _Vector) -> tuple[Value, ...]:
    return tuple(broadcast(_value(scalar, vector), vector.lanes) for scalar in scalars)


def _fold(op: Op, operands: list[Value]) -> Value:
    half = len(operands) // 2
    return call(op, _fold(op, operands[:half]), _fold(op, operands[half:])) if half else operands[0]


def _expand_combines(statement: Stmt) -> Stmt:
    if not isinstance(statement, Store) or statement.combine is None:
        return loops.map_children(statement, _expand_combines)
    tensor, offset, value = statement.tensor, statement.offset, statement.value
    so_far: Value = Load(tensor, (offset,), value.dtype)
    if (lanes := values.lanes_of(value)) > 1:
        place = tensor, offset, statement.stride, statement.active
        so_far = VectorLoad(*place, value.dtype, lanes, left=statement.left)
    whole = call(statement.combine, so_far, value)
    return Store(tensor, offset, whole, None, statement.stride, statement.active, statement.left)
