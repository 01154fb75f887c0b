"""Tensor expressions: a program is a list of statements, each defining one tensor.

Names are canonical (`in0`, `s1`, `a0`, `r0`), so that schedules do not depend on what a user
called things. Labels keep the user's words for everything that a person reads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from tuner.base.dtypes import DType
from tuner.ir.bounds import Facts
from tuner.ir.index import ZERO, Index, flatten, variable
from tuner.ir.simplify import simplify_index
from tuner.ir.value import (
    Call,
    Const,
    FromIndex,
    Load,
    Op,
    Take,
    Value,
    children,
    loads,
    reads,
    walk,
)


@dataclass(frozen=True)
class Axis:
    name: str
    extent: int
    label: str = field(default="", compare=False)
    bound: Index | None = None
    """A tighter end that depends on other axes: the short last block of a split reduction."""

    @property
    def index(self) -> Index:
        return variable(self.name) if self.extent > 1 else ZERO


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    dtype: DType
    constant: bool = False
    label: str = field(default="", compare=False)


@dataclass(frozen=True)
class Statement:
    """`name[axes] = body`, or with `combine`, the body reduced over `reduce_axes`."""

    name: str
    axes: tuple[Axis, ...]
    body: Value
    combine: Op | None = None
    reduce_axes: tuple[Axis, ...] = ()
    label: str = field(default="", compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def dtype(self) -> DType:
        return self.body.dtype

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return self.axes + self.reduce_axes

    @property
    def iterations(self) -> int:
        return math.prod(axis.extent for axis in self.all_axes)

    def element(self) -> Load:
        """The element that an instance of this statement defines."""
        return Load(self.name, tuple(axis.index for axis in self.axes), self.dtype)

    def reads(self, tensor: str) -> list[Load]:
        return [load for load in loads(self.body) if load.tensor == tensor]

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The tensors that it reads, in the order of their first reads."""
        return tuple(dict.fromkeys(read.tensor for read in reads(self.body)))

    @cached_property
    def takes(self) -> tuple[Take, ...]:
        return tuple(node for node in walk(self.body) if isinstance(node, Take))

    @cached_property
    def stored_sources(self) -> frozenset[str]:
        """The tensors that must be computed before its task begins.

        Those are its tables, and one in which it seeks an extreme's position: if that were
        computed twice, no element might equal the extreme.
        """
        names = {take.tensor for take in self.takes}
        match self.combine, self.body:
            case Op.MIN | Op.MAX, Call(Op.SELECT, (condition, FromIndex(), Const())):
                equalities = (n for n in walk(condition) if isinstance(n, Call) and n.op == Op.EQ)
                names.update(load.tensor for test in equalities for load in loads(test.args[0]))
        return frozenset(names)

    def facts(self) -> Facts:
        facts = Facts()
        for axis in self.all_axes:
            facts = facts.within(axis.name, axis.extent, [axis.bound] if axis.bound else [])
        return facts

    def is_reshape_of(self, shape: tuple[int, ...]) -> bool:
        """Whether it copies a tensor of that shape, leaving each element at its offset."""
        if self.combine or not isinstance(self.body, Load):
            return False
        moved = flatten(self.body.subscripts, shape) - flatten(
            self.element().subscripts, self.shape
        )
        is_whole = math.prod(shape) == math.prod(self.shape)
        return is_whole and simplify_index(moved, self.facts()) == ZERO


Tensor = Input | Statement


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    statements: tuple[Statement, ...]
    """Each reads only inputs and earlier statements."""
    outputs: tuple[str, ...]
    may_use_winograd: bool = True

    def tensors(self) -> Iterator[Tensor]:
        yield from self.inputs
        yield from self.statements

    def tensor(self, name: str) -> Tensor:
        return {tensor.name: tensor for tensor in self.tensors()}[name]

    def statement(self, name: str) -> Statement:
        return {statement.name: statement for statement in self.statements}[name]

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
            if known.issuperset(statement.sources) and statement.name not in self.outputs:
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
        """For each integer input that gives positions, the length of its shortest table."""
        limits = dict(of_outputs)

        def pass_on(value: Value, limit: int) -> None:
            match value:
                case Load(name) | Take(name) if value.dtype.is_integer:
                    limits[name] = min(limits.get(name, limit), limit)
                case Call(Op.LT, (coordinate, Const(end))) if end > 0:
                    pass_on(coordinate, int(end))
                case Call(Op.SELECT | Op.AND, parts):
                    for part in parts:
                        pass_on(part, limit)
                case Call() if value.dtype.is_integer:
                    for child in children(value):
                        pass_on(child, limit)

        for statement in reversed(self.statements):
            for take in statement.takes:
                pass_on(take.args[0], take.extent)
            if statement.name in limits:
                pass_on(statement.body, limits.pop(statement.name))
        return limits


def byte_size(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * tensor.dtype.size
