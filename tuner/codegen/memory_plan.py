"""Gives buffers their places in one allocation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from tuner.base.abi import ALIGNMENT
from tuner.ir.index import ceil_div

Name = TypeVar("Name")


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
    """Buffers that are never alive together may overlap. The largest choose first, and lowest."""
    offsets: dict[Name, int] = {}
    placed: list[tuple[int, int, Lifetime]] = []
    for name, ours in sorted(buffers.items(), key=lambda item: -item[1].bytes):
        size, offset = aligned(ours.bytes), 0
        taken = (p[:2] for p in placed if p[2].first <= ours.last and ours.first <= p[2].last)
        for start, end in sorted(taken):
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[name] = offset
        placed.append((offset, offset + size, ours))
    return offsets, max((end for _, end, _ in placed), default=0)
