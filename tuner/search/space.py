"""A task's space of schedules, derived from its expressions by the rules."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from tuner.ir.program import Program
from tuner.schedule.trace import Step, Trace, replay
from tuner.schedule.tree import Domain, unscheduled
from tuner.schedule.winograd_repair import without_repairs
from tuner.schema.trial import Decision, Decisions
from tuner.search.algorithms import DIRECT
from tuner.search.chooser import Chooser
from tuner.search.descent import QUICK, Descent, Effort
from tuner.search.rule import Apply, Rulebook

ALGORITHM = "task.algorithm"
"""The decision between algorithms, where a task has several."""
_HOPELESS = 1.4
"""An algorithm whose first guesses are so many times another's is not worked out."""

Key = frozenset[tuple[str, Decision]]


@dataclass(frozen=True)
class Candidate:
    decisions: Decisions
    options: Mapping[str, Sequence[Decision]]
    features: Sequence[float]
    algorithm: str
    appliers: tuple[Apply, ...]

    @cached_property
    def key(self) -> Key:
        return frozenset(self.decisions.items())

    @property
    def log_estimate(self) -> float:
        return self.features[0]


class Space:
    def __init__(
        self, program: Program, target: Rulebook, threads: int, effort: Effort = QUICK
    ) -> None:
        self._features, self._trees = target.features, dict[str, Domain]()
        self._expressed, self._unproven = target.algorithms(program, threads), target.unproven
        self._algorithms: dict[str, _Rules] = {}
        for name, full in self._expressed.items():
            start = Trace(unscheduled(without_repairs(full.program)), full.steps)
            self._algorithms[name] = _Rules(start, target, threads, effort)

    def candidate(self, wanted: Decisions, rng: random.Random | None = None) -> Candidate:
        """The schedule nearest to the wanted decisions. `rng` makes those that are not given."""
        chooser, algorithm = Chooser(wanted, rng), DIRECT
        if len(self._algorithms) > 1:
            chooser.scope = "task"
            algorithm = chooser.pick("algorithm", list(self._algorithms))
            # Another algorithm's decisions are for other statements.
            if wanted and not self._algorithms[algorithm].knows(wanted):
                chooser.prefer(self._algorithms[algorithm].default)
        outlines, appliers = self._algorithms[algorithm].decide(chooser)
        row = self._features(outlines)
        return Candidate(chooser.made, chooser.options, row, algorithm, appliers)

    def trace(self, candidate: Candidate) -> Trace:
        trace = Trace(*self._start(candidate.algorithm))
        for arrange_loops in [apply(trace) for apply in candidate.appliers]:
            arrange_loops()
        return trace

    def _start(self, algorithm: str) -> tuple[Domain, list[Step]]:
        steps = self._algorithms[algorithm].start.steps
        if algorithm not in self._trees:
            full = self._expressed[algorithm]
            self._trees[algorithm] = replay(full.program, steps[len(full.steps) :])
        return self._trees[algorithm], steps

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
        proven = {n: rules for n, rules in self._algorithms.items() if n not in self._unproven}
        least = min(rules.rough_ms for rules in proven.values())
        likely = (n for n, rules in proven.items() if rules.rough_ms <= _HOPELESS * least)
        return min(map(self._default_of, likely), key=lambda candidate: candidate.log_estimate)

    @cached_property
    def defaults(self) -> list[Candidate]:
        """The estimate's best for each algorithm."""
        return list(map(self._default_of, self._algorithms))

    def _default_of(self, algorithm: str) -> Candidate:
        return self.candidate({ALGORITHM: algorithm, **self._algorithms[algorithm].default})


class _Rules:
    """The rules for one algorithm's groups of statements, by the scopes of their decisions."""

    def __init__(self, start: Trace, target: Rulebook, threads: int, effort: Effort) -> None:
        self._effort = effort
        self._cost = target.log_estimate or (lambda outlines: target.features(outlines)[0])
        self.start, rules = start, target.rules(start, threads)
        program = start.program
        constants = program.derived_from(program.constant_inputs)
        self._rules = {scope: rule for scope, rule in rules.items() if scope not in constants}
        # What runs before any run is neither timed nor tuned.
        self._fixed = [rule(Chooser({}))[1] for scope, rule in rules.items() if scope in constants]

    def knows(self, decisions: Decisions) -> bool:
        """Whether any of them is for its main group."""
        scope = next(iter(self._rules))
        return any(name.startswith(f"{scope}.") for name in decisions)

    def decide(self, chooser: Chooser) -> tuple[Sequence[Any], tuple[Apply, ...]]:
        outlines, appliers = zip(*(self._decide(s, chooser) for s in self._rules), strict=True)
        return [outline for own in outlines for outline in own], (*appliers, *self._fixed)

    @cached_property
    def default(self) -> Decisions:
        return {name: made for own in self._descents for name, made in own.best.made.items()}

    @cached_property
    def rough_ms(self) -> float:
        """By a few guesses, which cost a quarter of what the default does."""
        return sum(math.exp(own.starts[0].cost) for own in self._descents)

    @cached_property
    def _descents(self) -> list[Descent]:
        def cost(scope: str, chooser: Chooser) -> float:
            return self._cost(self._decide(scope, chooser)[0])

        return [Descent(partial(cost, scope), self._effort) for scope in self._rules]

    def _decide(self, scope: str, chooser: Chooser) -> tuple[Sequence[Any], Apply]:
        chooser.scope = scope
        return self._rules[scope](chooser)


def _changes(made: Decisions, options: Mapping[str, Sequence[Decision]]) -> Iterator[Decisions]:
    for name, choices in options.items():
        yield from ({**made, name: option} for option in choices if option != made[name])
