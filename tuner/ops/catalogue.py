"""The built-in operators: each is a schema for its fields and a definition in index notation."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from tuner.base.dtypes import DType
from tuner.base.errors import InputError
from tuner.base.fields import WholeNumber
from tuner.ops.limits import MAX_ELEMENTS, MAX_RANK
from tuner.ops.notation import Definition

Size = Annotated[WholeNumber, Field(gt=0, le=MAX_ELEMENTS)]
Padding = Annotated[WholeNumber, Field(ge=0, le=MAX_ELEMENTS)]
Activation = Literal["relu", "gelu", "sigmoid", "tanh", "silu", "mish"]
FloatType = Literal["float32", "float64"]


class Operator(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    dtype: FloatType = "float32"
    constant: list[str] | None = None
    winograd: bool = True

    @abstractmethod
    def notation(self) -> Definition: ...

    def definition(self) -> Definition:
        return replace(self.notation(), dtype=DType(self.dtype), constant=self.constant)


class Matmul(Operator):
    """Multiplies x[m,k] by y[k,n], or a batch of such pairs."""

    batch: Size | None = None
    m: Size
    k: Size
    n: Size

    def notation(self) -> Definition:
        b, batch = ("b,", [self.batch]) if self.batch else ("", [])
        return Definition(
            f"out[{b}i,j] += x[{b}i,k] * y[{b}k,j]",
            {"x": [*batch, self.m, self.k], "y": [*batch, self.k, self.n]},
        )


class Dense(Operator):
    """Multiplies x[m,k] by the transpose of weight[n,k]."""

    m: Size
    k: Size
    n: Size
    bias: bool = False
    activation: Activation | None = None

    def notation(self) -> Definition:
        shapes = {"x": [self.m, self.k], "weight": [self.n, self.k]}
        source = _layer("i,j", "x[i,k] * weight[j,k]", "j" if self.bias else None, self.activation)
        return Definition(source, shapes | ({"bias": [self.n]} if self.bias else {}))


class _Convolution(Operator):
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
        product = (
            f"where({' and '.join(guards)}, x[n, {channel}, {', '.join(positions)}], 0)"
            f" * weight[k,c,{window_indices}]"
        )
        indices = ",".join(("n", "k", *self.spatial))
        shapes = {"x": [self.n, self.c, *sizes], "weight": [self.k, depth, *kernel]}
        return Definition(
            _layer(indices, product, "k" if self.bias else None, self.activation),
            shapes | ({"bias": [self.k]} if self.bias else {}),
            ranges,
        )


class Conv2d(_Convolution):
    """Convolves x[n,c,h,w] with k filters. Sizes by axis are one number, or a list such as 3,1."""

    spatial: ClassVar[str] = "hw"


class Conv3d(_Convolution):
    """Convolves x[n,c,d,h,w] with k filters. Sizes by axis are one number, or a list: 1,3,3."""

    spatial: ClassVar[str] = "dhw"

    d: Size


class Softmax(Operator):
    """Takes the softmax of each row of x[rows,cols]."""

    rows: Size
    cols: Size

    def notation(self) -> Definition:
        source = """
            peak[i] max= x[i,j]
            e[i,j] = exp(x[i,j] - peak[i])
            total[i] += e[i,j]
            scale[i] = 1 / total[i]
            out[i,j] = e[i,j] * scale[i]
        """
        return Definition(source, {"x": [self.rows, self.cols]})


class LayerNorm(Operator):
    """Normalises each row of x[rows,cols], then scales it by gamma and adds beta."""

    rows: Size
    cols: Size
    epsilon: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1e-5

    def notation(self) -> Definition:
        # Two passes: the one-pass variance cancels badly when the mean is large.
        source = f"""
            total[i] += x[i,j]
            mean[i] = total[i] / {self.cols}
            squares[i] += (x[i,j] - mean[i]) ** 2
            scale[i] = rsqrt(squares[i] / {self.cols} + {self.epsilon!r})
            out[i,j] = (x[i,j] - mean[i]) * scale[i] * gamma[j] + beta[j]
        """
        shapes = {"x": [self.rows, self.cols], "gamma": [self.cols], "beta": [self.cols]}
        return Definition(source, shapes)


class Expr(Operator):
    source: str
    shapes: dict[str, Annotated[list[Size], Field(max_length=MAX_RANK)]]
    ranges: dict[str, Size] = {}
    dtypes: dict[str, FloatType] = {}
    outputs: Annotated[list[str], Field(min_length=1)] | None = None

    def notation(self) -> Definition:
        dtypes = {name: DType(dtype) for name, dtype in self.dtypes.items()}
        return Definition(self.source, self.shapes, self.ranges, dtypes, self.outputs)


OPERATORS: dict[str, type[Operator]] = {
    "matmul": Matmul,
    "dense": Dense,
    "conv2d": Conv2d,
    "conv3d": Conv3d,
    "softmax": Softmax,
    "layer_norm": LayerNorm,
    "expr": Expr,
}


def _layer(indices: str, product: str, bias_index: str | None, activation: str | None) -> str:
    """A sum of products, then a bias and an activation where they are asked for."""
    if not bias_index and not activation:
        return f"out[{indices}] += {product}"
    result = f"sum[{indices}]" + (f" + bias[{bias_index}]" if bias_index else "")
    return f"sum[{indices}] += {product}\nout[{indices}] = {activation or ''}({result})"
