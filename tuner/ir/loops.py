"""Loop IR: statements over flat buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from itertools import groupby

from tuner.base.dtypes import DType
from tuner.base.immutable import immutable
from tuner.ir import value as values
from tuner.ir.index import Index
from tuner.ir.sizes import Size
from tuner.ir.value import Local, Op, Value


@immutable
class Parallel:
    dynamic: bool = False
    """Threads balance its iterations in smaller parts."""


@immutable
class Unroll:
    factor: int


@immutable
class Vectorize:
    lanes: int
    count: int
    """Vectors per iteration. In a reduction each has its own accumulator."""


@immutable
class Threads:
    """On a GPU, `count` threads of a block take a loop's iterations in turn."""

    count: int
    reduces: bool = False


@immutable
class DoubleBuffer:
    """On a GPU, each iteration fetches what the next one stages while it computes."""


LoopMark = Parallel | Unroll | Vectorize | Threads | DoubleBuffer


class Scope(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    PREPARED = "prepared"
    """Computed from constants once, when the module is created."""
    SHARED = "shared"
    THREAD = "thread"
    REGISTER = "register"
    """Small enough for the stack, and kept in variables where the accesses allow."""
    BLOCK = "block"
    """What the threads of one GPU block share."""
    HALVED = "halved"
    """The same, in two halves that a loop's iterations use in turn."""


@immutable
class Buffer:
    name: str
    dtype: DType
    size: Size
    scope: Scope
    is_regrouped: bool = False
    """Its memory holds smaller elements, and is aligned only as those."""

    @property
    def bytes(self) -> Size:
        return self.size * self.dtype.size


@immutable
class For:
    """Counts from zero while below `extent` and below every limit.

    Over a free size, the extent is `ENDLESS` and the limits alone end it.
    """

    var: str
    extent: int
    limits: tuple[Index, ...]
    body: Stmt
    mark: LoopMark | None = None


@immutable
class Block:
    body: tuple[Stmt, ...] = ()


@immutable
class If:
    condition: Value
    then: Stmt
    otherwise: Stmt = Block()


@immutable
class Allocate:
    buffer: Buffer
    body: Stmt


@immutable
class Store:
    """Writes a scalar, or the first `active` lanes of a vector, `stride` apart."""

    tensor: str
    offset: Index
    value: Value
    combine: Op | None = None
    stride: Size = 1
    active: int = 1
    left: tuple[Index, ...] = ()
    """As in `VectorLoad`."""

    def of(self, offset: Index, value: Value) -> Store:
        return Store(self.tensor, offset, value, self.combine, self.stride, self.active, self.left)


@immutable
class Declare:
    """Brings variables into being for `body`."""

    names: tuple[Local, ...]
    body: Stmt


@immutable
class Let:
    """Names an index for `body`. Only the last passes make these: no other reasons about them."""

    name: str
    index: Index
    body: Stmt


@immutable
class Assign:
    target: Local
    value: Value


@immutable
class Transpose:
    """Defines `name` as a square block of vectors: `rows`, padded with zeros, transposed."""

    name: str
    rows: tuple[Value, ...]


@immutable
class Interleave:
    """Writes the first lane of each channel, then the second, up to `active`."""

    tensor: str
    offset: Index
    channels: tuple[Value, ...]
    active: int


@immutable
class GatherPair:
    """Assigns a gather to `first`, and to `second` the same gather one position further."""

    first: Local
    second: Local
    value: Value


@immutable
class SumTile:
    """Fills `tensor` by an intrinsic, from `steps` blocks of two panels. Each read starts one."""

    intrinsic: str
    tensor: str
    dtype: DType
    panels: tuple[Value, ...]
    steps: int


@immutable
class Prefetch:
    """A hint, which may point beyond its tensor."""

    tensor: str
    offset: Index


@immutable
class EachThread:
    """What differs among a block's threads. All of them take the same path between these."""

    body: Stmt


@immutable
class Barrier:
    """Waits for a block's threads, and for their writes to its memory."""

    global_memory: bool
    """Also for their writes to the stage's result."""


@immutable
class CombineLanes:
    """Gives each of `lanes` neighbouring threads of a warp the combination of their variables."""

    variable: Local
    combine: Op
    lanes: int


@immutable
class SumFragments:
    """Adds to a warp's tile of sums by an intrinsic. Each lane holds some, and gives some words."""

    intrinsic: str
    sums: tuple[Local, ...]
    words: tuple[Local, ...]


_GpuStmt = EachThread | Barrier | CombineLanes | SumFragments
_CpuStmt = Transpose | Interleave | GatherPair | SumTile | Prefetch
Stmt = For | Block | If | Allocate | Store | Declare | Let | Assign | _CpuStmt | _GpuStmt
NOTHING = Block()


@immutable
class Stage:
    """One outermost loop nest. All threads finish it before any reads what it wrote."""

    statement: str
    writes: Buffer
    reads: tuple[Buffer, ...]
    body: Stmt
    also_writes: tuple[Buffer, ...] = ()
    """Outputs of the same shape, computed piece by piece inside its loops."""

    @property
    def parallel(self) -> bool:
        return isinstance(self.body, For) and isinstance(self.body.mark, Parallel)


@immutable
class Kernel:
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    stages: tuple[Stage, ...]
    symbols: tuple[str, ...] = ()
    """The free sizes whose values it is passed, in order."""


def block(statements: Iterable[Stmt]) -> Stmt:
    flat: list[Stmt] = []
    for statement in statements:
        flat.extend(statement.body if isinstance(statement, Block) else (statement,))
    return flat[0] if len(flat) == 1 else Block(tuple(flat))


def map_children(statement: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    match statement:
        case Store() | Assign():
            pass
        case Block(body):
            return block(map(change, body))
        case If(condition, then, otherwise):
            return If(condition, change(then), change(otherwise))
        case For(var, extent, limits, body, mark):
            return For(var, extent, limits, change(body), mark)
        case Allocate() | Declare() | Let() | EachThread():
            return replace(statement, body=change(statement.body))
    return statement


def map_runs(
    statement: Stmt,
    change: Callable[[list[Assign]], Stmt],
    belongs: Callable[[Assign], bool] = lambda _: True,
) -> Stmt:
    """Replaces each run of consecutive assignments that belong, in blocks at any depth."""

    def visit(inner: Stmt) -> Stmt:
        return map_runs(inner, change, belongs)

    if not isinstance(statement, Block):
        return map_children(statement, visit)
    result: list[Stmt] = []
    for is_run, group in groupby(statement.body, lambda s: isinstance(s, Assign) and belongs(s)):
        run = list(group)
        result += [change([s for s in run if isinstance(s, Assign)])] if is_run else map(visit, run)
    return block(result)


def children(statement: Stmt) -> tuple[Stmt, ...]:
    match statement:
        case Store() | Assign():
            pass
        case Block(body):
            return body
        case If(_, then, otherwise):
            return then, otherwise
        case For() | Allocate() | Declare() | Let() | EachThread():
            return (statement.body,)
    return ()


def walk(statement: Stmt) -> Iterator[Stmt]:
    """Every statement, parents first, in program order."""
    stack = [statement]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(children(node)))


def own_values(statement: Stmt) -> tuple[Value, ...]:
    match statement:
        case Store() | Assign() | GatherPair():
            return (statement.value,)
        case If(condition):
            return (condition,)
        case Transpose(_, rows) | Interleave(_, _, rows) | SumTile(panels=rows):
            return rows
    return ()


def value_nodes(statement: Stmt) -> Iterator[Value]:
    for inner in walk(statement):
        for value in own_values(inner):
            yield from values.walk(value)


def map_own_values(statement: Stmt, change: Callable[[Value], Value]) -> Stmt:
    match statement:
        case Store():
            return statement.of(statement.offset, change(statement.value))
        case Assign(target, value):
            return Assign(target, change(value))
        case GatherPair():
            return replace(statement, value=change(statement.value))
        case If(condition):
            return replace(statement, condition=change(condition))
        case Transpose(name, rows):
            return Transpose(name, tuple(map(change, rows)))
        case Interleave(channels=channels):
            return replace(statement, channels=tuple(map(change, channels)))
        case SumTile(panels=panels):
            return replace(statement, panels=tuple(map(change, panels)))
    return statement


def substitute(statement: Stmt, indices: Mapping[str, Index]) -> Stmt:
    if isinstance(statement, Store):
        offset = statement.offset.substitute(indices)
        value = values.substitute(statement.value, indices)
        if not statement.left:
            return statement.of(offset, value)
        left = tuple(length.substitute(indices) for length in statement.left)
        return replace(statement, offset=offset, value=value, left=left)
    if isinstance(statement, Prefetch):
        return replace(statement, offset=statement.offset.substitute(indices))
    if isinstance(statement, For):
        limits = tuple(limit.substitute(indices) for limit in statement.limits)
        statement = replace(statement, limits=limits)
    statement = map_own_values(statement, lambda value: values.substitute(value, indices))
    return map_children(statement, lambda child: substitute(child, indices))
