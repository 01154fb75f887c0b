"""A GPU's ways to express a task: also by its warps' intrinsics."""

from contextlib import suppress

from tuner.base.errors import ScheduleError
from tuner.ir.program import Program
from tuner.ir.sizes import ceil_div
from tuner.ir.value import DOTS, Op
from tuner.schedule.program_steps import inline
from tuner.schedule.tensorize import tensorize
from tuner.schedule.trace import Trace
from tuner.search.algorithms import DIRECT, algorithms, inline_into_epilogue
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.rules.groups import row_and_column

BY_WARPS = "mma"


def gpu_algorithms(program: Program, gpu: Gpu) -> dict[str, Trace]:
    found = algorithms(program, 1)
    direct = trace = found[DIRECT]
    if any(statement.stands_alone for statement in program.statements):
        return found
    products = [Op(name) for name in dict.fromkeys(own.computes for own in gpu.intrinsics)]
    for statement in direct.program.statements:
        ways = (way for op in products if (way := _in_words(trace, statement.name, op)))
        trace = min(ways, key=_work, default=trace)
    return found if trace is direct else found | {BY_WARPS: trace}


def _work(trace: Trace) -> tuple[int, int]:
    """What each run computes, and then how many copies of operands there were to inline."""
    program = trace.program
    constants = program.derived_from(program.constant_inputs)
    return sum(s.name not in constants for s in program.statements), len(trace.steps)


def _in_words(start: Trace, statement: str, op: Op) -> Trace | None:
    """Along the axis that fills its words best, of those that leave a product of matrices."""
    parts, name = DOTS[op], f"{statement}_{BY_WARPS}"
    main = next((s for s in start.program.statements if s.name == statement), None)
    if not main or main.dtype != parts.first.wide:
        return None
    for axis in sorted(main.reduce_axes, key=lambda a: ceil_div(a.extent, parts.terms) / a.extent):
        trace = Trace(start.tree, start.steps)
        with suppress(ScheduleError):
            trace.apply(tensorize, statement, axis.name, op.value, 1, name)
            inline_into_epilogue(trace, main)
            # A block makes the words as it copies its tiles.
            for source in trace.program.statement(f"{name}_dots").sources:
                if source.startswith(f"{name}_words"):
                    trace.apply(inline, source)
            if row_and_column(trace.program.statement(f"{name}_dots")):
                return trace
    return None
