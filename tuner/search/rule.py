"""What a rule is: it makes a group's decisions, and says what they cost and how to apply them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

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
