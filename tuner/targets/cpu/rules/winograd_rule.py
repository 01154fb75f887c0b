"""The rule that keeps Winograd's transformed data and products in one core's cache.

parallel for each block of tiles, and each block of filters:
  transform the block's data
  multiply it with the weights
  for each tile: transform the products back

Each block reads all its filters' weights. Where those are large, or the tiles are few, each step is
better shared out by itself.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from tuner.fusion.groups import Group
from tuner.ir.program import Axis, Program, Statement, byte_size
from tuner.ir.sizes import ceil_div
from tuner.schedule.loop_steps import compute_at, parallel, reorder, tile, unroll, vectorize
from tuner.schedule.trace import Trace
from tuner.schedule.winograd import winograd
from tuner.search.chooser import Chooser
from tuner.search.rule import Apply, Rule
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.estimate import Outline
from tuner.targets.cpu.rules import streaming
from tuner.targets.cpu.rules.blocks import count_pieces, expected_share
from tuner.targets.cpu.rules.row_rule import RowRule
from tuner.targets.cpu.rules.tile_outline import TileOutliner
from tuner.targets.cpu.rules.tile_plan import Frame, TilePlan
from tuner.targets.cpu.rules.tile_planner import TilePlanner
from tuner.targets.cpu.rules.tile_steps import apply_tile_plan

_TILES = (24, 12, 48, 96)
"""At most so many make a block."""
_FEWEST_FILTERS = 32
_FEWEST_PIXELS = 768
"""For each thread. In a model, it must first fetch the weights from memory."""
_MOST_WEIGHT_BYTES = 3 << 20
_USABLE_CACHE = 0.75

_Blocks = Mapping[Axis, int]


def winograd_rules(
    start: Trace, groups: Sequence[Group], arch: Architecture, threads: int
) -> tuple[dict[str, Rule[Outline]], list[Group]]:
    """That of the start's convolution, if it gains; and the groups that are left."""
    program, holding = start.program, {s.name: group for group in groups for s in group.statements}
    for *_, size, name in (step for step in start.steps if step[0] == winograd.__name__):
        parts = [holding[f"{name}_{part}"] for part in ("data", "products", "half_results")]
        data, weights = (program.statement(f"{name}_{part}") for part in ("data", "weights"))
        pixels = size**2 * data.extents[0] * data.extents[-1] // weights.extents[-2]
        gains = byte_size(weights) <= _MOST_WEIGHT_BYTES and pixels >= _FEWEST_PIXELS * threads
        for results in _with_readers(program, parts[-1], holding) if gains else ():
            if axes := _root_axes(results, f"{name}_half_results"):
                rule = _BlockRule(program, (*parts[:2], results), axes, size, arch, threads)
                taken = [*parts, holding[results.root.name]]
                return {parts[1].main.name: rule.decide}, [g for g in groups if g not in taken]
    return {}, list(groups)


def _with_readers(program: Program, results: Group, holding: Mapping[str, Group]) -> list[Group]:
    """First with the statement that gives the results another layout, if there is one."""
    match program.consumers(results.root.name):
        case [reader] if holding[reader.name] == Group(reader, depth=holding[reader.name].depth):
            is_alike = sorted(reader.extents[-3:]) == sorted(results.root.extents[-3:])
            if is_alike and results.root.name not in program.outputs:
                return [Group(reader, (results.root, *results.producers), depth=1), results]
    return [results]


def _root_axes(results: Group, halves: str) -> list[Axis] | None:
    """Those of the images, the rows, the columns and the filters, in that order.

    None unless each statement reads the next at its own axes, down to the last but one.
    """
    is_last = bool(results.producers) and results.producers[-1].name == halves
    if not is_last or any(own.combine for own in results.statements):
        return None
    *copies, finishing, _ = results.root, *results.producers
    axes = {axis.index: axis for axis in results.root.axes}
    for reader, source in zip(copies, results.producers, strict=False):
        reads = set(reader.reads(source.name))
        if len(reads) != 1:
            return None
        pairs = zip(source.axes, reads.pop().subscripts, strict=True)
        axes = {axis.index: axes[at] for axis, at in pairs if at in axes}
    walked = [index.variables() for index in finishing.reads(halves)[0].subscripts]
    own = [axis for axis in finishing.axes if axis.extent > 1]
    is_in_order = [names for names in walked if names] == [{axis.name} for axis in own]
    found = [axes[axis.index] for axis in own if axis.index in axes]
    is_whole = len(found) == len(own) == sum(extent > 1 for extent in results.root.extents)
    return found if is_in_order and is_whole and all(walked[-4:-2]) else None


class _BlockRule:
    def __init__(
        self,
        program: Program,
        groups: Sequence[Group],
        axes: Sequence[Axis],
        size: int,
        arch: Architecture,
        threads: int,
    ) -> None:
        self._program, self._size, self._arch, self._threads = program, size, arch, threads
        self._data, self._products, self._results = groups
        *self._pixels, self._filters = axes
        self._lanes = arch.lanes(self._products.main.dtype)
        self._groups = self._data.root.extents[-1] // self._products.main.terms
        whole_group = self._filters.extent // self._groups
        self._granule = whole_group if self._groups > 1 else _FEWEST_FILTERS
        self._cuts, self._planners = dict(map(self._cut, _TILES)), cache(self._planner)
        self._transforms = [RowRule(program, own, arch, 1) for own in (self._data, self._results)]
        self._rated = [rule.outline(rule.plan(Chooser({}))) for rule in self._transforms]

    def decide(self, chooser: Chooser) -> tuple[Sequence[Outline], Apply]:
        tiles, extent = chooser.pick("tiles", list(self._cuts)), self._filters.extent
        most = ceil_div(extent, self._granule)
        counts = sorted({min(n, most) for n in (1, 2, 4, self._threads, 4 * self._threads)})
        filters = ceil_div(most, chooser.pick("filter_blocks", counts)) * self._granule
        blocks = {**self._cuts[tiles], self._filters: filters}
        planner, outliner = self._planners(tiles, min(filters, extent))
        plan = planner.plan(chooser)
        outlines = self._outlines(outliner.outline(plan), blocks)
        return outlines, partial(self._apply, planner, plan, blocks, outlines[0].dynamic)

    def _cut(self, most: int) -> tuple[int, _Blocks]:
        """How many tiles a block has, all neighbours in their list; and its size in pixels."""
        tiles, sizes, is_whole = 1, {}, True
        for axis in reversed(self._pixels):
            step = self._size if axis in self._pixels[-2:] else 1
            count, room = ceil_div(axis.extent, step), max(most // tiles, 1) if is_whole else 1
            taken = room if axis.is_free else ceil_div(count, ceil_div(count, room))
            tiles, sizes[axis] = tiles * taken, taken * step
            is_whole = is_whole and taken == count and not axis.is_free
        return tiles, dict(reversed(sizes.items()))

    def _planner(self, tiles: int, filters: int) -> tuple[TilePlanner, TileOutliner]:
        first, *_, last = self._products.main.axes
        blocks, local = {first.name: tiles, last.name: filters}, frozenset({self._data.root.name})
        frame = Frame(blocks, local, is_host=False)
        planner = TilePlanner(self._program, self._products, self._arch, self._threads, frame)
        return planner, TileOutliner(planner)

    def _outlines(self, products: Outline, blocks: _Blocks) -> list[Outline]:
        sizes, main = tuple(blocks.values()), self._products.main
        pieces = count_pieces(tuple(axis.extent for axis in blocks), sizes)
        dynamic, cache_bytes = pieces > self._threads, self._arch.l2_bytes * _USABLE_CACHE
        share = expected_share(list(blocks), sizes, self._threads, dynamic)
        columns = ceil_div(self._filters.extent, blocks[self._filters])
        repeats = columns if self._groups == 1 else 1
        passed = byte_size(self._data.root) * repeats + byte_size(main)
        weights = main.iterations // main.extents[0] * main.dtype.size / columns
        fill = weights * (self._threads if passed / pieces + weights <= cache_bytes else pieces)
        fill += 2 * passed * (passed / pieces > cache_bytes)
        data, results = (replace(own, l2_fill_bytes=0, barriers=-1) for own in self._rated)
        return [
            replace(
                products, l2_fill_bytes=fill, busiest_share=share, pieces=pieces, dynamic=dynamic
            ),
            replace(data, busiest_share=share * repeats),
            replace(results, busiest_share=share),
        ]

    def _apply(
        self, planner: TilePlanner, plan: TilePlan, blocks: _Blocks, dynamic: bool, trace: Trace
    ) -> Callable[[], None]:
        arrange_products, root = apply_tile_plan(planner, plan, trace), self._results.root.name

        def arrange() -> None:
            self._arrange_results(trace, {axis.name: (size,) for axis, size in blocks.items()})
            if self._threads > 1:
                trace.apply(parallel, root, tuple(f"{axis.name}.0" for axis in blocks), dynamic)
            arrange_products()
            self._transforms[0].apply(self._transforms[0].plan(Chooser({".vectors": 1})), trace)
            for group in (self._products, self._data):
                trace.apply(compute_at, group.root.name, root, f"{self._filters.name}.0")

        return arrange

    def _arrange_results(self, trace: Trace, blocks: Mapping[str, tuple[int, ...]]) -> None:
        """Statements after the transform, such as a change of layout, take a row of tiles."""
        root, size, (*images, row, _, _) = self._results.root, self._size, blocks
        *later, finishing, halves = root, *self._results.producers
        by_rows = {name: (*blocks[name], size if name == row else 1) for name in (*images, row)}
        for own in later:
            way, outer = streaming.direction(trace.program, own), {**blocks, **by_rows}
            streaming.arrange(trace, own.name, way, self._lanes, 2, outer if own is root else None)
        *_, h, w, k = (axis.name for axis in finishing.axes if axis.extent > 1)
        tiles = {h: size, w: size} | ({k: self._granule} if self._groups > 1 else {})
        each_tile = self._by_tiles(trace, finishing, {} if later else blocks, tiles, w, k)
        *_, h, _, _, k = (axis.name for axis in halves.axes)
        self._by_tiles(trace, halves, {}, {h: size}, h, k)
        for own in (*later, finishing)[1:]:
            trace.apply(compute_at, own.name, root.name, f"{row}.1")
        trace.apply(compute_at, halves.name, finishing.name, each_tile)

    def _by_tiles(
        self,
        trace: Trace,
        statement: Statement,
        blocks: Mapping[str, tuple[int, ...]],
        tiles: Mapping[str, int],
        across: str,
        along: str,
    ) -> str:
        """Results `across` a tile share their reads. Returns the innermost loop over tiles."""
        loops = {}
        for axis in (axis.name for axis in statement.axes):
            if sizes := (*blocks.get(axis, ()), *filter(None, [tiles.get(axis)])):
                trace.apply(tile, statement.name, axis, sizes)
            loops[axis] = [f"{axis}.{level}" for level in range(len(sizes) + 1)]
        outer = [loops[axis].pop(0) for axis in blocks]
        vectors, unrolled = loops[along].pop(), loops[across].pop()
        walking = [own.pop(0) for axis, own in loops.items() if own and axis != along]
        inner = [*loops.pop(along), *(loop for own in loops.values() for loop in own)]
        trace.apply(reorder, statement.name, (*outer, *walking, *inner, vectors, unrolled))
        trace.apply(unroll, statement.name, unrolled, self._size)
        trace.apply(vectorize, statement.name, vectors, self._lanes, 1)
        return walking[-1]
