"""Joins the groups from one layer to the next, where they can run as a chain."""

from collections.abc import Collection, Mapping, Sequence

from tuner.fusion.cached import cached_groups
from tuner.fusion.chains import find_chain, is_worth_blocks, large_attentions
from tuner.fusion.inlining import simplified
from tuner.graph.task_groups import group_program
from tuner.ir.program import Statement
from tuner.nn.builder import Graph
from tuner.nn.scan import scans_by_statement
from tuner.schedule.soft_sums import soft_sums

_MOST_GROUPS = 4

_Group = list[Statement]


def join_chains(
    graph: Graph, groups: Sequence[_Group], stored: Collection[str], stages: Mapping[str, int]
) -> list[_Group]:
    """A chain runs where its last group did."""
    readers, scans = graph.readers(), scans_by_statement(graph)
    group_of = {statement.name: group for group in groups for statement in group}
    scores = {found.product.tensor for found in large_attentions(graph.statements)}

    def successor(group: _Group) -> _Group | None:
        """The one group that reads this one's only result."""
        if any(s.name in stored for s in group):
            return None
        if any(s.name in reader.stored_sources for s in group for reader in readers[s.name]):
            return None
        after = [group_of.get(reader.name) for s in group for reader in readers[s.name]]
        others = [other for other in after if other is not group]
        is_single = others and all(other is others[0] for other in others)
        return others[0] if is_single else None

    for group in groups:
        joined, attends = group, any(statement.name in scores for statement in group)
        for _ in range(_MOST_GROUPS - 1 if group_of[group[0].name] is group else 0):
            last = group_of[joined[-1].name]
            if not ((attends or is_worth_blocks(last[-1])) and (following := successor(last))):
                break
            joined = [*joined, *following]
            if stages[joined[0].name] != stages[joined[-1].name]:
                break
            if scans.keys().isdisjoint(s.name for s in joined) and _is_chain(graph, joined, stored):
                group_of |= dict.fromkeys((statement.name for statement in joined), joined)
                break
    lasts = (group[-1] for group in groups)
    return [group_of[last.name] for last in lasts if group_of[last.name][-1] is last]


def _is_chain(graph: Graph, statements: _Group, stored: Collection[str]) -> bool:
    if sum(bool(statement.combine) for statement in statements) < 2:
        return False
    program = simplified(group_program(graph, statements, stored)[0]).program
    if any(soft_sums(program)):
        return True
    chain = find_chain(program, cached_groups(program, 1))
    return chain is not None and program.statements[0].name in chain.axes
