"""Gives each group of a program its GPU rule."""

from collections.abc import Sequence
from functools import partial

from tuner.fusion.groups import Group
from tuner.ir.program import Program
from tuner.ir.value import Call
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.search.rule import Apply, Rule, decide_loops
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.estimate import GpuOutline
from tuner.targets.gpu.rules.contraction_plan import ContractionPlanner
from tuner.targets.gpu.rules.contraction_steps import apply_contraction_plan
from tuner.targets.gpu.rules.guard_rule import GuardRule
from tuner.targets.gpu.rules.pick_rule import PickRule
from tuner.targets.gpu.rules.prepare import prepare_for_gpu
from tuner.targets.gpu.rules.row_rule import RowRule
from tuner.targets.gpu.rules.thread_rule import ThreadRule
from tuner.targets.gpu.rules.warp_plan import WarpPlanner


def gpu_rules(start: Trace, gpu: Gpu) -> dict[str, Rule[GpuOutline]]:
    match start.program.statements:
        case [alone] if alone.pick:
            return {alone.name: partial(decide_loops, PickRule(alone, gpu))}
        case [alone] if alone.stands_alone:
            return {alone.name: partial(decide_loops, GuardRule(start.program, gpu))}
    groups = prepare_for_gpu(start, gpu)
    return dict(_rule(start.program, group, gpu) for group in groups)


def _rule(program: Program, group: Group, gpu: Gpu) -> tuple[str, Rule[GpuOutline]]:
    if group.layer:
        planner = _planner(program, group, gpu)

        def decide_tiles(chooser: Chooser) -> tuple[Sequence[GpuOutline], Apply]:
            plan = planner.plan(chooser)
            return planner.outlines(plan), partial(apply_contraction_plan, planner, plan, gpu)

        return group.main.name, decide_tiles
    if not group.is_private:
        rows = RowRule(program, group, gpu)
        return rows.name, partial(decide_loops, rows)
    threads = ThreadRule(program, group, gpu)
    return threads.name, partial(decide_loops, threads)


def _planner(program: Program, group: Group, gpu: Gpu) -> ContractionPlanner:
    term = group.main.body
    for own in gpu.intrinsics:
        if isinstance(term, Call) and term.op == own.computes:
            return WarpPlanner(program, group, gpu, own)
    return ContractionPlanner(program, group, gpu)
