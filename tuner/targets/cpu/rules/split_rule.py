"""The rule for a product whose last few columns are summed apart, as inner products.

parallel for each block of rows:
  the columns that fill vectors
  the others, while the rows are still in the cache
  join them
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from tuner.fusion.groups import Group
from tuner.ir.program import Program
from tuner.schedule.loop_steps import compute_at, parallel
from tuner.schedule.split_columns import split_columns
from tuner.schedule.trace import Trace
from tuner.schema.trial import Decisions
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

_ROWS = (24, 8, 48, 96)


def split_rules(
    start: Trace, groups: Sequence[Group], arch: Architecture, threads: int
) -> tuple[dict[str, Rule[Outline]], list[Group]]:
    """That of the sum that the start has split; and the groups that are left."""
    program, by_root = start.program, {group.root.name: group for group in groups}
    for *_, name in (step for step in start.steps if step[0] == split_columns.__name__):
        [reader] = program.consumers(f"{name}_head")
        head, tail, joined = map(by_root.get, (f"{name}_head", f"{name}_tail", reader.name))
        if head and head.layer and tail and tail.layer and joined and _only_joins(joined, head):
            rule = _SplitRule(program, (head, tail), joined, arch, threads)
            rest = [group for group in groups if group not in (head, tail, joined)]
            return {head.main.name: rule.decide}, rest
    return {}, list(groups)


def _only_joins(joined: Group, head: Group) -> bool:
    """Whether it is one element-wise statement, whose rows are the sums'."""
    rows = tuple(axis.index for axis in joined.root.axes[:-1])
    is_in_step = all(read.subscripts[:-1] == rows for read in joined.root.reads(head.root.name))
    return is_in_step and not (joined.producers or joined.root.combine)


class _SplitRule:
    def __init__(
        self,
        program: Program,
        sums: Sequence[Group],
        joined: Group,
        arch: Architecture,
        threads: int,
    ) -> None:
        self._program, self._arch, self._threads = program, arch, threads
        self._sums, self._root, self._planners = sums, joined.root, cache(self._for_blocks)
        rule = RowRule(program, joined, arch, 1)
        self._joining = replace(rule.outline(rule.plan(Chooser({}))), barriers=-1)

    def decide(self, chooser: Chooser) -> tuple[Sequence[Outline], Apply]:
        rows = chooser.pick("block_rows", _ROWS)
        axes = self._root.axes[:-1]
        sizes = (*[1] * (len(axes) - 1), rows)
        (head, head_outliner), (tail, tail_outliner) = self._planners(rows)
        along_terms: Decisions = {".vector_axis": tail.reduction.reduce_axes[0].name, ".rows": 4}
        plans = head.plan(chooser), tail.plan(Chooser(along_terms))
        pieces = count_pieces(self._root.extents[:-1], sizes)
        outlines = [
            replace(head_outliner.outline(plans[0]), pieces=pieces, dynamic=True),
            replace(tail_outliner.outline(plans[1]), l2_fill_bytes=0, barriers=-1),
            self._joining,
        ]
        share = expected_share(axes, sizes, self._threads, dynamic=True)
        shared = [replace(outline, busiest_share=share) for outline in outlines]
        return shared, partial(self._apply, rows, plans)

    def _for_blocks(self, rows: int) -> list[tuple[TilePlanner, TileOutliner]]:
        planners = []
        for group in self._sums:
            *outer, row, _ = (axis.name for axis in group.main.axes)
            frame = Frame(dict.fromkeys(outer, 1) | {row: rows}, frozenset(), is_host=False)
            planners.append(TilePlanner(self._program, group, self._arch, self._threads, frame))
        return [(planner, TileOutliner(planner)) for planner in planners]

    def _apply(self, rows: int, plans: Sequence[TilePlan], trace: Trace) -> Callable[[], None]:
        pairs = zip(self._planners(rows), plans, strict=True)
        arrangers = [apply_tile_plan(planner, plan, trace) for (planner, _), plan in pairs]

        def arrange() -> None:
            root, (*outer, row, column) = self._root, self._root.axes
            blocks = {axis.name: (1,) for axis in outer} | {row.name: (rows,)}
            lanes = self._arch.lanes(root.dtype)
            streaming.arrange(trace, root.name, streaming.Direction(column), lanes, 8, blocks)
            if self._threads > 1:
                trace.apply(parallel, root.name, tuple(f"{name}.0" for name in blocks), True)
            for arrange_sums, group in zip(arrangers, self._sums, strict=True):
                arrange_sums()
                trace.apply(compute_at, group.root.name, root.name, f"{row.name}.0")

        return arrange
