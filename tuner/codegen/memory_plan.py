"""Gives buffers their places in one allocation."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tuner.base.abi import ALIGNMENT
from tuner.ir.index import ceil_div

Name = TypeVar("Name")
_MOST_ATTEMPTS = 50
_MOST_COMPARISONS = 10**7


@dataclass(frozen=True)
class Lifetime:
    bytes: int
    first: int
    last: int
    """The first and the last call that use the buffer."""


def aligned(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT


def end_to_end(sizes: Mapping[Name, int]) -> tuple[dict[Name, int], int]:
    """Each buffer's offset, and the allocation's size."""
    offsets, total = {}, 0
    for name, size in sizes.items():
        offsets[name] = total
        total += aligned(size)
    return offsets, total


def by_liveness(buffers: Mapping[Name, Lifetime]) -> tuple[dict[Name, int], int]:
    """Buffers that are never alive together may overlap.

    The largest choose first. While that leaves gaps, the one that ended highest goes to the front.
    """
    order = sorted(buffers.items(), key=lambda item: -item[1].bytes)
    floor, best = _most_alive(buffers.values()), _lowest_first(order)
    offsets, total = best
    for _ in range(min(_MOST_ATTEMPTS, _MOST_COMPARISONS // (len(order) ** 2 + 1))):
        if total == floor:
            break
        order.sort(key=lambda item: offsets[item[0]] + aligned(item[1].bytes) < total)
        offsets, total = _lowest_first(order)
        best = min(best, (offsets, total), key=lambda plan: plan[1])
    return best


def _most_alive(buffers: Collection[Lifetime]) -> int:
    starts = [(buffer.first, aligned(buffer.bytes)) for buffer in buffers]
    ends = [(buffer.last + 1, -aligned(buffer.bytes)) for buffer in buffers]
    return max(itertools.accumulate(change for _, change in sorted(starts + ends)), default=0)


def _lowest_first(buffers: Sequence[tuple[Name, Lifetime]]) -> tuple[dict[Name, int], int]:
    offsets: dict[Name, int] = {}
    placed: list[tuple[int, int, Lifetime]] = []
    for name, ours in buffers:
        size, offset = aligned(ours.bytes), 0
        taken = (p[:2] for p in placed if p[2].first <= ours.last and ours.first <= p[2].last)
        for start, end in sorted(taken):
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[name] = offset
        placed.append((offset, offset + size, ours))
    return offsets, max((end for _, end, _ in placed), default=0)
