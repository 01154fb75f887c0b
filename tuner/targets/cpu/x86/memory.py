"""Loads and stores of vectors: whole, partial and strided. Inactive lanes never touch memory."""

from collections.abc import Sequence
from functools import cache

from tuner.targets.cpu.x86.code import VECTOR, Address, Form, Node, Spelling, simple_form
from tuner.targets.cpu.x86.vectors import SHORTEST, Vectors, viewed

LANE = 4
"""Bytes."""
_PIECES = {4: "vmovups", 2: "vmovlps", 1: "vmovss"}


@cache
def _load(text: str, size: int, copied: int = 0, broadcast: str = "") -> Form:
    return Form((Spelling(viewed(text, size)),), VECTOR, size, copied, broadcast)


def load_whole(unit: Vectors, tensor: str, at: Address) -> Node:
    return unit.code.load(_load("vmovups {m}, {r.v}", unit.bytes, unit.bytes), tensor, at)


def load_splat(unit: Vectors, tensor: str, at: Address) -> Node:
    form = _load("vbroadcastss {m}, {r.v}", unit.bytes, unit.bytes, f"{{1to{unit.lanes}}}")
    return unit.code.load(form, tensor, at)


def load_masked(unit: Vectors, tensor: str, at: Address, mask: Node) -> Node:
    text = "vmovups {m}, {r.v}{{{0.q}}}{{z}}" if unit.is_evex else "vmaskmovps {m}, {0.v}, {r.v}"
    return unit.code.load(_load(text, unit.bytes), tensor, at, mask)


def load_part(unit: Vectors, tensor: str, at: Address, start: int, end: int) -> Node:
    if end - start == unit.lanes:
        return load_whole(unit, tensor, at)
    return load_masked(unit, tensor, at, unit.mask([lane >= start for lane in range(end)]))


def load_evens(unit: Vectors, tensor: str, at: Address, active: int) -> Node:
    span, lanes = 2 * active - 1, unit.lanes
    low, high = load_part(unit, tensor, at, 0, min(span, lanes)), unit.filled(0)
    if span > lanes:
        high = load_part(unit, tensor, at.moved(unit.bytes), 0, span - lanes)
    if not unit.is_evex:
        return unit.evens(low, high)
    picks = unit.words(range(0, 2 * lanes, 2))
    return unit.instruction("vpermt2ps {2.v}, {1.v}, {r.v}", low, picks, high, overwrites=0)


def load_lanes(unit: Vectors, tensor: str, places: Sequence[Address]) -> Node:
    def quad(own: Sequence[Address]) -> Node:
        node = unit.code.load(_load("vmovss {m}, {r.x}", SHORTEST), tensor, own[0])
        for lane, at in enumerate(own[1:], 1):
            form = _load(f"vinsertps ${lane << 4}, {{m}}, {{0.x}}, {{r.x}}", SHORTEST)
            node = unit.code.load(form, tensor, at, node)
        return node

    return _from_quads(unit, [quad(places[at : at + 4]) for at in range(0, len(places), 4)])


def from_scalars(unit: Vectors, scalars: Sequence[Node]) -> Node:
    def quad(own: Sequence[Node]) -> Node:
        node = short.filled(0)
        for lane, scalar in enumerate(own):
            node = short.instruction(
                f"vinsertps ${lane << 4}, {{1.x}}, {{0.x}}, {{r.x}}", node, scalar
            )
        return node

    short = unit.resized(SHORTEST)
    return _from_quads(unit, [quad(scalars[at : at + 4]) for at in range(0, len(scalars), 4)])


def _from_quads(unit: Vectors, quads: Sequence[Node]) -> Node:
    if not quads or unit.bytes == SHORTEST:
        return quads[0] if quads else unit.filled(0)
    half = unit.resized(unit.bytes // 2)
    count = half.bytes // SHORTEST
    return unit.joined(_from_quads(half, quads[:count]), _from_quads(half, quads[count:]))


def store_masked(unit: Vectors, at: Address, value: Node, mask: Node) -> None:
    text = "vmovups {0.v}, {m}{{{1.q}}}" if unit.is_evex else "vmaskmovps {0.v}, {1.v}, {m}"
    unit.code.effect(simple_form(viewed(text, unit.bytes)), at, value, mask)


def store_first(unit: Vectors, at: Address, value: Node, active: int) -> None:
    if active >= unit.lanes:
        unit.code.effect(simple_form(viewed("vmovups {0.v}, {m}", unit.bytes)), at, value)
    elif active in _PIECES:
        unit.code.effect(simple_form(f"{_PIECES[active]} {{0.x}}, {{m}}"), at, value)
    elif unit.is_evex and 2 * active != unit.lanes:
        store_masked(unit, at, value, unit.mask([True] * active))
    elif unit.bytes == SHORTEST:
        for lane in range(active):
            store_lane(unit, at.moved(LANE * lane), value, lane)
    else:
        # Before AVX-512, masked stores are slower than a few plain ones on AMD processors.
        half = unit.resized(unit.bytes // 2)
        store_first(half, at, value, active)
        if active > half.lanes:
            store_first(half, at.moved(half.bytes), unit.upper_half(value), active - half.lanes)


def store_lane(unit: Vectors, at: Address, value: Node, lane: int) -> None:
    if unit.bytes == SHORTEST:
        text = f"vextractps ${lane}, {{0.x}}, {{m}}" if lane else "vmovss {0.x}, {m}"
        unit.code.effect(simple_form(text), at, value)
    else:
        half = unit.resized(unit.bytes // 2)
        store_lane(
            half, at, value if lane < half.lanes else unit.upper_half(value), lane % half.lanes
        )
