"""Layers on numbers of one or two bits, with the meaning that TVM's bit-serial ones have.

The bits are widened to bytes, whose products a processor sums four at a time.
"""

from tuner.base.dtypes import DType
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.terms import Tensor, Term, apply


def low_bits(graph: Graph, x: Tensor, bits: int) -> Tensor:
    return graph.map(lambda own: _low(own, bits).to(DType.UINT8), x)


def weight_levels(graph: Graph, weight: Tensor, bits: int, is_signed: bool) -> Tensor:
    """If they are signed, a bit that is clear subtracts its place's value."""

    def level(own: Term) -> Term:
        low = _low(own, bits)
        return (low * 2 - (2**bits - 1) if is_signed else low).to(DType.INT8)

    return graph.map(level, weight)


def _low(x: Term, bits: int) -> Term:
    return apply(Op.BIT_AND, x, 2**bits - 1)
