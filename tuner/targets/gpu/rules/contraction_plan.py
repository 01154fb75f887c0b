"""The rule for contractions: a block's tile in shared memory, and a thread's in registers."""

import math
from dataclasses import dataclass
from typing import cast

from tuner.costmodel.operations import operation_slots
from tuner.fusion.groups import Group
from tuner.ir.program import Axis, Program, Statement, byte_size
from tuner.ir.sizes import ceil_div
from tuner.ir.value import reads
from tuner.schedule.contraction import DEPTH, stage_contraction
from tuner.schedule.legality import MAX_COPIES
from tuner.schedule.tree import unscheduled
from tuner.search.chooser import Chooser
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.estimate import UNIT_REGISTERS, WARP, GpuOutline
from tuner.targets.gpu.rules import traffic
from tuner.targets.gpu.rules.groups import row_and_column
from tuner.targets.gpu.rules.nests import POWERS_OF_TWO, fitting
from tuner.targets.gpu.rules.traffic import WIDEST

_THREAD_TILES = (4, 8, 2, 1, 16)
_THREAD_COUNTS = (16, 8, 32, 4)
_DEPTHS = (8, 16, 32, 4)
_MOST_THREADS = 256
_MOST_SUM_BYTES = 512
_MOST_STAGED = 24
"""A thread's share of one step's copies, which it holds in registers meanwhile."""
_WARP_COLUMNS = 8
_MOST_SPLITS = 64
_FEWEST_SPLIT_STEPS = 4
_STEP_INSTRUCTIONS = 12
_SET_UP_INSTRUCTIONS = 60
_SPARE_REGISTERS = 24


@dataclass(frozen=True)
class Side:
    """How a block's rows, or its columns, fall to its threads."""

    axis: str
    elements: int
    """A thread's."""
    threads: int
    lanes: int
    """The threads of one warp."""

    @property
    def size(self) -> int:
        return self.elements * self.threads

    @property
    def width(self) -> int:
        """A thread's elements come in runs of this many, so that a warp's reads do not collide."""
        return min(self.elements, WIDEST)


@dataclass(frozen=True)
class Source:
    """Where a factor's tiles are copied from."""

    axis: str
    element_bytes: int
    is_constant: bool
    """Then it is packed once, in the tiles' own order."""
    along_depth: bool
    is_aligned: bool
    stream: traffic.Stream
    instructions: int


@dataclass(frozen=True)
class ContractionPlan:
    rows: Side
    columns: Side
    depth: int
    double_buffer: bool
    split_depth: int
    """The terms that one block sums."""
    splits: int

    @property
    def threads(self) -> int:
        return self.rows.threads * self.columns.threads

    def side(self, axis: str) -> Side:
        return self.rows if axis == self.rows.axis else self.columns

    def copy_layout(self, source: Source) -> list[tuple[str, int, int]]:
        """A tile's two axes, each with its threads and their elements, the fastest first."""
        extents = [(source.axis, self.side(source.axis).size), (DEPTH, self.depth)]
        (fast, length), (slow, height) = reversed(extents) if source.along_depth else extents
        share = max(length * height // self.threads, 1)
        width = min(WIDEST, share, length) if source.is_aligned else 1
        count = min(length // width, self.threads)
        return [(fast, count, width), (slow, min(self.threads // count, height), 1)]


class ContractionPlanner:
    depths: tuple[int, ...] = _DEPTHS

    def __init__(self, program: Program, group: Group, gpu: Gpu) -> None:
        self.group, self._gpu, reduction = group, gpu, group.main
        self.row, self.column = cast(tuple[Axis, Axis], row_and_column(reduction))
        self.terms = reduction.terms
        self.has_free_depth = any(axis.is_free for axis in reduction.reduce_axes)
        self.depth_order = _depth_order(program, reduction)
        padded = (self.row.name, WIDEST), (self.column.name, WIDEST)
        name, depth = f"{reduction.name}_tile", (self.depth_order, WIDEST)
        staged = stage_contraction(
            unscheduled(program), reduction.name, *padded, depth, name
        ).program
        self.sources = [
            _source(staged, s) for s in staged.statements if s.name.startswith(f"{name}_")
        ]
        self._term_slots = max(operation_slots(staged.statement(name).body), 1)
        self._finish_slots = 2 + sum(operation_slots(s.body) for s in group.epilogue)

    def plan(self, chooser: Chooser) -> ContractionPlan:
        rows, columns = self._sides(chooser)
        sums, threads = rows.elements * columns.elements, rows.threads * columns.threads
        sides = {side.axis: side for side in (rows, columns)}
        staged = sum(sides[source.axis].size for source in self.sources)
        step_bytes = sum((sides[s.axis].size + WIDEST) * s.element_bytes for s in self.sources)
        depths = [
            depth
            for depth in fitting(self.depths, self.terms)
            if depth * sums <= MAX_COPIES
            and depth * step_bytes <= self._gpu.block_bytes
            and depth * staged <= _MOST_STAGED * threads
        ]
        depth = chooser.pick("depth", depths or [min(self.depths)])
        steps, wanted = ceil_div(self.terms, depth), 4 * self._gpu.units
        most = min(_MOST_SPLITS, steps // _FEWEST_SPLIT_STEPS, wanted // self._tiles(rows, columns))
        most = 1 if self.has_free_depth else most
        splits = chooser.pick("splits", [n for n in POWERS_OF_TWO if n <= max(most, 1)])
        steps = ceil_div(steps, splits)
        can_double = steps > 1 and 2 * depth * step_bytes <= self._gpu.block_bytes
        double = chooser.pick("double_buffer", [1, 0] if can_double else [0])
        splits = ceil_div(self.terms, steps * depth)
        return ContractionPlan(rows, columns, depth, bool(double), steps * depth, splits)

    def outlines(self, plan: ContractionPlan) -> list[GpuOutline]:
        rows, columns, threads = plan.rows, plan.columns, plan.threads
        steps, sums = plan.split_depth // plan.depth, rows.elements * columns.elements
        tally, copying, staged, shared_bytes = traffic.Tally(threads), 0.0, 0, 0
        instructions, reading = self._term_costs(plan)
        shared_cycles = plan.depth * reading
        for source in self.sources:
            side, layout = plan.side(source.axis), plan.copy_layout(source)
            tile = {source.axis: side.size, DEPTH: plan.depth}
            own = {axis: ceil_div(tile[axis], count) for axis, count, _ in layout}
            tally.add(source.stream, own, tile, traffic.first_warp(layout))
            elements, width = math.prod(own.values()), layout[0][2]
            stores = elements / (1 if source.along_depth else width)
            copying += stores + elements / width * (1 + source.instructions)
            shared_cycles += elements
            staged += elements
            shared_bytes += plan.depth * (side.size + WIDEST) * source.element_bytes
        step = plan.depth * instructions + copying + tally.instructions
        words = max(self.group.main.dtype.size // 4, 1)
        held = sums + 2 * (rows.elements + columns.elements) + staged * plan.double_buffer
        result_bytes = byte_size(self.group.main)
        main = GpuOutline(
            blocks=self._tiles(rows, columns) * plan.splits,
            threads=threads,
            registers=min(_SPARE_REGISTERS + held * words, UNIT_REGISTERS // threads),
            shared_bytes=shared_bytes * (1 + plan.double_buffer),
            instructions=(
                steps * (step + _STEP_INSTRUCTIONS)
                + sums * self._finish_slots
                + _SET_UP_INSTRUCTIONS
            ),
            cache_cycles=steps * (tally.cache_cycles + shared_cycles * threads / WARP),
            fetched_bytes=steps * tally.fetched_bytes + rows.size * columns.size * 4 * words,
            coalescing=tally.coalescing,
            memory_bytes=tally.memory_bytes + result_bytes,
            waits=steps + 1,
            computes_meanwhile=plan.double_buffer,
            traits=(
                *(rows.elements, columns.elements, rows.threads, columns.threads),
                *(plan.depth, plan.double_buffer, plan.splits, steps),
            ),
        )
        return [main, *[self._adding_splits(plan, result_bytes)] * (plan.splits > 1)]

    def _term_costs(self, plan: ContractionPlan) -> tuple[float, float]:
        """For one term of its sums: a thread's instructions, and its warp's cycles of reading."""
        sides = [plan.side(source.axis) for source in self.sources]
        loads = sum(side.elements / side.width for side in sides)
        cycles = sum(side.elements / min(side.width, 2) for side in sides)
        return plan.rows.elements * plan.columns.elements * self._term_slots + loads, cycles

    def _adding_splits(self, plan: ContractionPlan, result_bytes: int) -> GpuOutline:
        blocks = ceil_div(math.prod(self.group.main.extents), _MOST_THREADS)
        return GpuOutline(
            blocks=blocks,
            threads=_MOST_THREADS,
            registers=_SPARE_REGISTERS,
            shared_bytes=0,
            instructions=3 * plan.splits + _SET_UP_INSTRUCTIONS,
            cache_cycles=plan.splits * _MOST_THREADS / WARP,
            fetched_bytes=(plan.splits + 1) * result_bytes / blocks,
            coalescing=1,
            memory_bytes=result_bytes,
            waits=1 + plan.splits / 16,
            computes_meanwhile=False,
            traits=(),
        )

    def _sides(self, chooser: Chooser) -> tuple[Side, Side]:
        row, column, fewest = self.row, self.column, min(_THREAD_COUNTS)
        most_sums = _MOST_SUM_BYTES // max(self.group.main.dtype.size, 4)
        most = min(_MOST_THREADS, self._gpu.block_threads)
        width = chooser.pick("columns", fitting(_THREAD_TILES, column.extent, fewest))
        heights = (n for n in _THREAD_TILES if n * width <= most_sums)
        height = chooser.pick("rows", fitting(heights, row.extent, fewest))
        counts = (n for n in _THREAD_COUNTS if n * fewest <= most)
        across = chooser.pick("column_threads", fitting(counts, column.extent, width))
        counts = (n for n in _THREAD_COUNTS if WARP <= n * across <= most)
        down = chooser.pick("row_threads", fitting(counts, row.extent, height))
        lanes = min(across, _WARP_COLUMNS)
        return Side(row.name, height, down, WARP // lanes), Side(column.name, width, across, lanes)

    def _tiles(self, *sides: Side) -> int:
        sizes = {side.axis: side.size for side in sides}
        return math.prod(ceil_div(a.extent, sizes.get(a.name, 1)) for a in self.group.main.axes)


def _depth_order(program: Program, reduction: Statement) -> tuple[str, ...]:
    """Where a factor is packed anyway, channels go last: a step then has one tap's guards."""
    axes, constants = list(reduction.reduce_axes), program.derived_from(program.constant_inputs)
    longest = max(axes, key=lambda axis: axis.extent)
    if constants & set(reduction.sources) and longest.extent % _DEPTHS[0] == 0:
        axes.sort(key=lambda axis: axis == longest)
    return tuple(axis.name for axis in axes)


def _source(program: Program, copy: Statement) -> Source:
    axis = copy.axes[-1].name
    is_constant = copy.name in program.derived_from(program.constant_inputs)
    streams = traffic.streams(program, copy, [copy.element()] if is_constant else reads(copy.body))
    stream = max(streams, key=lambda stream: stream.tensor_bytes)
    along_depth = stream.strides.get(DEPTH, math.inf) < stream.strides.get(axis, math.inf)
    is_aligned = (DEPTH if along_depth else axis) in stream.aligned
    work = (
        0 if is_constant else operation_slots(copy.body) + traffic.address_instructions(copy.body)
    )
    return Source(axis, copy.dtype.size, is_constant, along_depth, is_aligned, stream, work)
