"""Layers whose weights are sparse, or have only a bit or two."""

from typing import Annotated, Literal

from pydantic import Field

from tuner.base.dtypes import DType
from tuner.frontends.catalogue.fields import Count, Counts, Padding, Size, per_axis
from tuner.frontends.catalogue.operator import GraphOperator, OperatorGraph
from tuner.nn.bit_serial import low_bits, weight_levels
from tuner.nn.checks import require
from tuner.nn.linear import gemm
from tuner.nn.movement import reshaped
from tuner.nn.quantized import product_of_bytes
from tuner.nn.sparse import sparse_dense
from tuner.nn.terms import Tensor
from tuner.nn.windows import Window, conv
from tuner.schema.fields import WholeNumber

_Bits = Annotated[WholeNumber, Field(ge=1, le=2)]
_PRODUCT = product_of_bytes((DType.UINT8, DType.INT8), (0, 0), 0)


class SparseDense(GraphOperator):
    """Multiplies x[m,k] by the transpose of a sparse [n,k], given as SciPy's CSR or BSR arrays."""

    example = "kind=bsr m=128 k=768 n=3072 block=16,1 stored=14746"

    kind: Literal["csr", "bsr"] = "csr"
    m: Size
    k: Count
    n: Count
    stored: Count
    """How many elements or blocks it stores. A row holds each column at most once."""
    block: Counts | None = None
    """For `bsr`: a block's rows and columns."""

    def define(self, graph: OperatorGraph) -> Tensor:
        is_blocked = self.kind == "bsr"
        require(is_blocked == bool(self.block), "block: give it for bsr, and only for that")
        high, wide = per_axis("block", self.block or 1, 2)
        problem = f"block: {high},{wide} must divide n={self.n} and k={self.k}"
        require(self.n % high == self.k % wide == 0, problem)
        room = self.n * self.k // (high * wide)
        require(self.stored <= room, f"stored: the matrix has room for only {room}")
        x = graph.input("x", (self.m, self.k))
        data = graph.weight("data", (self.stored, *(high, wide) * is_blocked))
        indices = graph.weight("indices", (self.stored,), DType.INT32)
        indptr = graph.weight("indptr", (self.n // high + 1,), DType.INT32)
        blocks = reshaped(graph, data, (self.stored, high, wide))
        return sparse_dense(graph, x, blocks, indices, indptr)


class _BitSerial(GraphOperator):
    dtype: Literal["uint8"] = "uint8"  # type: ignore[assignment]
    x_bits: _Bits = 2
    """How many of each byte's lowest bits count."""
    weight_bits: _Bits = 1
    unipolar: bool = True
    """As in TVM: whether a weight's clear bit counts as -1, instead of 0."""

    def factors(
        self, graph: OperatorGraph, x: tuple[int, ...], weight: tuple[int, ...]
    ) -> tuple[Tensor, Tensor]:
        return (
            low_bits(graph, graph.input("x", x), self.x_bits),
            weight_levels(graph, graph.input("weight", weight), self.weight_bits, self.unipolar),
        )


class BitSerialDense(_BitSerial):
    """As `dense`, on numbers of one or two bits, with sums in int32."""

    example = "m=128 k=1024 n=1024"

    m: Size
    k: Size
    n: Size

    def define(self, graph: OperatorGraph) -> Tensor:
        x, weight = self.factors(graph, (self.m, self.k), (self.n, self.k))
        return gemm(graph, x, weight, transpose_b=True, product=_PRODUCT)


class BitSerialConv2d(_BitSerial):
    """As `conv2d`, on numbers of one or two bits, with sums in int32."""

    example = "n=1 c=128 h=28 w=28 k=128 kernel=3 pad=1"
    leading = ("n",)

    n: Size = 1
    c: Size
    h: Size
    w: Size
    k: Size
    """The result's channels."""
    kernel: Counts
    """One number or one for each axis, as for `stride` and `pad`."""
    stride: Counts = Field([1])
    pad: Padding | list[Padding] = 0
    """Also all begins, then all ends."""

    def define(self, graph: OperatorGraph) -> Tensor:
        filters = self.k, self.c, *per_axis("kernel", self.kernel, 2)
        x, weight = self.factors(graph, (self.n, self.c, self.h, self.w), filters)
        strides, pads = per_axis("stride", self.stride, 2), per_axis("pad", self.pad, 2, sides=2)
        return conv(graph, x, weight, window=Window(strides=strides, pads=pads), product=_PRODUCT)


OPERATORS = {
    "sparse_dense": SparseDense,
    "bitserial_dense": BitSerialDense,
    "bitserial_conv2d": BitSerialConv2d,
}
