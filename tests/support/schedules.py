"""Random legal schedules: drawn from the rules' space, or made of any steps that apply."""

from contextlib import suppress

from tuner.base.errors import ScheduleError
from tuner.schedule import loop_steps, program_steps
from tuner.schedule.operands import operands
from tuner.schedule.trace import Trace
from tuner.schedule.tree import unscheduled
from tuner.search.space import Space
from tuner.targets.backend import backend_for
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.lower.pipeline import lower_for_gpu

RUNNABLE = [
    arch
    for arch in ARCHITECTURES.values()
    if not (arch.missing_features() or arch.former_names or arch.is_by_name_only)
]
"""Less those that only add intrinsics to another, which have tests of their own."""


def random_schedule(program, arch, rng):
    """For a GPU, within its limits."""
    for _ in range(50 if isinstance(arch, Gpu) else 0):
        trace = _any_schedule(program, arch, rng)
        with suppress(ScheduleError):
            lower_for_gpu(trace.tree, frozenset(), arch)
            return trace
    return _any_schedule(program, arch, rng)


def _any_schedule(program, arch, rng):
    if rng.random() < 0.5:
        space = Space(program, backend_for(arch), rng.choice([1, 2, 3]))
        return space.trace(space.candidate({}, rng))
    trace = Trace(unscheduled(program))
    for number in range(rng.randrange(5)):
        with suppress(ScheduleError):
            _change_program(trace, f"s9_{number}", rng)
    mark = _mark_for_gpu if isinstance(arch, Gpu) else _mark
    for change, chance in ((_tile_and_reorder, 0.9), (_attach, 0.8), (mark, 0.9)):
        for statement in reversed(trace.program.statements):
            if rng.random() < chance:
                with suppress(ScheduleError):
                    change(trace, statement, rng)
    return trace


def _change_program(trace, name, rng):
    statement = rng.choice(trace.program.statements)
    reads, axes = operands(trace.program, statement), [axis.name for axis in statement.axes]
    match rng.randrange(7):
        case 0:
            trace.apply(program_steps.inline, statement.name)
        case 1:
            tensor = rng.choice(list(trace.program.tensors()))
            trace.apply(program_steps.fuse, tensor.name, rng.randrange(4))
        case 2:
            trace.apply(program_steps.stage_write, statement.name, name)
        case 3 if statement.reduce_axes:
            axis = rng.choice(statement.reduce_axes).name
            trace.apply(
                program_steps.split_reduction, statement.name, axis, rng.choice([2, 7, 16]), name
            )
        case 4:
            trace.apply(
                program_steps.reorder_storage, statement.name, tuple(rng.sample(axes, len(axes)))
            )
        case _ if reads:
            number = rng.randrange(len(reads))
            layout = [(dimension, 1) for dimension in range(len(reads[number].shape))]
            layout += [(d, rng.choice([2, 5, 8])) for d, _ in layout[-2:] if rng.random() < 0.5]
            rng.shuffle(layout)
            trace.apply(program_steps.stage_read, statement.name, number, tuple(layout), name)


def _nest(trace, name):
    return next(n for root in trace.tree.nests for n in root.walk() if n.statement == name)


def _tile_and_reorder(trace, statement, rng):
    slots = []
    for axis in statement.all_axes:
        sizes = sorted(rng.sample([2, 3, 4, 8, 12, 16, 20], rng.choice([0, 0, 1, 2])), reverse=True)
        if sizes:
            trace.apply(loop_steps.tile, statement.name, axis.name, tuple(sizes))
        slots += [axis.name] * (len(sizes) + 1)
    rng.shuffle(slots)
    order = tuple(f"{axis}.{slots[:at].count(axis)}" for at, axis in enumerate(slots))
    trace.apply(loop_steps.reorder, statement.name, order)


def _attach(trace, statement, rng):
    if consumers := trace.program.consumers(statement.name):
        host = _nest(trace, consumers[-1].name)
        # Outer loops only: deep inside, a chain of producers is recomputed without end.
        if levels := host.levels[: 4 if len(trace.program.statements) < 4 else 2]:
            loop = rng.choice(levels).loop.name
            trace.apply(loop_steps.compute_at, statement.name, host.statement, loop)


def _mark(trace, statement, rng):
    loops = [level.loop.name for level in _nest(trace, statement.name).levels]
    with suppress(ScheduleError):
        shared = tuple(loops[: rng.randint(1, 2)])
        trace.apply(loop_steps.parallel, statement.name, shared, rng.random() < 0.5)
    inner = loops[-rng.randint(1, 2) :]
    vector = rng.choice(inner) if inner else None
    for loop in reversed(inner):
        if loop == vector:
            trace.apply(
                loop_steps.vectorize,
                statement.name,
                loop,
                rng.choice([2, 4, 8, 16]),
                rng.randint(1, 3),
            )
        else:
            trace.apply(loop_steps.unroll, statement.name, loop, rng.choice([2, 4, 8]))


def _mark_for_gpu(trace, statement, rng):
    loops = [level.loop.name for level in _nest(trace, statement.name).levels]
    with suppress(ScheduleError):
        trace.apply(loop_steps.parallel, statement.name, tuple(loops[: rng.randint(1, 2)]), False)
    for _ in range(3):
        with suppress(ScheduleError):
            start = rng.randrange(len(loops) or 1)
            bound = loops[start : start + rng.randint(1, 2)]
            counts = tuple((loop, rng.choice([2, 3, 4, 8, 16, 32, 64])) for loop in bound)
            trace.apply(loop_steps.bind_threads, statement.name, counts)
            break
    for loop in loops[-3:]:
        with suppress(ScheduleError):
            if rng.random() < 0.3:
                trace.apply(loop_steps.unroll, statement.name, loop, rng.choice([2, 4, 8]))
    for level in _nest(trace, statement.name).levels:
        if level.producers and not level.mark and rng.random() < 0.7:
            trace.apply(loop_steps.double_buffer, statement.name, level.loop.name)
