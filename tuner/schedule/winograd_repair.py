"""Computes directly the tiles in which Winograd's algorithm would spoil results.

Its transforms mix a whole tile, so each result carries the rounding of the tile's largest pixel,
and any NaN or infinity in it. The statements here weigh each tile, and recompute those in which a
window may be far lighter than the whole. The search neither sees nor schedules them.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO, Index, unflatten
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.sizes import Shape, Size, product
from tuner.ir.value import (
    Call,
    Const,
    Holds,
    Load,
    Op,
    Value,
    all_of,
    call,
    cast,
    rewrite,
    substitute,
)
from tuner.schedule import loop_steps
from tuner.schedule.tree import Domain

TAPS = 3
_PARTS = ("gain", "taps", "energy", "unsafe", "window", "sum", "direct")
_MOST_ENERGY_RATIO = 512
"""Of a tile to its lightest block. Below it, errors stay near 1e-5 of a window's usual result."""

Parts = dict[str, Statement]
RepairStep = tuple[Callable[..., Domain], Statement, *tuple[object, ...]]


@dataclass(frozen=True)
class Tiling:
    name: str
    label: str
    size: int
    stride: int
    grid: Shape
    """The batch's axes, then the rows and columns of tiles."""
    pixels: tuple[Size, Size]
    groups: int
    channels: Size
    filters: Size
    """These two are one group's."""
    dtype: DType
    pixel: Callable[..., Value]
    """By batch, row, column and channel, counted from the first window's corner."""
    weight: Callable[..., Value]
    """By the two taps, channel and filter, in the type that it is stored in."""

    def in_tile(self, tile: Index, i: Index, j: Index, c: Index) -> Value:
        *batch, row, column = unflatten(tile, self.grid)
        step = self.size * self.stride
        return self.pixel(*batch, row * step + i, column * step + j, c)

    def group_of(self, k: Index) -> Index:
        return k // self.filters if self.groups > 1 else ZERO


def repair_statements(program: Program, tiling: Tiling) -> list[Statement]:
    """Every 3x3 window holds a whole block of 2x2 pixels, so blocks bound windows from below.

    Each group's part of a tile is weighed and repaired by itself, as if it were a tile.
    """
    size, dtype, grid, groups = tiling.size, tiling.dtype, tiling.grid, tiling.groups
    tiles, depth, filters = product(grid) * groups, tiling.channels, tiling.filters
    step, span = size * tiling.stride // 2, (size - 1) * tiling.stride + TAPS
    last_blocks = [n // 2 if tiling.stride == 1 else n - 1 for n in tiling.pixels]
    new: list[Statement] = []

    def define(
        part: str,
        extents: Mapping[str, Size],
        body: Callable[..., Value],
        combine: Op | None = None,
        **reduced: Size,
    ) -> Callable[..., Value]:
        axes, inner = _axes("a", extents), _axes("r", reduced)
        value = body(*(axis.index for axis in (*axes, *inner)))
        # With one tile an image, a schedule may compute the data only inside its transform.
        if grid[-2:] == (1, 1):
            value = _recomputing(program, value)
        name, label = f"{tiling.name}_{part}", f"{tiling.label}_{part}"
        new.append(Statement(name, axes, value, combine, inner, label))
        return lambda *at: Load(name, at, value.dtype)

    def block_energy(*at: Index) -> Value:
        *batch, row, column, group, c = at
        c += group * depth
        corners = itertools.product(range(2), repeat=2)
        block = [tiling.pixel(*batch, row * 2 + i, column * 2 + j, c) for i, j in corners]
        return call(Op.MUL, _fold(Op.ADD, [_square(pixel) for pixel in block]), gain(c))

    def is_unsafe(tile: Index) -> Value:
        *batch, row, column, group = unflatten(tile, (*grid, groups))
        whole, used = list[Value](), list[Value]()
        for i, j in itertools.product(range(step + 1), repeat=2):
            at = row * step + i, column * step + j
            in_a_window = [Holds(b * -1 + last) for b, last in zip(at, last_blocks, strict=True)]
            whole.append(energy(*batch, *at, group))
            used.append(call(Op.SELECT, all_of([*in_a_window]), whole[-1], Const(math.inf, dtype)))
        allowed = call(Op.MUL, _fold(Op.MIN, used), Const(float(_MOST_ENERGY_RATIO), dtype))
        # As a difference, an infinite tile gives NaN and fails the test too.
        excess = call(Op.SUB, _fold(Op.ADD, whole), allowed)
        return call(Op.NOT, call(Op.LE, excess, Const(0.0, dtype)))

    def term(t: Index, h: Index, w: Index, k: Index, i: Index, j: Index, c: Index) -> Value:
        pixel = window(t, h * tiling.stride + i, w * tiling.stride + j, c)
        return call(Op.MUL, pixel, cast(taps(i, j, c, t % groups * filters + k), dtype))

    def in_window(t: Index, i: Index, j: Index, c: Index) -> Value:
        return tiling.in_tile(t // groups, i, j, t % groups * depth + c)

    def squared_weight(c: Index, i: Index, j: Index, k: Index) -> Value:
        group, own = unflatten(c, (groups, depth))
        return _square(cast(tiling.weight(i, j, own, group * filters + k), dtype))

    # A channel counts by its largest weight, so that channels of different scales compare.
    gain = define("gain", {"c": groups * depth}, squared_weight, Op.MAX, i=TAPS, j=TAPS, k=filters)
    taps = define("taps", {"i": TAPS, "j": TAPS, "c": depth, "k": groups * filters}, tiling.weight)
    blocks = {f"n{n}": extent for n, extent in enumerate(grid[:-2])}
    blocks |= {"row": grid[-2] * step + 1, "column": grid[-1] * step + 1, "group": groups}
    energy = define("energy", blocks, block_energy, Op.ADD, c=depth)
    define("unsafe", {"tile": tiles}, is_unsafe)
    spans = {"tile": tiles, "i": span, "j": span, "c": depth}
    window = define("window", spans, in_window)
    results = {"tile": tiles, "h": size, "w": size, "k": filters}
    define("direct", results, define("sum", results, term, Op.ADD, i=TAPS, j=TAPS, c=depth))
    return [*new[:-1], replace(new[-1], only_if=f"{tiling.name}_unsafe")]


def repaired(tiling: Tiling, tile: Index, place: Sequence[Index], transformed: Value) -> Value:
    """A result, by its tile and its row, column and filter there."""
    *pixel, k = place
    tile, k = tile * tiling.groups + tiling.group_of(k), k - tiling.group_of(k) * tiling.filters
    unsafe = Load(f"{tiling.name}_unsafe", (tile,), DType.BOOL)
    direct = Load(f"{tiling.name}_direct", (tile, *pixel, k), tiling.dtype)
    return call(Op.SELECT, unsafe, direct, transformed)


def without_repairs(program: Program) -> Program:
    """What runs when no tile is unsafe, apart from the weighing: what the search plans for."""

    def usual(node: Value) -> Value | None:
        match node:
            case Call(Op.SELECT, (Load(flag), _, transformed)) if flag in own:
                return transformed
        return None

    own = {f"{name}_{part}" for name in _repairs(program) for part in _PARTS}
    kept = (
        replace(s, body=rewrite(s.body, usual)) for s in program.statements if s.name not in own
    )
    return replace(program, statements=tuple(kept)) if own else program


def arrange_repairs(tree: Domain, steps_for: Callable[[Domain, Parts], list[RepairStep]]) -> Domain:
    """Gives their loops the one arrangement that they have in all of a target's schedules."""
    for name in _repairs(tree.program):
        part = {part: tree.program.statement(f"{name}_{part}") for part in _PARTS}
        for step, statement, *arguments in steps_for(tree, part):
            tree = step(tree, statement.name, *arguments)
    return tree


def shared_out(part: Parts) -> list[RepairStep]:
    depths = {"gain": 1, "taps": 3, "energy": len(part["energy"].axes), "unsafe": 1, "direct": 1}
    return [
        (loop_steps.parallel, part[name], tuple(f"a{n}.0" for n in range(depth)), False)
        for name, depth in depths.items()
    ]


def _repairs(program: Program) -> Iterator[str]:
    return (s.name.removesuffix("_direct") for s in program.statements if s.only_if)


def _recomputing(program: Program, value: Value) -> Value:
    """With the program's element-wise statements written out."""

    def expanded(node: Value) -> Value | None:
        if not isinstance(node, Load) or node.tensor not in sources:
            return None
        source = sources[node.tensor]
        point = {axis.name: at for axis, at in zip(source.axes, node.subscripts, strict=True)}
        return rewrite(substitute(source.body, point), expanded)

    fixed = program.derived_from(program.constant_inputs)
    sources = {s.name: s for s in program.statements if not s.combine and s.name not in fixed}
    return rewrite(value, expanded)


def _axes(letter: str, extents: Mapping[str, Size]) -> tuple[Axis, ...]:
    return tuple(Axis(f"{letter}{n}", e, label) for n, (label, e) in enumerate(extents.items()))


def _square(value: Value) -> Value:
    return call(Op.MUL, value, value)


def _fold(op: Op, values: Sequence[Value]) -> Value:
    return reduce(partial(call, op), values)
