"""Convolutions."""

from dataclasses import replace
from typing import ClassVar

from tuner.base.errors import InputError
from tuner.catalogue.operator import Activation, Padding, Size
from tuner.catalogue.quantization import Layer
from tuner.ops.notation import Definition


class _Convolution(Layer):
    spatial: ClassVar[str]
    """The fields that hold the spatial sizes, which also name the output's indices."""

    n: Size
    c: Size
    h: Size
    w: Size
    k: Size
    kernel: Size | list[Size]
    stride: Size | list[Size] = 1
    pad: Padding | list[Padding] = 0
    dilation: Size | list[Size] = 1
    groups: Size = 1
    bias: bool = False
    activation: Activation | None = None

    def _per_axis(self, field: str, repeats: int = 1) -> list[int]:
        given, rank = getattr(self, field), len(self.spatial)
        numbers: list[int] = given if isinstance(given, list) else [given]
        if len(numbers) not in (1, rank, rank * repeats):
            extra = f", or {rank} begins and then {rank} ends" if repeats > 1 else ""
            raise InputError(f"{field}: give one number or {rank}{extra}, not {len(numbers)}")
        return numbers * (rank * repeats // len(numbers))

    def notation(self) -> Definition:
        if self.c % self.groups or self.k % self.groups:
            raise InputError(f"groups: {self.groups} must divide both c={self.c} and k={self.k}")
        kernel, strides, dilations = map(self._per_axis, ("kernel", "stride", "dilation"))
        pads = self._per_axis("pad", repeats=2)
        sizes: list[int] = [getattr(self, axis) for axis in self.spatial]
        ranges, positions, guards = {}, [], []
        for i, (axis, size) in enumerate(zip(self.spatial, sizes, strict=True)):
            padded = size + pads[i] + pads[i + len(sizes)]
            window = (kernel[i] - 1) * dilations[i] + 1
            if window > padded:
                raise InputError(
                    f"kernel: along {axis} it spans {window}, more than the padded input's {padded}"
                )
            ranges[axis] = (padded - window) // strides[i] + 1
            positions.append(f"{strides[i]}*{axis} + {dilations[i]}*k{axis} - {pads[i]}")
            guards.append(f"0 <= {positions[-1]} < {size}")
        depth = self.c // self.groups
        channel = f"k // {self.k // self.groups} * {depth} + c"
        window_indices = ",".join(f"k{axis}" for axis in self.spatial)
        definition = self.layer(
            ",".join(("n", "k", *self.spatial)),
            (f"x[n, {channel}, {', '.join(positions)}]", f"weight[k,c,{window_indices}]"),
            {"x": [self.n, self.c, *sizes], "weight": [self.k, depth, *kernel]},
            ("k", self.k),
            inside=" and ".join(guards),
            bias=self.bias,
            activation=self.activation,
        )
        return replace(definition, ranges=ranges)


class Conv2d(_Convolution):
    """Convolves x[n,c,h,w] with k filters. Sizes by axis are one number, or a list such as 3,1."""

    example = "n=1 c=64 h=56 w=56 k=128 kernel=3 pad=1"

    spatial: ClassVar[str] = "hw"


class Conv3d(_Convolution):
    """Convolves x[n,c,d,h,w] with k filters. Sizes by axis are one number, or a list: 1,3,3."""

    example = "n=1 c=16 d=8 h=28 w=28 k=32 kernel=3 pad=1"

    spatial: ClassVar[str] = "dhw"

    d: Size


OPERATORS = {"conv2d": Conv2d, "conv3d": Conv3d}
