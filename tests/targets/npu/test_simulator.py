"""The simulator by itself, on streams that are written by hand."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from tuner.base.abi import Status
from tuner.base.errors import ScheduleError
from tuner.targets.cpu.codegen.toolchain import build_library
from tuner.targets.cpu.runtime.loader import map_library
from tuner.targets.npu.architectures import Config
from tuner.targets.npu.codegen.module import simulator_source
from tuner.targets.npu.isa import WIDTHS, AluOp, Instruction, Opcode, Scratchpad, Token
from tuner.targets.target import host_target

ENTRY = """
__attribute__((visibility("default")))
int run(void *stream, int count, void *tensors, uint64_t *cycles, char *why) {
  tt_npu_cycles = 0;
  int status = tt_npu_run(stream, count, tensors);
  *cycles = tt_npu_cycles;
  strcpy(why, status ? tt_npu_rejection : "");
  return status;
}"""
ROWS = 5
RNG = np.random.default_rng(0)
X, W = RNG.integers(0, 256, (ROWS, 16), np.uint8), RNG.integers(-128, 128, (16, 16), np.int8)
SUMS = X.astype(np.int32) @ W.T.astype(np.int32)


def load(scratchpad, tensor, words, tokens=0, **fields):
    own = {"scratchpad": scratchpad, "tensor": tensor, "rows": 1, "length": words}
    return Instruction(Opcode.LOAD, own | fields, Token(tokens))


def gemm(tokens=0, **fields):
    own = {"count": 1, "outer": ROWS, "outer_input": 1, "outer_accumulator": 1, "inner": 1}
    return Instruction(Opcode.GEMM, own | {"unsigned_input": 1} | fields, Token(tokens))


def store(tokens, **fields):
    own = {"scratchpad": Scratchpad.ACCUMULATOR, "tensor": 3, "rows": 1, "length": ROWS * 16}
    return Instruction(Opcode.STORE, own | fields, Token(tokens))


PRODUCT = [
    load(Scratchpad.MICRO_OP, 0, 2),
    gemm(reset=1),
    load(Scratchpad.INPUT, 1, ROWS * 4),
    load(Scratchpad.WEIGHT, 2, 64, Token.GIVE_NEXT),
    gemm(Token.TAKE_PREVIOUS | Token.GIVE_NEXT),
    store(Token.TAKE_PREVIOUS | Token.GIVE_PREVIOUS),
    Instruction(Opcode.FINISH, {}, Token.TAKE_NEXT),
]


@pytest.fixture(scope="module")
def simulate():
    library = map_library(build_library(simulator_source(Config()) + ENTRY, host_target().arch))

    def run(stream):
        tensors = np.zeros(1, np.uint64), X, W, (out := np.zeros_like(SUMS))
        table = np.array([(t.ctypes.data, t.nbytes, t is out) for t in tensors], np.uint64)
        code = b"".join(own.encoded().to_bytes(16, "little") for own in stream)
        cycles, why = ctypes.c_uint64(), ctypes.create_string_buffer(160)
        status = library.run(code, len(stream), table.tobytes(), ctypes.byref(cycles), why)
        assert status == (Status.REJECTED if why.value else Status.OK)
        return out, cycles.value, why.value.decode()

    return run


def changed(at, *instructions):
    return [*PRODUCT[:at], *instructions, *PRODUCT[at + 1 :]]


def test_an_instruction_is_128_bits():
    assert all(sum(widths.values()) <= 128 for widths in WIDTHS.values())
    bits = 8 << 3 | 1 << 7 | 2 << 9 | 1 << 63 | 64 << 73
    assert PRODUCT[3].encoded() == bits
    with pytest.raises(ScheduleError, match="1024 does not fit in the rows of a LOAD"):
        load(Scratchpad.INPUT, 1, 4, rows=1024).encoded()


def test_a_product_is_exact_and_takes_the_cycles_of_its_longest_chain(simulate):
    out, cycles, why = simulate(PRODUCT)
    assert (why, out.tolist()) == ("", SUMS.tolist())
    # The micro-op and the reset run beside the two loads. Each instruction drains for 8 cycles.
    fetching, transfers = 64 + 3 * 16 // 8, [64 + 4 + n // 8 for n in (80, 256, 320)]
    assert cycles == fetching + sum(transfers) + ROWS + 5 * 8


def test_the_alu_and_a_narrow_store(simulate):
    def alu(operation, tokens=0, **fields):
        return Instruction(Opcode.ALU, {"operation": operation, "count": ROWS, **fields}, tokens)

    none = Token(0)
    stream = changed(
        4,
        gemm(Token.TAKE_PREVIOUS),
        load(Scratchpad.ACCUMULATOR, 0, ROWS * 16, fill=1, address=1000, start=100 * 16),
        alu(AluOp.ADD, none, has_source=1, source=100),
        alu(AluOp.MULTIPLY, none, immediate=3),
        alu(AluOp.SHIFT, none, immediate=10),
        alu(AluOp.MAX, none, immediate=2**32 - 100),
        alu(AluOp.MIN, Token.GIVE_NEXT, immediate=90),
    )
    stream[-2] = store(stream[-2].tokens, narrow=1)
    wanted = np.clip((SUMS + 1000) * 3 >> 10, -100, 90).ravel()
    assert simulate(stream)[0].view(np.int8).ravel()[: wanted.size].tolist() == wanted.tolist()


def without(*tokens):
    """Each is a position in the stream, and what it no longer takes or gives."""
    lost = dict(tokens)
    return [replace(i, tokens=i.tokens & ~lost.get(n, Token(0))) for n, i in enumerate(PRODUCT)]


FAULTS = {
    "instruction 4 lacks a token from instruction 2, which uses input entry 0": without(
        (3, Token.GIVE_NEXT), (4, Token.TAKE_PREVIOUS)
    ),
    "5 lacks a token from instruction 4, which uses accumulator": without(
        (4, Token.GIVE_NEXT), (5, Token.TAKE_PREVIOUS)
    ),
    "6 lacks a token from instruction 5, the last of the store": without((6, Token.TAKE_NEXT)),
    "4 waits for a token that the load queue has not given": without((3, Token.GIVE_NEXT)),
    "5 lacks a token from instruction 4, which uses weight": changed(
        5, load(Scratchpad.WEIGHT, 2, 64)
    ),
    "leaves a token": changed(1, gemm(Token.GIVE_PREVIOUS, reset=1)),
    "overfills the input scratchpad: it has 2048 entries": changed(
        2, load(Scratchpad.INPUT, 1, 8, start=2047 * 4)
    ),
    "overfills the accumulator": changed(1, gemm(reset=1, outer_accumulator=512)),
    "reads accumulator entry 0, which nothing has written": changed(1),
    "may not read bytes 4 to 84 of tensor 1": changed(2, load(Scratchpad.INPUT, 1, 20, address=4)),
    "may not write": changed(5, store(Token.TAKE_PREVIOUS, tensor=2, length=1)),
    "has no FINISH": PRODUCT[:-1],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_stream_is_rejected(simulate, fault):
    assert fault in simulate(FAULTS[fault])[2]
