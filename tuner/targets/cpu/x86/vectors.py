"""Arithmetic on vectors of 32-bit lanes, with AVX2 and with AVX-512.

A scalar float is a short vector, whose other lanes hold anything.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

from tuner.ir.value import Op
from tuner.targets.cpu.x86.code import (
    MASK,
    NOWHERE,
    VECTOR,
    Builder,
    Form,
    Node,
    Spelling,
    simple_form,
)

SHORTEST = 16
_VIEWS = {16: "x", 32: "y", 64: "z"}
_ROUNDINGS = {Op.RINT: 8, Op.FLOOR: 9, Op.CEIL: 10}
_COMMUTING = frozenset(
    {"vaddps", "vmulps", "vandps", "vorps", "vxorps", "vaddpd", "vmulpd"}
    | {"vpaddd", "vpmulld", "vpmaxsd", "vpminsd"}
)
_FLOAT_TESTS = {Op.LT: ("lt", "gt"), Op.LE: ("le", "ge"), Op.EQ: ("eq", "eq"), Op.NE: ("neq",) * 2}
"""Each with its mirror image."""
_INTEGER_TESTS = {Op.LT: "lt", Op.LE: "le", Op.EQ: "eq", Op.NE: "neq"}


def float_bits(number: float) -> int:
    return int.from_bytes(struct.pack("<f", number), "little")


@cache
def viewed(text: str, size: int) -> str:
    """`.v` stands for the view of so many bytes."""
    return text.replace(".v}", f".{_VIEWS[size]}}}")


@cache
def _two_sources(name: str, mirror: str, size: int, bank: int, is_evex: bool) -> Form:
    result = "{r.q}" if bank == MASK else "{r.v}"
    orders = ((name, 0, 1), (mirror, 1, 0))[: 1 + bool(mirror)]
    spellings = tuple(
        Spelling(viewed(f"{own} {{{b}.v}}, {{{a}.v}}, {result}", size), from_memory=b)
        for own, a, b in orders
    )
    takes_broadcast = is_evex and not name.endswith("pd")
    return Form(spellings, bank, 2 if bank == MASK else size, size, "", takes_broadcast)


@cache
def _fused(name: str, suffix: str, size: int, is_evex: bool) -> Form:
    """Of `a`, `b` and `c`, for `a * b + c`."""
    orders = (("231", 2, 0, 1), ("231", 2, 1, 0), ("213", 0, 1, 2), ("213", 1, 0, 2))
    spellings = tuple(
        Spelling(viewed(f"{name}{digits}{suffix} {{{c}.v}}, {{{b}.v}}, {{r.v}}", size), a, c)
        for digits, a, b, c in (*orders, ("132", 0, 2, 1), ("132", 1, 2, 0))
    )
    return Form(spellings, VECTOR, size, size, "", is_evex and suffix == "ps")


@cache
def _form(text: str, size: int, overwrites: int, from_memory: int) -> Form:
    spelling = Spelling(viewed(text, size), overwrites, from_memory)
    return Form((spelling,), VECTOR, size, size * (from_memory >= 0))


class Vectors(ABC):
    """Of one length. A condition on its lanes is a mask."""

    is_evex: bool

    def __init__(self, code: Builder, size: int) -> None:
        self.code, self.bytes, self.lanes = code, size, size // 4

    def resized(self, size: int) -> "Vectors":
        return type(self)(self.code, max(size, SHORTEST))

    def instruction(
        self, text: str, *args: Node, overwrites: int = NOWHERE, from_memory: int = NOWHERE
    ) -> Node:
        return self.code.compute(_form(text, self.bytes, overwrites, from_memory), *args)

    def unary(self, name: str, a: Node) -> Node:
        return self.instruction(f"{name} {{0.v}}, {{r.v}}", a, from_memory=0)

    def binary(self, name: str, a: Node, b: Node) -> Node:
        form = _two_sources(name, name * (name in _COMMUTING), self.bytes, VECTOR, self.is_evex)
        return self.code.compute(form, a, b)

    def fused(self, name: str, a: Node, b: Node, c: Node, suffix: str = "ps") -> Node:
        return self.code.compute(_fused(name, suffix, self.bytes, self.is_evex), a, b, c)

    def shift(self, name: str, a: Node, bits: int) -> Node:
        return self.instruction(f"{name} ${bits}, {{0.v}}, {{r.v}}", a)

    def rounded(self, op: Op, a: Node) -> Node:
        return self.unary(f"{'vrndscaleps' if self.is_evex else 'vroundps'} ${_ROUNDINGS[op]},", a)

    def words(self, words: Sequence[int]) -> Node:
        """The lanes beyond them are zero."""
        every = [word & 0xFFFFFFFF for word in (*words, *[0] * (self.lanes - len(words)))]
        return self._constant(f".long {','.join(map(str, every))}", any(every))

    def filled(self, word: int) -> Node:
        return self._constant(f".fill {self.lanes}, 4, {word & 0xFFFFFFFF:#x}", word != 0)

    def real(self, number: float) -> Node:
        return self.filled(float_bits(number))

    def _constant(self, data: str, has_bits: bool) -> Node:
        text = "vmovaps {m}, {r.v}" if has_bits else "vxorps {r.x}, {r.x}, {r.x}"
        return self.code.stored_constant(_form(text, self.bytes, NOWHERE, NOWHERE), data)

    def splat(self, scalar: Node) -> Node:
        return self.instruction("vbroadcastss {0.x}, {r.v}", scalar)

    def from_integer(self, integer: Node) -> Node:
        """In the first lane."""
        return self.resized(SHORTEST).instruction("vmovd {0.d}, {r.x}", integer)

    def upper_half(self, a: Node) -> Node:
        name = {64: "vextractf32x8", 32: "vextractf32x4" if self.is_evex else "vextractf128"}
        text = f"{name[self.bytes]} $1, {{0.{_VIEWS[self.bytes]}}}, {{r.v}}"
        return self.resized(self.bytes // 2).instruction(text, a)

    def joined(self, low: Node, high: Node) -> Node:
        name = {64: "vinsertf32x8", 32: "vinsertf32x4" if self.is_evex else "vinsertf128"}
        half = _VIEWS[self.bytes // 2]
        return self.instruction(f"{name[self.bytes]} $1, {{1.{half}}}, {{0.v}}, {{r.v}}", low, high)

    def permuted(self, a: Node, picks: Sequence[int]) -> Node:
        if self.bytes == SHORTEST:
            return self.binary("vpermilps", a, self.words(picks))
        return self.binary("vpermps", self.words(picks), a)

    def evens(self, low: Node, high: Node) -> Node:
        pairs = self.binary("vshufps $136,", low, high)
        if self.bytes == SHORTEST:
            return pairs
        return self.permuted(pairs, sorted(range(self.lanes), key=lambda lane: lane & 2))

    def transposed(self, rows: Sequence[Node]) -> list[Node]:
        """In rounds, each of which exchanges parts between pairs of rows."""
        rounds = [("vunpcklps", "vunpckhps"), ("vshufps $68,", "vshufps $238,")]
        if self.bytes == 64:
            rounds += [("vshuff32x4 $136,", "vshuff32x4 $221,")] * 2
        elif self.bytes == 32:
            evex = ("vshuff32x4 $0,", "vshuff32x4 $3,")
            rounds.append(evex if self.is_evex else ("vperm2f128 $32,", "vperm2f128 $49,"))
        block = list(rows)
        for bit, names in enumerate(rounds):
            for a in (row for row in range(self.lanes) if not row & 1 << bit):
                pair = block[a], block[a + (1 << bit)]
                block[a], block[a + (1 << bit)] = (self.binary(name, *pair) for name in names)
        # The first two rounds leave the middle two of every four columns exchanged.
        return [block[at & ~3 | at >> 1 & 1 | at << 1 & 2] for at in range(self.lanes)]

    def compare(self, op: Op, a: Node, b: Node) -> Node:
        name, mirror = (f"vcmp{test}ps" for test in _FLOAT_TESTS[op])
        bank = MASK if self.is_evex else VECTOR
        return self.code.compute(_two_sources(name, mirror, self.bytes, bank, self.is_evex), a, b)

    @abstractmethod
    def compare_integers(self, op: Op, a: Node, b: Node) -> Node: ...

    @abstractmethod
    def select(self, mask: Node, a: Node, b: Node) -> Node: ...

    @abstractmethod
    def mask(self, truths: Sequence[bool]) -> Node: ...

    @abstractmethod
    def logic(self, name: str, a: Node, b: Node) -> Node:
        """`and`, `or` or `xor` of masks."""

    @abstractmethod
    def as_words(self, mask: Node) -> Node:
        """All ones where it holds."""

    def invert(self, mask: Node) -> Node:
        return self.logic("xor", mask, self.mask([True] * self.lanes))

    def only_where(self, mask: Node, a: Node) -> Node:
        return self.binary("vandps", mask, a)


class Avx2(Vectors):
    is_evex = False

    def compare_integers(self, op: Op, a: Node, b: Node) -> Node:
        if op in (Op.EQ, Op.LT):
            return self.binary("vpcmpeqd" if op == Op.EQ else "vpcmpgtd", b, a)
        return self.invert(self.binary("vpcmpeqd" if op == Op.NE else "vpcmpgtd", a, b))

    def select(self, mask: Node, a: Node, b: Node) -> Node:
        return self.instruction("vblendvps {2.v}, {1.v}, {0.v}, {r.v}", b, a, mask, from_memory=1)

    def mask(self, truths: Sequence[bool]) -> Node:
        return self.words([-truth for truth in truths])

    def logic(self, name: str, a: Node, b: Node) -> Node:
        return self.binary(f"v{name}ps", a, b)

    def as_words(self, mask: Node) -> Node:
        return mask


class Avx512(Vectors):
    is_evex = True

    def compare_integers(self, op: Op, a: Node, b: Node) -> Node:
        form = _two_sources(f"vpcmp{_INTEGER_TESTS[op]}d", "", self.bytes, MASK, True)
        return self.code.compute(form, a, b)

    def select(self, mask: Node, a: Node, b: Node) -> Node:
        text = "vblendmps {1.v}, {0.v}, {r.v}{{{2.q}}}"
        return self.instruction(text, b, a, mask, from_memory=1)

    def mask(self, truths: Sequence[bool]) -> Node:
        bits = sum(truth << lane for lane, truth in enumerate(truths))
        return self.code.stored_constant(simple_form("kmovw {m}, {r.q}", MASK, 2), f".short {bits}")

    def logic(self, name: str, a: Node, b: Node) -> Node:
        return self.code.compute(simple_form(f"k{name}w {{1.q}}, {{0.q}}, {{r.q}}", MASK, 2), a, b)

    def as_words(self, mask: Node) -> Node:
        return self.instruction("vpmovm2d {0.q}, {r.v}", mask)

    def only_where(self, mask: Node, a: Node) -> Node:
        return self.instruction("vmovaps {0.v}, {r.v}{{{1.q}}}{{z}}", a, mask)

    def extreme(self, op: Op, a: Node, b: Node) -> Node:
        """NaN if either is. `b` is tested, since a running extreme in `a` is known later."""
        is_number = self.code.compute(_two_sources("vcmpordps", "", self.bytes, MASK, True), b, b)
        text = f"v{op}ps {{1.v}}, {{r.v}}, {{r.v}}{{{{{{2.q}}}}}}"
        return self.instruction(text, b, a, is_number, overwrites=0)
