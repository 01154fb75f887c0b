"""Chooses the instructions for value expressions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.base.dtypes import DType
from tuner.ir import value as v
from tuner.ir.index import Index
from tuner.ir.sizes import Size
from tuner.ir.value import Op, Value
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.x86 import functions, memory, scalars
from tuner.targets.cpu.x86.code import Address, Builder, Node, UnsupportedError
from tuner.targets.cpu.x86.integers import Integers, Sum, total
from tuner.targets.cpu.x86.vectors import SHORTEST, Avx2, Avx512, Vectors, float_bits

_FLOAT, _BOOL = DType.FLOAT32, DType.BOOL
IN_LANES = frozenset({_FLOAT, DType.INT32})
"""The types of vectors in memory."""
_SCALAR_TYPES = scalars.TYPES | {_FLOAT}
_OUTCOMES = {Op.LT: "a", Op.LE: "ae"}
"""With the operands exchanged, so that NaN gives false."""


class Place(NamedTuple):
    """Of a buffer's first element."""

    base: Node
    start: Sum
    dtype: DType


class Values:
    def __init__(self, code: Builder, arch: Architecture, bad_index: Address) -> None:
        self.code, self.integers, self._bad_index = code, Integers(code), bad_index
        self.scalars = scalars.Scalars(code, self.integers)
        self.places: dict[str, Place] = {}
        self.variables: dict[str, Node] = {}
        self.blocks: dict[str, Sequence[Node]] = {}
        self.addresses: dict[tuple[str, object], Address] = {}
        """By a tensor and an offset's terms. It is cleared when a scope or a name changes."""
        kind = Avx512 if "avx512vl" in arch.features else Avx2
        lengths = (1 << n for n in range(arch.lanes(_FLOAT).bit_length()))
        self._units = {n: kind(code, max(memory.LANE * n, SHORTEST)) for n in lengths}
        self._makers: Mapping[type, Callable[[Any], Node]] = {
            **{v.Const: self._constant, v.Local: self._variable, v.Call: self._call},
            **{v.Load: self._load, v.VectorLoad: self._vector_load, v.Take: self._take},
            **{v.Holds: self._holds, v.FromIndex: self._from_index, v.Position: self._position},
            **{v.Broadcast: self._broadcast, v.Pack: self._pack, v.Horizontal: self._horizontal},
        }

    def __call__(self, value: Value) -> Node:
        if value.dtype not in _SCALAR_TYPES or not (make := self._makers.get(type(value))):
            raise UnsupportedError(f"{type(value).__name__} of {value.dtype}")
        return make(value)

    def unit(self, lanes: int, dtype: DType = _FLOAT) -> Vectors:
        if lanes not in self._units or not (dtype in IN_LANES or dtype == _BOOL):
            raise UnsupportedError(f"{lanes} lanes of {dtype}")
        return self._units[lanes]

    def address(self, tensor: str, offset: Index, further: Sum | None = None) -> Address:
        base, start, dtype = self.places[tensor]
        size, key = dtype.size, (tensor, offset.terms)
        if further or not 0 <= offset.const < 1 << 24:
            parts = [(start, 1), (self.integers.index(offset), size), (further or Sum(), size)]
            return self.integers.address(base, total(parts))
        if (at := self.addresses.get(key)) is None:
            parts = [(start, 1), (self.integers.index(Index(offset.terms)), size)]
            at = self.addresses[key] = self.integers.address(base, total(parts))
        return at.moved(offset.const * size)

    def lane_addresses(self, tensor: str, start: Index, stride: Size, count: int) -> list[Address]:
        return [self.address(tensor, start + stride * lane) for lane in range(count)]

    def count(self, active: int, left: Sequence[Index]) -> Node:
        """Of the lanes that are in use."""
        integers = self.integers
        least = integers.least([Sum((), active), *map(integers.index, left)])
        return integers.value(integers.excess(least))

    def first_lanes(self, unit: Vectors, count: Node) -> Node:
        counts = unit.splat(unit.from_integer(count))
        return unit.compare_integers(Op.LT, unit.words(range(unit.lanes)), counts)

    def branch(self, condition: Node, *arms: Callable[[], Sequence[Node] | None]) -> list[Node]:
        scopes = []
        for arm in arms:
            scopes.append(self.code.enter(is_loop=False))
            self.code.leave(arm() or ())
            self.addresses.clear()
        self.integers.test(condition)
        return self.code.add_branch(scopes)

    def _constant(self, value: v.Const) -> Node:
        if value.dtype == _FLOAT:
            return self._units[1].filled(_word(value))
        return self.integers.number(int(value.value) - (value.dtype == _BOOL))

    def _variable(self, value: v.Local) -> Node:
        if value.element is not None:
            return self.blocks[value.name][value.element]
        return self.variables[value.name]

    def _holds(self, value: v.Holds) -> Node:
        return self.integers.value(self.integers.index(value.index))

    def _from_index(self, value: v.FromIndex) -> Node:
        node = self.integers.value(self.integers.index(value.index))
        return self._scalar_cast(node, DType.INT64, value.dtype)

    def _position(self, value: v.Position | v.Take) -> Node:
        extent = self.integers.size(value.extent)
        return self.integers.value(
            self.scalars.position(self(value.args[0]), extent, self._bad_index)
        )

    def _load(self, value: v.Load) -> Node:
        return self._read(value, self.address(value.tensor, value.subscripts[0]))

    def _read(self, value: v.Read, at: Address) -> Node:
        if value.dtype == _FLOAT:
            return memory.load_splat(self._units[1], value.tensor, at)
        return self.scalars.load(value.tensor, at, value.dtype)

    def _take(self, value: v.Take) -> Node:
        if value.is_gather or (value.lanes > 1 and value.dtype not in IN_LANES):
            raise UnsupportedError("a gather")
        position = self(value.args[0]) if value.is_in_range else self._position(value)
        further = self.integers.product(Sum(((position, 1),)), self.integers.size(value.stride))
        at = self.address(value.tensor, value.subscripts[0], further)
        if value.lanes == 1:
            return self._read(value, at)
        return memory.load_part(self.unit(value.lanes), value.tensor, at, 0, value.active)

    def _vector_load(self, value: v.VectorLoad) -> Node:
        tensor, stride, active = value.tensor, value.stride, value.active
        if value.dtype not in IN_LANES:
            raise UnsupportedError(f"vectors of {value.dtype}")
        unit, at = self.unit(value.lanes), self.address(tensor, value.offset)
        if not value.left:
            if stride == 1:
                return memory.load_part(unit, tensor, at, value.skipped or 0, active)
            if stride == 2:
                return memory.load_evens(unit, tensor, at, active)
            places = self.lane_addresses(tensor, value.offset, stride, active)
            return memory.load_lanes(unit, tensor, places)
        if stride != 1:
            return self(_lane_by_lane(value))
        mask = self.first_lanes(unit, self.count(active, value.left))
        return memory.load_masked(unit, tensor, at, mask)

    def _broadcast(self, value: v.Broadcast) -> Node:
        unit, scalar = self.unit(value.lanes, value.dtype), value.args[0]
        if value.dtype == _BOOL:
            return self._mask(unit, self(scalar))
        if isinstance(scalar, v.Const):
            return unit.filled(_word(scalar))
        if isinstance(scalar, v.Load):
            at = self.address(scalar.tensor, scalar.subscripts[0])
            return memory.load_splat(unit, scalar.tensor, at)
        return unit.splat(self._in_a_lane(scalar))

    def _mask(self, unit: Vectors, condition: Node) -> Node:
        signs = self.integers.instruction("sar $63, {r.q}", condition, overwrites=0)
        return unit.compare_integers(Op.EQ, unit.splat(unit.from_integer(signs)), unit.filled(0))

    def _in_a_lane(self, scalar: Value) -> Node:
        if scalar.dtype == _FLOAT:
            return self(scalar)
        return self._units[1].from_integer(self(v.cast(scalar, DType.INT32)))

    def _pack(self, value: v.Pack) -> Node:
        unit, args = self.unit(value.lanes, value.dtype), value.args
        if len(numbers := [arg for arg in args if isinstance(arg, v.Const)]) == len(args):
            words = list(map(_word, numbers))
            return unit.mask(list(map(bool, words))) if value.dtype == _BOOL else unit.words(words)
        loads = [arg for arg in args if isinstance(arg, v.Load) and arg.dtype in IN_LANES]
        if len(loads) == len(args) and len({load.tensor for load in loads}) == 1:
            places = [self.address(load.tensor, load.subscripts[0]) for load in loads]
            return memory.load_lanes(unit, loads[0].tensor, places)
        node = memory.from_scalars(unit, list(map(self._in_a_lane, args)))
        return unit.compare_integers(Op.LT, unit.filled(0), node) if value.dtype == _BOOL else node

    def _horizontal(self, value: v.Horizontal) -> Node:
        lanes, node = v.lanes_of(value.args[0]), self(value.args[0])
        while lanes > 1:
            whole, lanes = self.unit(lanes, value.dtype), lanes // 2
            if whole.bytes > SHORTEST:
                other = whole.upper_half(node)
            else:
                other = whole.unary(f"vpermilps ${(1, 14)[lanes - 1]},", node)
            node = self._on_lanes(value.op, value.dtype, self._units[lanes], node, other)
        if value.dtype == _FLOAT:
            return node
        return self.integers.instruction("vmovd {0.x}, %edx\nmovslq %edx, {r.q}", node)

    def _call(self, value: v.Call) -> Node:
        op, args = value.op, value.args
        if op in v.LAZY_OPS and v.lanes_of(args[0]) == 1:
            return self._choice(value)
        source = args[-1].dtype
        if value.lanes == 1 and not (source == value.dtype == _FLOAT):
            return self._scalar_call(value)
        unit = self.unit(value.lanes, value.dtype)
        if op == Op.SELECT:
            return self._blend(unit, value)
        if op == Op.CAST:
            return _vector_cast(unit, self(args[0]), source, value.dtype)
        if source == _FLOAT and (node := self._in_one_step(unit, op, args)):
            return node
        return self._on_lanes(op, source, unit, *map(self, args))

    def _in_one_step(self, unit: Vectors, op: Op, args: Sequence[Value]) -> Node | None:
        if op in (Op.ADD, Op.SUB):
            for at in (1, 0):
                if isinstance(product := args[at], v.Call) and product.op == Op.MUL:
                    name = "vfmadd" if op == Op.ADD else ("vfmsub", "vfnmadd")[at]
                    rest, (a, b) = self(args[1 - at]), map(self, product.args)
                    return unit.fused(name, a, b, rest)
        if op in (Op.MAX, Op.MIN) and v.is_number(args[1]):
            name = "above" if op == Op.MAX else "below"
            return functions.apply(unit, name, self(args[1]), self(args[0]))
        return None

    def _on_lanes(self, op: Op, dtype: DType, unit: Vectors, *args: Node) -> Node:
        if dtype == _BOOL and op in (Op.AND, Op.OR, Op.NOT):
            return unit.invert(*args) if op == Op.NOT else unit.logic(op, *args)
        if op in v.COMPARISONS and dtype in IN_LANES:
            return (unit.compare if dtype == _FLOAT else unit.compare_integers)(op, *args)
        if dtype == _FLOAT:
            return functions.apply(unit, op, *args)
        if dtype == DType.INT32 and op in functions.INTEGER_INSTRUCTIONS:
            return unit.binary(functions.INTEGER_INSTRUCTIONS[op], *args)
        raise UnsupportedError(f"{op} of {dtype}")

    def _blend(self, unit: Vectors, select: v.Call) -> Node:
        condition, a, b = select.args
        match condition:
            case _ if select.dtype == _BOOL:
                mask = self(condition)
                sides = (
                    unit.logic("and", mask, self(a)),
                    unit.logic("and", unit.invert(mask), self(b)),
                )
                return unit.logic("or", *sides)
            case v.Call(Op.LT, sides) if select.dtype == _FLOAT and sides in ((a, b), (b, a)):
                return functions.apply(
                    unit, "below" if sides[0] == a else "above", self(a), self(b)
                )
            case v.Call(op, sides, lanes=1) if op in v.COMPARISONS and sides[0].dtype == _FLOAT:
                mask = unit.compare(op, *map(self, sides))
            case _:
                mask = self(condition) if select.lanes > 1 else self._mask(unit, self(condition))
        return unit.select(mask, self(a), self(b))

    def _choice(self, value: v.Call) -> Node:
        """By a scalar condition. A branch on data would often be mispredicted."""
        op, (condition, *sides) = value.op, value.args
        reads = (read for side in sides for read in v.reads(side))
        if value.lanes == 1 and not any(r.guarded or isinstance(r, v.Take) for r in reads):
            if op != Op.SELECT:
                return self.scalars.operation(op, _BOOL, *map(self, value.args))
            if value.dtype != _FLOAT:
                return self.integers.select(*map(self, value.args))
            if any(isinstance(node, v.Read | v.Local) for node in v.walk(condition)):
                return self._blend(self._units[1], value)
        a, b = {Op.AND: [*sides, v.FALSE], Op.OR: [v.TRUE, *sides]}.get(op, sides)
        return self.branch(self(condition), lambda: [self(a)], lambda: [self(b)])[0]

    def _scalar_call(self, value: v.Call) -> Node:
        op, source, args = value.op, value.args[0].dtype, list(map(self, value.args))
        if op == Op.CAST:
            return self._scalar_cast(args[0], source, value.dtype)
        if source != _FLOAT:
            return self.scalars.operation(op, source, *args)
        if op in _OUTCOMES:
            return self.integers.from_flags("vucomiss {0.x}, {1.x}", _OUTCOMES[op], *args)
        unequal = "vucomiss {0.x}, {1.x}\nsetp %dh\nsetne %dl\ntest %dx, %dx"
        return self.integers.from_flags(unequal, "e" if op == Op.EQ else "ne", *args)

    def _scalar_cast(self, node: Node, source: DType, to: DType) -> Node:
        unit = self._units[1]
        if source == _FLOAT:
            if to == _BOOL:
                raise UnsupportedError("a float as a condition")
            node, source = self.integers.instruction("vcvttss2si {0.x}, {r.q}", node), DType.INT64
        if to != _FLOAT:
            return self.scalars.converted(node, source, to)
        node = self.scalars.converted(node, source, DType.INT64)
        return unit.instruction("vcvtsi2ss {0.q}, {1.x}, {r.x}", node, unit.filled(0))


def _lane_by_lane(load: v.VectorLoad) -> Value:
    def lane(at: int) -> Value:
        read = v.Load(load.tensor, (load.offset + load.stride * at,), load.dtype, guarded=True)
        return v.call(Op.SELECT, is_in_use(at, load.left), read, v.Const(0, load.dtype))

    return v.Pack(tuple(map(lane, range(load.active))), load.dtype, load.lanes)


def is_in_use(lane: int, left: Sequence[Index]) -> Value:
    return v.all_of([v.Holds(length - lane - 1) for length in left])


def _vector_cast(unit: Vectors, node: Node, source: DType, to: DType) -> Node:
    if source not in IN_LANES or to not in IN_LANES:
        raise UnsupportedError(f"vectors of {source} as {to}")
    return node if source == to else unit.unary("vcvtdq2ps" if to == _FLOAT else "vcvttps2dq", node)


def _word(constant: v.Const) -> int:
    if constant.dtype != _FLOAT:
        return int(constant.value)
    try:
        return float_bits(constant.value)
    except OverflowError:
        return float_bits(math.copysign(math.inf, constant.value))
