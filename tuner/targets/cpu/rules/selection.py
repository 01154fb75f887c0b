"""Gives each group of a program its rule for a processor."""

from collections.abc import Sequence
from functools import partial

from tuner.fusion.cached import cached_groups
from tuner.fusion.groups import Group
from tuner.ir.program import Program
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.search.rule import Apply, Rule, decide_loops
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.estimate import Outline
from tuner.targets.cpu.rules.bounded_rule import BoundedRule, vector_axis
from tuner.targets.cpu.rules.chain_rule import chain_rules
from tuner.targets.cpu.rules.coded_rule import coded_rules
from tuner.targets.cpu.rules.guard_rule import GuardRule
from tuner.targets.cpu.rules.matrix_rule import matrix_rules
from tuner.targets.cpu.rules.pair_rule import pair_rules
from tuner.targets.cpu.rules.pick_rule import PickRule
from tuner.targets.cpu.rules.row_rule import RowRule
from tuner.targets.cpu.rules.soft_rule import soft_rules
from tuner.targets.cpu.rules.split_rule import split_rules
from tuner.targets.cpu.rules.tile_outline import TileOutliner
from tuner.targets.cpu.rules.tile_planner import TilePlanner
from tuner.targets.cpu.rules.tile_steps import apply_tile_plan
from tuner.targets.cpu.rules.winograd_rule import winograd_rules


def cpu_rules(start: Trace, arch: Architecture, threads: int) -> dict[str, Rule[Outline]]:
    program = start.program
    match program.statements:
        case [alone] if alone.pick:
            return {alone.name: partial(decide_loops, PickRule(alone, arch, threads))}
        case [alone] if alone.stands_alone and vector_axis(alone):
            return {alone.name: partial(decide_loops, BoundedRule(program, arch, threads))}
        case [alone] if alone.stands_alone:
            return {alone.name: partial(decide_loops, GuardRule(alone, arch, threads))}
    softened, program = soft_rules(start, arch, threads)
    groups = cached_groups(program, threads)
    for rules in (coded_rules, matrix_rules, pair_rules, winograd_rules, split_rules):
        special, rest = rules(start, groups, arch, threads)
        if special:
            break
    else:
        special, rest = chain_rules(program, groups, arch, threads)
    return softened | special | dict(_rule(program, group, arch, threads) for group in rest)


def _rule(
    program: Program, group: Group, arch: Architecture, threads: int
) -> tuple[str, Rule[Outline]]:
    if not group.layer:
        rows = RowRule(program, group, arch, threads)
        return rows.name, partial(decide_loops, rows)
    planner = TilePlanner(program, group, arch, threads)
    outliner = TileOutliner(planner)

    def decide_tile(chooser: Chooser) -> tuple[Sequence[Outline], Apply]:
        plan = planner.plan(chooser)
        return [outliner.outline(plan)], partial(apply_tile_plan, planner, plan)

    return group.main.name, decide_tile
