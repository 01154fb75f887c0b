"""What an expression costs, in simple instructions."""

from tuner.ir.value import Call, Const, Op, Take, Value, walk

_OPERATION_SLOTS = {
    **{Op.DIV: 8, Op.SQRT: 12, Op.MAX: 2, Op.MIN: 2, Op.EXP: 13, Op.LOG: 28, Op.CAST: 2},
    **{Op.ERF: 26, Op.TANH: 24, Op.GELU: 29, Op.SIGMOID: 22, Op.SILU: 22, Op.MISH: 26},
    **{Op.SIN: 400, Op.COS: 400, Op.ATAN: 400, Op.POW: 110, Op.MOD: 400, Op.FLOOR_DIV: 400},
}
_TAKE_SLOTS = 5


def operation_slots(value: Value) -> int:
    """About how many simple vector instructions an expression takes."""
    nodes = set(walk(value))
    calls = sum(_slots(node) for node in nodes if isinstance(node, Call))
    return calls + _TAKE_SLOTS * sum(isinstance(node, Take) for node in nodes)


def _slots(node: Call) -> int:
    match node:
        case Call(Op.MOD | Op.FLOOR_DIV, (_, Const(by)), dtype) if dtype.is_integer:
            if by > 0 and int(by).bit_count() == 1:
                return 1  # A mask, or a shift.
    return _OPERATION_SLOTS.get(node.op, 1)
