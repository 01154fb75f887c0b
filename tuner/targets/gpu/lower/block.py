"""A block's threads, and the coordinates that loops give them."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from tuner.base.errors import ScheduleError
from tuner.ir.bounds import Facts
from tuner.ir.index import ZERO, Div, Index, constant, variable
from tuner.ir.loops import For, Let, Stmt
from tuner.ir.size_bounds import greatest, is_endless, least, lowest
from tuner.ir.sizes import Size, ceil_div
from tuner.ir.value import Holds, Value

THREAD = "tt_thread"


class Block:
    """A coordinate is a variable, not a quotient, so that indices stay affine."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._coordinates: dict[str, tuple[int, int]] = {}

    def coordinate(self, stride: int, count: int) -> Index:
        """`thread // stride % count`."""
        count = min(count, ceil_div(self.threads, stride))
        if count == 1:
            return ZERO
        name = f"tt_{count}_by_{stride}"
        self._coordinates[name] = stride, count
        return variable(name)

    def among_first(self, count: int) -> Value:
        return Holds(self.coordinate(count, self.threads) * -1)

    @property
    def facts(self) -> Facts:
        return Facts({name: (0, count - 1) for name, (_, count) in self._coordinates.items()})

    def decides(self, index: Index) -> bool:
        """Whether the index depends on the thread alone."""
        return index.variables() <= self._coordinates.keys() and not index.has_sizes

    def varying(self, names: Iterable[str], threads: int) -> set[str]:
        """Those that are coordinates, and differ within an aligned run of so many threads."""
        return {n for n in names if n in self._coordinates and self._coordinates[n][0] % threads}

    def values(self, index: Index) -> NDArray[np.int64]:
        """Such an index, for each thread."""
        total = np.full(self.threads, index.const, np.int64)
        for atom, coefficient in index.terms:
            if isinstance(atom, str):
                stride, count = self._coordinates[atom]
                total += coefficient * (np.arange(self.threads) // stride % count)
            else:
                assert isinstance(atom.by, int)
                whole, rest = np.divmod(self.values(atom.arg), atom.by)
                total += coefficient * (whole if isinstance(atom, Div) else rest)
        return total

    def define_coordinates(self, body: Stmt) -> Stmt:
        for name, (stride, count) in self._coordinates.items():
            body = Let(name, digit(THREAD, self.threads, stride, count), body)
        return body


def ends_of(loop: For) -> tuple[Index, ...]:
    """Its variable stays below each."""
    return loop.limits if is_endless(loop.extent) else (constant(loop.extent), *loop.limits)


def iterations(loop: For) -> Size:
    """Of a loop over blocks."""
    ends = [size for end in ends_of(loop) if (size := end.as_size()) is not None]
    if not ends:
        raise ScheduleError(f"the number of blocks along {loop.var} depends on the block")
    return greatest(reduce(least, ends), 0)


def digit(name: str, extent: Size, stride: Size, count: Size) -> Index:
    """`name // stride % count`, for a variable below `extent`."""
    quotient = variable(name) // stride
    return quotient if lowest(stride * count - extent) >= 0 else quotient % count
