"""The rule for the statements that `soften_in_blocks` makes.

    parallel for each head and each wide group of queries:       (vectors run along the queries)
      for each block of keys that is needed: scores, exponentials, weighted sums
      combine the blocks

    parallel for each block of keys and each single query:       (vectors run along the depth)
      the same, for all heads that share these keys
    combine the blocks

Neither copies the keys or the values, so a cache is read where it lies.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tuner.ir.program import Axis, Input, Program
from tuner.ir.sizes import ceil_div, value_of
from tuner.ir.value import loads
from tuner.schedule.access import accesses
from tuner.schedule.codes import period
from tuner.schedule.loop_steps import compute_at, parallel, reorder, tile, unroll, vectorize
from tuner.schedule.pairing import TERMS
from tuner.schedule.program_steps import stage_write
from tuner.schedule.soft_sums import DEPTH, KEY
from tuner.schedule.soften_in_blocks import (
    BLOCK,
    COLUMN,
    GROUP,
    LANE,
    SHORT,
    SINGLE,
    WIDE,
    soften_in_blocks,
)
from tuner.schedule.soften_in_pairs import soften_in_pairs
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.search.rule import Apply, Rule
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.estimate import Outline
from tuner.targets.cpu.rules import streaming
from tuner.targets.cpu.rules.blocks import busiest_share
from tuner.targets.cpu.rules.pair_rule import STEP_SLOTS, TILE_VECTORS, tile_rows

_STEPS = soften_in_blocks.__name__, soften_in_pairs.__name__
_TERMS = "r0"
_MOST_ROWS = 8
_SOFTMAX_SLOTS = 14
_HORIZONTAL_SLOTS = 9
_PER_BLOCK = ("weighted", "cross", "total", "power", "top", "score")
_PER_GROUP = ("scale", "sums", "share", "peak")
"""Both with readers first, the order in which statements can move into a loop."""


def soft_rules(
    start: Trace, arch: Architecture, threads: int
) -> tuple[dict[str, Rule[Outline]], Program]:
    """Those of the sums that the start has put in blocks, and the program that is left."""
    program, rules, own = start.program, dict[str, Rule[Outline]](), set[str]()
    for step in (step for step in start.steps if step[0] in _STEPS):
        for kind, rule in ((WIDE, _WideRule), (SHORT, _WideRule), (SINGLE, _SingleRule)):
            prefix = f"{step[4]}_{kind}"
            if names := {s.name for s in program.statements if s.name.startswith(f"{prefix}_")}:
                rule = _PairedRule if f"{prefix}_safe" in names else rule
                rules[prefix] = rule(program, prefix, arch, threads)
                own |= names
    if not own:
        return rules, program
    inner, rest = (
        [s for s in program.statements if (s.name in own) == side] for side in (True, False)
    )
    inputs = (*program.inputs, *(Input(s.name, s.shape, s.dtype) for s in inner))
    read = (s.name for s in rest if any(s.name in reader.sources for reader in inner))
    outputs = tuple(dict.fromkeys((*program.outputs, *read)))
    return rules, replace(program, inputs=inputs, statements=tuple(rest), outputs=outputs)


@dataclass(frozen=True)
class _Plan:
    rows: int
    vectors: int
    unroll: int


class _FormRule:
    def __init__(self, program: Program, prefix: str, arch: Architecture, threads: int) -> None:
        self.arch, self.threads, self.prefix = arch, threads, prefix
        own = (s for s in program.statements if s.name.startswith(f"{prefix}_"))
        self.parts = {s.name.removeprefix(f"{prefix}_"): s for s in own}
        *self.heads, self.group, self.lane, self.column = self.parts["result"].axes
        self.lanes = arch.lanes(self.parts["result"].dtype)
        self.program = program

    def __call__(self, chooser: Chooser) -> tuple[Sequence[Outline], Apply]:
        plan = self.plan(chooser)
        return [self.outline(plan)], partial(self._stage, plan)

    def plan(self, chooser: Chooser) -> _Plan:
        raise NotImplementedError

    def outline(self, plan: _Plan) -> Outline:
        raise NotImplementedError

    def arrange(self, plan: _Plan, trace: Trace) -> None:
        raise NotImplementedError

    def name(self, role: str) -> str:
        return f"{self.prefix}_{role}"

    def _stage(self, plan: _Plan, trace: Trace) -> Callable[[], None]:
        def arrange_all() -> None:
            self.arrange(plan, trace)
            if "needed" in self.parts:
                self._arrange_flags(trace)

        if "tile" not in self.parts:
            trace.apply(stage_write, self.name("weighted"), self.name("tile"))
        return arrange_all

    def _arrange_flags(self, trace: Trace) -> None:
        ends = self.parts["ends"]
        self.nest(trace, "reach", [_TERMS], vector=(_TERMS, 2))
        if outer := tuple(f"{axis.name}.0" for axis in ends.axes[:-1]):
            if self.threads > 1:
                trace.apply(parallel, ends.name, outer, False)
            self.move(trace, ("needed", "furthest", "reach"), "ends", outer[-1])

    def nest(
        self,
        trace: Trace,
        role: str,
        inner: Sequence[str],
        tiles: Mapping[str, int] | None = None,
        vector: tuple[str, int] | None = None,
    ) -> None:
        """Puts the `inner` axes last. `tiles` are unrolled inside all, but for the vectors' own."""
        name, tiles = self.name(role), tiles or {}
        for axis, size in tiles.items():
            trace.apply(tile, name, axis, (size,))
        every = [axis.name for axis in trace.program.statement(name).all_axes]
        outer = [axis for axis in every if axis not in inner]
        order = [f"{axis}.0" for axis in (*outer, *inner)] + [f"{axis}.1" for axis in tiles]
        trace.apply(reorder, name, tuple(order))
        along, count = vector or ("", 0)
        for axis in tiles.keys() - {along}:
            trace.apply(unroll, name, f"{axis}.1", tiles[axis])
        if along:
            trace.apply(vectorize, name, f"{along}.{int(along in tiles)}", self.lanes, count)

    def move(self, trace: Trace, roles: Sequence[str], host: str, loop: str) -> None:
        for role in roles:
            if role in self.parts or role == "tile":
                trace.apply(compute_at, self.name(role), self.name(host), loop)

    @property
    def count(self) -> int:
        """How many groups it has at the typical sizes."""
        return value_of(self.group.size)

    def rated(self, plan: _Plan, operations: float, reads: float, pieces: int) -> Outline:
        """From the slots that one score takes."""
        scores = math.prod(self.parts["score"].extents) // self.group.extent * max(self.count, 1)
        depth = self.parts["product"].terms + self.column.extent
        keys_stay_cached = self.parts["power"].axes[-2].extent * depth * 4 <= self.arch.l2_bytes / 2
        return Outline(
            operations=scores * operations,
            loads=scores * reads,
            overhead=scores * depth / self.lanes / plan.rows / plan.vectors / plan.unroll / 4,
            l1_fill_bytes=scores * depth * 4 / max(self.lane.extent, plan.rows),
            l2_fill_bytes=0
            if keys_stay_cached
            else scores * depth * 4 / max(self.lane.extent, plan.rows),
            busiest_share=busiest_share((pieces,), (1,), self.threads, dynamic=True),
            pieces=pieces,
            dynamic=False,
            traits=(-5, self.lane.extent, self.parts["top"].terms, *vars(plan).values()),
        )


class _WideRule(_FormRule):
    def plan(self, chooser: Chooser) -> _Plan:
        count = ceil_div(self.lane.extent, self.lanes)
        vectors = chooser.pick("vectors", [n for n in (4, 3, 2, 1) if count % n == 0])
        most = min(self.arch.most_rows(vectors, spare=1), _MOST_ROWS)
        rows = chooser.pick("rows", list(range(most, most // 2, -1)))
        return _Plan(rows, vectors, chooser.pick("unroll", (1, 2)))

    def outline(self, plan: _Plan) -> Outline:
        products = (self.parts["product"].terms + self.column.extent) / self.lanes
        sums = plan.rows * plan.vectors
        operations = products * max(sums, 8) / sums + _SOFTMAX_SLOTS / self.lanes
        pieces = math.prod(axis.extent for axis in (*self.heads, self.group))
        return self.rated(plan, operations, products * (plan.rows + plan.vectors) / sums, pieces)

    def arrange(self, plan: _Plan, trace: Trace) -> None:
        whole, width = (LANE, ceil_div(self.lane.extent, self.lanes)), plan.vectors * self.lanes
        copies = [role for role in self.parts if role.startswith("bias")]
        for role in ("query", *copies):
            streaming.arrange_copy(trace, self.name(role), self.lanes, 1)
        for role in ("top", "total", "peak"):
            self.nest(trace, role, [_TERMS, LANE], vector=whole)
        for role in ("power", "parts", "share", "scale"):
            self.nest(trace, role, [LANE], vector=whole)
        self.nest(trace, "sums", [_TERMS, COLUMN, LANE], vector=whole)
        for walker, sums, row in (("score", "product", KEY), ("weighted", "tile", COLUMN)):
            tiles, vector = {row: plan.rows, LANE: width}, (LANE, plan.vectors)
            self.nest(trace, walker, [LANE, row], tiles, vector)
            self.nest(trace, sums, [_TERMS], tiles, vector)
            if plan.unroll > 1:
                trace.apply(unroll, self.name(sums), f"{_TERMS}.0", plan.unroll)
        result = self.parts["result"]
        outer = {axis.name: (1,) for axis in (*self.heads, self.group)}
        streaming.arrange(
            trace, result.name, streaming.Direction(self.column, self.lane), self.lanes, 1, outer
        )
        if self.threads > 1:
            trace.apply(parallel, result.name, tuple(f"{axis}.0" for axis in outer), True)
        self.move(trace, ["tile"], "weighted", f"{COLUMN}.0")
        self.move(trace, ["product"], "score", f"{KEY}.0")
        self.move(trace, (*_PER_GROUP, "parts"), "result", f"{GROUP}.0")
        self.move(trace, (*_PER_BLOCK, *copies), "parts", f"{BLOCK}.0")
        self.move(trace, ("safe", "size", "query"), "result", f"{GROUP}.0")


class _PairedRule(_WideRule):
    def plan(self, chooser: Chooser) -> _Plan:
        return _Plan(tile_rows(self.arch), TILE_VECTORS, 1)

    def outline(self, plan: _Plan) -> Outline:
        steps = (self.parts["product"].terms + self.column.extent / TERMS) / self.lanes
        operations = steps * STEP_SLOTS[self.arch.adders] + _SOFTMAX_SLOTS / self.lanes
        reads = steps * TERMS * (plan.rows + plan.vectors) / (plan.rows * plan.vectors)
        pieces = math.prod(axis.extent for axis in (*self.heads, self.group))
        return self.rated(plan, operations, reads, pieces)

    def arrange(self, plan: _Plan, trace: Trace) -> None:
        whole = LANE, ceil_div(self.lane.extent, self.lanes)
        for role in ("size", "cross"):
            self.nest(trace, role, [_TERMS, LANE], vector=whole)
        self.nest(trace, "safe", [_TERMS], vector=(_TERMS, 1))
        super().arrange(plan, trace)


class _SingleRule(_FormRule):
    def plan(self, chooser: Chooser) -> _Plan:
        _, sharing = self._sharing()
        rows = chooser.pick("rows", [n for n in range(_MOST_ROWS, 0, -1) if sharing % n == 0])
        most = max((self.arch.vector_registers - 2 - rows) // rows, 1)
        count = ceil_div(self.column.extent, self.lanes)
        balanced = {ceil_div(count, ceil_div(count, n)) for n in range(1, min(most, 8) + 1)}
        return _Plan(rows, chooser.pick("vectors", sorted(balanced, reverse=True)), 1)

    def outline(self, plan: _Plan) -> Outline:
        dots, sums = (
            ceil_div(n, self.lanes) for n in (self.parts["product"].terms, self.column.extent)
        )
        held = plan.rows * plan.vectors
        operations = dots + _HORIZONTAL_SLOTS + sums * max(held, 8) / held + 1
        pieces = math.prod(self.parts["top"].extents) // plan.rows
        return self.rated(
            plan, operations, dots + (dots + sums) / plan.rows + sums / plan.vectors, pieces
        )

    def arrange(self, plan: _Plan, trace: Trace) -> None:
        head, _ = self._sharing()
        shared = {head.name: plan.rows} if head else {}
        product = self.parts["product"]
        self.nest(trace, "query", [DEPTH], vector=(DEPTH, 4))
        if any(access.strides.get(KEY) == 1 for access in accesses(self.program, product)):
            self.nest(trace, "product", [KEY, _TERMS], shared | {KEY: 4 * self.lanes}, (KEY, 4))
        else:
            self.nest(trace, "product", [KEY, _TERMS], shared, (_TERMS, 1))
        for role in ("score", "power"):
            self.nest(trace, role, [KEY], vector=(KEY, 1))
        for role in ("top", "total"):
            self.nest(trace, role, [_TERMS], vector=(_TERMS, 1))
        tiles, vector = shared | {COLUMN: plan.vectors * self.lanes}, (COLUMN, plan.vectors)
        self.nest(trace, "weighted", [COLUMN], tiles, vector)
        self.nest(trace, "tile", [_TERMS], tiles, vector)
        self.nest(trace, "share", [BLOCK], vector=(BLOCK, 1))
        self.nest(trace, "sums", [_TERMS, COLUMN], vector=(COLUMN, 4))
        self.nest(trace, "result", [COLUMN], vector=(COLUMN, 4))
        self.move(trace, ["tile"], "weighted", f"{COLUMN}.0")
        self._share_out(trace, shared)
        self.move(trace, (*_PER_BLOCK, "product", "query"), "parts", f"{GROUP}.0")

    def _share_out(self, trace: Trace, shared: Mapping[str, int]) -> None:
        parts, result = self.name("parts"), self.name("result")
        heads = [f"{axis.name}.0" for axis in self.heads]
        for axis, size in shared.items():
            trace.apply(tile, parts, axis, (size,))
        # Keys outermost, so that each thread reads one stretch of a cache.
        outer = (f"{BLOCK}.0", *heads, f"{GROUP}.0")
        trace.apply(
            reorder, parts, (*outer, *(f"{a}.1" for a in shared), f"{LANE}.0", f"{COLUMN}.0")
        )
        trace.apply(vectorize, parts, f"{COLUMN}.0", self.lanes, 4)
        trace.apply(reorder, result, (f"{GROUP}.0", *heads, f"{LANE}.0", f"{COLUMN}.0"))
        if self.threads > 1:
            trace.apply(parallel, parts, outer, True)
            trace.apply(parallel, result, (f"{GROUP}.0",), False)
        self.move(trace, _PER_GROUP, "result", f"{LANE}.0")

    def _sharing(self) -> tuple[Axis | None, int]:
        """The axis along which most neighbouring heads have the same keys and values; how many."""
        own = {statement.name for statement in self.parts.values()}
        bodies = (self.parts[role].body for role in ("product", "weighted"))
        read = [load for body in bodies for load in loads(body) if load.tensor not in own]
        counts = {
            axis: math.gcd(axis.extent, *(period(load, axis.name) for load in read))
            for axis in self.heads
            if not axis.is_free
        }
        return max(counts.items(), key=lambda pair: pair[1], default=(None, 1))
