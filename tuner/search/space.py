"""A task's space of schedules, derived from its expressions by the rules."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from tuner.base.target import Architecture
from tuner.base.trial import Decision, Decisions
from tuner.costmodel.features import features
from tuner.costmodel.outline import Outline
from tuner.ops.program import Program
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.search.groups import RowGroup, TileGroup, find_groups
from tuner.search.prepare import prepare
from tuner.search.row_rule import RowRule
from tuner.search.tile_outline import TileOutliner
from tuner.search.tile_plan import TilePlanner
from tuner.search.tile_steps import apply_tile_plan

_DESCENTS = 6
_DESCENT_STARTS = 150

_Apply = Callable[[Trace], Callable[[], None]]
"""In two phases, because every group's statements must exist before any loop is arranged."""
_Rule = Callable[[Chooser], tuple[Outline, _Apply]]
Key = frozenset[tuple[str, Decision]]


@dataclass(frozen=True)
class Candidate:
    decisions: Decisions
    options: Mapping[str, Sequence[Decision]]
    features: Sequence[float]
    appliers: tuple[_Apply, ...]

    @cached_property
    def key(self) -> Key:
        return frozenset(self.decisions.items())

    @property
    def log_estimate(self) -> float:
        return self.features[0]


class Space:
    def __init__(self, program: Program, arch: Architecture, threads: int) -> None:
        self._arch = arch
        self._prepared = prepare(program, threads)
        program = self._prepared.program
        self._rules = dict(_rule(program, g, arch, threads) for g in find_groups(program, threads))

    def candidate(self, wanted: Decisions, rng: random.Random | None = None) -> Candidate:
        """The schedule nearest to the wanted decisions. `rng` makes those that are not given."""
        chooser = Chooser(wanted, rng)
        outlines, appliers = zip(*(self._decide(s, chooser) for s in self._rules), strict=True)
        return Candidate(chooser.made, chooser.options, features(outlines, self._arch), appliers)

    def trace(self, candidate: Candidate) -> Trace:
        trace = Trace(self._prepared.tree, self._prepared.steps)
        for arrange_loops in [apply(trace) for apply in candidate.appliers]:
            arrange_loops()
        return trace

    def neighbours(self, candidate: Candidate) -> Iterator[Candidate]:
        """The schedules that differ in one decision, and in what must follow from it."""
        for wanted in _changes(candidate.decisions, candidate.options):
            yield self.candidate(wanted)

    def everything(self) -> Iterator[Candidate]:
        pending: list[Decisions] = [{}]
        while pending:
            fixed = pending.pop()
            yield (candidate := self.candidate(fixed))
            prefix = dict(fixed)
            for name, made in list(candidate.decisions.items())[len(fixed) :]:
                pending += [prefix | {name: o} for o in candidate.options[name] if o != made]
                prefix[name] = made

    @cached_property
    def default(self) -> Candidate:
        """The estimate's best. It depends on nothing but the task and the architecture."""
        decisions: dict[str, Decision] = {}
        for scope in self._rules:
            decisions |= self._descend(scope)
        return self.candidate(decisions)

    def _decide(self, scope: str, chooser: Chooser) -> tuple[Outline, _Apply]:
        chooser.scope = scope
        return self._rules[scope](chooser)

    def _descend(self, scope: str) -> Decisions:
        """One group's best decisions, by steepest descent from several good starts."""

        def rate(wanted: Decisions, rng: random.Random | None = None) -> tuple[float, Chooser]:
            chooser = Chooser(wanted, rng)
            outline, _ = self._decide(scope, chooser)
            return features([outline], self._arch)[0], chooser

        def cost(rated: tuple[float, Chooser]) -> float:
            return rated[0]

        rng = random.Random(0)
        starts = sorted((rate({}, rng) for _ in range(_DESCENT_STARTS)), key=cost)
        ends = []
        for best in (rate({}), *starts[:_DESCENTS]):
            while True:
                changed = map(rate, _changes(best[1].made, best[1].options))
                if (step := min((best, *changed), key=cost)) is best:
                    break
                best = step
            ends.append(best)
        return min(ends, key=cost)[1].made


def _changes(made: Decisions, options: Mapping[str, Sequence[Decision]]) -> Iterator[Decisions]:
    for name, choices in options.items():
        yield from ({**made, name: option} for option in choices if option != made[name])


def _rule(
    program: Program, group: TileGroup | RowGroup, arch: Architecture, threads: int
) -> tuple[str, _Rule]:
    if isinstance(group, RowGroup):
        rows = RowRule(program, group, arch, threads)

        def decide_rows(chooser: Chooser) -> tuple[Outline, _Apply]:
            plan = rows.plan(chooser)
            return rows.outline(plan), lambda trace: partial(rows.apply, plan, trace)

        return rows.name, decide_rows
    planner = TilePlanner(program, group, arch, threads)
    outliner = TileOutliner(planner)

    def decide_tile(chooser: Chooser) -> tuple[Outline, _Apply]:
        plan = planner.plan(chooser)
        return outliner.outline(plan), partial(apply_tile_plan, planner, plan)

    return group.reduction.name, decide_tile
