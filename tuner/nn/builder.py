"""A whole model as tensor expressions. Importing fills it in, and passes edit it in place.

Passes see expressions, not ONNX operators, so they do not depend on how an exporter spelt things.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from tuner.base.abi import TensorInfo
from tuner.base.dtypes import DType
from tuner.base.errors import CompilerBugError, InputError
from tuner.ir.functions import Array
from tuner.ir.limits import MAX_ELEMENTS, MAX_MODEL_RANK
from tuner.ir.narrow import widened
from tuner.ir.positions import unless_empty
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.simplify import simplify_value
from tuner.ir.size_bounds import highest, is_positive, lowest
from tuner.ir.sized import resized
from tuner.ir.sizes import Shape, Size, Symbolic, product, shape_at, symbol, symbols_in
from tuner.ir.subscripts import find_stray_read, range_margins
from tuner.ir.value import Op, Read, Take, Value, identity, map_reads, substitute
from tuner.nn.assumptions import Assumptions
from tuner.nn.checks import require
from tuner.nn.terms import Point, Sizes, Tensor, Term
from tuner.tasks.flow import Carried, Run, Steps, defined_symbols, map_blocks, own_sizes, walk
from tuner.tasks.task_graph import tensor_infos

_MISFIT = "its inputs' shapes do not fit together"


@dataclass(frozen=True)
class Origin:
    """The model's node that a statement comes from."""

    op: str = ""
    node: str = ""

    @property
    def place(self) -> str:
        return self.op if self.op == self.node else f"{self.op} node {self.node!r:.120}"


class State(NamedTuple):
    """The names of what a scan carries from step to step."""

    initial: str
    updated: str
    previous: str
    history: str
    """Its value between any two steps, and at both ends. The others lie in this one's memory."""


class Growing(NamedTuple):
    """The names of the parts of a stream's state that grows. Each has its `axis` outermost."""

    past: str
    new: str
    whole: str
    """It has no statement: the others lie in its memory, one after the other."""
    axis: int


@dataclass(frozen=True, eq=False)
class Scan:
    """Repeats the statements that depend on its items or its previous states."""

    steps: Size
    reverse: bool
    sequences: Mapping[str, str]
    """By the name of the item that a step sees."""
    states: tuple[State, ...]


@dataclass(frozen=True, eq=False)
class Pause:
    """What happens between two blocks of a graph: sizes are read, or other graphs are run."""

    steps: Steps[Graph]
    reads: tuple[str, ...]
    """Ends, which the steps know as variables."""
    writes: tuple[str, ...] = ()

    @cached_property
    def finds(self) -> frozenset[str]:
        return frozenset(defined_symbols(self.steps))

    @cached_property
    def needs(self) -> frozenset[str]:
        """The symbols from before it. Those within its graphs must be complete by now."""
        used = {own.name for s in walk(self.steps) for own in symbols_in(own_sizes(s))}
        inner = (step.block.outer_symbols() for step in walk(self.steps) if isinstance(step, Run))
        return frozenset(used.union(*inner)) - self.finds


def variable_of(name: str) -> int:
    """A tensor's number, which is its own among all of a model's graphs."""
    return int(name[1:])


class Graph:
    def __init__(self, around: Graph | None = None) -> None:
        """`around` is the graph of which this one is a branch or a loop's body."""
        self.inputs: dict[str, TensorInfo] = {}
        self.outputs: dict[str, TensorInfo] = {}
        """As callers see them, by our names. Free sizes have their typical values here."""
        self.shapes: dict[str, Shape] = {}
        """The inputs' and outputs' own, which passes leave alone."""
        self.assumptions: Assumptions = around.assumptions.inner() if around else Assumptions()
        self.pauses: dict[str, Pause] = {}
        self.around: Graph | None = around
        self.captured: dict[str, Tensor] = {}
        """What stands here for a tensor of a graph around it, by that one's name."""
        self.ratios: dict[str, Sequence[tuple[Size, int] | None]] = {}
        """What `size_values` has worked out so far."""
        self.scans: list[Scan] = []
        self.carried: list[Carried] = []
        self.growing: list[Growing] = []
        self.ends: set[str] = set()
        """The outputs and what scans take: copies that no statement reads, whose layouts stay."""
        self.counts: dict[str, Tensor] = {}
        """For each result whose length depends on data, how many of its rows are not padding."""
        self.lengths: dict[str, str] = {}
        """For each such output, the output that holds that count, as callers name them."""
        self.constants: dict[str, Array] = {}
        self.statements: dict[str, Statement] = {}
        """Between passes, each comes after those that it reads."""
        self.views: set[str] = set()
        """Statements that share their source's memory, and so never run."""
        self.tensors: dict[str, Tensor] = {}
        self.origins: dict[str, Origin] = {}
        self.origin: Origin = around.origin if around else Origin()
        """Of the statements that are defined next."""
        self._numbers: Iterator[int] = around._numbers if around else itertools.count()
        self._other_sources: dict[str, tuple[str, ...]] = {}
        """Of what scans and pauses give, and of states that grow."""
        self._finders: dict[str, str] = {}
        """The pause that finds each symbol."""

    def add_input(self, name: str, shape: Sizes, dtype: DType) -> Tensor:
        tensor = self.new_tensor(shape, dtype, f"{name!r:.80}")
        self.inputs[tensor.name] = TensorInfo(name, shape_at(shape), dtype.value)
        self.shapes[tensor.name] = tuple(shape)
        return tensor

    def add_variable(self, tensor: Tensor) -> Tensor:
        """Takes as an input what the graph around it holds under that name."""
        self.tensors[tensor.name], self.shapes[tensor.name] = tensor, tensor.shape
        self.inputs[tensor.name] = TensorInfo(
            tensor.name, shape_at(tensor.shape), tensor.dtype.value
        )
        return self.current(tensor)

    def new_symbol(self, name: str, typical: int, is_found: bool = False) -> Symbolic:
        """Named `name` if that is free. One that is found must be defined by a later pause."""
        births, serial = self.assumptions.births, len(self.assumptions.births)
        while name in births:
            name = f"{name}_{serial}"
        births[name] = (serial + 1) * is_found, serial
        return symbol(name, typical)

    def add_pause(self, pause: Pause) -> None:
        self.pauses[name := f"p{next(self._numbers)}"] = pause
        self._other_sources[name] = (*pause.reads, *self.finders(sorted(pause.needs)))
        self._other_sources |= dict.fromkeys(pause.writes, (name,))
        self._finders |= dict.fromkeys(pause.finds, name)

    def finders(self, symbols: Iterable[str]) -> tuple[str, ...]:
        """The pauses that find these symbols."""
        return tuple(dict.fromkeys(self._finders[n] for n in symbols if n in self._finders))

    def outer_symbols(self) -> set[str]:
        """Those that it uses and does not find."""
        sizes = [*self.assumptions.conditions, *(s for t in self.tensors.values() for s in t.shape)]
        used = {*symbols_in(sizes), *(own for s in self.statements.values() for own in s.symbols)}
        needed = (pause.needs for pause in self.pauses.values())
        return {own.name for own in used}.union(*needed) - self._finders.keys()

    @property
    def is_static(self) -> bool:
        return not (self.assumptions.births or self.pauses or self.around or self.carried)

    def resolve(self, size: Size) -> Size:
        return self.assumptions.resolve(size) if isinstance(size, Symbolic) else size

    def current(self, tensor: Tensor) -> Tensor:
        """With its sizes as simple as what is assumed by now makes them."""
        return replace(tensor, shape=tuple(map(self.resolve, tensor.shape)))

    def at_least(self, size: Size, least: Size, problem: str) -> None:
        """Refuses now what can never hold, and else leaves the test to each run."""
        self.assumptions.require(size - least, problem, self.origin.place)

    def same(self, a: Size, b: Size, problem: str) -> Size:
        """As `at_least`. From now on, the two are one size."""
        return a if a == b else self.assumptions.equate(a, b, problem, self.origin.place)

    def same_shape(self, a: Sizes, b: Sizes, problem: str) -> Shape:
        require(len(a) == len(b), problem)
        return tuple(self.same(ours, theirs, problem) for ours, theirs in zip(a, b, strict=True))

    def broadcast(self, *shapes: Sizes) -> Shape:
        """A size spreads only if it is always one. Free sizes that meet must be equal."""

        def along(sizes: Iterable[Size]) -> Size:
            meant = (self.same(s, 1, problem) if s and highest(s) <= 1 else s for s in sizes)
            others = [size for size in map(self.resolve, meant) if size != 1] or [1]
            return reduce(lambda a, b: self.same(a, b, problem), others)

        problem = f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast"
        columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
        return tuple(map(along, columns))[::-1]

    @staticmethod
    def of_program(program: Program) -> Graph:
        """With the statements of one that has fixed sizes, exactly as they are."""
        graph = Graph()
        new = {t.name: graph.new_tensor(t.shape, t.dtype, t.label).name for t in program.tensors()}
        inputs = [tensor.name for tensor in program.inputs]
        graph.inputs, graph.outputs = (
            {new[name]: tensor_infos([program.tensor(name)])[0] for name in names}
            for names in (inputs, program.outputs)
        )
        for old in program.statements:
            body = map_reads(old.body, lambda read: replace(read, tensor=new[read.tensor]))
            graph.statements[new[old.name]] = replace(old, name=new[old.name], body=body)
        graph.shapes = {name: graph.tensors[name].shape for name in (*graph.inputs, *graph.outputs)}
        return graph

    def snapshot(self) -> Graph:
        """A copy that passes on this one leave alone. It shares the constants' memory."""
        twin = copy.copy(self)
        parts = {name: part for name, part in vars(self).items() if part is not self._numbers}
        vars(twin).update({name: copy.copy(part) for name, part in parts.items()})
        twin.assumptions = self.assumptions.copy()
        for name, pause in self.pauses.items():
            steps = map_blocks(pause.steps, lambda inner: [Run(inner.snapshot())])
            twin.pauses[name] = replace(pause, steps=steps)
        return twin

    def add_output(self, name: str, tensor: Tensor, taken: Collection[str] = ()) -> None:
        """A padded one comes with a second output, `NAME_count` unless that name is taken."""
        counts, self.counts = self.counts, {}
        end = self.add_end(tensor)
        self.outputs[end] = TensorInfo(name, shape_at(tensor.shape), tensor.dtype.value)
        self.shapes[end] = tensor.shape
        self.counts = counts
        if tensor.name in counts:
            self.lengths[name] = f"{name}_count"
            while self.lengths[name] in taken:
                self.lengths[name] += "_"
            self.add_output(self.lengths[name], counts[tensor.name])

    def add_end(self, tensor: Tensor) -> str:
        end = self.define(tensor.shape, lambda at: tensor[at])
        self.ends.add(end.name)
        return end.name

    def add_scan(self, scan: Scan) -> None:
        self.scans.append(scan)
        initial, updated, _, histories = zip(*scan.states, strict=True)
        self._other_sources |= {item: (whole,) for item, whole in scan.sequences.items()}
        steps = self.finders(own.name for own in symbols_in([scan.steps]))
        self._other_sources |= dict.fromkeys(histories, (*initial, *updated, *steps))

    def add_growing(self, state: Growing) -> None:
        self.growing.append(state)
        self._other_sources[state.whole] = state.past, state.new

    def sources(self, name: str) -> tuple[str, ...]:
        """The tensors and the pauses that must come before it."""
        if not (statement := self.statements.get(name)):
            return self._other_sources.get(name, ())
        found = self.finders(own.name for own in statement.symbols) if self._finders else ()
        return statement.sources + found

    def roots(self) -> list[str]:
        """What a run is for. Every pause counts, because checks rely on the sizes that it finds."""
        return [*self.outputs, *self.pauses]

    def constant(self, array: Array) -> Tensor:
        tensor = self.new_tensor(array.shape, DType(array.dtype.name))
        self.constants[tensor.name] = np.require(array, requirements=("C", "A"))
        return tensor

    def define(self, shape: Sizes, element: Callable[[Point], Term], label: str = "") -> Tensor:
        """A `label` marks a step that is worth a name, in an operator that is one task."""
        return self.reduce(Op.ADD, shape, (), lambda at, _: element(at), label)

    def map(self, function: Callable[..., Term], *operands: Tensor, label: str = "") -> Tensor:
        """Element by element, with broadcasting."""
        shape = self.broadcast(*(operand.shape for operand in operands))
        operands = tuple(map(self.current, operands))
        return self.define(shape, lambda at: function(*(o.spread(at) for o in operands)), label)

    def reduce(
        self,
        combine: Op,
        shape: Sizes,
        extents: Sizes,
        term: Callable[[Point, Point], Term],
        label: str = "sum",
    ) -> Tensor:
        """`term` takes a point of the result and a point among `extents`."""
        shape, extents = ([*map(self.resolve, sizes)] for sizes in (shape, extents))
        axes, reduced = _axes("a", shape), _axes("r", extents)
        body = term(tuple(a.index for a in axes), tuple(r.index for r in reduced)).value
        reduced = tuple(axis for axis in reduced if axis.extent != 1)
        if reduced and body.dtype == DType.BOOL:
            raise InputError("it does not take bool")
        body = widened(body) if reduced else body
        tensor = self.new_tensor(shape, body.dtype)
        if 0 in shape:
            return self.empty(tensor)
        if 0 in extents:
            return self.define(shape, lambda _: Term(identity(combine, body.dtype)))
        statement = Statement(tensor.name, axes, body, combine if reduced else None, reduced, label)
        if not self.counts.keys().isdisjoint(statement.sources):
            raise CompilerBugError("a statement reads a result with its padding")
        # Whatever a malformed model asks for, no kernel reads outside a tensor.
        sources = {name: self.current(self.tensors[name]) for name in statement.sources}
        if statement.symbols or any(symbols_in(source.shape) for source in sources.values()):
            statement = resized(replace(statement, body=unless_empty(body)), self.resolve)
            self._require_in_range(statement, sources)
        elif find_stray_read(statement, sources):
            raise InputError(_MISFIT)
        self.origins[tensor.name] = self.origin
        self.set_body(statement, statement.body)
        return tensor

    def _require_in_range(self, statement: Statement, sources: Mapping[str, Tensor]) -> None:
        if any(statement.is_reshape_of(source.shape) for source in sources.values()):
            return
        for margin in map(self.resolve, range_margins(statement, sources)):
            if not self.assumptions.proves(margin):
                sizes = dict.fromkeys(axis.size for axis in statement.all_axes)
                is_filled = product(self.resolve(is_positive(size)) for size in sizes)
                self.at_least(is_filled * margin, 0, _MISFIT)

    def empty(self, tensor: Tensor) -> Tensor:
        """Makes a constant of a tensor that never has elements. Its other sizes may be free."""
        sizes = [size if isinstance(size, int) else 0 for size in tensor.shape]
        self.constants[tensor.name] = np.empty(sizes, tensor.dtype.value)
        return tensor

    def set_body(self, statement: Statement, body: Value) -> None:
        simplified = simplify_value(body, statement.facts())
        self.statements[statement.name] = replace(statement, body=simplified)

    def map_reads(self, statement: Statement, change: Callable[[Read], Value]) -> None:
        self.set_body(statement, map_reads(statement.body, change))

    @contextmanager
    def naming(self, statement: Statement) -> Iterator[None]:
        """Makes a refusal, or a lack of memory, name the node that the statement comes from."""
        try:
            yield
        except (InputError, MemoryError) as error:
            where = self.origins[statement.name].place
            raise InputError(f"{where}: {str(error) or 'out of memory'}") from None

    def readers(self) -> dict[str, list[Statement]]:
        readers: dict[str, list[Statement]] = {name: [] for name in self.tensors}
        for statement in self.statements.values():
            for name in statement.sources:
                readers[name].append(statement)
        return readers

    def rearrange(self, orders: Mapping[str, Sequence[int]]) -> None:
        """Stores tensors with their dimensions in new orders, which may omit those of one element.

        Only statements can change their order.
        """

        def reordered(read: Read) -> Read:
            if (order := orders.get(read.tensor)) is None:
                return read
            if isinstance(read, Take):
                read = replace(read, dimension=order.index(read.dimension))
            return replace(read, subscripts=tuple(read.subscripts[d] for d in order))

        for name, order in orders.items():
            tensor = self.tensors[name]
            self.tensors[name] = replace(tensor, shape=tuple(tensor.shape[d] for d in order))
            if name in self.constants:
                sizes = self.constants[name].shape
                self.constants[name] = self.constants[name].reshape([sizes[d] for d in order])
        for name, old in self.statements.items():
            if orders.keys().isdisjoint((name, *old.sources)):
                continue
            kept = [old.axes[d] for d in orders.get(name, range(len(old.axes)))]
            axes = _axes("a", self.tensors[name].shape)
            reduced = _axes("r", [axis.size for axis in old.reduce_axes])
            pairs = zip((*kept, *old.reduce_axes), (*axes, *reduced), strict=True)
            body = substitute(map_reads(old.body, reordered), {a.name: b.index for a, b in pairs})
            self.statements[name] = replace(old, axes=axes, body=body, reduce_axes=reduced)

    def new_tensor(self, shape: Sizes, dtype: DType, name: str = "a result") -> Tensor:
        shape = tuple(map(_plain, shape))
        for size in (size for size in shape if lowest(size) < 0):
            self.at_least(size, 0, f"its result would have the shape {list(shape)}")
        known = [size for size in shape if isinstance(size, int)]
        if len(shape) > MAX_MODEL_RANK or math.prod(known) > MAX_ELEMENTS:
            limits = f"{MAX_ELEMENTS:,} elements and {MAX_MODEL_RANK} axes"
            raise InputError(f"{name} has shape {list(shape)}: a tensor is limited to {limits}")
        tensor = Tensor(f"t{next(self._numbers)}", shape, dtype)
        self.tensors[tensor.name] = tensor
        return tensor


def _plain(size: Size) -> Size:
    """Without NumPy's integer types."""
    return size if isinstance(size, Symbolic) else int(size)


def _axes(letter: str, sizes: Sizes) -> tuple[Axis, ...]:
    return tuple(Axis(f"{letter}{n}", _plain(s), f"{letter}{n}") for n, s in enumerate(sizes))
