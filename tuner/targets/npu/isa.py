"""The instruction set. The compiler encodes by these tables, and the simulator decodes by them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from itertools import accumulate

from tuner.base.errors import ScheduleError

WORD_BYTES = 4
MICRO_OP_WORDS = 2
MICRO_OPS = 4096
ROW_CYCLES = 4
"""To start each row of a transfer."""
PIPELINE_CYCLES = 8
"""For an instruction to leave its unit."""
ALU_CYCLES = 2
"""For each entry."""


class Opcode(IntEnum):
    LOAD = 0
    STORE = 1
    GEMM = 2
    ALU = 3
    FINISH = 4


class Scratchpad(IntEnum):
    INPUT = 0
    WEIGHT = 1
    ACCUMULATOR = 2
    MICRO_OP = 3


class Queue(IntEnum):
    """Each runs its own instructions in order. Only tokens order those of two neighbours."""

    LOAD = 0
    COMPUTE = 1
    STORE = 2


class Token(IntFlag):
    """An instruction takes its tokens before it starts, and gives them when it is done."""

    TAKE_PREVIOUS = 1
    TAKE_NEXT = 2
    GIVE_PREVIOUS = 4
    GIVE_NEXT = 8


class AluOp(IntEnum):
    MIN = 0
    MAX = 1
    ADD = 2
    SHIFT = 3
    """To the right, keeping the sign."""
    MULTIPLY = 4


_COMMON = {"opcode": 3, "tokens": 4}
# `rows` of `length` words. Scratchpads are addressed in words, and tensors in bytes.
_TRANSFER = {
    **{"scratchpad": 2, "tensor": 2, "start": 20, "address": 32},
    **{"rows": 10, "length": 16, "pitch": 15, "stride": 22},
}
WIDTHS: Mapping[Opcode, Mapping[str, int]] = {
    # With `fill`, every word is `address`, and no tensor is read.
    Opcode.LOAD: _COMMON | _TRANSFER | {"fill": 1},
    # With `narrow`, only the lowest byte of each word is written.
    Opcode.STORE: _COMMON | _TRANSFER | {"narrow": 1},
    # Two loops around a run of micro-ops. Each names one entry of each scratchpad, which the loops'
    # strides move. The accumulators gain the product of the other two, or with `reset` become zero.
    Opcode.GEMM: {
        **_COMMON,
        **{"reset": 1, "unsigned_input": 1, "unsigned_weight": 1, "first": 12, "count": 13},
        **{"outer": 10, "outer_input": 12, "outer_weight": 12, "outer_accumulator": 12},
        **{"inner": 10, "inner_input": 12, "inner_weight": 12, "inner_accumulator": 12},
    },
    # On `count` entries of accumulators. The other operand is `immediate`, or those from `source`.
    Opcode.ALU: {
        **_COMMON,
        **{"operation": 3, "target": 16, "count": 17},
        **{"has_source": 1, "source": 16, "immediate": 32},
    },
    Opcode.FINISH: _COMMON,
}
"""Of the fields of each 128-bit instruction, from its lowest bit."""
OFFSETS = {
    opcode: dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
    for opcode, widths in WIDTHS.items()
}
MICRO_OP_FIELD_BITS = 16


def most(opcode: Opcode, field: str) -> int:
    return (1 << WIDTHS[opcode][field]) - 1


def encode_micro_op(input: int, weight: int, accumulator: int) -> int:
    return input | weight << MICRO_OP_FIELD_BITS | accumulator << 2 * MICRO_OP_FIELD_BITS


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: Opcode
    fields: Mapping[str, int]
    """Those that are left out are zero."""
    tokens: Token = Token(0)  # noqa: RUF009 (immutable)

    @property
    def queue(self) -> Queue:
        if self.opcode == Opcode.LOAD and self.fields["scratchpad"] <= Scratchpad.WEIGHT:
            return Queue.LOAD
        return Queue.STORE if self.opcode == Opcode.STORE else Queue.COMPUTE

    def encoded(self) -> int:
        bits, widths, offsets = 0, WIDTHS[self.opcode], OFFSETS[self.opcode]
        fields = {"opcode": self.opcode.value, "tokens": self.tokens.value, **self.fields}
        for name, value in fields.items():
            if value >> widths[name]:
                raise ScheduleError(f"{value} does not fit in the {name} of a {self.opcode.name}")
            bits |= value << offsets[name]
        return bits

    def __str__(self) -> str:
        named = (own.name for own in self.fields.values() if isinstance(own, IntEnum))
        numbers = (f"{k}={v:d}" for k, v in self.fields.items() if v and not isinstance(v, IntEnum))
        tokens = (f"[{str(token.name).lower()}]" for token in self.tokens)
        return " ".join([self.opcode.name, *named, *numbers, *tokens])
