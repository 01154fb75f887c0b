"""The decisions that make a register tile's plan, and their options."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

from tuner.base.dtypes import DType
from tuner.fusion.groups import Group
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.size_bounds import highest
from tuner.ir.sizes import ceil_div, product
from tuner.ir.value import Call
from tuner.schedule.access import Access, accesses
from tuner.search.chooser import Chooser
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.intrinsics import Intrinsic
from tuner.targets.cpu.rules.blocks import Sizes, count_pieces, cut, cuts, small_extent
from tuner.targets.cpu.rules.streaming import fitting_lanes, is_worth_threads
from tuner.targets.cpu.rules.tile_plan import (
    Frame,
    Packing,
    Tile,
    TilePlan,
    When,
    border_versions,
    panel_axis,
    phases,
)

_FEWEST_ACCUMULATORS = 8
"""Two units with a latency of four need this many sums in flight."""
_LARGEST_WINDOW = 9
_MAX_TILE_STATEMENTS = 256
"""More only fills the instruction cache, and takes seconds to compile."""
_MOST_FREE_ROWS = 8
"""Along a free axis, every lesser number of rows is written out too."""
_BORDER_DISCOUNT = 3
_MAX_COPY_GROWTH = 8
_SMALL_COPY = 1 << 16
_MAX_PACKED_OPERANDS = 4


class TilePlanner:
    _reduction_blocks: tuple[int, ...] = (1024, 512, 256, 128)

    def __init__(
        self,
        program: Program,
        group: Group,
        arch: Architecture,
        threads: int,
        frame: Frame | None = None,
    ) -> None:
        self.arch, self.group, self.frame = arch, group, frame
        self.reduction = reduction = group.main
        self.threads = threads if is_worth_threads(reduction.iterations // 8, threads) else 1
        self.accesses = accesses(program, reduction)
        self.spatial = [axis for axis in reduction.axes if axis.extent > 1]
        self.extents = tuple(axis.extent for axis in self.spatial)
        self.intrinsic = intrinsic = intrinsic_of(reduction, arch)
        # Whether a term joins its sum in one instruction, with no register for the product.
        is_fused = reduction.dtype.is_float and arch.fused_multiply_add
        self.fuses_products = intrinsic.is_one_step if intrinsic else is_fused
        self._lanes = arch.lanes(reduction.dtype)
        self._vector_axes = {axis.name: axis for axis in self._find_vector_axes()}
        self._known_packings: dict[object, list[Packing]] = {}
        self._row_axes, self._others = cache(self._find_row_axes), cache(self._find_others)
        self._reduce_order = cache(self._find_reduce_order)

    def _find_vector_axes(self) -> list[Axis]:
        def can_pack(access: Access, axis: Axis) -> bool:
            stride = access.strides.get(axis.name)
            return stride in (None, 1) or access.own_dimension(axis.name) is not None

        *leading, last = self.spatial
        leading = [axis for axis in leading if self._room(axis) == axis.extent]
        if last.extent >= self._lanes and any(
            a.constant and last.name in a.strides for a in self.accesses
        ):
            # A free number of rows may be one, which would leave all lanes but one idle.
            leading = [axis for axis in leading if not axis.is_free]
            # With integers in several steps, a turned tile was up to 17% slower on Zen 3.
            if self.intrinsic and not self.fuses_products and last.extent % self._lanes == 0:
                leading = []
        long_enough = min(self._lanes // 2, last.extent + 1)
        packable = (a for a in leading if all(can_pack(access, a) for access in self.accesses))
        contiguous = (
            axis
            for axis in self.reduction.reduce_axes
            if all(access.strides.get(axis.name, 1) == 1 for access in self.accesses)
        )
        dots = (axis for axis in contiguous if axis.extent >= self._lanes)
        return [last, *(axis for axis in packable if small_extent(axis) >= long_enough), *dots]

    def plan(self, chooser: Chooser) -> TilePlan:
        tile = self._tile(chooser)
        column, sizes = tile.column, tile.sizes
        others = self._others(column, sizes[column.name], tile.row)
        blocks: dict[str, int] = {}
        several_tiles, several_blocks = [], []
        for name, axes in (("column_blocks", [column]), ("row_blocks", others)):
            extents, granules = (
                tuple([a.extent for a in axes]),
                tuple([sizes[a.name] for a in axes]),
            )
            if self.frame:
                chosen = cut(tuple(map(self._room, axes)), granules, 1)
            else:
                options = self._cuts(axes, granules)
                chosen = options[chooser.pick(name, list(options))]
            blocks |= {a.name: size for a, size in zip(axes, chosen, strict=True)}
            several_tiles.append(any(map(int.__gt__, chosen, granules)))
            several_blocks.append(count_pieces(extents, chosen) > 1)
        sides = _outer_sides(column, others)
        outside = all(several_blocks) and chooser.pick("outer", sides) == "columns"
        inside = several_tiles[0]
        if all(several_tiles):
            inside = chooser.pick("inner", ("rows", "columns")) == "columns"
        copies = tuple(
            self._copy(chooser, number, tile, inside, all(several_tiles))
            for number in range(len(self.accesses))
        )
        order = self._reduce_order(tile.vector, tuple([packing for packing, _ in copies]))
        pairs = zip(self.accesses, copies, strict=True)
        versions = max((border_versions(a, packing, tile) for a, (packing, _) in pairs), default=1)
        pieces = count_pieces(self.extents, tuple([blocks[axis.name] for axis in self.spatial]))
        can_balance = pieces > self.threads and self.shares_blocks
        return TilePlan(
            tile,
            others,
            blocks,
            outside,
            inside,
            copies,
            tuple(self._stored(chooser, n, tile, packing) for n, (packing, _) in enumerate(copies)),
            order,
            self._reduce_block(chooser, tile, order, blocks),
            self._unroll(chooser, order, tile, versions),
            can_balance and chooser.pick("threads", ("static", "dynamic")) == "dynamic",
        )

    @property
    def shares_blocks(self) -> bool:
        return self.threads > 1 and (not self.frame or self.frame.is_host)

    def _cuts(self, axes: Sequence[Axis], granules: Sizes) -> dict[int, Sizes]:
        return cuts(tuple(axis.extent for axis in axes), granules, self.threads)

    def _room(self, axis: Axis) -> int:
        """The most that a block can hold along it."""
        return self.frame.blocks.get(axis.name, axis.extent) if self.frame else axis.extent

    def _find_others(self, column: Axis, width: int, row: Axis | None) -> tuple[Axis, ...]:
        def depth(axis: Axis) -> tuple[bool, bool]:
            return axis == row, not any(axis.name in access.strides for access in wide)

        wide = [access for access in self.accesses if access.varies(column.name, width)]
        return tuple(sorted((axis for axis in self.spatial if axis != column), key=depth))

    def _find_row_axes(self, column: Axis) -> dict[str, Axis]:
        candidates = [a for a in reversed(self.spatial) if a != column and self._room(a) > 1]
        reusing = [
            axis
            for axis in candidates
            if any(
                column.name in a.strides and a.strides.get(axis.name) is None for a in self.accesses
            )
        ]
        # A batch is often one, which would leave a tile a single row.
        lasting = [a for a in reusing if not a.is_free or small_extent(a) > 1]
        return {axis.name: axis for axis in lasting or reusing or candidates[:1]}

    def _tile(self, chooser: Chooser) -> Tile:
        vector = self._vector_axes[chooser.pick("vector_axis", list(self._vector_axes))]
        widest = fitting_lanes(vector, self._lanes)
        lanes = chooser.pick("lanes", [widest, widest // 2] if widest >= 16 else [widest])
        column = vector if vector in self.spatial else self.spatial[-1]
        rows = self._row_axes(column)
        row = rows[chooser.pick("row_axis", list(rows))] if rows else None
        spare = 1 if self.fuses_products else 2
        spare += self.intrinsic.constants if self.intrinsic else 0
        sizes = dict.fromkeys((axis.name for axis in self.spatial), 1)
        if vector == column:
            most = 8 if row else (self.arch.vector_registers - spare) // 2
            count = ceil_div(self._room(vector), lanes)
            widths = _balanced(count, 1, most)
            if self._room(vector) < vector.extent:
                # Each block must start where a packed panel does.
                widths = [n for n in range(most, 0, -1) if count % n == 0]
            vectors = chooser.pick("vectors", widths)
            sizes[column.name], width = vectors * lanes, vectors
        else:
            sizes[column.name] = chooser.pick("columns", _balanced(column.extent, 1, 8))
            needed = _FEWEST_ACCUMULATORS // min(sizes[column.name] * (row.extent if row else 1), 8)
            vectors = chooser.pick("vectors", sorted({1, needed}, reverse=True))
            width = sizes[column.name] * vectors
        if row:
            most = max(self.arch.most_rows(width, spare), 1)
            fewest = min(ceil_div(_FEWEST_ACCUMULATORS, width), most, row.extent)
            heights = _balanced(row.extent, fewest, most)
            if row.is_free:
                most = min(most, _MOST_FREE_ROWS)
                heights = list(range(most, min(fewest, most) - 1, -1))
            if self._room(row) < row.extent:
                dividing = [n for n in range(most, 0, -1) if self._room(row) % n == 0]
                heights = [n for n in dividing if n >= fewest]
                heights = heights or _balanced(self._room(row), min(fewest, self._room(row)), most)
            sizes[row.name] = chooser.pick("rows", heights)
        extents = {axis.name: axis.extent for axis in self.spatial}
        return Tile(vector, lanes, vectors, column, row, sizes, extents)

    def _copy(
        self, chooser: Chooser, number: int, tile: Tile, columns_inside: bool, is_grid: bool
    ) -> tuple[Packing, When]:
        access, shape = self.accesses[number], (number, tile.vector.name, *tile.sizes.values())
        key = *shape, tile.lanes, tile.row and tile.row.name
        if not (options := self._known_packings.get(key)):
            options = self._known_packings[key] = self._packings(access, tile)
        if access.dtype.is_narrow and options[0] == Packing.NONE and self._can_copy(access):
            options = list(dict.fromkeys([Packing.PLAIN, *options]))
        options = options if number < _MAX_PACKED_OPERANDS else options[:1]
        packing = Packing(chooser.pick(f"pack{number}", list(map(str, options))))
        if packing == Packing.NONE or access.constant:
            return packing, When.ONCE
        is_local = self.frame and access.operand.load.tensor in self.frame.local
        moments = [When.BLOCK] if is_local else [When.BLOCK, When.ONCE]
        fastest = tile.column if columns_inside else tile.row
        if is_grid and fastest and fastest.name not in access.strides:
            moments.append(When.TILE)
        return packing, When(chooser.pick(f"when{number}", list(map(str, moments))))

    def _stored(self, chooser: Chooser, number: int, tile: Tile, packing: Packing) -> DType:
        """Vectors widen as they load, at some cost; a scalar must be wide to be broadcast."""
        access, vector = self.accesses[number], tile.vector.name
        if not access.dtype.is_narrow or packing == Packing.NONE:
            return access.dtype
        only_widens = packing == Packing.PLAIN and access.operand.fill is None
        if only_widens or not access.varies(vector, tile.sizes.get(vector, tile.lanes)):
            return access.dtype.wide
        is_wide = chooser.pick(f"type{number}", ("narrow", "wide")) == "wide"
        return access.dtype.wide if is_wide else access.dtype

    def _can_copy(self, access: Access) -> bool:
        touched = math.prod(a.extent for a in self.reduction.all_axes if a.name in access.strides)
        most = max(_MAX_COPY_GROWTH * touched, _SMALL_COPY)
        return bool(access.strides) and access.elements <= most

    def _packings(self, access: Access, tile: Tile) -> list[Packing]:
        is_padded = access.operand.fill is not None
        if not self._can_copy(access):
            return [Packing.NONE]
        as_it_is = Packing.PLAIN if is_padded else Packing.NONE
        if tile.is_dot or not any(a.name in access.strides for a in self.reduction.reduce_axes):
            return [as_it_is]
        # With no reuse but its window's, a padded copy would cost as much as the sums.
        is_windowed = is_padded and all(axis.name in access.strides for axis in self.spatial)
        axis = panel_axis(access, tile)
        panels = [] if axis is None else [Packing.PANEL]
        if access.varies(tile.vector.name, tile.sizes[tile.vector.name]):
            if access.strides[tile.vector.name] == 1:
                must_pack = access.constant or self._may_grow(access, tile)
                plain = [as_it_is] * (not (panels and must_pack))
                return panels + plain + [Packing.NONE] * is_windowed
            if phases(access, tile) > 1:
                return list(dict.fromkeys([Packing.PLAIN, as_it_is]))
            return panels or [as_it_is]
        if access.constant and panels:
            return panels
        reduced = (access.own_dimension(a.name) for a in self.reduction.reduce_axes)
        has_channels = any(d is not None and d < len(access.subscripts) - 2 for d in reduced)
        return [as_it_is, *panels, *[Packing.INNER] * has_channels]

    def _may_grow(self, access: Access, tile: Tile) -> bool:
        """Whether any number of tiles reread vectors that may be many, or share cache sets."""
        row = tile.row
        is_repeated = row is not None and row.is_free and row.name not in access.strides
        return is_repeated and any(a.is_free for a in (tile.column, *self.reduction.reduce_axes))

    def _find_reduce_order(self, vector: Axis, packings: tuple[Packing, ...]) -> tuple[Axis, ...]:
        """Follows the memory of the largest operand that panels do not rearrange to suit."""
        pairs = zip(self.accesses, packings, strict=True)
        guide, packing = max(
            pairs, key=lambda p: (not p[0].constant, p[0].elements), default=(None, None)
        )

        def depth(axis: Axis) -> tuple[bool, int]:
            if guide is None:
                return axis == vector, 0
            moved = packing == Packing.INNER and guide.own_dimension(axis.name) is not None
            return axis == vector or moved, -abs(guide.strides.get(axis.name) or 0)

        return tuple(sorted(self.reduction.reduce_axes, key=depth))

    def _unroll(self, chooser: Chooser, order: tuple[Axis, ...], tile: Tile, versions: int) -> int:
        if tile.is_dot or tile.matrix:
            return 1
        return chooser.pick("unroll", _unroll_options(order, tile, versions))

    def _reduce_block(
        self, chooser: Chooser, tile: Tile, order: tuple[Axis, ...], blocks: Mapping[str, int]
    ) -> int | None:
        extent, inner = order[0].extent, math.prod(axis.extent for axis in order[1:])
        block_bytes = math.prod(blocks.values()) * self.reduction.dtype.size
        is_buffered = bool(self.group.epilogue) or tile.vector != self.spatial[-1]
        if (
            tile.is_dot
            or any(a.bound or a.is_free for a in order)
            or (is_buffered and block_bytes > self.arch.l2_bytes)
        ):
            return None
        counts = {ceil_div(extent * inner, terms) for terms in self._reduction_blocks}
        sizes = {ceil_div(extent, count) for count in counts} - {1}
        size = chooser.pick("reduction_block", sorted({extent, *sizes}, reverse=True))
        return size if size < extent else None


def intrinsic_of(reduction: Statement, arch: Architecture) -> Intrinsic | None:
    """The one that computes its terms."""
    return arch.intrinsic(reduction.body.op) if isinstance(reduction.body, Call) else None


def _outer_sides(column: Axis, others: Sequence[Axis]) -> tuple[str, ...]:
    """A free side goes outside: inside, it would outgrow any cache and be read again and again."""
    if column.is_free == any(axis.is_free for axis in others):
        return "rows", "columns"
    return ("columns",) if column.is_free else ("rows",)


@lru_cache(maxsize=1024)
def _balanced(extent: int, fewest: int, most: int) -> Sequence[int]:
    """Tile sizes that leave no needlessly short tail, largest first."""
    sizes = {ceil_div(extent, ceil_div(extent, size)) for size in range(fewest, most + 1)}
    return sorted(sizes, reverse=True)


def _unroll_options(order: tuple[Axis, ...], tile: Tile, versions: int) -> list[int]:
    """Whole windows, or a few terms of a long axis."""
    if highest(order[-1].size) > _LARGEST_WINDOW:
        options = [2, 4]
    else:
        options = [highest(product(axis.size for axis in order[-rank:])) for rank in (1, 2)]
    # A border's version runs seldom, so it costs only time to compile.
    statements = tile.written_out * max(versions / _BORDER_DISCOUNT, 1)
    return sorted({1, *(n for n in options if n * statements <= _MAX_TILE_STATEMENTS)})
