"""A step that computes a 3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016).

Each tile of `size` by `size` results takes `(size + 2)**2` products a channel, not `9 * size**2`.
With a stride of 2 it takes `(2 * size + 1)**2`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

import numpy as np

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.ir.index import ZERO, Index, constant, flatten, unflatten, within
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.sizes import Size, ceil_div, product
from tuner.ir.value import Call, Const, Holds, Load, Op, Value, all_of, call, cast, substitute
from tuner.schedule.operands import operands
from tuner.schedule.program_steps import editable, finish
from tuner.schedule.tree import Domain
from tuner.schedule.winograd_repair import TAPS, Tiling, repair_statements, repaired

_POINTS = {
    2: (Fraction(0), Fraction(1), Fraction(-1)),
    # These lose fewer bits than the textbook's 1 and 2, and are exact in binary too.
    4: (Fraction(0), Fraction(5, 8), Fraction(-5, 8), Fraction(3, 2), Fraction(-3, 2)),
}
_STRIDED_POINTS = {2: _POINTS[2][:2], 4: (*_POINTS[2], Fraction(1, 2))}
TILE_SIZES = tuple(_POINTS)

_Matrix = list[list[Fraction]]


@dataclass(frozen=True)
class Convolution:
    """Sums `data[batch, pixels + taps, channel] * weight` over taps and channel, in any layout."""

    data: Load
    weight: Load
    batch: tuple[Axis, ...]
    pixels: tuple[Axis, Axis]
    taps: tuple[Axis, Axis]
    slices: tuple[Axis, ...]
    """The window's further axes, as in a volume. Each slice of it counts as more channels."""
    channel: Axis
    filter: Axis
    stride: int
    groups: int
    """Of neighbouring filters, each with its own channels."""


def find_convolution(program: Program, statement: Statement) -> Convolution | None:
    found, body = operands(program, statement), statement.body
    is_product = isinstance(body, Call) and body.op == Op.MUL and statement.combine == Op.ADD
    if not is_product or len(statement.reduce_axes) < 3 or not statement.dtype.is_float:
        return None
    assert isinstance(body, Call)
    if len(found) != 2 or tuple(cast(o.expression, body.dtype) for o in found) != body.args:
        return None
    if any(axis.bound for axis in statement.reduce_axes):
        return None
    for data, weight in (found, found[::-1]):
        is_plain = weight.fill is None and (data.fill is None or data.fill.value == 0)
        if is_plain and (convolution := _match(program, statement, data.load, weight.load)):
            return convolution
    return None


def _match(program: Program, statement: Statement, data: Load, weight: Load) -> Convolution | None:
    spatial = {axis.name: axis for axis in statement.axes if axis.extent > 1}
    reduced = {axis.name: axis for axis in statement.reduce_axes}
    used = [index.as_variable() for index in weight.subscripts if not index.is_const]
    filters = [spatial[name] for name in used if name in spatial]
    if len(filters) != 1 or len(used) != len(reduced) + 1 or not reduced.keys() <= set(used):
        return None
    windows, alone, groups = [], [], 1
    for index, extent in zip(data.subscripts, program.tensor(data.tensor).extents, strict=True):
        if grouped := _in_groups(index, extent, filters[0], statement.reduce_axes):
            index, groups = grouped
        match index.terms:
            case ():
                pass
            case ((str(name), 1),) if index.const == 0:
                alone.append(name)
            case ((str(a), int(stride)), (str(r), 1)) if a in spatial and r in reduced:
                windows.append((spatial[a], reduced[r], stride))
            case _:
                return None
    walked = [*alone, filters[0].name, *(axis.name for window in windows for axis in window[:2])]
    channels = [reduced[name] for name in alone if name in reduced]
    if sorted(walked) != sorted([*spatial, *reduced]) or len(windows) < 2 or len(channels) != 1:
        return None
    *further, (rows, row_tap, stride), (columns, column_tap, other_stride) = windows
    is_square = (row_tap.size, column_tap.size, stride) == (TAPS, TAPS, other_stride)
    if not is_square or stride not in (1, 2) or (further and groups > 1):
        return None
    pixels, taps, slices = (rows, columns), (row_tap, column_tap), tuple(w[1] for w in further)
    batch = tuple(axis for axis in spatial.values() if axis not in (*pixels, *filters))
    return Convolution(
        data, weight, batch, pixels, taps, slices, channels[0], filters[0], stride, groups
    )


def _in_groups(
    index: Index, extent: int, filters: Axis, reduced: Sequence[Axis]
) -> tuple[Index, int] | None:
    """For a subscript that walks the channels of a filter's group: that walk, and the groups."""
    for axis in reduced:
        groups = extent // axis.extent
        if groups < 2 or filters.is_free or axis.is_free or filters.extent % groups:
            continue
        if index == filters.index // (filters.extent // groups) * axis.size + axis.index:
            return axis.index, groups
    return None


def winograd(tree: Domain, statement: str, size: int, name: str) -> Domain:
    """Replaces a convolution by statements whose names start with `name`.

    They transform the weights and each tile of the data, multiply those as matrices, and transform
    the products back, with channels innermost. The statement itself becomes a copy of that.
    Tiles that this would spoil are computed directly.
    """
    program, old = editable(tree, statement, name)
    if not (conv := find_convolution(program, old)) or size not in _POINTS:
        raise ScheduleError(f"{statement} is no 3x3 convolution for tiles of {size}")
    if not program.may_use_winograd:
        raise ScheduleError("Winograd's algorithm is switched off for this task")
    if any(tensor.name.startswith(f"{name}_") for tensor in program.tensors()):
        raise ScheduleError(f"{name} cannot start the names of new statements")
    new: list[Statement] = []

    def define(
        part: str, extents: Mapping[str, Size], body: Callable[..., Value]
    ) -> Callable[..., Value]:
        axes = tuple(Axis(f"a{n}", e, label) for n, (label, e) in enumerate(extents.items()))
        value = body(*(axis.index for axis in axes))
        new.append(Statement(f"{name}_{part}", axes, value, label=f"{old.label}_{part}"))
        return lambda *at: Load(f"{name}_{part}", at, old.dtype)

    def apply(matrix: _Matrix, row: Index, element: Callable[[Index], Value]) -> Value:
        return _row_times(
            matrix, row, [element(constant(n)) for n in range(len(matrix[0]))], old.dtype
        )

    def in_slices(c: Index) -> Sequence[Index]:
        sizes = [axis.size for axis in (*conv.slices, conv.channel)]
        return unflatten(c, sizes) if conv.slices else [c]

    def weight_at(i: Index, j: Index, c: Index, k: Index) -> Value:
        axes, at = (*conv.taps, *conv.slices, conv.channel, conv.filter), (i, j, *in_slices(c), k)
        return substitute(conv.weight, {a.name: index for a, index in zip(axes, at, strict=True)})

    def pixel_at(*at: Index) -> Value:
        axes, at = (
            (*conv.batch, *conv.taps, *conv.slices, conv.channel),
            (*at[:-1], *in_slices(at[-1])),
        )
        point = {axis.name: index for axis, index in zip(axes, at, strict=True)}
        point |= {axis.name: ZERO for axis in (*conv.pixels, conv.filter)}
        load = replace(
            conv.data, subscripts=tuple(s.substitute(point) for s in conv.data.subscripts)
        )
        inside = within(load.subscripts, program.tensor(load.tensor).shape)
        padded = call(Op.SELECT, all_of(list(map(Holds, inside))), load, Const(0.0, load.dtype))
        return cast(padded, old.dtype)

    for_results, for_weights, for_data = (_matrices if conv.stride == 1 else _strided_matrices)(
        size
    )
    height, width = (axis.size for axis in conv.pixels)
    grid = (*(axis.size for axis in conv.batch), ceil_div(height, size), ceil_div(width, size))
    span, tiles, filters = len(for_data), product(grid), conv.filter.size
    depth = product([axis.size for axis in (*conv.slices, conv.channel)])
    in_a_group = depth, filters // conv.groups
    layout = size, conv.stride, grid, (height, width), conv.groups, *in_a_group
    tiling = Tiling(name, old.label, *layout, old.dtype, pixel_at, weight_at)

    half_weights = define(
        "half_weights",
        {"e": span, "j": TAPS, "c": depth, "k": filters},
        lambda e, j, c, k: apply(for_weights, e, lambda i: cast(weight_at(i, j, c, k), old.dtype)),
    )
    weights = define(
        "weights",
        {"e": span, "f": span, "c": depth, "k": filters},
        lambda e, f, c, k: apply(for_weights, f, lambda j: half_weights(e, j, c, k)),
    )
    half_data = define(
        "half_data",
        {"tile": tiles, "j": span, "e": span, "c": depth * conv.groups},
        lambda t, j, e, c: apply(for_data, e, lambda i: tiling.in_tile(t, i, j, c)),
    )
    data = define(
        "data",
        {"tile": tiles, "e": span, "f": span, "c": depth * conv.groups},
        lambda t, e, f, c: apply(for_data, f, lambda j: half_data(t, j, e, c)),
    )
    new += repair_statements(program, tiling)
    channel = Axis("r0", depth, "c")
    products = define(
        "products",
        {"tile": tiles, "e": span, "f": span, "k": filters},
        lambda t, e, f, k: call(
            Op.MUL,
            data(t, e, f, tiling.group_of(k) * depth + channel.index),
            weights(e, f, channel.index, k),
        ),
    )
    new[-1] = replace(new[-1], combine=Op.ADD, reduce_axes=(channel,))
    images = {f"n{n}": extent for n, extent in enumerate(grid[:-2])}

    def half_result(*at: Index) -> Value:
        *batch, h, column, f, k = at
        tile = flatten((*batch, h // size, column), grid)
        return apply(for_results, h % size, lambda e: products(tile, e, f, k))

    def result(*at: Index) -> Value:
        *batch, h, w, k = at
        usual = apply(for_results, w % size, lambda f: half_results(*batch, h, w // size, f, k))
        tile = flatten((*batch, h // size, w // size), grid)
        return repaired(tiling, tile, (h % size, w % size, k), usual)

    half_results = define(
        "half_results",
        images | {"h": height, "column": grid[-1], "f": span, "k": filters},
        half_result,
    )
    results = define("results", images | {"h": height, "w": width, "k": filters}, result)
    copied = results(*(axis.index for axis in (*conv.batch, *conv.pixels, conv.filter)))
    return finish(
        program.replacing(statement, *new, Statement(statement, old.axes, copied, label=old.label))
    )


def _matrices(size: int) -> tuple[_Matrix, _Matrix, _Matrix]:
    """For the results, the weights and the data."""
    return _toom_cook(_POINTS[size], size, TAPS)


def _strided_matrices(size: int) -> tuple[_Matrix, _Matrix, _Matrix]:
    """The outer taps are a filter of two on the even pixels. The middle one takes the odd ones."""
    results, weights, data = _toom_cook(_STRIDED_POINTS[size], size, 2)
    zero, one, places = Fraction(0), Fraction(1), range(2 * size + 1)
    return (
        [[*row, *(Fraction(n == i) for n in range(size))] for i, row in enumerate(results)],
        [[first, zero, last] for first, last in weights] + [[zero, one, zero]] * size,
        [[zero if n % 2 else row[n // 2] for n in places] for row in data]
        + [[Fraction(n == 2 * i + 1) for n in places] for i in range(size)],
    )


def _toom_cook(
    points: Sequence[Fraction], size: int, taps: int
) -> tuple[_Matrix, _Matrix, _Matrix]:
    """With one more point at infinity."""

    def with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
        coefficients = [Fraction(1)]
        for root in roots:
            pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
            coefficients = [shifted - root * same for shifted, same in pairs]
        return coefficients

    others = [[q for q in points if q != p] for p in points]
    results = [[*(p**i for p in points), Fraction(i == size - 1)] for i in range(size)]
    weights = [
        [p**tap / math.prod(p - q for q in rest) for tap in range(taps)]
        for p, rest in zip(points, others, strict=True)
    ]
    weights.append([Fraction(tap == taps - 1) for tap in range(taps)])
    return (
        results,
        weights,
        [*([*with_roots(rest), Fraction(0)] for rest in others), with_roots(points)],
    )


def _row_times(matrix: _Matrix, row: Index, vector: Sequence[Value], dtype: DType) -> Value:
    """Even and odd terms are summed apart, because the rows of opposite points share both sums."""

    def dot(coefficients: list[Fraction]) -> Value:
        terms = list(zip(coefficients, vector, strict=True))
        halves = ([term for term in terms[start::2] if term[0]] for start in (0, 1))
        sums = [(1 if half[0][0] > 0 else -1, half) for half in halves if half]
        return _sum(
            [(Fraction(s), _sum([(c * s, x) for c, x in half], dtype)) for s, half in sums], dtype
        )

    value = dot(matrix[-1])
    for number in reversed(range(len(matrix) - 1)):
        value = call(Op.SELECT, Holds(row * -1 + number), dot(matrix[number]), value)
    return value


def _sum(terms: Sequence[tuple[Fraction, Value]], dtype: DType) -> Value:
    def scaled(coefficient: Fraction, x: Value) -> Value:
        factor = Const(float(np.array(float(coefficient), dtype.value)), dtype)
        return x if coefficient == 1 else call(Op.MUL, factor, x)

    def add(total: Value, term: tuple[Fraction, Value]) -> Value:
        return call(Op.ADD if term[0] > 0 else Op.SUB, total, scaled(abs(term[0]), term[1]))

    # A term with a coefficient of one goes first, so that each other is one multiply-add.
    first, *rest = sorted(terms, key=lambda term: (term[0] != 1, term[0] < 0))
    return reduce(add, rest, scaled(*first))
