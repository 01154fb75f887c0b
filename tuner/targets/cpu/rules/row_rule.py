"""The rule for element-wise statements and row reductions, such as softmax and layer norm.

parallel for each block of rows:
  for a few rows:
    each producer, then the root: for each row: vectors along the row
"""

import math
from functools import partial
from statistics import fmean

from tuner.base.immutable import immutable
from tuner.costmodel.operations import operation_slots
from tuner.fusion.groups import Group
from tuner.ir.program import Program, Statement, byte_size
from tuner.ir.sizes import ceil_div
from tuner.ir.value import Call, Const, Op, Value, loads, rewrite
from tuner.schedule.access import accesses
from tuner.schedule.loop_steps import compute_at, parallel
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.estimate import Outline
from tuner.targets.cpu.rules import streaming
from tuner.targets.cpu.rules.blocks import count_pieces, cut, expected_share

_ROW_COUNTS = (1, 2, 4, 8, 16, 64, 256)
_HORIZONTAL_STEPS = 8
_LOOP_SLOTS = 1.5
_LONG_BODY = 16
"""So many slots hide a loop's own. Unrolling further only takes longer to compile."""
_CODE_SLOTS = 1e-3
_MOST_CASES = 6


@immutable
class RowPlan:
    lanes: int
    vectors: int
    accumulators: int
    rows: int
    blocks: tuple[int, ...]
    dynamic: bool


class RowRule:
    def __init__(self, program: Program, group: Group, arch: Architecture, threads: int) -> None:
        self.name = group.root.name
        self._group, self._arch = group, arch
        self._statements = statements = (group.root, *group.producers)
        self._ways = {s.name: streaming.direction(program, s) for s in statements}
        cases = {s.name: _cases(s.body) for s in statements}
        self._slots = {
            s.name: fmean(map(operation_slots, cases[s.name])) + bool(s.combine) for s in statements
        }
        reads = {s.name: accesses(program, s) for s in statements}
        self._loads = {
            name: len(reads[name]) / way.selector.extent
            if way.selector
            else fmean(len(set(loads(case))) for case in cases[name])
            for name, way in self._ways.items()
        }
        work = sum(s.iterations * self._slots[s.name] + s.iterations for s in statements)
        self._threads = threads if streaming.is_worth_threads(int(work) // 4, threads) else 1
        self._axes, self._extents = (
            group.root.axes[: group.depth],
            group.root.extents[: group.depth],
        )
        self._lanes = min(arch.lanes(s.dtype) for s in statements)
        tensors = {access.operand.load.tensor for found in reads.values() for access in found}
        tensors.add(group.root.name)
        self._bytes = sum(byte_size(program.tensor(name)) for name in tensors)
        self._own_bytes = sum(map(byte_size, group.producers))
        self._row_axis = max((at for at, e in enumerate(self._extents) if e > 1), default=0)

    def plan(self, chooser: Chooser) -> RowPlan:
        group, threads = self._group, self._threads
        lanes = chooser.pick(
            "lanes", [n for n in (self._lanes, self._lanes // 2) if n >= min(4, self._lanes)]
        )
        vectors = accumulators = rows = 1
        if not all(statement.combine for statement in self._statements):
            vectors = chooser.pick("vectors", (2, 1, 4, 8))
        if any(statement.combine for statement in self._statements):
            accumulators = chooser.pick("accumulators", (4, 2, 8, 1))
        if group.producers:
            most = min(self._extents[self._row_axis], math.prod(self._extents) // threads)
            rows = chooser.pick("rows", [n for n in _ROW_COUNTS if n <= max(most, 1)])
        shares = (1, 4, 16, 64) if any(axis.is_free for axis in self._axes) else (1, 4, 16)
        pieces = chooser.pick("pieces", [threads * n for n in (shares if threads > 1 else (1,))])
        if group.producers:
            granules = tuple(rows if at == self._row_axis else 1 for at in range(group.depth))
            blocks = cut(self._extents, granules, pieces)
        else:
            way = self._ways[self.name]
            blocks = tuple(streaming.thread_blocks(group.root, way, lanes, pieces).values())
        can_balance = count_pieces(self._extents, blocks) > threads
        dynamic = can_balance and chooser.pick("threads", ("static", "dynamic")) == "dynamic"
        return RowPlan(lanes, vectors, accumulators, rows, blocks, dynamic)

    def apply(self, plan: RowPlan, trace: Trace) -> None:
        root, producers = self._group.root, self._group.producers
        outer: dict[str, tuple[int, ...]] = {}
        for at, (axis, block) in enumerate(zip(root.axes, plan.blocks, strict=False)):
            rows = plan.rows if at == self._row_axis else 1
            outer[axis.name] = (block, rows) if producers else (block,)
        for statement in self._statements:
            way, count = self._way(statement, plan), self._count(statement, plan)
            tiles = outer if statement is root else None
            streaming.arrange(trace, statement.name, way, plan.lanes, count, tiles)
        if self._threads > 1 and outer:
            trace.apply(parallel, root.name, tuple(f"{axis}.0" for axis in outer), plan.dynamic)
        for producer in producers:
            trace.apply(compute_at, producer.name, root.name, f"{list(outer)[-1]}.1")

    def _way(self, statement: Statement, plan: RowPlan) -> streaming.Direction:
        """Scalars for a statement that has one value a row, unless rows come in numbers."""
        way, leading = self._ways[statement.name], statement.axes[: self._group.depth]
        if not self._group.producers:
            return way
        if way.along in leading and plan.rows < plan.lanes // 2:
            return streaming.Direction(None)
        return streaming.Direction(way.along) if way.across in leading else way

    @staticmethod
    def _count(statement: Statement, plan: RowPlan) -> int:
        return plan.accumulators if statement.combine else plan.vectors

    def outline(self, plan: RowPlan) -> Outline:
        operations = load_slots = dependent = overhead = 0.0
        rows = math.prod(self._extents)
        for statement in self._statements:
            along, count = self._way(statement, plan).along, self._count(statement, plan)
            is_row_value = (
                bool(self._group.producers) and along in statement.axes[: self._group.depth]
            )
            length = 1 if along is None else plan.rows if is_row_value else along.extent
            runs, vectors = statement.iterations / length, ceil_div(length, plan.lanes)
            operations += runs * vectors * self._slots[statement.name]
            load_slots += runs * vectors * (self._loads[statement.name] + (not statement.combine))
            slots = self._slots[statement.name] + self._loads[statement.name]
            useful = (
                count if statement.combine else min(count, ceil_div(_LONG_BODY, int(slots) + 1))
            )
            overhead += runs * (ceil_div(vectors, useful) * _LOOP_SLOTS + count * _CODE_SLOTS)
            if statement.combine:
                overhead += runs * (2 * min(count, vectors) + _HORIZONTAL_STEPS)
                dependent += runs * ceil_div(vectors, count)
            if self._group.producers:
                # Within a row each statement waits for the one before; other rows fill the gap.
                dependent += rows * _HORIZONTAL_STEPS / min(plan.rows, 8)
        resident = self._bytes / rows * plan.rows
        passes = len(self._statements) if resident > self._arch.l1_bytes / 2 else 1
        streamed = self._bytes - self._own_bytes
        return Outline(
            operations=operations,
            loads=load_slots,
            dependent_steps=dependent,
            overhead=overhead,
            l1_fill_bytes=streamed * passes,
            l2_fill_bytes=streamed * (passes if resident > self._arch.l2_bytes else 1),
            busiest_share=expected_share(self._axes, plan.blocks, self._threads, plan.dynamic),
            pieces=count_pieces(self._extents, plan.blocks),
            dynamic=plan.dynamic,
            traits=(-1, plan.lanes, plan.vectors, plan.rows, plan.accumulators, resident),
        )


def _cases(body: Value) -> list[Value]:
    """Some of the formulas that indices choose among. That choice is made outside vector loops."""

    def case(depth: int) -> Value:
        def choose(node: Value, depth: int) -> Value | None:
            match node:
                case Call(Op.SELECT, (condition, then, otherwise)) if not loads(condition):
                    if depth == 0 or isinstance(otherwise, Const):
                        return rewrite(then, partial(choose, depth=0))
                    return rewrite(otherwise, partial(choose, depth=depth - 1))
            return None

        return rewrite(body, partial(choose, depth=depth))

    return list(dict.fromkeys(map(case, range(_MOST_CASES))))
