"""The ways to express a task, each as the steps that its schedules start with."""

import math
from contextlib import suppress

from tuner.base.errors import ScheduleError
from tuner.fusion.cached import wants_register_tile
from tuner.fusion.inlining import simplified
from tuner.ir.index import flatten
from tuner.ir.program import Program, Statement
from tuner.ir.sizes import ceil_div
from tuner.schedule.operands import operands
from tuner.schedule.program_steps import inline, split_reduction, stage_read
from tuner.schedule.trace import Trace
from tuner.schedule.tree import unscheduled
from tuner.schedule.updates import update_in_place
from tuner.schedule.winograd import TILE_SIZES, Convolution, find_convolution, winograd

DIRECT = "direct"
_FEWEST_CHANNELS = 16
"""With fewer, the transforms cost more than they save, and their errors average out less."""
_FEWEST_STRIDED_CHANNELS = 64
_FEWEST_STRIDED_TERMS = 1 << 23
_FEWEST_GROUPED_PIXELS = 256
"""These forms save less. Below such sizes they measured slower than the direct sums."""
_MOST_WEIGHTS = 1 << 21
_LONG_REDUCTION = 1 << 15
_ELEMENTS_PER_TILE = 128
_ELEMENTS_PER_VECTOR = 8


def algorithms(program: Program, threads: int) -> dict[str, Trace]:
    """Those that suit every target."""
    if any(statement.stands_alone for statement in program.statements):
        trace = Trace(unscheduled(program))
        if len(program.statements) > 1:
            trace.apply(update_in_place, program.statements[0].name)
        return {DIRECT: trace}
    direct = simplified(program)
    for statement in direct.program.statements:
        _split_for_threads(direct, statement, threads)
    program, found = direct.program, {DIRECT: direct}
    main = max(program.statements, key=lambda statement: statement.iterations)
    conv = find_convolution(program, main) if program.may_use_winograd else None
    if conv and _may_gain(program, conv):
        for size in TILE_SIZES:
            with suppress(ScheduleError):
                found[f"winograd{size}"] = _by_winograd(direct, main, conv, size)
    return found


def _split_for_threads(trace: Trace, statement: Statement, threads: int) -> None:
    """A long reduction with too few results to share out is shared along its own axis."""
    elements = math.prod(statement.extents)
    if threads == 1 or statement.terms * threads < 2 * _LONG_REDUCTION:
        return
    per_tile = _ELEMENTS_PER_TILE if statement.terms >= _LONG_REDUCTION else _ELEMENTS_PER_VECTOR
    per_thread = per_tile if wants_register_tile(trace.program, statement) else 1
    axis = max(statement.reduce_axes, key=lambda axis: axis.extent)
    size = ceil_div(axis.extent, threads * 64) * 64
    if elements < per_thread * threads and size < axis.extent:
        trace.apply(split_reduction, statement.name, axis.name, size, f"{statement.name}_share")


def _may_gain(program: Program, conv: Convolution) -> bool:
    is_constant = conv.weight.tensor in program.derived_from(program.constant_inputs)
    depth, filters = conv.channel.extent, conv.filter.extent
    weights = depth * filters * math.prod(axis.extent for axis in conv.slices)
    pixels = math.prod(axis.extent for axis in (*conv.batch, *conv.pixels))
    if not is_constant or weights > _MOST_WEIGHTS:
        return False
    if conv.slices and depth % _FEWEST_CHANNELS:
        return False  # A vector would span two slices.
    if conv.stride > 1:
        is_large = pixels * weights >= _FEWEST_STRIDED_TERMS
        return is_large and conv.groups == 1 and min(depth, filters) >= _FEWEST_STRIDED_CHANNELS
    is_large = conv.groups == 1 or pixels >= _FEWEST_GROUPED_PIXELS
    return is_large and min(depth, filters // conv.groups) >= _FEWEST_CHANNELS


def _by_winograd(direct: Trace, main: Statement, conv: Convolution, size: int) -> Trace:
    trace, name = Trace(direct.tree, direct.steps), f"{main.name}_w{size}"
    subscripts, shape = conv.data.subscripts, trace.program.tensor(conv.data.tensor).extents
    if flatten(subscripts, shape).stride(conv.channel.name) != 1:
        order = sorted(
            range(len(shape)), key=lambda d: conv.channel.name in subscripts[d].variables()
        )
        position = [o.load for o in operands(trace.program, main)].index(conv.data)
        trace.apply(stage_read, main.name, position, tuple((d, 1) for d in order), f"{name}in")
    trace.apply(winograd, main.name, size, name)
    if [axis for axis in main.axes if axis.extent > 1] == [*conv.batch, *conv.pixels, conv.filter]:
        trace.apply(inline, f"{name}_results")
    inline_into_epilogue(trace, main)
    return trace


def inline_into_epilogue(trace: Trace, main: Statement) -> None:
    readers = trace.program.consumers(main.name)
    reads = [read for reader in readers for read in reader.reads(main.name)]
    if (
        len(reads) == 1
        and readers[0].iterations == math.prod(main.extents)
        and not readers[0].combine
    ):
        with suppress(ScheduleError):
            trace.apply(inline, main.name)
