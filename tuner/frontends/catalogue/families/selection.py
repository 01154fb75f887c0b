"""Operators whose data says which elements count. A list of varying length is padded with -1."""

from typing import Literal

from tuner.base.dtypes import DType
from tuner.frontends.catalogue.detecting import OnStrides, numbered
from tuner.frontends.catalogue.fields import (
    Counts,
    Finite,
    NumberType,
    Padding,
    Shape,
    Share,
    Signed,
    Size,
    per_axis,
)
from tuner.frontends.catalogue.operator import GraphOperator, OperatorGraph
from tuner.nn.checks import require
from tuner.nn.feature_maps import pyramid
from tuner.nn.positions import checked_position
from tuner.nn.regions import (
    greatest_in_regions,
    max_roi_pool,
    position_sensitive_pool,
    roi_align,
    sampled_regions,
)
from tuner.nn.scatter import scatter_elements, scatter_nd
from tuner.nn.selection import count_kept, greedy_labels, nearest_rows, surviving_boxes, top_k
from tuner.nn.terms import Tensor, fixed, with_item
from tuner.targets.kind import Ability
from tuner.targets.registry import kinds_with


class TopK(GraphOperator):
    """The k best along an axis, sorted, and their `indices`. NaN is greatest; ties go in order."""

    example = "shape=64,32000 k=50"
    targets = kinds_with(Ability.PICKS)

    dtype: NumberType = "float32"  # type: ignore[assignment]
    shape: Shape
    k: Size
    axis: Signed = -1
    largest: bool = True

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        x = graph.input("x", self.shape)
        out, indices = top_k(graph, x, self.k, axis=self.axis, largest=self.largest)
        return {"out": out, "indices": indices}


class Sort(GraphOperator):
    """Sorts along an axis, or gives the positions that do. NaN is greatest; ties go in order."""

    example = "shape=64,4096"
    targets = kinds_with(Ability.PICKS)

    dtype: NumberType = "float32"  # type: ignore[assignment]
    kind: Literal["sort", "argsort"] = "sort"
    shape: Shape
    axis: Signed = -1
    descending: bool = False

    def define(self, graph: OperatorGraph) -> Tensor:
        x = graph.input("x", self.shape)
        length = x.shape[x.axis(self.axis)]
        values, indices = top_k(graph, x, length, axis=self.axis, largest=self.descending)
        return values if self.kind == "sort" else indices


class GemmTopK(GraphOperator):
    """Each query's k nearest rows of a library: their scores, best first, and their `indices`."""

    example = "queries=64 rows=20000 width=128 k=10"
    targets = kinds_with(Ability.PICKS)

    queries: Size
    rows: Size
    """Of `library`, which is constant by default."""
    width: Size
    k: Size
    metric: Literal["dot", "l2"] = "dot"
    """The greatest products, or the least squared distances."""

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        x = graph.input("x", (self.queries, self.width))
        library = graph.weight("library", (self.rows, self.width))
        out, indices = nearest_rows(graph, x, library, self.k, self.metric)
        return {"out": out, "indices": indices}


class NonMaxSuppression(GraphOperator):
    """For each image and class, the boxes that no better one overlaps, and their `count`."""

    example = "batch=1 classes=80 boxes=8400 most=100 score_threshold=0.25"
    targets = kinds_with(Ability.PICKS)

    batch: Size = 1
    classes: Size = 1
    boxes: Size
    most: Size
    """How many boxes a class may keep."""
    iou_threshold: Share = 0.5
    score_threshold: Finite | None = None
    """Only boxes with a greater score count."""
    centred: bool = False
    """Whether a box is its centre and its size, instead of two opposite corners."""

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        boxes = graph.input("boxes", (self.batch, self.boxes, 4))
        scores = graph.input("scores", (self.batch, self.classes, self.boxes))
        thresholds = self.iou_threshold, self.score_threshold
        kept = surviving_boxes(graph, boxes, scores, self.most, *thresholds, self.centred)
        return {"out": kept, "count": count_kept(graph, kept)}


class _OverRegions(GraphOperator):
    n: Size = 1
    c: Size
    h: Size
    w: Size
    regions: Size
    size: Shape
    """How many bins a region has, down and across."""
    spatial_scale: Finite = 1
    """Takes the regions' coordinates to pixels."""

    def images(self, graph: OperatorGraph) -> Tensor:
        return graph.input("x", (self.n, self.c, self.h, self.w))


class RoiAlign(_OverRegions):
    """Pools bilinear samples over regions, each given as x1, y1, x2, y2."""

    example = "c=256 h=50 w=68 regions=300 size=7 sampling_ratio=2 spatial_scale=0.0625"

    mode: Literal["avg", "max"] = "avg"
    sampling_ratio: Padding = 0
    """Samples along a bin's side. With 0, as many as the side has pixels."""
    aligned: bool = True
    """Whether a pixel's centre is at a half."""

    def define(self, graph: OperatorGraph) -> Tensor:
        height, width = per_axis("size", self.size, 2)
        return roi_align(
            graph,
            self.images(graph),
            graph.input("rois", (self.regions, 4), graph.dtype.wide),
            graph.input("batch_indices", (self.regions,), DType.INT64),
            coordinates="half_pixel" if self.aligned else "output_half_pixel",
            mode=self.mode,
            output_height=height,
            output_width=width,
            sampling_ratio=self.sampling_ratio,
            spatial_scale=self.spatial_scale,
        )


class RoiPool(_OverRegions):
    """The greatest pixel in each bin of regions, each given as image, x1, y1, x2, y2."""

    example = "c=256 h=50 w=68 regions=300 size=7 spatial_scale=0.0625"

    kind: Literal["max", "position_sensitive"] = "max"
    """`position_sensitive` gives each bin's mean instead, over channels that are the bin's own."""

    def define(self, graph: OperatorGraph) -> Tensor:
        x, rois = self.images(graph), graph.input("rois", (self.regions, 5), graph.dtype.wide)
        bins = per_axis("size", self.size, 2)
        if self.kind == "max":
            return max_roi_pool(graph, x, rois, pooled_shape=bins, spatial_scale=self.spatial_scale)
        each = fixed(bins[0] * bins[1])
        require(fixed(self.c) % each == 0, f"c: the {each} bins must divide c={self.c}")
        return position_sensitive_pool(graph, x, rois, bins, self.spatial_scale)


class PyramidRoi(OnStrides):
    """As `roi_align` or `roi_pool`, from the level of a feature pyramid that suits each region."""

    example = "c=256 h=800 w=1088 strides=4,8,16,32 regions=1000 size=7"
    leading = ("kind", "n", "c")

    kind: Literal["align", "pool"] = "align"
    n: Size = 1
    c: Size
    regions: Size
    size: Counts
    """How many bins a region has, down and across."""
    sampling_ratio: Padding = 2
    """For `align`: samples along a bin's side. With 0, as many as the side has pixels."""

    def define(self, graph: OperatorGraph) -> Tensor:
        require(self.strides == sorted(set(self.strides)), "strides: each must exceed the last")
        names = [numbered("x", n, len(self.strides)) for n in range(len(self.strides))]
        shapes = [(self.n, self.c, *cells) for cells in self.maps]
        levels = list(map(graph.input, names, shapes))
        rois = graph.input("rois", (self.regions, 4), graph.dtype.wide)
        images = graph.input("batch_indices", (self.regions,), DType.INT64)
        maps, bins = pyramid(graph, levels, self.strides, rois), per_axis("size", self.size, 2)
        if self.kind == "align":
            return sampled_regions(graph, maps, rois, images, bins, self.sampling_ratio)
        image = graph.map(lambda index: checked_position(graph, index, self.n), images)
        return greatest_in_regions(graph, maps, rois, image.__getitem__, bins)


class CtcGreedyDecode(GraphOperator):
    """Each step's best class, without repeats and blanks, and each sequence's `count` of them."""

    example = "steps=256 batch=16 classes=1024"
    targets = kinds_with(Ability.SCATTERS)

    steps: Size
    batch: Size = 1
    classes: Size
    blank: Signed = 0
    """A negative one counts from the end."""
    merge_repeated: bool = True
    lengths: bool = False
    """Whether each sequence's length is an input."""

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        x = graph.input("x", (self.steps, self.batch, self.classes))
        lengths = graph.input("lengths", (self.batch,), DType.INT32) if self.lengths else None
        out, count = greedy_labels(graph, x, lengths, self.blank, self.merge_repeated)
        return {"out": out, "count": count}


class _Scatter(GraphOperator):
    targets = kinds_with(Ability.SCATTERS)

    dtype: NumberType = "float32"  # type: ignore[assignment]
    shape: Shape
    updates: Size
    reduction: Literal["none", "add", "mul", "max", "min"] = "none"
    """How updates combine with `x`. With none, the last update of an element replaces it."""


class Scatter(_Scatter):
    """A copy of `x`, in which each update goes to its own position along an axis."""

    example = "shape=256,4096 updates=64 axis=1"

    axis: Signed = 0

    def define(self, graph: OperatorGraph) -> Tensor:
        x = graph.input("x", self.shape)
        given = with_item(x.shape, x.axis(self.axis), self.updates)
        indices, updates = graph.input("indices", given, DType.INT64), graph.input("updates", given)
        out = scatter_elements(graph, x, indices, updates, axis=self.axis, reduction=self.reduction)
        return graph.stored(out)


class ScatterNd(_Scatter):
    """A copy of `x`, in which each update goes to the slice that a row of `indices` names."""

    example = "shape=4096,256 updates=8192 reduction=add"

    depth: Size = 1
    """How many leading axes a row of `indices` covers."""

    def define(self, graph: OperatorGraph) -> Tensor:
        require(self.depth <= len(self.shape), f"depth: x has only {len(self.shape)} axes")
        x = graph.input("x", self.shape)
        indices = graph.input("indices", (self.updates, self.depth), DType.INT64)
        updates = graph.input("updates", (self.updates, *self.shape[self.depth :]))
        return graph.stored(scatter_nd(graph, x, indices, updates, reduction=self.reduction))


OPERATORS = {
    "top_k": TopK,
    "sort": Sort,
    "gemm_topk": GemmTopK,
    "nms": NonMaxSuppression,
    "roi_align": RoiAlign,
    "roi_pool": RoiPool,
    "pyramid_roi": PyramidRoi,
    "ctc_greedy_decode": CtcGreedyDecode,
    "scatter": Scatter,
    "scatter_nd": ScatterNd,
}
