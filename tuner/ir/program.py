"""Tensor expressions: a program is a list of statements, each defining one tensor.

Names are canonical (`in0`, `s1`, `a0`, `r0`), so that schedules do not depend on what a user
called things. Labels keep the user's words for everything that a person reads.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from tuner.base.dtypes import DType
from tuner.ir.bounds import Facts
from tuner.ir.guards import Bound, as_bound, guarded_term
from tuner.ir.index import ZERO, Index, constant, flatten, variable
from tuner.ir.simplify import simplify_index, simplify_value
from tuner.ir.sizes import Shape, Size, Symbol, Symbolic, product, shape_at, symbols_in, value_of
from tuner.ir.value import (
    Call,
    Const,
    FromIndex,
    Load,
    Op,
    Pick,
    Take,
    Value,
    children,
    indices,
    loads,
    reads,
    substitute,
    variables,
    walk,
)

_USUAL_BOUND = 3
"""How many terms are counted along an axis that data bounds."""


@dataclass(frozen=True)
class Axis:
    name: str
    size: Size
    label: str = field(default="", compare=False)
    bound: Index | None = None
    """A tighter end that depends on other axes: the short last block of a split reduction."""

    extent: int = field(init=False, compare=False, repr=False)
    """What rules and estimates take its size to be. Only a fixed size makes it one."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "extent", extent_of(self.size))

    def __eq__(self, other: object) -> bool:
        """Rules compare axes all the time, and most differ in their names."""
        if not isinstance(other, Axis) or self.name != other.name:
            return False
        return self.size == other.size and self.bound == other.bound

    def __hash__(self) -> int:
        return hash((self.name, self.size))

    @property
    def is_free(self) -> bool:
        return isinstance(self.size, Symbolic)

    @property
    def index(self) -> Index:
        return variable(self.name) if self.extent > 1 else ZERO


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    dtype: DType
    constant: bool = False
    label: str = field(default="", compare=False)
    is_regrouped: bool = False
    """Whether statements read its rows as int32 words. Only a schedule's step sets it."""

    @cached_property
    def as_read(self) -> Input:
        if not self.is_regrouped:
            return self
        words = self.shape[-1] // (DType.INT32.size // self.dtype.size)
        return replace(self, shape=(*self.shape[:-1], words), dtype=DType.INT32)

    @property
    def extents(self) -> tuple[int, ...]:
        return extents_of(self.shape)


@dataclass(frozen=True)
class Start:
    """What a reduction starts from, instead of its identity. Only a schedule's step gives one."""

    value: Value
    overwrites: bool
    """Whether each term that passes its guard replaces the element, in the order of the terms."""


@dataclass(frozen=True)
class Statement:
    """`name[axes] = body`, or with `combine`, the body reduced over `reduce_axes`."""

    name: str
    axes: tuple[Axis, ...]
    body: Value
    combine: Op | None = None
    reduce_axes: tuple[Axis, ...] = ()
    label: str = field(default="", compare=False)
    start: Start | None = None
    only_if: str = ""
    """Names a flag for each point of its first axis. Where that is false, nothing reads it."""

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in self.axes)

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The free sizes that it depends on."""
        sizes = [axis.size for axis in self.all_axes] + [take.extent for take in self.takes]
        sizes += [self.pick.extent] if self.pick else []
        return symbols_in([*sizes, *(size for i in indices(self.body) for size in i.sizes())])

    @property
    def dtype(self) -> DType:
        return self.body.dtype

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return self.axes + self.reduce_axes

    @property
    def iterations(self) -> int:
        return math.prod(axis.extent for axis in self.all_axes)

    @property
    def terms(self) -> int:
        """Of each element."""
        return math.prod(axis.extent for axis in self.reduce_axes)

    @cached_property
    def simplified(self) -> Statement:
        """Itself where nothing changes, so that a schedule's next step need not look again."""
        body = simplify_value(self.body, self.facts())
        return self if body == self.body else replace(self, body=body)

    def body_at(self, point: Iterable[Index]) -> Value:
        return substitute(self.body, dict(zip((a.name for a in self.axes), point, strict=True)))

    def element(self) -> Load:
        """The element that an instance of this statement defines."""
        return Load(self.name, tuple(axis.index for axis in self.axes), self.dtype)

    def reads(self, tensor: str) -> list[Load]:
        return [load for load in loads(self.body) if load.tensor == tensor]

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The tensors that it reads, in the order of their first reads."""
        found = [*reads(self.body), *(reads(self.start.value) if self.start else ())]
        names = [read.tensor for read in found] + [self.only_if] * bool(self.only_if)
        return tuple(dict.fromkeys(names))

    @cached_property
    def takes(self) -> tuple[Take, ...]:
        return tuple(node for node in walk(self.body) if isinstance(node, Take))

    @property
    def pick(self) -> Pick | None:
        """Its ranks run along the last axis, unless there is just one."""
        return self.body if isinstance(self.body, Pick) else None

    @cached_property
    def bounded_axes(self) -> dict[str, Bound]:
        """Where data says to which element a term goes, or how many terms an element has."""
        reduced, found = {axis.name for axis in self.reduce_axes}, {}
        for bound in filter(None, map(as_bound, guarded_term(self.combine, self.body)[0])):
            if (name := bound.index.as_variable()) and bound.bounds(name):
                is_scatter = bound.op == Op.EQ and bool(reduced & variables(bound.limit))
                if bound.op == Op.LT if name in reduced else is_scatter:
                    found[name] = bound
        return found

    @cached_property
    def work(self) -> int:
        """About how many terms or candidates it looks at."""
        if self.pick:
            count, extent = extents_of((self.pick.count, self.pick.extent))
            return self.iterations // count * extent
        most = {name: _usual_count(bound) for name, bound in self.bounded_axes.items()}
        terms = math.prod(min(a.extent, most.get(a.name, a.extent)) for a in self.all_axes)
        return max(terms, math.prod(self.extents))

    @property
    def stands_alone(self) -> bool:
        """Whether data steers its loops, so that it is a task of its own."""
        return bool(self.pick or self.bounded_axes)

    @cached_property
    def stored_sources(self) -> frozenset[str]:
        """The tensors that must be computed before its task begins.

        Those are its tables, and one in which it seeks an extreme's position: if that were
        computed twice, no element might equal the extreme.
        """
        names = set(self.sources) if self.stands_alone else {take.tensor for take in self.takes}
        match self.combine, self.body:
            case Op.MIN | Op.MAX, Call(Op.SELECT, (condition, FromIndex(), Const() | FromIndex())):
                equalities = (n for n in walk(condition) if isinstance(n, Call) and n.op == Op.EQ)
                names.update(load.tensor for test in equalities for load in loads(test.args[0]))
        return frozenset(names)

    def facts(self) -> Facts:
        facts = _facts_over(self.all_axes)
        # A pick without candidates reads nothing.
        is_free = self.pick and isinstance(self.pick.extent, Symbolic)
        return facts.assume(constant(self.pick.extent) - 1) if self.pick and is_free else facts

    def is_reshape_of(self, shape: Shape) -> bool:
        """Whether it copies a tensor of that shape, leaving each element at its offset."""
        if self.combine or not isinstance(self.body, Load):
            return False
        moved = flatten(self.body.subscripts, shape) - flatten(
            self.element().subscripts, self.shape
        )
        is_whole = product(shape) == product(self.shape)
        return is_whole and simplify_index(moved, self.facts()) == ZERO


Tensor = Input | Statement


def _usual_count(bound: Bound) -> int:
    """A limit that adds data to a number is taken to be near that number."""
    match bound:
        case Bound(op=Op.EQ):
            return 1
        case Bound(limit=Call(Op.ADD, (_, Const(number)))):
            return max(int(number), _USUAL_BOUND)
    return _USUAL_BOUND


@lru_cache(maxsize=4096)
def _facts_over(axes: tuple[Axis, ...]) -> Facts:
    facts = Facts()
    for axis in axes:
        facts = facts.over(axis.name, axis.size, [axis.bound] if axis.bound else [])
    return facts


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    statements: tuple[Statement, ...]
    """Each reads only inputs and earlier statements."""
    outputs: tuple[str, ...]
    may_use_winograd: bool = True

    def tensors(self) -> Iterator[Tensor]:
        yield from (tensor.as_read for tensor in self.inputs)
        yield from self.statements

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """Its free sizes, in the order in which its kernel is passed them."""
        of_inputs = symbols_in(size for tensor in self.inputs for size in tensor.shape)
        found = {*of_inputs, *(own for s in self.statements for own in s.symbols)}
        return tuple(sorted(found, key=lambda own: own.name))

    def tensor(self, name: str) -> Tensor:
        return self._tensors[name]

    def statement(self, name: str) -> Statement:
        if not isinstance(found := self._tensors[name], Statement):
            raise KeyError(name)
        return found

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.tensors()}

    def consumers(self, name: str) -> list[Statement]:
        return [statement for statement in self.statements if name in statement.sources]

    def replacing(self, name: str, *statements: Statement) -> Program:
        """The program with one statement replaced by any number of others."""
        groups = (statements if old.name == name else (old,) for old in self.statements)
        return replace(self, statements=tuple(new for group in groups for new in group))

    def derived_from(self, fixed: frozenset[str]) -> frozenset[str]:
        """The fixed inputs, and the intermediates that depend on nothing else."""
        known = set(fixed)
        for statement in self.statements:
            is_inner = statement.name not in self.outputs
            if known.issuperset(statement.sources) and is_inner and not statement.symbols:
                known.add(statement.name)
        return frozenset(known)

    @property
    def constant_inputs(self) -> frozenset[str]:
        return frozenset(tensor.name for tensor in self.inputs if tensor.constant)

    @property
    def tables(self) -> frozenset[str]:
        """The inputs that are read at positions given by data."""
        return frozenset(take.tensor for s in self.statements for take in s.takes)

    def index_limits(self, of_outputs: Mapping[str, int]) -> dict[str, int]:
        """For each integer input that gives positions, the length of its shortest fixed table."""
        limits = dict(of_outputs)

        def pass_on(value: Value, limit: int) -> None:
            for name, own in _position_limits(value, limit):
                limits[name] = min(limits.get(name, own), own)

        for statement in reversed(self.statements):
            for take in statement.takes:
                if isinstance(take.extent, int):
                    pass_on(take.args[0], take.extent)
            for axis in statement.all_axes:
                if not axis.is_free and (bound := statement.bounded_axes.get(axis.name)):
                    pass_on(bound.limit, axis.extent if bound.op == Op.EQ else 2 * _USUAL_BOUND)
            if statement.name in limits:
                pass_on(statement.body, limits.pop(statement.name))
        return limits


def _position_limits(value: Value, limit: int) -> Iterator[tuple[str, int]]:
    """For each tensor in a position, a limit under which the position stays under its own."""
    parts = [(child, limit) for child in children(value)]
    match value:
        case Load(name) | Take(name) if value.dtype.is_integer:
            yield name, max(limit, 1)
            return
        case Call(Op.LT, (coordinate, Const(end))) if end > 0:
            parts = [(coordinate, int(end))]
        case Call(Op.SELECT, (Call(Op.AND) as check, *_)) if any(_position_limits(check, limit)):
            parts = [(check, limit)]
        case Call(Op.SELECT | Op.AND | Op.NOT):
            pass
        case _ if not value.dtype.is_integer:
            return
        case Call(Op.ADD, (rest, Const(step))) if step > 0:
            parts = [(rest, limit - int(step))]
        case Call(Op.ADD, (Call(Op.MUL, (row, Const(length))), column)) if length > 0:
            parts = [(row, limit // int(length) - 1), (column, min(int(length), limit))]
        case Call(Op.ADD, terms):
            parts = [(term, limit // 2) for term in terms]
    for part, own in parts:
        yield from _position_limits(part, own)


def extent_of(size: Size) -> int:
    """As `Axis.extent`."""
    return max(value_of(size), 2) if isinstance(size, Symbolic) else size


def extents_of(shape: Shape) -> tuple[int, ...]:
    return tuple(map(extent_of, shape))


def exact_bytes(tensor: Tensor) -> Size:
    return product(tensor.shape) * tensor.dtype.size


def byte_size(tensor: Tensor) -> int:
    """With free sizes at their typical values."""
    return math.prod(shape_at(tensor.shape)) * tensor.dtype.size
