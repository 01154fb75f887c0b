"""Operators on boxes. A box is x1, y1, x2, y2, in pixels."""

from typing import Annotated, Literal

from pydantic import Field

from tuner.base.errors import InputError
from tuner.frontends.catalogue.detecting import OnStrides, Suppressing
from tuner.frontends.catalogue.fields import Counts, Finite, Positives, Size, Weights
from tuner.frontends.catalogue.operator import GraphOperator, OperatorGraph
from tuner.nn import anchors
from tuner.nn.boxes import box_iou, clip_boxes, decode_boxes, encode_boxes
from tuner.nn.checks import require
from tuner.nn.detections import combined_nms
from tuner.nn.terms import Tensor

_RATIOS: dict[str, list[float]] = {"grid": [0.5, 1, 2], "prior": [2], "density": [1]}
_PRIOR_SCALES = 0.15, 0.9
_MOST_IN_A_CELL = 1 << 16
_ByMap = Positives | Annotated[list[Positives], Field(min_length=1)]


class Anchors(OnStrides):
    """The anchors of each cell of each feature map: Faster R-CNN's, SSD's, or density priors."""

    example = "h=800 w=1088 strides=4,8,16,32,64 sizes=[[32],[64],[128],[256],[512]]"

    kind: Literal["grid", "prior", "density"] = "grid"
    sizes: _ByMap | None = None
    """In pixels: one list for all maps, or a list for each. Not for `prior`."""
    ratios: _ByMap | None = None
    """As `sizes`. By default 0.5,1,2 for `grid`, 2 for `prior`, and 1 for `density`."""
    scales: Positives | None = None
    """For `prior`: shares of the image, one more than the maps. By default 0.15 to 0.9, and 1."""
    densities: Counts | None = None
    """For `density`: how many boxes of each size stand along a cell's side."""
    spread: bool = False
    """Whether cells divide the image evenly, instead of lying a stride apart. Not for `grid`."""
    clip: bool = True
    """Limits the size of a `prior` to the image's, and the corners of a `density` box."""

    def define(self, graph: OperatorGraph) -> Tensor:
        needed = {"grid": ["sizes"], "prior": [], "density": ["sizes", "densities"]}[self.kind]
        for name in ("sizes", "scales", "densities"):
            if name in needed and getattr(self, name) is None:
                raise InputError(f"{name}: {self.kind} anchors need it")
            is_taken = name in needed or (name, self.kind) == ("scales", "prior")
            require(
                is_taken or getattr(self, name) is None, f"{name}: {self.kind} anchors have none"
            )
        maps = [self._tiling(number) for number in range(len(self.strides))]
        within = (self.h, self.w) if self.clip and self.kind == "density" else None
        return anchors.tiled_anchors(graph, maps, graph.dtype.wide, within)

    def _tiling(self, number: int) -> anchors.Tiling:
        image, cells, stride = (self.h, self.w), self.maps[number], self.strides[number]
        sizes = self._of_map("sizes", number)
        ratios = self._of_map("ratios", number) or _RATIOS[self.kind]
        if self.kind == "grid":
            whole = self.h // cells[0], self.w // cells[1]
            return anchors.Tiling(cells, whole, anchors.grid_anchors(sizes, ratios))
        steps = (self.h / cells[0], self.w / cells[1]) if self.spread else (stride, stride)
        if self.kind == "prior":
            own, following = self._scales[number : number + 2]
            first = anchors.prior_boxes(image, steps, (own, following), ratios, self.clip)
            return anchors.Tiling(cells, steps, first)
        densities = self.densities or []
        require(len(densities) == len(sizes), f"densities: give one for each of {len(sizes)} sizes")
        fits = sum(n * n for n in densities) * len(ratios) <= _MOST_IN_A_CELL
        require(fits, f"densities: a cell is limited to {_MOST_IN_A_CELL:,} anchors")
        return anchors.Tiling(cells, steps, anchors.density_boxes(steps, sizes, densities, ratios))

    def _of_map(self, field: str, number: int) -> list[float]:
        given, count = getattr(self, field) or [], len(self.strides)
        if given and isinstance(given[0], list):
            require(len(given) == count, f"{field}: give one list, or {count}, not {len(given)}")
            return list(given[number])
        return list(given)

    @property
    def _scales(self) -> list[float]:
        (least, greatest), count = _PRIOR_SCALES, len(self.strides)
        if self.scales:
            require(len(self.scales) == count + 1, f"scales: give {count + 1} for {count} maps")
            return self.scales
        if count == 1:
            return [least, greatest]
        return [*(least + (greatest - least) * n / (count - 1) for n in range(count)), 1]


class BoxCoder(GraphOperator):
    """Makes boxes from anchors and deltas, or gives the deltas that lead from anchors to boxes."""

    example = "boxes=200000"

    kind: Literal["decode", "encode"] = "decode"
    batch: Size = 1
    boxes: Size
    weights: Weights = Field([1, 1, 1, 1])
    """They divide the deltas of x, y, width and height."""

    def define(self, graph: OperatorGraph) -> Tensor:
        is_decoding = self.kind == "decode"
        x = graph.input("deltas" if is_decoding else "boxes", (self.batch, self.boxes, 4))
        given = graph.input("anchors", (self.boxes, 4))
        return (decode_boxes if is_decoding else encode_boxes)(graph, x, given, self.weights)


class ClipBoxes(GraphOperator):
    """Limits boxes to an image."""

    example = "boxes=200000 h=800 w=1088"

    batch: Size = 1
    boxes: Size
    h: Size
    w: Size

    def define(self, graph: OperatorGraph) -> Tensor:
        return clip_boxes(graph, graph.input("boxes", (self.batch, self.boxes, 4)), self.h, self.w)


class BoxIou(GraphOperator):
    """The intersection over the union, for each box and each of the others."""

    example = "boxes=100 others=20000"

    boxes: Size
    others: Size

    def define(self, graph: OperatorGraph) -> Tensor:
        boxes = graph.input("boxes", (self.boxes, 4))
        return box_iou(graph, boxes, graph.input("others", (self.others, 4)))


class CombinedNms(Suppressing):
    """Suppresses overlapping boxes within each class, and keeps the best over all classes."""

    example = "boxes=8400 classes=80 score_threshold=0.25"

    boxes: Size
    classes: Size
    per_class: Size | None = None
    """How many boxes a class may keep. By default, `most`."""
    shared: bool = True
    """Whether all classes have the same boxes."""
    score_threshold: Finite | None = None
    """Only a greater score counts."""

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        sets = 1 if self.shared else self.classes
        boxes = graph.input("all_boxes", (self.batch, self.boxes, sets, 4))
        scores = graph.input("all_scores", (self.batch, self.boxes, self.classes))
        how = self.suppression(self.score_threshold)
        return self.outputs(combined_nms(graph, boxes, scores, self.per_class or self.most, how))


OPERATORS = {
    "anchors": Anchors,
    "box_coder": BoxCoder,
    "clip_boxes": ClipBoxes,
    "box_iou": BoxIou,
    "combined_nms": CombinedNms,
}
