"""Covers a copy of a box by two-dimensional transfers."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.targets.npu.isa import Opcode, most
from tuner.targets.npu.lower.nests import Box


class Side(NamedTuple):
    """Where a box's elements are, in the units that a transfer addresses."""

    origin: int
    strides: Sequence[int]


class _Dimension(NamedTuple):
    size: int
    pitch: int
    stride: int


def transfers(box: Box, near: Side, far: Side, element: int) -> Iterator[dict[str, int]]:
    """Their fields. `near` is in a scratchpad, and `far` in a tensor with elements of that size."""
    if not all(box):
        return
    start, address = (
        side.origin + sum(own.start * by for own, by in zip(box, side.strides, strict=True))
        for side in (near, far)
    )
    rest = _merged(list(map(_Dimension, map(len, box), near.strides, far.strides)))
    length = rest.pop().size if rest and rest[-1][1:] == (1, element) else 1
    rows = max(filter(_can_be_rows, rest), default=_Dimension(1, 0, 0))
    if rows in rest:
        rest.remove(rows)
    rest.append(_Dimension(rows.size, rows.pitch, rows.stride))
    rest.append(_Dimension(length, 1, element))
    steps = [1] * (len(rest) - 2) + [most(Opcode.LOAD, "rows"), most(Opcode.LOAD, "length")]
    for at in itertools.product(*(range(0, d.size, n) for d, n in zip(rest, steps, strict=True))):
        yield {
            "start": start + sum(n * own.pitch for n, own in zip(at, rest, strict=True)),
            "address": address + sum(n * own.stride for n, own in zip(at, rest, strict=True)),
            "rows": min(rows.size - at[-2], steps[-2]),
            "length": min(length - at[-1], steps[-1]),
            "pitch": rows.pitch,
            "stride": rows.stride,
        }


def _merged(dimensions: Sequence[_Dimension]) -> list[_Dimension]:
    """Joins neighbours that are contiguous on both sides."""
    merged: list[_Dimension] = []
    for size, pitch, stride in (own for own in dimensions if own.size > 1):
        outer = (
            merged.pop().size if merged and merged[-1][1:] == (size * pitch, size * stride) else 1
        )
        merged.append(_Dimension(outer * size, pitch, stride))
    return merged


def _can_be_rows(own: _Dimension) -> bool:
    fits = 0 <= own.stride <= most(Opcode.LOAD, "stride")
    return fits and 0 <= own.pitch <= most(Opcode.LOAD, "pitch")
