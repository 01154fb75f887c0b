"""Mathematical functions of float32 vectors.

Those that are no instruction follow their bodies in `c_math`, so that C and assembly agree.
"""

import math
import operator
import struct
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from tuner.codegen import c_math
from tuner.codegen.c_formulas import Formula, read_formulas
from tuner.ir.value import Op
from tuner.targets.cpu.x86.code import Node, UnsupportedError
from tuner.targets.cpu.x86.vectors import Avx512, Vectors

FLOAT_INSTRUCTIONS = {Op.ADD: "vaddps", Op.SUB: "vsubps", Op.MUL: "vmulps", Op.DIV: "vdivps"}
INTEGER_INSTRUCTIONS = {
    **{Op.ADD: "vpaddd", Op.SUB: "vpsubd", Op.MUL: "vpmulld", Op.BIT_AND: "vandps"},
    **{Op.BIT_XOR: "vxorps", Op.MAX: "vpmaxsd", Op.MIN: "vpminsd"},
}
_SIGN = 1 << 31
_ARITHMETIC = {"+": Op.ADD, "-": Op.SUB, "*": Op.MUL, "/": Op.DIV}
_TESTS = {"<": Op.LT, "==": Op.EQ, "!=": Op.NE}
_LOGIC = {"&": "and", "|": "or"}
_OF_NUMBERS: Mapping[str, Callable[..., float]] = {
    "/": operator.truediv,
    "<<": operator.lshift,
    "negate": operator.neg,
    "splat": float,
    "__builtin_inff": lambda: math.inf,
    "__builtin_nanf": lambda: math.nan,
    "INT32_MIN": lambda: -_SIGN,
}


def apply(unit: Vectors, name: str, *args: Node) -> Node:
    match name:
        case Op.ADD | Op.SUB | Op.MUL | Op.DIV:
            return unit.binary(FLOAT_INSTRUCTIONS[Op(name)], *args)
        case "above" | "below":
            return unit.binary("vmaxps" if name == "above" else "vminps", *args)
        case Op.NEG:
            return unit.binary("vxorps", args[0], unit.filled(_SIGN))
        case Op.SQRT:
            return unit.unary("vsqrtps", *args)
        case Op.RINT | Op.FLOOR | Op.CEIL:
            return unit.rounded(Op(name), *args)
        case Op.MAX | Op.MIN if isinstance(unit, Avx512):
            return unit.extreme(Op(name), *args)
        case "scale" if unit.is_evex:
            return unit.binary("vscalefps", *args)
    if not (body := c_math.FLOAT32_VECTOR.get(name) or c_math.GENERIC.get(name)):
        raise UnsupportedError(name)
    return _Call(unit, args).result(body)


class _Kind(Enum):
    FLOAT = auto()
    INTEGER = auto()
    MASK = auto()
    DOUBLE = auto()


class _Typed(NamedTuple):
    kind: _Kind
    parts: tuple[Node, ...]
    """One, or for doubles that need two registers, the lower and the upper lanes."""


_Operand = _Typed | float
_TYPES = {"$T": _Kind.FLOAT, "$I": _Kind.INTEGER, "f64x$N": _Kind.DOUBLE}


class _Call:
    def __init__(self, unit: Vectors, args: tuple[Node, ...]) -> None:
        self._unit, widest = unit, 64 if unit.is_evex else 32
        self._doubles = unit.resized(min(2 * unit.bytes, widest))
        self._names: dict[str, _Operand] = {
            name: _Typed(_Kind.FLOAT, (arg,)) for name, arg in zip("ab", args, strict=False)
        }

    def result(self, body: str) -> Node:
        for name, formula in read_formulas(body):
            self._names[name] = self._value(formula)
        return self._as(_Kind.FLOAT, self._names["return"])[0]

    def _value(self, formula: Formula) -> _Operand:
        if not isinstance(formula, tuple):
            return self._names[formula] if isinstance(formula, str) else formula
        name, *parts = formula
        assert isinstance(name, str)
        match formula:
            case ("+" | "-", ("*", a, b), c):
                return self._sum(name, "vfmadd" if name == "+" else "vfmsub", a, b, c)
            case ("+" | "-", c, ("*", a, b)):
                return self._sum(name, "vfmadd" if name == "+" else "vfnmadd", a, b, c)
            case ("__builtin_convertvector", value, str(to)):
                return self._converted(self._value(value), _TYPES[to])
        return self._operation(name, *map(self._value, parts))

    def _sum(self, sign: str, fused: str, *parts: Formula) -> _Operand:
        a, b, c = operands = list(map(self._value, parts))
        if (kind := _kind_of(operands)) == _Kind.INTEGER:
            product = self._operation("*", a, b)
            return self._operation(sign, *((c, product) if fused == "vfnmadd" else (product, c)))
        unit, suffix = (self._doubles, "pd") if kind == _Kind.DOUBLE else (self._unit, "ps")
        each = zip(*(self._as(kind, own) for own in operands), strict=True)
        return _Typed(kind, tuple(unit.fused(fused, x, y, z, suffix) for x, y, z in each))

    def _operation(self, name: str, *args: _Operand) -> _Operand:
        if not any(isinstance(arg, _Typed) for arg in args):
            return _OF_NUMBERS[name](*args)
        unit, kind = self._unit, _kind_of(args)
        if kind == _Kind.DOUBLE:
            pairs = zip(*(self._as(kind, arg) for arg in args), strict=True)
            text = f"v{_ARITHMETIC[name]}pd"
            return _Typed(kind, tuple(self._doubles.binary(text, a, b) for a, b in pairs))
        masks = [a.parts[0] for a in args if isinstance(a, _Typed) and a.kind == _Kind.MASK]
        others = [a for a in args if not isinstance(a, _Typed) or a.kind != _Kind.MASK]
        if not others and name not in _TYPES:
            node = unit.invert(*masks) if name == "~" else unit.logic(_LOGIC[name], *masks)
            return _Typed(_Kind.MASK, (node,))
        if masks and name in ("blend", "&"):
            kind = _Kind.FLOAT if name == "blend" else _Kind.INTEGER
            sides = (self._as(kind, own)[0] for own in others)
            choose = unit.select if name == "blend" else unit.only_where
            return _Typed(kind, (choose(masks[0], *sides),))
        if name in ("<<", ">>") and isinstance(bits := args[1], int):
            shift = "vpslld" if name == "<<" else "vpsrad"
            return _Typed(kind, (unit.shift(shift, self._as(kind, args[0])[0], bits),))
        return self._on_words(name, kind, [self._as(kind, arg)[0] for arg in args])

    def _on_words(self, name: str, kind: _Kind, nodes: list[Node]) -> _Typed:
        unit = self._unit
        if name in _TYPES:
            return _Typed(_TYPES[name], tuple(nodes))
        if name == ">":
            name, nodes = "<", nodes[::-1]
        if name in _TESTS:
            return _Typed(_Kind.MASK, (unit.compare(_TESTS[name], *nodes),))
        if name in _LOGIC:
            node = unit.binary(f"v{_LOGIC[name]}ps", *nodes)
        elif kind == _Kind.INTEGER:
            node = unit.binary(INTEGER_INSTRUCTIONS[_ARITHMETIC[name]], *nodes)
        else:
            node = apply(unit, Op.NEG if name == "negate" else _ARITHMETIC.get(name, name), *nodes)
        return _Typed(kind, (node,))

    def _as(self, kind: _Kind, value: _Operand) -> tuple[Node, ...]:
        """A number becomes a vector of that kind, and a mask one of integers."""
        unit, doubles = self._unit, self._doubles
        if isinstance(value, _Typed):
            return (unit.as_words(*value.parts),) if value.kind == _Kind.MASK else value.parts
        if kind != _Kind.DOUBLE:
            return (unit.real(value) if kind == _Kind.FLOAT else unit.filled(int(value)),)
        words = struct.unpack("<2I", struct.pack("<d", value)) * (doubles.lanes // 2)
        return (doubles.words(words),) * (2 * unit.bytes // doubles.bytes)

    def _converted(self, value: _Operand, to: _Kind) -> _Typed:
        assert isinstance(value, _Typed)
        unit, doubles, first = self._unit, self._doubles, value.parts[0]
        narrow, wide = ("y", "z") if doubles.bytes == 64 else ("x", "y")
        if to == _Kind.DOUBLE:
            halves = (first, unit.upper_half(first)) if unit.bytes == doubles.bytes else (first,)
            text = f"vcvtps2pd {{0.{narrow}}}, {{r.v}}"
            return _Typed(to, tuple(doubles.instruction(text, own) for own in halves))
        if value.kind != _Kind.DOUBLE:
            return _Typed(
                to, (unit.unary("vcvtdq2ps" if to == _Kind.FLOAT else "vcvttps2dq", first),)
            )
        half, text = unit.resized(doubles.bytes // 2), f"vcvtpd2ps {{0.{wide}}}, {{r.v}}"
        low, *high = (half.instruction(text, own) for own in value.parts)
        return _Typed(to, (unit.joined(low, *high) if high else low,))


def _kind_of(operands: list[_Operand] | tuple[_Operand, ...]) -> _Kind:
    kinds = (own.kind for own in operands if isinstance(own, _Typed) and own.kind != _Kind.MASK)
    return next(kinds, _Kind.INTEGER)
