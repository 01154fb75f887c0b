"""What a rule is: it makes a group's decisions, and says what they cost and how to apply them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from tuner.ir.program import Program
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser

Plan = TypeVar("Plan")
Outline_co = TypeVar("Outline_co", covariant=True)

Apply = Callable[[Trace], Callable[[], None]]
"""In two phases, because every group's statements must exist before any loop is arranged."""
Rule: TypeAlias = Callable[[Chooser], tuple[Sequence[Outline_co], Apply]]


class LoopRule(Protocol[Plan, Outline_co]):
    """One that adds no statements."""

    def plan(self, chooser: Chooser) -> Plan: ...
    def outline(self, plan: Plan) -> Outline_co: ...
    def apply(self, plan: Plan, trace: Trace) -> None: ...


def decide_loops(
    rule: LoopRule[Plan, Outline_co], chooser: Chooser
) -> tuple[Sequence[Outline_co], Apply]:
    plan = rule.plan(chooser)
    return [rule.outline(plan)], lambda trace: partial(rule.apply, plan, trace)


@dataclass(frozen=True, kw_only=True)
class Rulebook:
    """What a target gives the search. The `int` is the number of threads."""

    algorithms: Callable[[Program, int], Mapping[str, Trace]]
    """The ways to express a task, each as the steps that its schedules start with."""
    unproven: frozenset[str] = frozenset()
    """Algorithms that have not run on hardware. Tuning tries them, but none is a default."""
    rules: Callable[[Trace, int], Mapping[str, Rule[Any]]]
    """By the scopes of their decisions. May add to the trace steps that all schedules share."""
    features: Callable[[Sequence[Any]], list[float]]
    """Of outlines: the estimated milliseconds' logarithm, then what the cost model learns from."""
    log_estimate: Callable[[Sequence[Any]], float] | None = None
    """The first of those, where that alone is quicker to compute."""
