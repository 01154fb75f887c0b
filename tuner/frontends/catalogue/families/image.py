"""Operators that prepare images for a model. Integer pixels are rounded to the nearest."""

from typing import Annotated, Literal

from pydantic import Field

from tuner.base.dtypes import DType
from tuner.frontends.catalogue.fields import (
    OR_NAME,
    Counts,
    Finite,
    FloatType,
    Shape,
    Size,
    per_axis,
)
from tuner.frontends.catalogue.operator import GraphOperator, OperatorGraph
from tuner.nn.checks import require
from tuner.nn.colors import yuv_to_rgb
from tuner.nn.frames import fit_in_letterbox, letterbox, resize_yuv, scaled_sides
from tuner.nn.sampling import Sampler, real_type
from tuner.nn.terms import Tensor, fixed
from tuner.nn.warps import affine_grid, crop_and_resize, grid_sample, warp_affine
from tuner.schema.fields import WholeNumber

Side = Annotated[WholeNumber, Field(gt=0, le=1 << 20), OR_NAME]
Mode = Literal["nearest", "bilinear"]


class _OnImages(GraphOperator):
    dtype: Literal[FloatType, "uint8"] = "uint8"  # type: ignore[assignment]
    """The pixels' type."""
    n: Size = 1
    h: Side
    w: Side
    c: Size = 3
    size: Shape
    """The result's height and width."""
    layout: Literal["nhwc", "nchw"] = "nhwc"
    mode: Mode = "bilinear"

    @property
    def channels_last(self) -> bool:
        return self.layout == "nhwc"

    @property
    def sides(self) -> list[int]:
        return per_axis("size", self.size, 2)

    def images(self, graph: OperatorGraph) -> Tensor:
        return graph.input("x", [getattr(self, letter) for letter in self.layout])


class Resize(_OnImages):
    """Scales images to a new height and width, without antialiasing."""

    example = "h=1080 w=1920 size=640"

    coordinates: Literal["half_pixel", "align_corners", "asymmetric"] = "half_pixel"
    """As in ONNX. OpenCV's plain `INTER_NEAREST` is `asymmetric`."""

    def define(self, graph: OperatorGraph) -> Tensor:
        x, first = self.images(graph), self.layout.index("h")
        return scaled_sides(graph, x, first, self.sides, _sampling(self.mode), self.coordinates)


class Letterbox(_OnImages):
    """Scales images to fit a size, keeping their proportions, and pads them evenly to it."""

    example = "h=1080 w=1920 size=640"

    fill: Finite = 0
    enlarge: bool = True
    """Without it, an image that fits already is only padded."""

    def define(self, graph: OperatorGraph) -> Tensor:
        x, box = self.images(graph), [*map(fixed, self.sides)]
        require(x.dtype.is_float or x.dtype.holds(self.fill), f"fill: {self.fill} is no {x.dtype}")
        fit = fit_in_letterbox((fixed(self.h), fixed(self.w)), box, self.enlarge)
        return letterbox(
            graph, x, self.layout.index("h"), box, fit, _sampling(self.mode), self.fill
        )


class CropAndResize(_OnImages):
    """Scales boxes of images to one size. A box is y1, x1, y2, x2, from 0 to 1 across its image."""

    example = "h=720 w=1280 boxes=32 size=112"

    kind: Literal["shares", "pixels"] = "shares"
    """With `pixels`, a box is x1, y1, x2, y2 in whole pixels, cut out and scaled as by `resize`."""
    boxes: Size
    fill: Finite = 0
    """For what lies outside the image."""

    def define(self, graph: OperatorGraph) -> Tensor:
        x = self.images(graph)
        boxes = graph.input("boxes", (self.boxes, 4), real_type(x.dtype))
        images = graph.input("batch_indices", (self.boxes,), DType.INT64)
        require(x.dtype.is_float or x.dtype.holds(self.fill), f"fill: {self.fill} is no {x.dtype}")
        options = self.sides, _sampling(self.mode), self.fill, self.channels_last
        return crop_and_resize(graph, x, boxes, images, *options, self.kind == "pixels")


class GridSample(_OnImages):
    """Samples images at each x, y of `grid`, which run from -1 to 1 across an image."""

    example = "h=256 w=256 c=32 size=256 layout=nchw dtype=float32"

    padding: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False
    """Whether -1 and 1 are the outermost pixels' centres, instead of their edges."""

    def define(self, graph: OperatorGraph) -> Tensor:
        x = self.images(graph)
        grid = graph.input("grid", (self.n, *self.sides, 2), real_type(x.dtype))
        options = self.model_dump(include={"mode", "align_corners"})
        return grid_sample(
            graph, x, grid, padding_mode=self.padding, channels_last=self.channels_last, **options
        )


class AffineGrid(GraphOperator):
    """Makes a grid for `grid_sample` from `theta`, which holds an affine matrix for each image."""

    example = "n=8 size=224,224"

    n: Size = 1
    size: Annotated[Shape, Field(min_length=2, max_length=3)]
    align_corners: bool = False

    def define(self, graph: OperatorGraph) -> Tensor:
        theta = graph.input("theta", (self.n, len(self.size), len(self.size) + 1))
        return affine_grid(graph, theta, (self.n, 1, *self.size), align_corners=self.align_corners)


class WarpAffine(_OnImages):
    """Samples each image at `matrix` @ (x, y, 1), for each column x and row y of the result."""

    example = "h=720 w=1280 size=720,1280"

    padding: Literal["zeros", "border"] = "zeros"

    def define(self, graph: OperatorGraph) -> Tensor:
        x, sampler = self.images(graph), Sampler(_sampling(self.mode), self.padding)
        matrix = graph.input("matrix", (self.n, 2, 3), real_type(x.dtype))
        return warp_affine(graph, x, matrix, self.sides, sampler, self.channels_last)


class _OnFrames(GraphOperator):
    dtype: Literal["uint8"] = "uint8"  # type: ignore[assignment]
    n: Size = 1
    h: Annotated[Side, Field(multiple_of=2)]
    w: Annotated[Side, Field(multiple_of=2)]

    def frames(self, graph: OperatorGraph) -> Tensor:
        return graph.input("x", (self.n, self.h * 3 // 2, self.w))


class YuvResize(_OnFrames):
    """Scales NV12 or NV21 frames, which keep their format."""

    example = "h=1080 w=1920 size=360,640"

    size: Counts
    """The result's height and width, both even."""
    mode: Mode = "bilinear"

    def define(self, graph: OperatorGraph) -> Tensor:
        sides = per_axis("size", self.size, 2)
        require(not any(side % 2 for side in sides), "size: a frame's sides must be even")
        return resize_yuv(graph, self.frames(graph), sides, _sampling(self.mode))


class YuvToRgb(_OnFrames):
    """Converts NV12 or NV21 frames, each its luma rows and then its chroma rows, by BT.601."""

    example = "h=1080 w=1920"

    format: Literal["nv12", "nv21"] = "nv12"
    channels: Literal["rgb", "bgr", "rgba", "bgra"] = "rgb"
    size: Shape | None = None
    """A height and a width to resize to."""
    mode: Mode = "bilinear"

    def define(self, graph: OperatorGraph) -> Tensor:
        out = yuv_to_rgb(graph, self.frames(graph), self.format, self.channels)
        if self.size is None:
            return out
        return scaled_sides(graph, out, 1, per_axis("size", self.size, 2), _sampling(self.mode))


def _sampling(mode: str) -> str:
    return mode.removeprefix("bi")


OPERATORS = {
    "resize": Resize,
    "letterbox": Letterbox,
    "crop_and_resize": CropAndResize,
    "grid_sample": GridSample,
    "affine_grid": AffineGrid,
    "warp_affine": WarpAffine,
    "yuv_resize": YuvResize,
    "yuv_to_rgb": YuvToRgb,
}
