"""Chooses the instructions for statements: stores, loops and branches."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from tuner.base.dtypes import DType
from tuner.ir import loops as ir
from tuner.ir.guards import as_bound
from tuner.ir.size_bounds import is_endless
from tuner.ir.sizes import value_of
from tuner.ir.value import FALSE, Call, Const, Load, Op, Take, VectorLoad, broadcast, lanes_of, walk
from tuner.targets.cpu.architectures import LINE_BYTES
from tuner.targets.cpu.x86 import memory
from tuner.targets.cpu.x86.code import Address, Loop, Node, UnsupportedError, simple_form
from tuner.targets.cpu.x86.integers import Counting, Sum, alone, total
from tuner.targets.cpu.x86.values import IN_LANES, Place, Values, is_in_use
from tuner.targets.cpu.x86.vectors import Vectors

_PREFETCH = simple_form("prefetcht1 {m}")
_MOST_UNROLLED_STATEMENTS = 4
_PREFETCHES_PER_STATEMENT = 4
_POLYNOMIALS = frozenset({Op.EXP, Op.LOG, Op.TANH, Op.ERF, Op.SIGMOID, Op.GELU, Op.SILU, Op.MISH})
_REGISTERS_PER_CHAIN = 8
_READS = (Load, Take, VectorLoad)


class _Effects(NamedTuple):
    assigned: tuple[str, ...] = ()
    """The variables that it changes, of those declared around it."""
    written: tuple[str, ...] = ()
    size: float = 1
    """In statements, with its short loops written out. Infinite if any other is left."""


def _has_long_chain(statement: ir.Stmt) -> bool:
    nodes = walk(statement.value) if isinstance(statement, ir.Store) else ()
    return any(isinstance(node, Call) and node.op in _POLYNOMIALS for node in nodes)


class Statements:
    def __init__(self, values: Values, vector_registers: int) -> None:
        self._chains = vector_registers // _REGISTERS_PER_CHAIN
        self._values, self._code, self._integers = values, values.code, values.integers
        self._frame = values.integers.instruction("mov %rsp, {r.q}")
        self._effects: dict[int, _Effects] = {}
        self._arrays_end = self.frame_bytes = LINE_BYTES
        """Its first line is the function's own."""
        self._makers: Mapping[type, Callable[[Any], None]] = {
            **{ir.Block: self._block, ir.For: self._for, ir.If: self._if},
            **{ir.Allocate: self._allocate, ir.Declare: self._declare, ir.Assign: self._assign},
            **{ir.Store: self._store, ir.Prefetch: self._prefetch, ir.Transpose: self._transpose},
        }

    def __call__(self, statement: ir.Stmt) -> None:
        if not (make := self._makers.get(type(statement))):
            raise UnsupportedError(type(statement).__name__)
        make(statement)

    def count(self, loop: ir.For) -> Sum:
        """Of its iterations. It may be negative."""
        ends = [Sum((), loop.extent)] * (not is_endless(loop.extent))
        return self._integers.least([*ends, *map(self._integers.index, loop.limits)])

    def repeat(self, count: Sum, body: ir.Stmt, iteration: Callable[[Sum], None]) -> None:
        """`iteration` gets its number, and runs `body` at least once."""
        if count.terms:
            some = self._integers.value(count.plus(-1))
            self._either(some, body, lambda: self._loop(count, body, iteration), lambda: None)
        elif count.const > 1:
            self._loop(count, body, iteration)
        elif count.const == 1:
            iteration(Sum())

    def run_with(self, names: Mapping[str, Sum], body: ir.Stmt) -> None:
        self._integers.names |= names
        self._values.addresses.clear()
        self(body)

    def _block(self, block: ir.Block) -> None:
        for is_long, run in groupby(block.body, _has_long_chain):
            left = list(run)
            if not is_long:
                for statement in left:
                    self(statement)
                continue
            stores = [own for own in left if isinstance(own, ir.Store)]
            read = {
                node.tensor
                for node in ir.value_nodes(ir.Block(tuple(left)))
                if isinstance(node, _READS)
            }
            count = self._chains if read.isdisjoint(own.tensor for own in stores) else 1
            for at in range(0, len(stores), count):
                self._store_together(stores[at : at + count])

    def _store_together(self, stores: Sequence[ir.Store]) -> None:
        starts, nodes = [], []
        for store in stores:
            starts.append(len(self._code.scopes[-1].body))
            nodes.append(self._values(store.value))
        self._code.interleave(starts)
        for store, node in zip(stores, nodes, strict=True):
            self._store_node(store, node)

    def _for(self, loop: ir.For) -> None:
        def some(times: int, start: Sum) -> None:
            for n in range(times):
                self.run_with({loop.var: start.plus(n)}, loop.body)

        if isinstance(loop.body, ir.If) and as_bound(loop.body.condition):
            raise UnsupportedError("a loop that data bounds")
        if math.isfinite(self._effects_of(loop).size):
            return some(loop.extent, Sum())
        count, factor = (
            self.count(loop),
            loop.mark.factor if isinstance(loop.mark, ir.Unroll) else 1,
        )
        count = self._integers.excess(count) if count.terms and factor > 1 else count
        rounds = self._integers.quotient(count, Sum((), factor))
        self.repeat(rounds, loop.body, lambda n: some(factor, total([(n, factor)])))
        done = total([(rounds, factor)])
        if (left := total([(count, 1), (done, -1)])).terms:
            return self.repeat(left, loop.body, lambda n: some(1, total([(n, 1), (done, 1)])))
        return some(left.const, done)

    def _loop(self, count: Sum, body: ir.Stmt, iteration: Callable[[Sum], None]) -> None:
        code, integers, variables = self._code, self._integers, self._values.variables
        (assigned, written, size), end = self._effects_of(body), integers.value(count)
        loop = Loop(code.enter(is_loop=True))
        self._mark_changed(written)
        variables |= {name: code.carry(loop, variables[name]) for name in assigned}
        integers.loops.append(counting := Counting(loop, is_innermost=math.isfinite(size)))
        counter = integers.moving(integers.number(0), 1)
        iteration(alone(counter))
        following = [integers.value(alone(own).plus(step)) for own, step in counting.steps.items()]
        integers.compare(following[0], end)
        integers.loops.pop()
        code.leave([*(variables[name] for name in assigned), *following])
        variables |= zip(assigned, code.add_loop(loop), strict=False)
        self._values.addresses.clear()
        self._mark_changed(written)

    def _if(self, statement: ir.If) -> None:
        condition, then, otherwise = statement.condition, statement.then, statement.otherwise
        self._either(
            self._values(condition), statement, lambda: self(then), lambda: self(otherwise)
        )

    def _either(self, condition: Node, whole: ir.Stmt, *arms: Callable[[], None]) -> None:
        variables, (assigned, written, _) = self._values.variables, self._effects_of(whole)
        before = {name: variables[name] for name in assigned}

        def with_results(arm: Callable[[], None]) -> Callable[[], Sequence[Node]]:
            def run() -> Sequence[Node]:
                variables.update(before)
                self._mark_changed(written)
                arm()
                return [variables[name] for name in assigned]

            return run

        results = self._values.branch(condition, *map(with_results, arms))
        variables |= zip(assigned, results, strict=True)
        self._mark_changed(written)

    def _mark_changed(self, tensors: Collection[str]) -> None:
        for tensor in tensors:
            self._code.changes(tensor)

    def _allocate(self, statement: ir.Allocate) -> None:
        buffer, start = statement.buffer, self._arrays_end
        if buffer.scope == ir.Scope.REGISTER:
            self._values.places[buffer.name] = Place(self._frame, Sum((), start), buffer.dtype)
            self._values.addresses.clear()
            self._arrays_end += (size := value_of(buffer.bytes)) + -size % LINE_BYTES
            self.frame_bytes = max(self.frame_bytes, self._arrays_end)
        self(statement.body)
        self._arrays_end = start

    def _declare(self, statement: ir.Declare) -> None:
        for local in statement.names:
            zero = FALSE if local.dtype == DType.BOOL else Const(0, local.dtype)
            self._values.variables[local.name] = self._values(broadcast(zero, local.lanes))
        self(statement.body)

    def _assign(self, statement: ir.Assign) -> None:
        self._values.variables[statement.target.name] = self._values(statement.value)

    def _transpose(self, statement: ir.Transpose) -> None:
        values, first = self._values, statement.rows[0]
        unit, rows = values.unit(lanes := lanes_of(first)), list(map(values, statement.rows))
        if first.dtype not in IN_LANES or lanes != unit.lanes:
            raise UnsupportedError(f"a transposed block of {lanes} {first.dtype}")
        zeros = [unit.filled(0)] * (lanes - len(rows))
        values.blocks[statement.name] = unit.transposed([*rows, *zeros])

    def _prefetch(self, statement: ir.Prefetch) -> None:
        self._code.effect(_PREFETCH, self._values.address(statement.tensor, statement.offset))

    def _store(self, store: ir.Store) -> None:
        self._store_node(store, self._values(store.value))

    def _store_node(self, store: ir.Store, node: Node) -> None:
        values, dtype, lanes = self._values, store.value.dtype, lanes_of(store.value)
        at = values.address(store.tensor, store.offset)
        if lanes == 1 and dtype != DType.FLOAT32:
            values.scalars.store(at, node, dtype)
        elif dtype not in IN_LANES:
            raise UnsupportedError(f"vectors of {dtype}")
        elif store.stride != 1:
            self._store_apart(values.unit(lanes), store, node)
        elif store.left:
            self._store_some(values.unit(lanes), at, node, values.count(store.active, store.left))
        else:
            memory.store_first(values.unit(lanes), at, node, store.active)
        self._code.changes(store.tensor)

    def _store_apart(self, unit: Vectors, store: ir.Store, node: Node) -> None:
        places = self._values.lane_addresses(store.tensor, store.offset, store.stride, store.active)
        for lane, at in enumerate(places):
            write = partial(memory.store_lane, unit, at, node, lane)
            if store.left:
                self._values.branch(self._values(is_in_use(lane, store.left)), write, lambda: None)
            else:
                write()

    def _store_some(self, unit: Vectors, at: Address, node: Node, count: Node) -> None:
        def masked() -> None:
            memory.store_masked(unit, at, node, self._values.first_lanes(unit, count))

        if unit.is_evex:
            masked()
        else:
            # Masked stores are slow on AMD's processors without AVX-512.
            is_whole = self._integers.value(alone(count).plus(-unit.lanes))
            self._values.branch(
                is_whole, partial(memory.store_first, unit, at, node, unit.lanes), masked
            )

    def _effects_of(self, statement: ir.Stmt) -> _Effects:
        match statement:
            case ir.Assign(target):
                return _Effects(assigned=(target.name,))
            case ir.Store(tensor):
                return _Effects(written=(tensor,))
            case ir.Prefetch():
                return _Effects(size=1 / _PREFETCHES_PER_STATEMENT)
        if (known := self._effects.get(id(statement))) is None:
            known = self._effects[id(statement)] = self._joint_effects(statement)
        return known

    def _joint_effects(self, statement: ir.Stmt) -> _Effects:
        inner = list(map(self._effects_of, ir.children(statement)))
        own = {local.name for local in statement.names} if isinstance(statement, ir.Declare) else ()
        assigned = {name: 0 for effects in inner for name in effects.assigned if name not in own}
        written = {name: 0 for effects in inner for name in effects.written}
        size = sum(effects.size for effects in inner) if inner else 1
        if isinstance(statement, ir.For):
            size *= statement.extent
            size = math.inf if statement.limits or size > _MOST_UNROLLED_STATEMENTS else size
        return _Effects(tuple(assigned), tuple(written), size)
