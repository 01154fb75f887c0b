"""Finds the matrix unit's steps in a stage, and covers them by a GEMM's loops and micro-ops."""

from functools import lru_cache
from itertools import permutations, starmap
from operator import add
from typing import NamedTuple

from tuner.base.errors import ScheduleError
from tuner.ir import loops
from tuner.ir.index import Index
from tuner.ir.loops import Stage
from tuner.ir.value import DOTS, Call, Load, Op, walk
from tuner.targets.npu.architectures import Config
from tuner.targets.npu.isa import Opcode, Scratchpad, encode_micro_op, most
from tuner.targets.npu.lower.nests import PerfectNest

_SCRATCHPADS = "input", "weight", "accumulator"


class Dimension(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """In entries of each scratchpad."""


class Product(NamedTuple):
    """Its tuples are in the order of the scratchpads."""

    steps: PerfectNest
    """The loops around one step."""
    names: tuple[str, ...]
    offsets: tuple[Index, ...]
    strides: list[tuple[int, ...]]
    """For each loop, in entries."""
    signs: dict[str, int]


def find_product(stage: Stage, config: Config) -> Product:
    """The matrix unit always sums a whole block. Columns beyond a loop's end are never stored."""
    for nest in filter(None, map(PerfectNest.of, loops.walk(stage.body))):
        for node in walk(nest.store.value):
            match node:
                case Call(Op.DOT_I8 | Op.DOT_U8_I8 as op, (Load() as a, Load() as b)):
                    return _as_product(nest, op, a, b, config)
    raise ScheduleError(f"{stage.statement} has no loops that are a GEMM")


def _as_product(nest: PerfectNest, op: Op, a: Load, b: Load, config: Config) -> Product:
    for (input, first), (weight, second) in permutations(zip((a, b), DOTS[op], strict=True)):
        offsets = input.subscripts[0], weight.subscripts[0], nest.store.offset
        strides = list(zip(*map(nest.strides, offsets), strict=True))
        if strides[-2:] == [(0, config.words, 1), (1, 1, 0)]:
            column, word = nest.loops[-2:]
            if column.extent <= config.block and (word.extent, word.limits) == (config.words, ()):
                sizes = list(map(config.entry_words, Scratchpad))
                return Product(
                    PerfectNest(nest.loops[:-2], nest.store),
                    (input.tensor, weight.tensor, nest.store.tensor),
                    offsets,
                    [tuple(map(whole_entries, own, sizes)) for own in strides[:-2]],
                    {"unsigned_input": first.is_unsigned, "unsigned_weight": second.is_unsigned},
                )
    raise ScheduleError(f"the last two loops of {nest.store.tensor} are no step of the matrix unit")


def whole_entries(words: int, entry_words: int) -> int:
    if words % entry_words:
        raise ScheduleError("the matrix unit takes only whole entries")
    return words // entry_words


@lru_cache(maxsize=256)
def gemm(
    starts: tuple[int, ...], dimensions: tuple[Dimension, ...]
) -> tuple[dict[str, int], tuple[int, ...]]:
    """Its fields for the two longest loops that they can hold, and micro-ops for the others."""
    rest, fields = list(dimensions), {}
    for loop in ("outer", "inner"):
        own = max(filter(_can_be_loop, rest), default=Dimension(1, (0, 0, 0)))
        if own in rest:
            rest.remove(own)
        fields[loop] = own.size
        fields |= {f"{loop}_{n}": by for n, by in zip(_SCRATCHPADS, own.strides, strict=True)}
    entries = [starts]
    for size, strides in rest:
        moves = [[n * by for by in strides] for n in range(size)]
        entries = [tuple(map(add, entry, move)) for entry in entries for move in moves]
    return fields, tuple(starmap(encode_micro_op, entries))


def _can_be_loop(own: Dimension) -> bool:
    fits = all(0 <= stride <= most(Opcode.GEMM, "outer_input") for stride in own.strides)
    return fits and own.size <= most(Opcode.GEMM, "outer")
