"""Reads a value as what the ALU can do to sums before they are stored."""

from typing import NamedTuple

from tuner.base.dtypes import DType
from tuner.ir.quotients import floor_quotient
from tuner.ir.value import Call, Const, Load, Op, Value, call
from tuner.targets.npu.isa import AluOp

_COMMUTING = {Op.MIN: AluOp.MIN, Op.MAX: AluOp.MAX, Op.ADD: AluOp.ADD, Op.MUL: AluOp.MULTIPLY}


class AluSteps(NamedTuple):
    source: Load
    steps: tuple[tuple[AluOp, int], ...]
    """Each with its immediate operand."""


def as_alu_steps(value: Value) -> AluSteps | None:
    """A last cast to a byte is left to the store."""
    match value:
        case Call(Op.CAST, (wide,), DType.INT8 | DType.UINT8):
            return _steps(wide)
    return _steps(value)


def _steps(value: Value) -> AluSteps | None:
    match value:
        case _ if value.dtype != DType.INT32:
            return None
        case Load():
            return AluSteps(value, ())
        case Call(op, (rest, Const(by)) | (Const(by), rest)) if op in _COMMUTING:
            last = _COMMUTING[op], int(by)
        case Call(Op.SUB, (rest, Const(by))):
            last = AluOp.ADD, -int(by)
        case Call(Op.FLOOR_DIV, (rest, Const(by))) if by > 0 and int(by).bit_count() == 1:
            last = AluOp.SHIFT, int(by).bit_length() - 1
        case Call(Op.SUB, (Call(Op.DIV, (rest, by)), _)) if value == floor_quotient(rest, by):
            return _steps(call(Op.FLOOR_DIV, rest, by))
        case _:
            return None
    before = _steps(rest)
    return before and AluSteps(before.source, (*before.steps, last))
