"""Runs through a stage's outer loops, and gives each nest inside them its instructions."""

from collections import Counter
from collections.abc import Generator, Iterator
from typing import NamedTuple

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.ir import loops
from tuner.ir.index import Index
from tuner.ir.loops import Allocate, Block, Buffer, For, Scope, Stage, Stmt
from tuner.ir.value import Call, Const, Load, Op
from tuner.targets.npu.architectures import Config
from tuner.targets.npu.isa import (
    MICRO_OP_WORDS,
    MICRO_OPS,
    WORD_BYTES,
    Instruction,
    Opcode,
    Scratchpad,
    most,
)
from tuner.targets.npu.lower.alu import as_alu_steps
from tuner.targets.npu.lower.nests import PerfectNest, Point, around, iterations, value_at
from tuner.targets.npu.lower.products import Dimension, find_product, gemm, whole_entries
from tuner.targets.npu.lower.tokens import Use, with_tokens
from tuner.targets.npu.lower.transfers import Side, transfers

_MOST_INSTRUCTIONS = 1 << 18
_MOST_RESETS = most(Opcode.GEMM, "outer")
_WORD = 1 << 32
_OPERANDS = Scratchpad.INPUT, Scratchpad.WEIGHT, Scratchpad.ACCUMULATOR
MICRO_OP_TENSOR = 0
"""The stage's own tensors follow it."""


class Stream(NamedTuple):
    instructions: list[Instruction]
    micro_ops: list[int]
    tensors: list[Buffer]
    """The last one is written."""


class _Part(NamedTuple):
    """Where a buffer is now."""

    scratchpad: Scratchpad
    start: int


def select_instructions(stage: Stage, config: Config) -> Stream:
    """Raises `ScheduleError` for loops that the accelerator cannot run."""
    selector, uses = _Selector(stage, config), []
    for use in selector.visit(stage.body, {}):
        uses.append(use)
        if len(uses) > _MOST_INSTRUCTIONS:
            raise ScheduleError(f"{stage.statement} needs over {_MOST_INSTRUCTIONS:,} instructions")
    return Stream(with_tokens(uses), selector.micro_ops, selector.tensors)


class _Selector:
    def __init__(self, stage: Stage, config: Config) -> None:
        self._config, self.tensors, self.micro_ops = (
            config,
            [*stage.reads, stage.writes],
            list[int](),
        )
        self._numbers = {own.name: MICRO_OP_TENSOR + n for n, own in enumerate(self.tensors, 1)}
        self._product = find_product(stage, config)
        self._parts, self._turns = dict[str, _Part](), Counter[str]()
        self._sizes: dict[str, int] = {}
        self._stored, self._loaded = dict[tuple[int, ...], int](), dict[tuple[int, ...], int]()
        self._loaded_count = 0

    def visit(self, statement: Stmt, point: Point) -> Iterator[Use]:
        match statement, PerfectNest.of(statement):
            case _, PerfectNest() as nest if nest.store.tensor in self._numbers:
                yield from self._store(nest, point)
            case _, PerfectNest() as nest if nest.store.tensor != self._product.names[-1]:
                yield from self._load(nest, point)
            case _, PerfectNest() as nest if nest.store is self._product.steps.store:
                yield from self._multiply(point)
            case _, PerfectNest(store=loops.Store(value=Const(0))):
                pass  # Accumulators start at zero.
            case For(var, body=body) as loop, None:
                for value in iterations(loop, point):
                    yield from self.visit(body, {**point, var: value})
            case Block(body), _:
                for child in body:
                    yield from self.visit(child, point)
            case Allocate(buffer, body), _:
                yield from self._allocate(buffer)
                yield from self.visit(body, point)
            case _:
                raise ScheduleError(f"the accelerator has no {type(statement).__name__} like this")

    def _allocate(self, buffer: Buffer) -> Iterator[Use]:
        if buffer.name not in self._product.names or not isinstance(buffer.size, int):
            raise ScheduleError(f"no scratchpad can hold {buffer.name}")
        scratchpad = _OPERANDS[self._product.names.index(buffer.name)]
        parts, entry = 1 + (buffer.scope == Scope.HALVED), self._config.entry_words(scratchpad)
        if buffer.size > (room := self._config.room(scratchpad, parts)):
            raise ScheduleError(
                f"{buffer.name} takes {buffer.size * WORD_BYTES:,} bytes, and "
                f"{'half of ' * (parts > 1)}the scratchpad has {room * WORD_BYTES:,}"
            )
        part = self._parts[buffer.name] = _Part(scratchpad, self._turns[buffer.name] % parts * room)
        self._turns[buffer.name] += 1
        self._sizes[buffer.name] = entries = buffer.size // entry
        if scratchpad == Scratchpad.ACCUMULATOR:
            for first in range(0, entries, _MOST_RESETS):
                cleared = Dimension(min(entries - first, _MOST_RESETS), (0, 0, 1))
                fields = yield from self._gemm((0, 0, part.start // entry + first), (cleared,))
                yield Use(Instruction(Opcode.GEMM, {"reset": 1, **fields}), (), (part,))

    def _load(self, nest: PerfectNest, point: Point) -> Iterator[Use]:
        part, box = self._parts[nest.store.tensor], nest.box(point)
        near = Side(
            part.start + value_at(nest.store.offset, point), nest.strides(nest.store.offset)
        )
        value, inside, pieces = nest.store.value, box, list[dict[str, int]]()
        match value:
            case Call(Op.SELECT, (condition, value, Const(fill))):
                held = nest.where(condition, box, point)
                nowhere = Side(int(fill) % _WORD, [0] * len(box))
                for border in around(held, box):
                    pieces += ({"fill": 1, **own} for own in transfers(border, near, nowhere, 0))
                inside = [range(0)] if held is None else held
        if not (isinstance(value, Load) and value.tensor in self._numbers):
            raise ScheduleError(f"{nest.store.tensor} is no copy that a LOAD can make")
        far = _in_bytes(nest, value.subscripts[0], point, WORD_BYTES)
        tensor = {"tensor": self._numbers[value.tensor]}
        pieces += (tensor | own for own in transfers(inside, near, far, WORD_BYTES))
        for own in pieces:
            yield Use(Instruction(Opcode.LOAD, {"scratchpad": part.scratchpad, **own}), (), (part,))

    def _multiply(self, point: Point) -> Iterator[Use]:
        product = self._product
        parts = [self._parts[name] for name in product.names]
        starts = tuple(
            self._entry(part.scratchpad, part.start + value_at(offset, point))
            for part, offset in zip(parts, product.offsets, strict=True)
        )
        if all(box := product.steps.box(point)):
            dimensions = tuple(map(Dimension, map(len, box), product.strides))
            fields = yield from self._gemm(starts, dimensions)
            yield Use(Instruction(Opcode.GEMM, product.signs | fields), (*parts,), (parts[-1],))

    def _entry(self, scratchpad: Scratchpad, word: int) -> int:
        return whole_entries(word, self._config.entry_words(scratchpad))

    def _gemm(
        self, starts: tuple[int, ...], dimensions: tuple[Dimension, ...]
    ) -> Generator[Use, None, dict[str, int]]:
        """Loads its micro-ops unless they are still there, and returns its fields."""
        fields, run = gemm(starts, dimensions)
        if len(run) > MICRO_OPS:
            raise ScheduleError(f"a GEMM needs {len(run):,} micro-ops, and {MICRO_OPS:,} fit")
        if run not in self._stored:
            self._stored[run] = len(self.micro_ops)
            self.micro_ops += run
        if run not in self._loaded:
            if self._loaded_count + len(run) > MICRO_OPS:
                self._loaded, self._loaded_count = {}, 0
            self._loaded[run] = self._loaded_count
            self._loaded_count += len(run)
            load = {
                "scratchpad": Scratchpad.MICRO_OP,
                "tensor": MICRO_OP_TENSOR,
                "start": self._loaded[run] * MICRO_OP_WORDS,
                "address": self._stored[run] * MICRO_OP_WORDS * WORD_BYTES,
            }
            yield Use(
                Instruction(Opcode.LOAD, load | {"rows": 1, "length": len(run) * MICRO_OP_WORDS})
            )
        return {"first": self._loaded[run], "count": len(run), **fields}

    def _store(self, nest: PerfectNest, point: Point) -> Iterator[Use]:
        store, sums = nest.store, self._product.names[-1]
        found = as_alu_steps(store.value)
        if not found or found.source.tensor != sums or store.combine:
            raise ScheduleError(f"the ALU cannot compute {store.tensor}")
        part, [offset], size = self._parts[sums], found.source.subscripts, store.value.dtype.size
        whole = {"target": self._entry(*part), "count": self._sizes[sums]}
        for operation, operand in found.steps:
            fields = {"operation": operation, **whole, "immediate": operand % _WORD}
            yield Use(Instruction(Opcode.ALU, fields), (), (part,))
        near = Side(part.start + value_at(offset, point), nest.strides(offset))
        fixed = {"scratchpad": part.scratchpad, "tensor": self._numbers[store.tensor]}
        fixed["narrow"] = store.value.dtype != DType.INT32
        for own in transfers(
            nest.box(point), near, _in_bytes(nest, store.offset, point, size), size
        ):
            yield Use(Instruction(Opcode.STORE, fixed | own), (part,))


def _in_bytes(nest: PerfectNest, offset: Index, point: Point, size: int) -> Side:
    return Side(value_at(offset, point) * size, [by * size for by in nest.strides(offset)])
