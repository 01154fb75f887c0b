"""A perfect nest of loops, as the boxes and strides that one of its runs has."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tuner.base.errors import ScheduleError
from tuner.ir.index import Div, Index
from tuner.ir.loops import For, Stmt, Store
from tuner.ir.value import Call, Holds, Op, Value

Point = Mapping[str, int]
"""The values of the loops around a nest."""
Box = Sequence[range]
"""For each of its own loops."""


def value_at(index: Index, point: Point) -> int:
    """Other variables are zero."""
    total = index.const
    for atom, factor in index.terms:
        if isinstance(atom, str):
            total += factor * point.get(atom, 0)
        elif isinstance(atom.by, int):
            total += factor * divmod(value_at(atom.arg, point), atom.by)[not isinstance(atom, Div)]
        else:
            raise ScheduleError("the accelerator takes no free sizes")
    return total


def iterations(loop: For, point: Point) -> range:
    return range(min([loop.extent, *(value_at(limit, point) for limit in loop.limits)]))


@dataclass(frozen=True)
class PerfectNest:
    loops: Sequence[For]
    store: Store

    @staticmethod
    def of(statement: Stmt) -> "PerfectNest | None":
        loops = []
        while isinstance(statement, For):
            loops.append(statement)
            statement = statement.body
        return PerfectNest(loops, statement) if isinstance(statement, Store) else None

    def strides(self, offset: Index) -> list[int]:
        found = [offset.stride(loop.var) for loop in self.loops]
        if None in found:
            raise ScheduleError(f"the loops of {self.store.tensor} do not move by fixed strides")
        return [stride or 0 for stride in found]

    def box(self, point: Point) -> Box:
        own = {loop.var for loop in self.loops}
        if any(limit.variables() & own for loop in self.loops for limit in loop.limits):
            raise ScheduleError(f"the loops of {self.store.tensor} do not cover a box")
        return [iterations(loop, point) for loop in self.loops]

    def where(self, condition: Value, box: Box, point: Point) -> Box | None:
        """The part of the box in which it holds. None if that is empty."""
        match condition:
            case Call(Op.AND, (first, second)):
                part = self.where(first, box, point)
                return part if part is None else self.where(second, part, point)
            case Holds(index):
                start = value_at(index, point)
                match [(at, by) for at, by in enumerate(self.strides(index)) if by]:
                    case []:
                        return box if start >= 0 else None
                    case [(at, by)]:
                        low, end = box[at].start, box[at].stop
                        if by > 0:
                            kept = range(max(low, -(start // by)), end)
                        else:
                            kept = range(low, min(end, start // -by + 1))
                        return [*box[:at], kept, *box[at + 1 :]] if kept else None
        raise ScheduleError(f"the padding of {self.store.tensor} is no border of a box")


def around(inner: Box | None, outer: Box) -> Iterator[Box]:
    """Boxes that cover the rest of the outer one."""
    if inner is None:
        yield outer
    for at, (own, whole) in enumerate(zip(inner or (), outer, strict=False)):
        for side in filter(None, (range(whole.start, own.start), range(own.stop, whole.stop))):
            yield [*(inner or ())[:at], side, *outer[at + 1 :]]
