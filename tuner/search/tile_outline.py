"""Counts what a register tile's plan will cost."""

import math
from collections.abc import Mapping

from tuner.costmodel.outline import Outline, operation_slots
from tuner.ir.value import Call, Const, Op, Value, rewrite
from tuner.schedule.operands import Operand
from tuner.search.access import Access, describe
from tuner.search.blocks import busiest_share, ceil_div, count_pieces
from tuner.search.tile_plan import Packing, TilePlan, TilePlanner, When, panel_axis, phases

_LINE_BYTES = 64
_WAY_BYTES = 4096
_USABLE_CACHE = 0.75
_LOOP_SLOTS = 1.0
_TILE_SLOTS = 20
_TRANSPOSE_SLOTS = 6
_ROW_SLOTS = 6
_UNALIGNED = 1.5

Sizes = Mapping[str, int]


class TileOutliner:
    def __init__(self, planner: TilePlanner) -> None:
        self._planner = planner
        reduction, epilogue = planner.reduction, planner.group.epilogue
        self._extents = {axis.name: axis.extent for axis in reduction.all_axes}
        self._size = reduction.dtype.size
        element = reduction.element()
        self._result = describe(Operand(element, element, (), reduction.shape))
        reads: set[Value] = {access.operand.expression for access in planner.accesses}
        body = rewrite(reduction.body, lambda n: Const(0, n.dtype) if n in reads else None)
        is_product = isinstance(body, Call) and body.op == Op.MUL and reduction.combine == Op.ADD
        self._slots = operation_slots(body) + 1 - (is_product and planner.arch.fused_multiply_add)
        self._epilogue_slots = operation_slots(epilogue.body) if epilogue else 0

    def outline(self, plan: TilePlan) -> Outline:
        planner, tile, extents = self._planner, plan.tile, self._extents
        column, row = tile.column, tile.row
        terms = math.prod(axis.extent for axis in plan.reduce_order)
        tiles = math.prod(ceil_div(extents[axis], size) for axis, size in tile.sizes.items())
        columns = column.extent / ceil_div(column.extent, tile.sizes[column.name])
        rows = row.extent / ceil_div(row.extent, tile.sizes[row.name]) if row else 1
        vector_count = ceil_div(tile.vector.extent, tile.lanes)
        if tile.is_dot:
            steps = tiles * terms / tile.vector.extent * vector_count / tile.vectors
            width = columns * tile.vectors
        else:
            steps, width = tiles * terms, vector_count / ceil_div(vector_count, tile.vectors)
        accumulators = rows * width
        loads = sum(
            self._loads(access, packing, plan, rows, width)
            for access, (packing, _) in zip(planner.accesses, plan.copies, strict=True)
        )
        first = plan.reduce_order[0]
        passes = ceil_div(first.extent, plan.reduce_block or first.extent)
        is_transposed = not tile.is_dot and column != planner.spatial[-1]
        finish = 1 + self._epilogue_slots * (tile.lanes if tile.is_dot else 1) / 2
        finish += 2 * (passes - 1) + 2 * (passes > 1) + 8 * tile.is_dot
        if is_transposed:
            across = planner.spatial[-1]
            run = (plan.blocks if plan.reduce_block else tile.sizes)[across.name]
            run = min(run, across.extent)
            finish += _TRANSPOSE_SLOTS * ceil_div(run, tile.lanes) * tile.lanes / run / 2
        inner = plan.reduce_order[-1].extent
        loops = 1 / plan.unroll + 2 / max(inner, plan.unroll)
        nests = self._nests(plan)
        l1_fill, l2_fill, resident = self._traffic(plan, nests)
        spatial = tuple(axis.extent for axis in planner.spatial)
        blocks = tuple(plan.blocks[axis.name] for axis in planner.spatial)
        staged = [
            pair for pair in zip(planner.accesses, plan.copies, strict=True) if not pair[0].constant
        ]
        choices = [
            (list(Packing).index(p), list(When).index(w))
            for p, w in (*plan.copies, *[(Packing.NONE, When.ONCE)] * 2)[:2]
        ]
        return Outline(
            operations=steps * accumulators * self._slots,
            loads=steps * loads,
            dependent_steps=steps,
            overhead=tiles * (accumulators * finish + passes * _TILE_SLOTS)
            + steps * loops * _LOOP_SLOTS / 2,
            copying=sum(self._copying(access, copy, plan, nests) for access, copy in staged),
            l1_fill_bytes=l1_fill,
            l2_fill_bytes=l2_fill,
            busiest_share=busiest_share(spatial, blocks, planner.threads, plan.dynamic),
            pieces=count_pieces(spatial, blocks),
            dynamic=plan.dynamic,
            barriers=any(p != Packing.NONE and w == When.ONCE for _, (p, w) in staged),
            traits=(
                *(2 * tile.is_dot + is_transposed, tile.lanes, tile.vectors, rows, accumulators),
                *(terms / passes, plan.unroll, plan.columns_outside, plan.columns_inside),
                plan.blocks[column.name],
                math.prod(blocks) // plan.blocks[column.name],
                *choices[0],
                *choices[1],
                *resident,
                planner.spatial[::-1].index(row) if row else -1,
            ),
        )

    def _loads(
        self, access: Access, packing: Packing, plan: TilePlan, rows: float, width: float
    ) -> float:
        """Load slots for one step of the reduction."""
        tile, vector = plan.tile, plan.tile.vector.name
        count = rows if tile.row and access.varies(tile.row.name, tile.sizes[tile.row.name]) else 1
        if access.varies(tile.column.name, tile.sizes[tile.column.name]):
            count *= width
        elif tile.is_dot:
            count *= tile.vectors
        if access.operand.fill and packing == Packing.NONE:
            return count * 4 * tile.lanes
        if not access.varies(vector, tile.sizes.get(vector, tile.lanes)):
            return count * 0.75
        if packing == Packing.PANEL:
            return count
        stride = access.strides[vector]
        if stride == 1 or (packing == Packing.PLAIN and phases(access, tile) > 1):
            return count * _UNALIGNED
        return count * (4 if stride == 2 else 3 * tile.lanes)

    def _nests(self, plan: TilePlan) -> list[Sizes]:
        """What each axis covers, for ever larger parts of the loop nest."""
        extents, tile = self._extents, plan.tile
        column, others = [tile.column.name], [axis.name for axis in plan.others]
        sizes = {**extents, **{axis: min(size, extents[axis]) for axis, size in tile.sizes.items()}}
        first = plan.reduce_order[0].name
        sizes[first] = plan.reduce_block or extents[first]
        blocks = {axis: min(size, extents[axis]) for axis, size in plan.blocks.items()}
        growth = [
            *(
                (axes, blocks)
                for axes in ((column, others) if plan.columns_inside else (others, column))
            ),
            ([first], extents),
            *(
                (axes, extents)
                for axes in ((others, column) if plan.columns_outside else (column, others))
            ),
        ]
        nests: list[Sizes] = [sizes]
        for axes, ends in growth:
            nests.append({**nests[-1], **{axis: ends[axis] for axis in axes}})
        return nests

    def _repeats(self, sizes: Sizes) -> float:
        return math.prod([self._extents[axis] / size for axis, size in sizes.items()])

    def _traffic(self, plan: TilePlan, nests: list[Sizes]) -> tuple[float, float, list[float]]:
        """The bytes that enter each cache: a nest's data once, if its inner part stays."""
        planner = self._planner
        packings = [*(packing for packing, _ in plan.copies), Packing.NONE]
        touched, crowded = [], []
        for sizes in nests:
            pairs = zip((*planner.accesses, self._result), packings, strict=True)
            footprints = [self._footprint(access, packing, sizes) for access, packing in pairs]
            touched.append(sum(used for used, _ in footprints))
            crowded.append(sum(max(used, blocked) for used, blocked in footprints))
        fills = []
        for occupied, capacity in (
            (crowded, planner.arch.l1_bytes),
            (touched, planner.arch.l2_bytes),
        ):
            fitting = sum(size <= capacity * _USABLE_CACHE for size in occupied[:-1])
            fills.append(touched[fitting] * self._repeats(nests[fitting]))
        return (
            fills[0],
            fills[1],
            [math.log2(size) for size in (crowded[0], touched[1], touched[2])],
        )

    def _footprint(self, access: Access, packing: Packing, sizes: Sizes) -> tuple[float, float]:
        """The bytes in the cache lines that it touches, and in the cache sets that it blocks."""
        box = access.box(sizes)
        elements = math.prod(box)
        if packing in (Packing.PANEL, Packing.INNER) or not box:
            return elements * self._size, 0
        run, pitch = self._size, self._size
        for covered, extent in zip(reversed(box), reversed(access.operand.shape), strict=True):
            run, pitch = pitch * covered, pitch * extent
            if covered < extent:
                break
        runs = elements * self._size / run
        # Rows a power of two apart share few cache sets.
        return runs * (run + _LINE_BYTES * 0.75), runs * math.gcd(pitch, _WAY_BYTES)

    def _copying(
        self, access: Access, copy: tuple[Packing, When], plan: TilePlan, nests: list[Sizes]
    ) -> float:
        packing, when = copy
        if packing == Packing.NONE:
            return 0
        sizes = nests[{When.TILE: 1, When.BLOCK: 2, When.ONCE: -1}[when]]
        box = access.box(sizes)
        elements, lanes = math.prod(box) * self._repeats(sizes), plan.tile.lanes
        run, is_transposed = box[-1], packing == Packing.INNER
        if packing == Packing.PANEL and (axis := panel_axis(access, plan.tile)):
            run, is_transposed = plan.tile.sizes[axis.name], access.strides[axis.name] != 1
        slots = ceil_div(run, lanes) * (2 + _TRANSPOSE_SLOTS * is_transposed) + _ROW_SLOTS * bool(
            access.operand.fill
        )
        # A copy that outgrows the cache, or that another thread made, is read back from afar.
        is_far = when == When.ONCE or math.prod(box) * self._size > self._planner.arch.l2_bytes / 2
        return elements * (slots / run + self._size * (0.2 if is_far else 0.06))
