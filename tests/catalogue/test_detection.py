import numpy as np
import pytest

import tuner
from tests.support.catalogue import check_operators, with_nan
from tests.support.vision import by_pytorch, by_torchvision, random_boxes


def with_ties(array):
    return np.round(array * 4) / 4


def sharp(logits):
    return logits * 4


def spoilt(logits):
    return with_nan(sharp(logits))


def by_level(count, **changes):
    return {f"{name}{n}": change for name, change in changes.items() for n in range(count)}


def test_anchors_match_torchvision_and_paddle():
    check_operators(
        by_torchvision("anchors h=37 w=50 strides=8,32 sizes=[[9,20],[33]]"),
        by_torchvision("anchors kind=prior h=30 w=41 strides=8,16,64 ratios=[[2],[2,3],[2]]"),
        by_torchvision("anchors kind=prior h=30 w=41 strides=16 spread=true clip=false"),
        by_pytorch(
            "anchors kind=density h=33 w=50 strides=16,7 sizes=9,20 densities=3,1 ratios=1,2"
        ),
    )


def test_formulas_on_boxes_match_torchvision():
    def huge(deltas):
        deltas[0, 0] = 99
        return with_nan(deltas)

    def some_empty(array):
        boxes = with_nan(random_boxes(array))
        boxes[0] = boxes[1] = 7
        return boxes

    check_operators(
        by_torchvision(
            "box_coder batch=2 boxes=19 weights=9,8,2,3", deltas=huge, anchors=random_boxes
        ),
        by_torchvision("box_coder kind=encode boxes=37", boxes=random_boxes, anchors=random_boxes),
        by_torchvision("clip_boxes batch=3 boxes=7 h=20 w=31", boxes=lambda x: with_nan(x * 40)),
        by_torchvision("box_iou boxes=5 others=35", boxes=some_empty, others=some_empty),
    )


def test_combined_suppression_keeps_ties_in_order_and_drops_nan():
    def case(fields, found, scores=lambda x: with_nan(with_ties(x))):
        words = f"combined_nms {fields}"
        return by_torchvision(words, found, all_boxes=random_boxes, all_scores=scores)

    check_operators(
        case("batch=2 boxes=77 classes=3 most=9", [9, 9]),
        case("boxes=45 classes=5 shared=false per_class=3 most=20 score_threshold=0", [15]),
        case("boxes=290 classes=2 iou_threshold=0.1 most=60", None),
        case("boxes=9 classes=2 most=4 per_class=2 score_threshold=1", [0]),
    )


def test_yolo_heads_match_pytorch_with_torchvisions_suppression():
    def spoilt(x):
        """A NaN in a box would keep torchvision from suppressing any."""
        x[0, 4, 0, 0] = x[0, 5, -1, -1] = np.nan
        return sharp(x)

    def with_tied_classes(x):
        x[:, 5:] = with_ties(x[:, 5:])
        return spoilt(x)

    tied = by_level(2, x=with_tied_classes)
    check_operators(
        by_torchvision("yolo_head kind=v2 h=70 w=100 classes=3 batch=2 most=7", [7, 7], x=spoilt),
        by_torchvision("yolo_head kind=v3 h=33 w=40 classes=1", **by_level(3, x=spoilt)),
        by_torchvision(
            "yolo_head kind=v5 h=24 w=41 classes=19 strides=8,16 anchors=9,7,20,31", **tied
        ),
        by_torchvision("yolo_head kind=v5 h=9 w=9 classes=2 strides=4 score_threshold=0.9", [0]),
    )


def test_anchor_heads_and_proposals_match_torchvision():
    one = {"logits": spoilt, "anchors": random_boxes}
    two = by_level(2, logits=spoilt, anchors=random_boxes)
    finite = by_level(2, logits=sharp, anchors=random_boxes)
    ssd, retina = (f"anchor_head kind={kind} h=50 w=61" for kind in ("ssd", "retinanet"))
    check_operators(
        by_torchvision(f"{ssd} batch=2 anchors=151 classes=4 candidates=5 most=17", **one),
        by_torchvision(f"{ssd} anchors=33 classes=2 most=3", [3], **one),
        by_torchvision(f"{retina} batch=2 anchors=67,5 classes=3 candidates=30 most=50", **two),
        by_torchvision(f"{retina} anchors=9 classes=1 score_threshold=1 most=2", [0], **one),
        by_torchvision(
            "proposals h=50 w=61 batch=2 anchors=301,9 candidates=140 most=21", **finite
        ),
        by_torchvision(
            "proposals h=50 w=61 anchors=41 most=45 smallest=9 score_threshold=0.2", **one
        ),
    )


def test_region_heads_match_torchvision():
    def case(kind, fields, found=None, logits=lambda x: with_nan(with_ties(x) * 3)):
        words = f"region_head kind={kind} h=40 w=51 {fields}"
        return by_torchvision(words, found, logits=logits, rois=random_boxes)

    check_operators(
        case("faster_rcnn", "batch=2 regions=23 classes=5 most=11", [11, 11], spoilt),
        case("faster_rcnn", "regions=37 classes=2 most=40"),
        case("mask_rcnn", "batch=2 regions=35 classes=4 most=33 score_threshold=0.5", None, spoilt),
        case("mask_rcnn", "regions=3 classes=3 most=2", [0], np.zeros_like),
    )


_REGIONS = np.float32(
    [
        *([1.2, 2, 17, 20.5], [-9, -4, 6, 3], [5, 5, 5, 5], [0, 0, 112, 112]),
        *([20, 10, 131.9, 122], [-50, -70, 300, 250], [160, 160, 380, 370]),
    ]
)
_IMAGES = [0, 0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("kind", ["align", "pool"])
def test_each_region_comes_from_its_level_of_a_pyramid(kind):
    pyramid = f"pyramid_roi kind={kind} n=2 h=131 w=150 regions=7 size=3,2"
    given = {"rois": _REGIONS, "batch_indices": _IMAGES}
    first = with_nan if kind == "align" else with_ties  # torchvision's maximum passes over a NaN.
    check_operators(
        by_torchvision(f"{pyramid} c=19 strides=4,8,16", **given),
        by_torchvision(f"{pyramid} c=2 strides=8,16 sampling_ratio=0", **given, x0=first),
    )


def test_other_regions_and_deformed_windows_match_torchvision():
    pool = "roi_pool kind=position_sensitive n=2 h=11 w=9 regions=7 spatial_scale=0.125"
    deform, far = "deform_conv2d n=2 h=7 w=9", {"offset": lambda x: x * x * x * 9}
    crops = {"boxes": [[1, 2, 8.5, 9], [0, 0, 13, 11], [4, 4, 5, 5]], "batch_indices": [1, 0, 1]}
    check_operators(
        by_torchvision(f"{pool} c=114 size=2,3", rois=np.c_[_IMAGES, _REGIONS]),
        by_torchvision(f"{deform} c=19 k=5 kernel=3 pad=1 bias=true", **far),
        by_torchvision(
            f"{deform} c=6 k=4 kernel=2,3 stride=2 dilation=1,2 groups=2 offset_groups=3 mask=true",
            offset=with_ties,
        ),
        by_pytorch(
            "crop_and_resize kind=pixels n=2 c=5 h=11 w=13 boxes=3 size=4,7 "
            "layout=nchw dtype=float32",
            **crops,
        ),
    )


def test_a_head_takes_any_number_of_regions_even_none():
    fields = {"kind": "faster_rcnn", "h": 9, "w": 9, "regions": "n", "classes": 2, "most": 3}
    module = tuner.compile({"op": "region_head", **fields})
    for count in (0, 2):
        rois = np.float32([[[0, 0, 3, 3], [4, 4, 12, 8]]])[:, :count]
        logits, deltas = (np.zeros((1, count, 2, *rest), np.float32) for rest in ((), (4,)))
        found = module.run({"logits": logits, "deltas": deltas, "rois": rois})
        assert found["classes"].tolist() == [[1] * count + [-1] * (3 - count)]
        np.testing.assert_allclose(found["boxes"][:, :count], np.minimum(rois, 9))
