"""Value expressions. Tensor expressions use the scalar nodes; loop IR adds the vector ones.

Arithmetic is IEEE 754, and `min` and `max` propagate NaN, as in NumPy. A schedule may
reassociate a reduction and fuse a multiply with an add; nothing else changes a result.
Integers wrap around. Their `div` rounds toward zero, and their `div` and `mod` by zero give zero.
A negative `pow` rounds toward zero too.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from tuner.base.dtypes import DType
from tuner.base.immutable import immutable
from tuner.ir.bounds import negated
from tuner.ir.index import Index, constant
from tuner.ir.sizes import Size


class Op(StrEnum):
    """The values are part of the task format."""

    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"
    FLOOR_DIV = "floor_div"
    MOD = "mod"
    POW = "pow"
    NEG = "neg"
    MIN = "min"
    MAX = "max"
    ABS = "abs"
    SQRT = "sqrt"
    FLOOR = "floor"
    CEIL = "ceil"
    EXP = "exp"
    LOG = "log"
    SIN = "sin"
    COS = "cos"
    ATAN = "atan"
    TANH = "tanh"
    ERF = "erf"
    SIGMOID = "sigmoid"
    GELU = "gelu"
    SILU = "silu"
    MISH = "mish"
    LT = "lt"
    LE = "le"
    EQ = "eq"
    NE = "ne"
    AND = "and"
    OR = "or"
    NOT = "not"
    SELECT = "select"
    CAST = "cast"
    RINT = "rint"
    GATE = "gate"
    """Its first argument, or zero where its second is. Unlike `select`, it always reads both."""
    BIT_AND = "bit_and"
    BIT_XOR = "bit_xor"
    DOT_I16 = "dot_i16"
    DOT_I8 = "dot_i8"
    DOT_U8_I8 = "dot_u8_i8"
    DOT_U8_I7 = "dot_u8_i7"
    """As `dot_u8_i8`, for signed bytes from -64 to 63. Two such products fit 16 bits."""
    DOT_BF16 = "dot_bf16"
    """An instruction for it may take subnormal factors, products and sums as zero."""
    DOT_F16 = "dot_f16"
    DOT_HALVES = "dot_halves"
    """As `dot_u8_i8`, but each half of the word gets its own two products, which must fit."""
    ADD_HALVES = "add_halves"
    WORD = "word"
    """Of four bytes or two floats of 16 bits, the lowest first."""


class Parts(NamedTuple):
    """What each of two int32 words holds, the lowest first."""

    first: DType
    second: DType

    @property
    def terms(self) -> int:
        return DType.INT32.size // self.first.size


DOTS = {
    Op.DOT_I16: Parts(DType.INT16, DType.INT16),
    Op.DOT_I8: Parts(DType.INT8, DType.INT8),
    Op.DOT_U8_I8: Parts(DType.UINT8, DType.INT8),
    Op.DOT_U8_I7: Parts(DType.UINT8, DType.INT8),
    Op.DOT_BF16: Parts(DType.BFLOAT16, DType.BFLOAT16),
    Op.DOT_F16: Parts(DType.FLOAT16, DType.FLOAT16),
}
"""Sums of the products of two words' parts, in the parts' wide type."""
COMPARISONS = frozenset({Op.LT, Op.LE, Op.EQ, Op.NE})
WORD_OPS = frozenset({*DOTS, Op.DOT_HALVES, Op.ADD_HALVES, Op.WORD})
"""Only steps make them."""
UNROUNDED = frozenset(
    {Op.SELECT, Op.GATE, Op.NEG, Op.ABS, Op.MIN, Op.MAX, Op.FLOOR, Op.CEIL, Op.RINT}
)
"""Their results are exact."""
LAZY_OPS = frozenset({Op.SELECT, Op.AND, Op.OR})
"""Their first argument decides whether the others are read at all."""


@immutable
class Const:
    value: float
    dtype: DType


@immutable
class Load:
    tensor: str
    subscripts: tuple[Index, ...]
    dtype: DType
    guarded: bool = False
    """Set by lowering where only an enclosing condition keeps the access in bounds."""


@immutable
class Take:
    """Reads an input at a position that is data: `args[0]`, along `dimension`.

    A negative position counts from the end. One beyond `extent` reads the first and fails the run.
    """

    tensor: str
    subscripts: tuple[Index, ...]
    """Zero along `dimension`."""
    dimension: int
    extent: Size
    args: tuple[Value]
    dtype: DType
    stride: Size = 1
    """Set by lowering, like the rest: how many elements apart two positions are."""
    guarded: bool = False
    active: int = 1
    lanes: int = 1
    word_bytes: int = 0
    """For a gather from a table of bytes: how many neighbouring ones each lane's int32 holds."""
    is_in_range: bool = False
    """Whether its position comes from a `Position`, and so needs no check."""

    @property
    def is_gather(self) -> bool:
        """Whether each lane has a position of its own."""
        return lanes_of(self.args[0]) > 1


@immutable
class Position:
    """From the axis's start, and checked as a `Take` checks its own. Only lowering makes it."""

    args: tuple[Value]
    extent: Size
    dtype: DType = DType.INT64


@immutable
class Pick:
    """The position, below `extent`, of the candidate with some rank; -1 if there are too few.

    `args` are the rank, and then for `CANDIDATE`: its key, whether it is eligible, and whether it
    conflicts with the pick at `EARLIER`, which rules it out. NaN is the greatest key, and of equal
    ones the first wins. It is always a statement's whole body.
    """

    count: Size
    extent: Size
    descending: bool
    args: tuple[Value, ...]
    dtype: DType
    block: int = 1
    """Set by lowering: how many candidates are screened at a time."""


@immutable
class Holds:
    """The condition `index >= 0`."""

    index: Index
    dtype: DType = DType.BOOL


@immutable
class FromIndex:
    index: Index
    dtype: DType


@immutable
class Call:
    op: Op
    args: tuple[Value, ...]
    dtype: DType
    lanes: int = 1


@immutable
class Local:
    """A C variable, or with `element` one row of a transposed block."""

    name: str
    dtype: DType
    lanes: int = 1
    element: int | None = None


@immutable
class VectorLoad:
    """Reads `active` elements, `stride` apart. The lanes beyond them are zero."""

    tensor: str
    offset: Index
    stride: Size
    active: int
    dtype: DType
    lanes: int
    skipped: int | None = None
    """Across a border, where the zeros are padding: how many of the first lanes are zero too."""
    left: tuple[Index, ...] = ()
    """Near the end of a loop whose length is not fixed: each limits the lanes that are read."""


@immutable
class Broadcast:
    args: tuple[Value]
    dtype: DType
    lanes: int


@immutable
class Pack:
    """A vector from one scalar a lane. The lanes beyond them are zero."""

    args: tuple[Value, ...]
    dtype: DType
    lanes: int


@immutable
class Horizontal:
    """A vector's lanes combined into one scalar."""

    op: Op
    args: tuple[Value]
    dtype: DType


Read = Load | Take
_OfLoops = Position | Local | VectorLoad | Broadcast | Pack | Horizontal
Value = Const | Read | Pick | Holds | FromIndex | Call | _OfLoops
_PARENTS = (Call, Take, Position, Pick, Broadcast, Pack, Horizontal)
_VECTORS = (Call, Take, Local, VectorLoad, Broadcast, Pack)

TRUE = Const(1.0, DType.BOOL)
FALSE = Const(0.0, DType.BOOL)
CANDIDATE = Local("tt_candidate", DType.INT64)
EARLIER = Local("tt_earlier", DType.INT64)


def lanes_of(value: Value) -> int:
    return value.lanes if isinstance(value, _VECTORS) else 1


def identity(combine: Op, dtype: DType) -> Const:
    """What a reduction starts from."""
    least, greatest = dtype.extremes
    starts = {Op.ADD: 0.0, Op.ADD_HALVES: 0.0, Op.MUL: 1.0, Op.MAX: least, Op.MIN: greatest}
    return Const(starts[combine], dtype)


def size_value(size: Size, dtype: DType) -> Value:
    return Const(size, dtype) if isinstance(size, int) else FromIndex(constant(size), dtype)


def call(op: Op, *args: Value) -> Call:
    """Applies an operator whose result type follows from its arguments."""
    dtype = DType.BOOL if op in COMPARISONS else args[-1].dtype
    return Call(op, args, DOTS[op].first.wide if op in DOTS else dtype, lanes_of(args[-1]))


def is_dot(value: Value) -> bool:
    return isinstance(value, Call) and value.op in DOTS


def is_number(value: Value) -> bool:
    """Whether it is a constant other than NaN, as ReLU's zero is."""
    scalar = value.args[0] if isinstance(value, Broadcast) else value
    return isinstance(scalar, Const) and not math.isnan(scalar.value)


def cast(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else Call(Op.CAST, (value,), dtype, lanes_of(value))


def broadcast(value: Value, lanes: int) -> Value:
    return value if lanes_of(value) == lanes else Broadcast((value,), value.dtype, lanes)


def all_of(conditions: list[Value]) -> Value:
    result: Value = conditions[0] if conditions else TRUE
    for condition in conditions[1:]:
        result = call(Op.AND, result, condition)
    return result


def children(value: Value) -> tuple[Value, ...]:
    return value.args if isinstance(value, _PARENTS) else ()


def walk(value: Value) -> Iterator[Value]:
    """Every node, parents first, left to right."""
    stack = [value]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, _PARENTS):
            stack += node.args[::-1]


def certain_nodes(value: Value) -> Iterator[Value]:
    """The nodes that are evaluated whatever a scalar condition says."""
    yield value
    is_branch = isinstance(value, Call) and value.op in LAZY_OPS and lanes_of(value.args[0]) == 1
    for child in children(value)[: 1 if is_branch else None]:
        yield from certain_nodes(child)


def loads(value: Value) -> list[Load]:
    return [node for node in walk(value) if isinstance(node, Load)]


def reads(value: Value) -> list[Read]:
    return [node for node in walk(value) if isinstance(node, Read)]


def rewrite(value: Value, rule: Callable[[Value], Value | None]) -> Value:
    """Replaces each outermost node for which `rule` returns one."""
    if (new := rule(value)) is not None:
        return new
    if isinstance(value, Call):
        args = tuple([rewrite(arg, rule) for arg in value.args])
        is_same = all(map(operator.is_, args, value.args))
        return value if is_same else Call(value.op, args, value.dtype, value.lanes)
    if not isinstance(value, _PARENTS):
        return value
    if isinstance(value, Broadcast):
        return Broadcast((rewrite(value.args[0], rule),), value.dtype, value.lanes)
    if isinstance(value, Pack | Pick):
        return replace(value, args=tuple(rewrite(arg, rule) for arg in value.args))
    return replace(value, args=(rewrite(value.args[0], rule),))


def map_reads(value: Value, change: Callable[[Read], Value]) -> Value:
    """Replaces every read, those that give a position first."""

    def rule(node: Value) -> Value | None:
        if isinstance(node, Take):
            return change(replace(node, args=(rewrite(node.args[0], rule),)))
        return change(node) if isinstance(node, Load) else None

    return rewrite(value, rule)


def map_indices(value: Value, change: Callable[[Index], Index]) -> Value:
    return rewrite(value, lambda node: with_indices(node, change))


def with_indices(node: Value, change: Callable[[Index], Index]) -> Value | None:
    """None for a node that has none of its own."""
    match node:
        case Call():
            return None
        case Load():
            return Load(node.tensor, tuple(map(change, node.subscripts)), node.dtype, node.guarded)
        case Holds() | FromIndex():
            return type(node)(change(node.index), node.dtype)
        case VectorLoad():
            return replace(node, offset=change(node.offset), left=tuple(map(change, node.left)))
        case Take(_, subscripts, args=(position,)):
            moved = tuple(map(change, subscripts))
            return replace(node, subscripts=moved, args=(map_indices(position, change),))
    return None


def substitute(value: Value, values: Mapping[str, Index]) -> Value:
    return map_indices(value, lambda index: index.substitute(values))


def own_indices(node: Value) -> tuple[Index, ...]:
    if isinstance(node, (Load, Take)):
        return node.subscripts
    if isinstance(node, VectorLoad):
        return node.offset, *node.left
    return (node.index,) if isinstance(node, (Holds, FromIndex)) else ()


def indices(value: Value) -> Iterator[Index]:
    for node in walk(value):
        yield from own_indices(node)


def variables(value: Value) -> set[str]:
    return {name for index in indices(value) for name in index.variables()}


def depends_on(value: Value, variable: str) -> bool:
    if isinstance(value, _PARENTS):
        for arg in value.args:
            if depends_on(arg, variable):
                return True
    return any(variable in index.variables() for index in own_indices(value))


def implied(condition: Value, outcome: bool = True) -> list[Index]:
    """Indices that are non-negative whenever the condition has the given outcome."""
    match condition:
        case Holds(index):
            return [index if outcome else negated(index)]
        case Call(Op.NOT, (inner,)):
            return implied(inner, not outcome)
        case Call(Op.AND | Op.OR as op, args) if outcome == (op == Op.AND):
            return [fact for arg in args for fact in implied(arg, outcome)]
    return []


def reached_when(lazy: Call) -> tuple[bool, ...]:
    """For each argument after the first, the first's outcome under which it is read."""
    return (True, False) if lazy.op == Op.SELECT else (lazy.op == Op.AND,)
