"""Scalar integers and conditions that come from data.

An integer of any type is held as the 64-bit one of the same value.
"""

from tuner.base.dtypes import DType
from tuner.ir.value import Op
from tuner.targets.cpu.x86.code import (
    INTEGER,
    Address,
    Builder,
    Node,
    UnsupportedError,
    simple_form,
)
from tuner.targets.cpu.x86.integers import Integers, Sum, alone

_WIDENING = {
    **{DType.BOOL: "movzbq", DType.UINT8: "movzbq", DType.INT8: "movsbq"},
    **{DType.INT32: "movslq", DType.INT64: "mov"},
}
_VIEWS = {1: "b", 4: "d", 8: "q"}
_INSTRUCTIONS = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "imul", Op.BIT_AND: "and", Op.BIT_XOR: "xor"}
_OUTCOMES = {Op.LT: "l", Op.LE: "le", Op.EQ: "e", Op.NE: "ne"}
_POSITION = """\
mov {0.q}, %rdx; sar $63, %rdx; and {1.q}, %rdx; add {0.q}, %rdx; cmp {1.q}, %rdx; jb 1f
mov {m}, %rdx; movl $1, (%rdx); xor %edx, %edx
1: mov %rdx, {r.q}"""
TYPES = frozenset(_WIDENING)


class Scalars:
    def __init__(self, code: Builder, integers: Integers) -> None:
        self._code, self._integers = code, integers

    def load(self, tensor: str, at: Address, dtype: DType) -> Node:
        form = simple_form(f"{_WIDENING[dtype]} {{m}}, {{r.q}}", INTEGER, 8)
        node = self._code.load(form, tensor, at)
        return self.converted(node, DType.UINT8, dtype) if dtype == DType.BOOL else node

    def store(self, at: Address, node: Node, dtype: DType) -> None:
        node = self.converted(node, dtype, DType.UINT8) if dtype == DType.BOOL else node
        self._code.effect(simple_form(f"mov {{0.{_VIEWS[dtype.size]}}}, {{m}}"), at, node)

    def converted(self, node: Node, source: DType, to: DType) -> Node:
        integers = self._integers
        if source == DType.BOOL:
            return integers.instruction("shr $63, {r.q}", integers.invert(node), overwrites=0)
        if to == DType.BOOL:
            return self.operation(Op.NE, source, node, integers.number(0))
        if to == DType.INT64:
            return node
        return integers.instruction(f"{_WIDENING[to]} {{0.{_VIEWS[to.size]}}}, {{r.q}}", node)

    def operation(self, op: Op, dtype: DType, *args: Node) -> Node:
        """`dtype` is the operands'."""
        integers = self._integers
        if dtype == DType.BOOL and op in _OUTCOMES:
            args = tuple(self.converted(arg, dtype, DType.INT64) for arg in args)
        match op:
            case Op.NOT:
                return integers.invert(*args)
            case Op.AND | Op.OR:
                return integers.binary("or" if op == Op.AND else "and", *args)
            case _ if op in _OUTCOMES:
                return integers.from_flags("cmp {1.q}, {0.q}", _OUTCOMES[op], *args)
            case _ if dtype == DType.BOOL:
                pass
            case Op.MIN | Op.MAX:
                return integers.extreme(args[0], args[1], is_least=op == Op.MIN)
            case Op.NEG:
                return self.operation(Op.SUB, dtype, integers.number(0), *args)
            case _ if op in _INSTRUCTIONS:
                return self.converted(integers.binary(_INSTRUCTIONS[op], *args), DType.INT64, dtype)
        raise UnsupportedError(f"{op} of {dtype}")

    def position(self, at: Node, extent: Sum, bad_index: Address) -> Sum:
        """As `tt_position`. `bad_index` holds the address of the flag."""
        form = simple_form(_POSITION, INTEGER, 8)
        return alone(self._code.load(form, "", bad_index, at, self._integers.value(extent)))
