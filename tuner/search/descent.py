"""Finds one group's decisions of the least estimated cost, by improving one at a time."""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from tuner.schema.trial import Decision, Decisions
from tuner.search.chooser import Chooser

_rank = attrgetter("cost", "lateness")
_NEAR = 0.2
"""Between costs, which are logarithms."""


class Effort(NamedTuple):
    starts_per_option: int
    most_starts: int
    descents: int
    is_steepest: bool
    """Whether a step tries every decision before it changes one. That ends in fewer dead ends."""


THOROUGH = Effort(10, 150, 7, is_steepest=True)
QUICK = Effort(1, 32, 2, is_steepest=False)
"""A fifth of the work. Its estimates are 1% more on average, but some are 20% more."""


class Rated(NamedTuple):
    cost: float
    lateness: int
    """Of its choices among the options. Rules list the usual ones first, so this breaks ties."""
    made: Decisions
    options: Mapping[str, Sequence[Decision]]


class Descent:
    def __init__(self, cost: Callable[[Chooser], float], effort: Effort) -> None:
        self._cost, self._effort = cost, effort
        self._known: dict[frozenset[tuple[str, Decision]], Rated] = {}

    @cached_property
    def starts(self) -> list[Rated]:
        """The best first. They include the one of every decision's first option."""
        rng, first = random.Random(0), self._rated({})
        options = sum(map(len, first.options.values()))
        count = min(self._effort.most_starts, self._effort.starts_per_option * options)
        drawn = (first, *(self._new({}, rng) for _ in range(count)))
        return sorted({frozenset(own.made.items()): own for own in drawn}.values(), key=_rank)

    @cached_property
    def best(self) -> Rated:
        return min(map(self._descend, self.starts[: self._effort.descents]), key=_rank)

    def _descend(self, best: Rated) -> Rated:
        before = None
        while best is not before:
            before = best
            for name in before.made:
                base = before if self._effort.is_steepest else best
                others = [self._changed(base, name, o) for o in base.options.get(name, ())]
                best = min((best, *others), key=_rank)
        return best

    def _changed(self, base: Rated, name: str, option: Decision) -> Rated:
        """A change may pay only with a decision that it opens, as more pieces do with balancing."""
        best = self._rated({**base.made, name: option})
        is_near = best.cost < base.cost + _NEAR
        for opened in [own for own in best.made if is_near and own not in base.made]:
            others = [self._rated({**best.made, opened: o}) for o in best.options.get(opened, ())]
            best = min((best, *others), key=_rank)
        return best

    def _rated(self, wanted: Decisions) -> Rated:
        # Descents often merge.
        if (key := frozenset(wanted.items())) not in self._known:
            self._known[key] = self._new(wanted, None)
        return self._known[key]

    def _new(self, wanted: Decisions, rng: random.Random | None) -> Rated:
        cost = self._cost(chooser := Chooser(wanted, rng))
        lateness = sum(chooser.options[name].index(made) for name, made in chooser.made.items())
        rated = Rated(cost, lateness, chooser.made, chooser.options)
        return self._known.setdefault(frozenset(chooser.made.items()), rated)
