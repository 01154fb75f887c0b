"""Counts what a register tile's plan will cost."""

import math
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import NamedTuple

from tuner.costmodel.operations import operation_slots
from tuner.ir.narrow import widened
from tuner.ir.program import Axis
from tuner.ir.sizes import ceil_div
from tuner.ir.value import Call, Const, Op, Value, rewrite
from tuner.schedule.access import Access, describe
from tuner.schedule.operands import Operand
from tuner.targets.cpu.architectures import LINE_BYTES
from tuner.targets.cpu.estimate import Outline
from tuner.targets.cpu.rules.blocks import count_pieces, expected_share
from tuner.targets.cpu.rules.tile_plan import Packing, Tile, TilePlan, When, panel_axis, phases
from tuner.targets.cpu.rules.tile_planner import TilePlanner

_CACHED_NESTS = 1024
_WAY_BYTES = 4096
_USABLE_CACHE = 0.75
_CACHE_WAYS = 8
_THRASHING = 4
_LOOP_SLOTS = 0.5
_CODE_SLOTS = 2e-4
"""Longer code costs a little to fetch, so the shorter of two equals comes first."""
_SPILL_SLOTS = 0.4
_SPILLED_LOAD_SLOTS = 2
_MASKING_REGISTERS = 3
_HORIZONTAL_SLOTS = 8
_TILE_SLOTS = 20
_FREE_BLOCK_SLOTS = 25
"""To find a block's place and length along a free axis, which takes a division."""
_FEWEST_SHARED_TERMS = 1 << 16
_TRANSPOSE_SLOTS = 6
_ROW_SLOTS = 6
_SCALAR_WIDENING_SLOTS = 4
_MEMORY_PENALTY = 2
"""In a model, large weights come from memory, at about a third of the last cache's rate."""
_FREE_MEMORY_PENALTY = 6
"""Weights cost the same at every size, so they count for more at sizes below the typical one."""

_PACKINGS, _WHENS = ({own: at for at, own in enumerate(kind)} for kind in (Packing, When))
_NO_COPY = Packing.NONE, When.ONCE

Sizes = Mapping[str, int]


class _Inside(NamedTuple):
    """The part of an outline that no choice of blocks changes."""

    steps: float
    operations: float
    loads: float
    overhead: float
    cold_bytes: float
    traits: tuple[float, ...]


class TileOutliner:
    def __init__(self, planner: TilePlanner) -> None:
        self._planner = planner
        reduction, epilogue = planner.reduction, planner.group.epilogue
        self._extents = {axis.name: axis.extent for axis in reduction.all_axes}
        element = reduction.element()
        self._result = describe(Operand(element, element, (), reduction.shape))
        reads: set[Value] = {access.operand.expression for access in planner.accesses}
        reads |= {widened(read) for read in reads}
        body = rewrite(reduction.body, lambda n: Const(0, n.dtype) if n in reads else None)
        root = body.op if isinstance(body, Call) and reduction.combine == Op.ADD else None
        self._slots: float = operation_slots(body) + 1 - (root == Op.MUL and planner.fuses_products)
        self._splitting = 0.0
        if intrinsic := planner.intrinsic:
            self._slots, self._splitting = intrinsic.slots, intrinsic.splitting
        self._epilogue_slots = sum(operation_slots(step.body) for step in epilogue)
        self._occupied = lru_cache(_CACHED_NESTS)(self._occupied_by)
        self._known_tiles: dict[object, _Inside] = {}
        self._free_axes = sum(axis.is_free for axis in planner.spatial)
        fewest = _FEWEST_SHARED_TERMS / reduction.terms
        self._share = cache(partial(expected_share, planner.spatial, fewest_points=fewest))

    def outline(self, plan: TilePlan) -> Outline:
        planner, tile = self._planner, plan.tile
        shape = tile.vector.name, tile.lanes, tile.vectors, tile.row, *tile.sizes.values()
        packings = tuple([packing for packing, _ in plan.copies])
        key = shape, packings, plan.stored, plan.reduce_order, plan.reduce_block, plan.unroll
        if not (inner := self._known_tiles.get(key)):
            inner = self._known_tiles[key] = self._inside_tiles(plan)
        nests = self._nests(plan)
        l1_fill, l2_fill, resident = self._traffic(plan, nests)
        blocks = tuple([plan.blocks[axis.name] for axis in planner.spatial])
        pieces = count_pieces(planner.extents, blocks)
        operands = zip(planner.accesses, plan.copies, strict=True)
        copied = [pair for pair in operands if not pair[0].constant and pair[1][0] != Packing.NONE]
        (first, when_first), (second, when_second), *_ = *plan.copies, _NO_COPY, _NO_COPY
        return Outline(
            operations=inner.operations,
            loads=inner.loads,
            dependent_steps=inner.steps,
            overhead=inner.overhead + pieces * _FREE_BLOCK_SLOTS * self._free_axes,
            copying=sum([self._copying(access, copy, plan, nests) for access, copy in copied]),
            l1_fill_bytes=l1_fill,
            l2_fill_bytes=l2_fill + inner.cold_bytes,
            busiest_share=self._share(blocks, planner.threads, plan.dynamic),
            pieces=pieces,
            dynamic=plan.dynamic,
            barriers=any(when == When.ONCE for _, (_, when) in copied),
            traits=(
                *inner.traits,
                *(plan.columns_outside, plan.columns_inside, plan.blocks[tile.column.name]),
                math.prod(blocks) // plan.blocks[tile.column.name],
                *(_PACKINGS[first], _PACKINGS[second], _WHENS[when_first], _WHENS[when_second]),
                *resident,
                planner.spatial[::-1].index(tile.row) if tile.row else -1,
            ),
        )

    def _inside_tiles(self, plan: TilePlan) -> _Inside:
        planner, tile, terms = self._planner, plan.tile, self._planner.reduction.terms
        tiles = math.prod(ceil_div(self._extents[a], size) for a, size in tile.sizes.items())
        rows, width, steps_per_term = _average_tile(tile)
        steps, accumulators = tiles * terms * steps_per_term, rows * width
        loads = held = preparing = weights = 0.0
        operands = zip(planner.accesses, plan.copies, plan.stored, strict=True)
        for access, (packing, _), dtype in operands:
            count = _reads(access, plan, rows, width)
            held += count * plan.unroll
            loads += count * self._load_slots(access, packing, dtype.size, plan, rows)
            if dtype.is_narrow:
                vector = tile.vector.name
                is_vector = access.varies(vector, tile.sizes.get(vector, tile.lanes))
                preparing += count * (1 if is_vector else _SCALAR_WIDENING_SLOTS)
            preparing += count * self._splitting
            weights += access.elements * dtype.size * access.constant
        penalty = _FREE_MEMORY_PENALTY if self._free_axes else _MEMORY_PENALTY
        first, last = plan.reduce_order[0].extent, plan.reduce_order[-1].extent
        passes = ceil_div(first, plan.reduce_block or first)
        per_tile = accumulators * self.finishing(plan, passes) + passes * _TILE_SLOTS
        per_step = _LOOP_SLOTS * (1 / plan.unroll + 1 / max(last, plan.unroll))
        code = _CODE_SLOTS * tile.written_out * plan.unroll
        per_step += accumulators * (self._spills(plan) + code)
        if planner.arch.loads_first:
            spilled = max(accumulators + held + 1 - planner.arch.vector_registers, 0)
            per_step += _SPILLED_LOAD_SLOTS * spilled / plan.unroll
        form = 2 * tile.is_dot + self._is_transposed(tile)
        return _Inside(
            steps,
            operations=steps * (accumulators * self._slots + preparing),
            loads=steps * loads,
            overhead=tiles * per_tile + steps * per_step,
            cold_bytes=penalty * weights * (weights > planner.arch.l2_bytes),
            traits=(
                form,
                tile.lanes,
                tile.vectors,
                rows,
                accumulators,
                terms / passes,
                plan.unroll,
            ),
        )

    def _is_transposed(self, tile: Tile) -> bool:
        return tile.column != self._planner.spatial[-1]

    def finishing(self, plan: TilePlan, passes: int) -> float:
        """Slots to take one accumulator to the output."""
        tile, across = plan.tile, self._planner.spatial[-1]
        slots = 1 + self._epilogue_slots * (tile.lanes if tile.is_dot else 1) / 2
        slots += 2 * (passes - 1) + 2 * (passes > 1) + _HORIZONTAL_SLOTS * tile.is_dot
        if self._is_transposed(tile):
            run = min((plan.blocks if passes > 1 else tile.sizes)[across.name], across.extent)
            slots += _TRANSPOSE_SLOTS * ceil_div(run, tile.lanes) * tile.lanes / run / 2
        return slots

    def _spills(self, plan: TilePlan) -> float:
        """While a window slides over the rows, its weights stay alive beside the accumulators."""
        tile, accesses = plan.tile, self._planner.accesses
        live = tile.vectors * (tile.sizes[tile.row.name] if tile.row else 1)
        if (window := max((_sliding_window(access, plan) for access in accesses), default=1)) > 1:
            for access in accesses:
                if _sliding_window(access, plan) == 1:
                    is_wide = access.varies(tile.column.name, tile.sizes[tile.column.name])
                    live += window * tile.vectors if is_wide else plan.unroll
        copies = zip(accesses, plan.copies, strict=True)
        padded = (a for a, (packing, _) in copies if a.operand.fill and packing == Packing.NONE)
        is_masked = any(access.own_dimension(tile.vector.name) is None for access in padded)
        # Before AVX-512, the masks for both borders and what they let through are vectors too.
        if is_masked and self._planner.arch.vector_bytes <= 32:
            live += _MASKING_REGISTERS
        return _SPILL_SLOTS * min(max(live + 2 - self._planner.arch.vector_registers, 0) / 8, 1)

    def _load_slots(
        self, access: Access, packing: Packing, size: int, plan: TilePlan, rows: float
    ) -> float:
        """For one read, of elements of that size."""
        tile, vector, count = plan.tile, plan.tile.vector.name, 1
        if packing == Packing.NONE and tile.row and (stride := access.strides.get(tile.row.name)):
            # Rows that compete for one cache set evict each other between two steps.
            sharing = rows * math.gcd(stride * size, _WAY_BYTES) / _WAY_BYTES
            count *= _THRASHING if sharing > _CACHE_WAYS else 1
        if access.operand.fill and packing == Packing.NONE and not _has_masks(access, plan):
            return count * 4 * tile.lanes
        if not access.varies(vector, tile.sizes.get(vector, tile.lanes)):
            return count * (0.75 if tile.lanes * size > 32 else 1)
        if packing == Packing.PANEL:
            return count
        stride = access.strides[vector]
        if stride == 1 or (packing == Packing.PLAIN and phases(access, tile) > 1):
            # An unaligned vector takes a second load when it crosses a cache line.
            return count * (1 + tile.lanes * size / LINE_BYTES)
        return count * (4 if stride == 2 else 3 * tile.lanes)

    def _nests(self, plan: TilePlan) -> list[Sizes]:
        """What each axis covers, in the statement's order, for ever larger parts of the nest."""
        extents, column = self._extents, [plan.tile.column.name]
        others, first = [axis.name for axis in plan.others], plan.reduce_order[0].name
        sizes = extents | {a: min(size, extents[a]) for a, size in plan.tile.sizes.items()}
        sizes[first] = plan.reduce_block or extents[first]
        nests: list[Sizes] = [sizes]
        for axes in (column, others) if plan.columns_inside else (others, column):
            nests.append(sizes := sizes | {a: min(plan.blocks[a], extents[a]) for a in axes})
        for axes in ([first], others if plan.columns_outside else column):
            nests.append(sizes := sizes | {axis: extents[axis] for axis in axes})
        return [*nests, extents]

    def _repeats(self, sizes: Sizes) -> float:
        return math.prod([self._extents[axis] / size for axis, size in sizes.items()])

    def _traffic(self, plan: TilePlan, nests: list[Sizes]) -> tuple[float, float, list[float]]:
        """The bytes that enter each cache: a nest's data once, if its inner part stays."""
        planner = self._planner
        packings = (*(packing for packing, _ in plan.copies), Packing.NONE)
        widths = tuple(dtype.size for dtype in (*plan.stored, self._result.dtype))
        each = [self._occupied(packings, widths, tuple(sizes.values())) for sizes in nests]
        touched, crowded = zip(*each, strict=True)
        fills = []
        for occupied, capacity in (
            (crowded, planner.arch.l1_bytes),
            (touched, planner.arch.l2_bytes),
        ):
            fitting = sum([size <= capacity * _USABLE_CACHE for size in occupied[:-1]])
            fills.append(touched[fitting] * self._repeats(nests[fitting]))
        return (
            fills[0],
            fills[1],
            [math.log2(size) for size in (crowded[0], touched[1], touched[2])],
        )

    def _occupied_by(
        self, packings: tuple[Packing, ...], widths: tuple[int, ...], covered: tuple[int, ...]
    ) -> tuple[float, float]:
        """The bytes that a nest touches, and those with the cache sets that it blocks."""
        sizes = dict(zip(self._extents, covered, strict=True))
        each = zip((*self._planner.accesses, self._result), packings, widths, strict=True)
        footprints = [_footprint(access, packing, size, sizes) for access, packing, size in each]
        return sum(used for used, _ in footprints), sum(map(max, footprints))

    def _copying(
        self, access: Access, copy: tuple[Packing, When], plan: TilePlan, nests: list[Sizes]
    ) -> float:
        packing, when = copy
        sizes = nests[{When.TILE: 1, When.BLOCK: 2, When.ONCE: -1}[when]]
        box, size = access.box(sizes), access.dtype.wide.size
        elements, lanes = math.prod(box) * self._repeats(sizes), plan.tile.lanes
        run, is_transposed = box[-1], packing == Packing.INNER
        if packing == Packing.PANEL and (axis := panel_axis(access, plan.tile)):
            run, is_transposed = plan.tile.sizes[axis.name], access.strides[axis.name] != 1
        slots = ceil_div(run, lanes) * (2 + _TRANSPOSE_SLOTS * is_transposed) + _ROW_SLOTS * bool(
            access.operand.fill
        )
        # A copy that outgrows the cache, or that another thread made, is read back from afar.
        is_far = when == When.ONCE or math.prod(box) * size > self._planner.arch.l2_bytes / 2
        return elements * (slots / run + size * (0.2 if is_far else 0.06))


def _reads(access: Access, plan: TilePlan, rows: float, width: float) -> float:
    """How many vectors or scalars one step of the reduction reads."""
    tile = plan.tile
    count = rows if tile.row and access.varies(tile.row.name, tile.sizes[tile.row.name]) else 1
    count = (count - 1) / _sliding_window(access, plan) + 1
    if access.varies(tile.column.name, tile.sizes[tile.column.name]):
        return count * width
    return count * tile.vectors if tile.is_dot else count


def _footprint(access: Access, packing: Packing, size: int, sizes: Sizes) -> tuple[float, float]:
    """The bytes in the cache lines that it touches, and in the cache sets that it blocks."""
    box = access.box(sizes)
    elements = math.prod(box)
    if packing in (Packing.PANEL, Packing.INNER) or not box:
        return elements * size, 0
    run, pitch = size, size
    for covered, extent in zip(reversed(box), reversed(access.operand.extents), strict=True):
        run, pitch = pitch * covered, pitch * extent
        if covered < extent:
            break
    runs = elements * size / run
    # Rows a power of two apart share few cache sets.
    return runs * (run + LINE_BYTES * 0.75), runs * math.gcd(pitch, _WAY_BYTES)


def _average_tile(tile: Tile) -> tuple[float, float, float]:
    """Its rows, its accumulators a row, and its steps for each term of the reduction."""

    def average(axis: Axis) -> float:
        return axis.extent / ceil_div(axis.extent, tile.sizes[axis.name])

    rows, vectors = average(tile.row) if tile.row else 1, ceil_div(tile.vector.extent, tile.lanes)
    if tile.is_dot:
        return (
            rows,
            average(tile.column) * tile.vectors,
            vectors / tile.vectors / tile.vector.extent,
        )
    return rows, vectors / ceil_div(vectors, tile.vectors), 1


def _has_masks(access: Access, plan: TilePlan) -> bool:
    """Whether a vector's lanes beyond a border are known when the code is written."""
    vector = plan.tile.vector.name
    is_fixed = access.own_dimension(vector) is not None or plan.unroll > 1
    is_fixed = is_fixed and (
        access.own_dimension(vector) is not None or not plan.tile.vector.is_free
    )
    return is_fixed and access.strides.get(vector) == 1


def _sliding_window(access: Access, plan: TilePlan) -> int:
    """How many unrolled terms slide along the tile's rows, so that they read the same elements."""
    unrolled = plan.reduce_order[-1 - (plan.unroll > plan.reduce_order[-1].extent) :]
    if plan.tile.row and plan.unroll > 1:
        stride = access.strides.get(plan.tile.row.name)
        for axis in unrolled:
            if stride and access.strides.get(axis.name) == stride:
                return min(axis.extent, plan.unroll)
    return 1
