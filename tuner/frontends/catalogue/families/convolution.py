"""Convolutions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from tuner.base.errors import InputError
from tuner.frontends.catalogue.convolving import Convolving
from tuner.frontends.catalogue.fields import Count, Size
from tuner.frontends.catalogue.one_task import with_taps_first
from tuner.frontends.catalogue.operator import GraphOperator, OperatorGraph
from tuner.frontends.catalogue.quantization import Layer
from tuner.ir.functions import Array
from tuner.ir.program import Statement
from tuner.nn.activations import UNARY
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.deformable import deform_conv
from tuner.nn.normalization import folded_by_channel
from tuner.nn.terms import Tensor
from tuner.nn.windows import conv, slides_of
from tuner.tasks.task_graph import TaskGraph


class Conv1d(Layer, Convolving):
    """Convolves x[n,c,w] with k filters."""

    example = "n=1 c=80 w=3000 k=384 kernel=3 pad=1"

    spatial: ClassVar[str] = "w"

    def define(self, graph: OperatorGraph) -> Tensor:
        self.check_groups()
        filters = self.k, self.c // self.groups, *self.by_axis("kernel")
        x, weight = self.factors(graph, x=(self.n, self.c, *self.sizes), weight=filters)
        sums = partial(conv, graph, x, weight, window=self.window, group=self.groups)
        sums = partial(sums, product=self.product(math.prod(filters[1:])), fill=self.x_zero_point)
        if not (self.batch_norm or self.scale):
            return self.layer(graph, sums, (1, self.k), self.bias, self.activation)
        if not x.dtype.is_float:
            field = "batch_norm" if self.batch_norm else "scale"
            raise InputError(
                f"{field}: with {self.dtype}, give an out_dtype, which scales the sums"
            )
        bias = graph.weight("bias", [self.k]) if self.bias else None
        norm, affine = self.by_channel(graph)
        result = folded_by_channel(graph, sums(None), bias, norm, self.epsilon, affine)
        return UNARY[self.activation](graph, result) if self.activation else result

    def extract(self, graph: Graph) -> tuple[TaskGraph, Sequence[Array]]:
        sums = next(iter(graph.statements.values()))
        graph.statements[sums.name] = with_taps_first(sums, len(self.spatial))
        return super().extract(graph)

    def index_names(self, statement: Statement) -> tuple[Sequence[str], Sequence[str]]:
        taps = (f"k{axis}" for axis in self.spatial)
        return "k" if len(statement.axes) == 1 else f"nk{self.spatial}", [*taps, "c"]


class Conv2d(Conv1d):
    """Convolves x[n,c,h,w] with k filters. Sizes by axis are one number, or a list such as 3,1."""

    example = "n=1 c=64 h=56 w=56 k=128 kernel=3 pad=1"

    spatial: ClassVar[str] = "hw"

    h: Size


class Conv3d(Conv2d):
    """Convolves x[n,c,d,h,w] with k filters. Sizes by axis are one number, or a list: 1,3,3."""

    example = "n=1 c=16 d=8 h=28 w=28 k=32 kernel=3 pad=1"

    spatial: ClassVar[str] = "dhw"

    d: Size


class DeformConv2d(GraphOperator, Convolving):
    """As `conv2d`, but each tap is sampled where its `offset`, a y and an x, moves it."""

    example = "n=1 c=128 h=50 w=68 k=128 kernel=3 pad=1"

    spatial: ClassVar[str] = "hw"

    h: Size
    offset_groups: Count = 1
    """How many groups of channels have offsets of their own."""
    mask: bool = False
    """Whether an input `mask` multiplies each sample."""

    def define(self, graph: OperatorGraph) -> Tensor:
        self.check_groups()
        problem = f"offset_groups: {self.offset_groups} must divide c={self.c}"
        require(self.c % self.offset_groups == 0, problem)
        x, window = graph.input("x", (self.n, self.c, *self.sizes)), self.window
        weight = graph.input("weight", (self.k, self.c // self.groups, *window.kernel_shape))
        stops = [slide.stops for slide in slides_of(graph, x, window)]
        taps = self.offset_groups * math.prod(window.kernel_shape)
        offset = graph.input("offset", (self.n, 2 * taps, *stops))
        mask = graph.input("mask", (self.n, taps, *stops)) if self.mask else None
        bias = graph.weight("bias", [self.k]) if self.bias else None
        sums = partial(deform_conv, graph, x, weight, offset, mask=mask, window=window)
        sums = partial(sums, group=self.groups, offset_group=self.offset_groups)
        if self.batch_norm or self.scale:
            norm, affine = self.by_channel(graph)
            result = folded_by_channel(graph, sums(), bias, norm, self.epsilon, affine)
        else:
            result = sums(bias=bias)
        return UNARY[self.activation](graph, result) if self.activation else result


OPERATORS = {"conv1d": Conv1d, "conv2d": Conv2d, "conv3d": Conv3d, "deform_conv2d": DeformConv2d}
