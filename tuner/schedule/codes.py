"""Finds the layers whose weights are a formula of one small integer each, called its code.

How the codes are stored does not matter: their range is read from the formula that unpacks them.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tuner.base.dtypes import DType
from tuner.ir.index import Div, Index, variable
from tuner.ir.program import Axis, Statement
from tuner.ir.ranges import value_range, without_exact_casts
from tuner.ir.value import Call, Const, Load, Op, Value, children, indices, reads, variables

WORD_BITS = 32
_WIDTHS = (2, 4, 8)
_RUNS = (32, 16, 8)


@dataclass(frozen=True)
class CodedLayer:
    """`statement[..., column] += data * weight`, summed along `depth`."""

    data: Value
    weight: Value
    code: Value
    """The one part of the weight that changes from term to term."""
    parameters: tuple[Value, ...]
    """Its other parts that read tensors, such as a scale and a zero point."""
    depth: Axis
    column: Axis
    run: int
    """So many terms in a row share their parameters, and fill whole words with their codes."""

    @property
    def bits(self) -> int:
        return _bits(self.code)


@dataclass(frozen=True)
class WholeProducts:
    """A term as `float(byte) * step * float(code - zero) * scale`."""

    byte: Load
    step: Value
    zero: Value
    scale: Value


def find_coded_layer(statement: Statement, constants: Collection[str]) -> CodedLayer | None:
    match statement.combine, statement.reduce_axes, statement.body:
        case Op.ADD, (depth,), Call(Op.MUL, factors, DType.FLOAT32) if statement.axes:
            column = statement.axes[-1]
        case _:
            return None
    if depth.is_free or depth.bound or column.is_free or statement.takes or statement.start:
        return None
    for data, weight in (factors, factors[::-1]):
        is_fixed = all(read.tensor in constants for read in reads(weight))
        is_matrix = variables(weight) == {depth.name, column.name}
        if is_fixed and is_matrix and column.name not in variables(data):
            if any(index.has_sizes for index in indices(weight)):
                return None
            layers = (_in_runs(data, weight, depth, column, run) for run in _RUNS)
            return next(filter(None, layers), None)
    return None


def whole_products(layer: CodedLayer) -> WholeProducts | None:
    """If the data is in bytes too, a run's products can be summed as integers."""
    data, weight = (_scaled(value, layer) for value in (layer.data, layer.weight))
    if not data or not weight:
        return None
    (byte, step), (whole, scale) = data, weight
    match byte:
        case Call(Op.CAST, (Load() as load,), DType.INT32):
            byte = load
    if not isinstance(byte, Load) or byte.dtype != DType.INT8:
        return None
    match whole:
        case _ if whole == layer.code:
            return WholeProducts(byte, step, Const(0, DType.INT32), scale)
        case Call(Op.SUB, (code, zero), DType.INT32) if code == layer.code:
            # A wider zero point could overflow the sums.
            fits = all(map(DType.INT16.holds, value_range(zero)))
            return WholeProducts(byte, step, zero, scale) if fits else None
    return None


def period(value: Value, axis: str) -> int:
    """It is the same within blocks of so many steps along an axis. Zero if it never changes."""
    return math.gcd(*(length for index in indices(value) for length in _periods(index, axis)))


def _periods(index: Index, axis: str) -> Iterator[int]:
    for atom, _ in index.terms:
        if isinstance(atom, Div) and atom.arg == variable(axis) and isinstance(atom.by, int):
            yield atom.by
        elif atom == axis:
            yield 1
        elif not isinstance(atom, str):
            yield from _periods(atom.arg, axis)


def _in_runs(data: Value, weight: Value, depth: Axis, column: Axis, run: int) -> CodedLayer | None:
    def moves(value: Value) -> bool:
        return period(value, depth.name) % run != 0

    def parameters(value: Value) -> Iterator[Value]:
        if value != code and moves(value):
            yield from (own for child in children(value) for own in parameters(child))
        elif value != code and (reads(value) or variables(value)):
            yield value

    weight, path = without_exact_casts(weight), list[Value]()
    moving = [weight] * moves(weight)
    while len(moving) == 1:
        path += moving
        moving = list(filter(moves, children(path[-1])))
    small = [value for value in path if value.dtype.is_integer and _bits(value) in _WIDTHS]
    if not (code := min(small, key=_bits, default=None)) or run * _bits(code) % WORD_BITS:
        return None
    others = tuple(dict.fromkeys(parameters(weight)))
    return CodedLayer(without_exact_casts(data), weight, code, others, depth, column, run)


def _bits(code: Value) -> int:
    least, greatest = value_range(code)
    return next((bits for bits in _WIDTHS if greatest - least < 1 << bits), WORD_BITS)


def _scaled(value: Value, layer: CodedLayer) -> tuple[Value, Value] | None:
    """An integer, and the factor that a run of them shares."""
    sides = value.args if isinstance(value, Call) and value.op == Op.MUL else ()
    for real, scale in (sides, sides[::-1]) if sides else ():
        match real:
            case Call(Op.CAST, (whole,)) if whole.dtype.is_integer:
                if period(scale, layer.depth.name) % layer.run == 0:
                    return whole, scale
    return None
