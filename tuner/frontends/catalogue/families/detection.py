"""Detectors' heads. Raw predictions go in; boxes, scores and classes come out, best first."""

from typing import Literal

from pydantic import Field

from tuner.frontends.catalogue.detecting import OnStrides, Suppressing, numbered
from tuner.frontends.catalogue.fields import Counts, Finite, Positives, Shape, Share, Size, Weights
from tuner.frontends.catalogue.operator import OperatorGraph
from tuner.ir.sizes import Size as AnySize
from tuner.nn import heads
from tuner.nn.checks import require
from tuner.nn.movement import reshaped
from tuner.nn.terms import Tensor

_V2_ANCHORS = (
    *(0.57273, 0.677385, 1.87446, 2.06253, 3.33843),
    *(5.47434, 7.88282, 3.52778, 9.77052, 9.16828),
)
_V3_ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
_PLAIN, _WEIGHTED = (1, 1, 1, 1), (10, 10, 5, 5)


class YoloHead(Suppressing, OnStrides):
    """YOLO's detections, from each map's last convolution. A box counts for its best class."""

    example = "kind=v5 h=640 w=640 classes=80"

    kind: Literal["v2", "v3", "v5"]
    classes: Size
    strides: Counts = Field([])
    """Of each feature map. By default 32 for `v2`, and else 8,16,32."""
    anchors: Positives | None = None
    """Widths and heights in turn, map by map: in cells for `v2`, else pixels. By default COCO's."""
    score_threshold: Share = 0.25
    """For a box's objectness times its class's share. Only a greater score counts."""

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        is_second = self.kind == "v2"
        strides = self.strides or ([32] if is_second else [8, 16, 32])
        sizes, count = self.anchors or (_V2_ANCHORS if is_second else _V3_ANCHORS), len(strides)
        each, rest = divmod(len(sizes), 2 * count)
        require(not rest, f"anchors: give as many widths and heights for each of {count} maps")
        levels = []
        for number, cells in enumerate(self.model_copy(update={"strides": strides}).maps):
            channels = each * (self.classes + 5)
            x = graph.input(numbered("x", number, count), (self.batch, channels, *cells))
            split = reshaped(graph, x, (self.batch, each, self.classes + 5, *cells))
            unit, own = strides[number] if is_second else 1, sizes[2 * each * number :][: 2 * each]
            levels.append(heads.YoloLevel(split, strides[number], [side * unit for side in own]))
        how = self.suppression(self.score_threshold)
        return self.outputs(heads.yolo(graph, levels, int(self.kind[1]), how))


class _Decoding(Suppressing):
    h: Size
    """Of the image, as `w` is. Boxes are clipped to it."""
    w: Size

    def levels(
        self, graph: OperatorGraph, counts: list[int], *classes: AnySize
    ) -> list[heads.Level]:
        def level(number: int, count: int) -> heads.Level:
            names = [numbered(own, number, len(counts)) for own in ("logits", "deltas", "anchors")]
            logits = graph.input(names[0], (self.batch, count, *classes))
            return heads.Level(
                logits if classes else reshaped(graph, logits, (self.batch, count, 1)),
                graph.input(names[1], (self.batch, count, 4)),
                graph.input(names[2], (count, 4), graph.dtype.wide),
            )

        return [level(number, count) for number, count in enumerate(counts)]


class AnchorHead(_Decoding):
    """SSD's or RetinaNet's detections, from each anchor's logits and deltas."""

    example = "kind=ssd h=300 w=300 anchors=8732 classes=91"

    kind: Literal["ssd", "retinanet"]
    anchors: Shape
    """How many each level has. SSD takes all of them as one."""
    classes: Size
    """For SSD the first is the background."""
    candidates: Size | None = None
    """How many go on to be suppressed: by default 400 a class, or for RetinaNet 1000 a level."""
    score_threshold: Share = 0.05
    """Only a greater score counts."""
    weights: Weights | None = None
    """They divide the deltas. By default 10,10,5,5 for SSD, and ones for RetinaNet."""

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        is_ssd, how = self.kind == "ssd", self.suppression(self.score_threshold)
        decoding = heads.Decoding((self.h, self.w), self.weights or (_PLAIN, _WEIGHTED)[is_ssd])
        levels = self.levels(graph, self.anchors, self.classes)
        if not is_ssd:
            found = heads.retinanet(graph, levels, decoding, self.candidates or 1000, how)
            return self.outputs(found)
        require(len(levels) == 1, "anchors: SSD takes one number, for all its maps together")
        graph.at_least(self.classes, 2, "classes: SSD needs one besides the background")
        return self.outputs(heads.ssd(graph, levels[0], decoding, self.candidates or 400, how))


class RegionHead(_Decoding):
    """Faster R-CNN's detections, or Mask R-CNN's, where a region counts only for its best class."""

    example = "kind=faster_rcnn h=800 w=1088 regions=1000 classes=91"

    kind: Literal["faster_rcnn", "mask_rcnn"]
    regions: Size
    classes: Size
    """The first is the background."""
    score_threshold: Share = 0.05
    """Only a greater score counts."""
    weights: Weights = Field(list(_WEIGHTED))
    """They divide the deltas."""

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        graph.at_least(self.classes, 2, "classes: it needs one besides the background")
        logits = graph.input("logits", (self.batch, self.regions, self.classes))
        deltas = graph.input("deltas", (*logits.shape, 4))
        rois = graph.input("rois", (self.batch, self.regions, 4), graph.dtype.wide)
        flat = reshaped(graph, deltas, (self.batch, self.regions * self.classes, 4))
        head = heads.faster_rcnn if self.kind == "faster_rcnn" else heads.mask_rcnn
        decoding = heads.Decoding((self.h, self.w), self.weights)
        how = self.suppression(self.score_threshold)
        return self.outputs(head(graph, heads.Level(logits, flat, rois), decoding, how))


class Proposals(_Decoding):
    """A region proposal network's boxes and scores, from one level or a pyramid."""

    example = "h=800 w=1088 anchors=163200,40800,10200,2550,663"

    anchors: Shape
    """How many each level has."""
    candidates: Size = 1000
    """How many of a level's go on to be suppressed."""
    most: Size = 1000
    """How many boxes an image may keep. `count` says how many it has; the rest are zeros."""
    iou_threshold: Share = 0.7
    """A box is dropped if it overlaps a better one of its level by more."""
    score_threshold: Share = 0
    """Only a greater score counts."""
    smallest: Finite = 1e-3
    """The least width and height of a box."""
    weights: Weights = Field(list(_PLAIN))
    """They divide the deltas."""

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        decoding = heads.Decoding((self.h, self.w), self.weights)
        levels, how = self.levels(graph, self.anchors), self.suppression(self.score_threshold)
        found = heads.proposals(graph, levels, decoding, self.candidates, self.smallest, how)
        return {name: own for name, own in self.outputs(found).items() if name != "classes"}


OPERATORS = {
    "yolo_head": YoloHead,
    "anchor_head": AnchorHead,
    "region_head": RegionHead,
    "proposals": Proposals,
}
