"""Steps that arrange loops. A loop is named by its axis and tile level, such as `a1.0`."""

from collections.abc import Callable
from dataclasses import replace

from tuner.base.abi import MAX_THREADS
from tuner.base.errors import ScheduleError
from tuner.ir.loops import DoubleBuffer, LoopMark, Parallel, Threads, Unroll, Vectorize
from tuner.schedule import legality
from tuner.schedule.tree import Domain, Level, Loop, Nest

Levels = tuple[Level, ...]
_LANE_COUNTS = (2, 4, 8, 16)


def tile(tree: Domain, statement: str, axis: str, sizes: tuple[int, ...]) -> Domain:
    """Splits an axis into tiles of the given sizes, largest first. They need not divide it.

    `for a0.0 < 100` with sizes (32, 8) becomes `for a0.0 < 4: for a0.1 < 4: for a0.2 < 8`.
    """

    def split(levels: Levels) -> Levels:
        at = _position(levels, f"{axis}.0")
        if levels[at] != Level(Loop(axis)) or sum(lv.loop.axis == axis for lv in levels) > 1:
            raise ScheduleError(f"{axis} of {statement} is already scheduled")
        tiles = (Level(Loop(axis, level, step)) for level, step in enumerate((*sizes, 1)))
        return (*levels[:at], *tiles, *levels[at + 1 :])

    if list(sizes) != sorted(sizes, reverse=True) or not all(0 < size < 2**32 for size in sizes):
        raise ScheduleError(f"tile sizes must be positive and largest first, not {sizes}")
    return _edit(tree, statement, split)


def reorder(tree: Domain, statement: str, order: tuple[str, ...]) -> Domain:
    """Puts all of a statement's loops in a new order, outermost first."""

    def arrange(levels: Levels) -> Levels:
        if sorted(order) != sorted(level.loop.name for level in levels):
            raise ScheduleError(f"{order} are not exactly the loops of {statement}")
        return tuple(levels[_position(levels, name)] for name in order)

    return _edit(tree, statement, arrange)


def compute_at(tree: Domain, producer: str, host: str, loop: str) -> Domain:
    """Computes a producer inside a loop, only the part that each iteration reads.

    `for i: p[i]; for i: c[i]` becomes `for i: (p[i]; c[i])`.
    """
    roots = {nest.statement: nest for nest in tree.nests}
    if producer not in roots:
        raise ScheduleError(f"{producer} is not an outermost statement")
    moved = roots.pop(producer)
    order = [statement.name for statement in tree.program.statements]

    def attach(level: Level) -> Level:
        producers = sorted((*level.producers, moved), key=lambda nest: order.index(nest.statement))
        return replace(level, producers=tuple(producers))

    return _edit_loops(Domain(tree.program, tuple(roots.values())), host, (loop,), attach)


def parallel(tree: Domain, statement: str, loops: tuple[str, ...], dynamic: bool) -> Domain:
    """Shares the outermost loops' iterations, fused into one range, among threads or GPU blocks."""
    return _mark(tree, statement, loops, Parallel(dynamic))


def unroll(tree: Domain, statement: str, loop: str, factor: int) -> Domain:
    """Repeats a loop's body `factor` times. A loop no longer than that disappears."""
    if factor < 1:
        raise ScheduleError(f"cannot unroll {factor} times")
    return _mark(tree, statement, (loop,), Unroll(factor))


def vectorize(tree: Domain, statement: str, loop: str, lanes: int, count: int) -> Domain:
    """Runs a loop `count` vectors at a time; what is left over takes shorter vectors."""
    if lanes not in _LANE_COUNTS or count < 1:
        raise ScheduleError(f"cannot use {count} vectors of {lanes} lanes")
    return _mark(tree, statement, (loop,), Vectorize(lanes, count))


def bind_threads(tree: Domain, statement: str, loops: tuple[tuple[str, int], ...]) -> Domain:
    """Gives neighbouring loops, each with a count, to a GPU block's threads, the last the fastest.

    Thread `t` of `count` takes iterations `t`, `t + count` and so on. Producers outside these loops
    are in the block's memory. The last may be a reduction's, for a power of two of threads.
    """
    owner = {s.name: s for s in tree.program.statements}.get(statement)
    reduced = {axis.name for axis in owner.reduce_axes} if owner else set()
    counts = dict(loops)
    if not all(0 < count <= MAX_THREADS for count in counts.values()):
        raise ScheduleError(f"a loop takes between 1 and {MAX_THREADS} threads")

    def bind(level: Level) -> Level:
        mark = Threads(counts[level.loop.name], level.loop.axis in reduced)
        return _marked(statement, level, mark)

    return _edit_loops(tree, statement, tuple(counts), bind)


def double_buffer(tree: Domain, statement: str, loop: str) -> Domain:
    """Fetches the copies that a device stages inside a loop one iteration ahead."""
    return _mark(tree, statement, (loop,), DoubleBuffer())


def _mark(tree: Domain, statement: str, loops: tuple[str, ...], mark: LoopMark) -> Domain:
    return _edit_loops(tree, statement, loops, lambda level: _marked(statement, level, mark))


def _marked(statement: str, level: Level, mark: LoopMark) -> Level:
    if level.mark:
        raise ScheduleError(f"{level.loop.name} of {statement} is already marked")
    return replace(level, mark=mark)


def _position(levels: Levels, loop: str) -> int:
    names = [level.loop.name for level in levels]
    if loop not in names:
        raise ScheduleError(f"there is no loop {loop} among {', '.join(names)}")
    return names.index(loop)


def _edit_loops(
    tree: Domain, statement: str, loops: tuple[str, ...], change: Callable[[Level], Level]
) -> Domain:
    def change_each(levels: Levels) -> Levels:
        chosen = {_position(levels, loop) for loop in loops}
        return tuple(change(level) if at in chosen else level for at, level in enumerate(levels))

    return _edit(tree, statement, change_each)


def _edit(tree: Domain, statement: str, change: Callable[[Levels], Levels]) -> Domain:
    def visit(nest: Nest) -> Nest:
        if nest.statement == statement:
            return Nest(statement, change(nest.levels))
        levels = (Level(lv.loop, lv.mark, tuple(map(visit, lv.producers))) for lv in nest.levels)
        return Nest(nest.statement, tuple(levels))

    hosts = [root for root in tree.nests if any(n.statement == statement for n in root.walk())]
    if not hosts:
        raise ScheduleError(f"there is no statement {statement} to schedule")
    roots = tuple(visit(root) if root is hosts[0] else root for root in tree.nests)
    legality.check(tree.program, roots, only=hosts[0].statement)
    return Domain(tree.program, roots)
