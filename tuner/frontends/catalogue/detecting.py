"""The fields that the operators of detectors share."""

from tuner.frontends.catalogue.fields import Count, Counts, Share, Size
from tuner.frontends.catalogue.operator import GraphOperator
from tuner.ir.sizes import ceil_div
from tuner.nn.detections import LEFT_OUT, Detections, Suppression
from tuner.nn.terms import Tensor
from tuner.targets.kind import Ability
from tuner.targets.registry import kinds_with


class OnStrides(GraphOperator):
    h: Count
    """Of the image, as `w` is."""
    w: Count
    strides: Counts
    """Of each feature map, whose sides are the image's divided by this and rounded up."""

    @property
    def maps(self) -> list[tuple[int, int]]:
        return [(ceil_div(self.h, stride), ceil_div(self.w, stride)) for stride in self.strides]


class Suppressing(GraphOperator):
    targets = kinds_with(Ability.PICKS)
    rounds_results = False

    batch: Size = 1
    most: Size = 100
    """How many boxes an image may keep. `count` says how many it has; the rest are zeros."""
    iou_threshold: Share = 0.5
    """A box is dropped if it overlaps a better one of its class by more."""

    def suppression(self, score_threshold: float | None) -> Suppression:
        least = LEFT_OUT if score_threshold is None else score_threshold
        return Suppression(self.most, self.iou_threshold, least)

    @staticmethod
    def outputs(found: Detections) -> dict[str, Tensor]:
        return dict(zip(("boxes", "scores", "classes", "count"), found, strict=True))


def numbered(name: str, number: int, count: int) -> str:
    """For one of a few levels' inputs."""
    return name if count == 1 else f"{name}{number}"
