"""Turns a contraction's plan into scheduling steps."""

from collections.abc import Callable

from tuner.fusion.groups import Group
from tuner.ir.value import is_dot
from tuner.schedule.contraction import DEPTH, stage_contraction
from tuner.schedule.loop_steps import compute_at, double_buffer
from tuner.schedule.program_steps import inline, split_reduction, stage_write
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.rules.contraction_plan import ContractionPlan, ContractionPlanner, Source
from tuner.targets.gpu.rules.nests import NestPlan
from tuner.targets.gpu.rules.thread_rule import ThreadRule


def apply_contraction_plan(
    planner: ContractionPlanner, plan: ContractionPlan, gpu: Gpu, trace: Trace
) -> Callable[[], None]:
    """Adds the plan's statements, and returns what arranges their loops."""
    group, name = planner.group, planner.group.main.name
    root, sums = group.root.name, f"{name}_tile"
    sides = (plan.rows.axis, plan.rows.size), (plan.columns.axis, plan.columns.size)
    depth = plan.depth if planner.has_free_depth else plan.split_depth
    trace.apply(stage_contraction, name, *sides, (planner.depth_order, depth), sums)
    if group.epilogue:
        trace.apply(inline, name)
    copies = {f"{sums}_in{number}": source for number, source in enumerate(planner.sources)}
    launches: list[tuple[str, ...]] = []
    for copy in (copy for copy, source in copies.items() if source.is_constant):
        trace.apply(stage_write, copy, f"{copy}_packed")
        launches.append((f"{copy}_packed",))
    if plan.splits > 1:
        launches.append((root, sums))
        trace.apply(split_reduction, sums, DEPTH, plan.split_depth, root := f"{name}_share")
        trace.apply(stage_write, root, sums := f"{root}_sum")

    def arrange_loops() -> None:
        block_loop = _arrange_tile(trace, root, plan)
        depth_loop = _arrange_tile(trace, sums, plan)
        trace.apply(compute_at, sums, root, block_loop)
        for copy, source in copies.items():
            _arrange_copy(trace, copy, source, plan)
            trace.apply(compute_at, copy, sums, depth_loop)
        if plan.double_buffer:
            trace.apply(double_buffer, sums, depth_loop)
        for names in launches:
            first, *producers = map(trace.program.statement, names)
            rule = ThreadRule(trace.program, Group(first, tuple(producers)), gpu)
            rule.apply(rule.plan(Chooser({})), trace)

    return arrange_loops


def _arrange_tile(trace: Trace, name: str, plan: ContractionPlan) -> str:
    """The sums or their copy, which give each thread the same elements. Returns the outer loop."""
    statement, sides = trace.program.statement(name), (plan.rows, plan.columns)
    # An intrinsic adds to sums that have started, so none may choose its start at the first term.
    nest = NestPlan(name, marks_single_steps=is_dot(statement.body))
    for side in sides:
        runs = (side.threads * side.width, side.lanes * side.width, side.width)
        nest.tile(side.axis, *(runs if statement.combine else (side.size, *runs)))
    if statement.combine:
        nest.tile(DEPTH, plan.depth)
        outer = nest.serial(DEPTH)
        nest.unrolled(DEPTH, plan.depth)
    else:
        *_, outer = (nest.blocks(axis.name) for axis in statement.axes)
    for side in sides:
        nest.unrolled(side.axis, side.elements // side.width)
    for side in sides:
        nest.threads(side.axis, side.threads // side.lanes)
    for side in sides:
        nest.threads(side.axis, side.lanes)
    for side in sides:
        nest.unrolled(side.axis, side.width)
    nest.apply(trace)
    return outer


def _arrange_copy(trace: Trace, name: str, source: Source, plan: ContractionPlan) -> None:
    nest, ((fast, count, width), (slow, others, _)) = NestPlan(name), plan.copy_layout(source)
    nest.tile(fast, width)
    nest.threads(slow, others)
    nest.threads(fast, count)
    nest.unrolled(fast, width)
    nest.apply(trace)
