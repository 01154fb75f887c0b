"""The detectors' operators as their users write them with torchvision and PyTorch.

A form takes an operator's fields, and gives a function of its inputs, as tensors and in order.
`vision.py` times them, and the tests compare with them.
"""

import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

Form = Callable[..., Any]
_COCO = {
    "v2": [
        0.57273,
        0.677385,
        1.87446,
        2.06253,
        3.33843,
        5.47434,
        7.88282,
        3.52778,
        9.77052,
        9.16828,
    ],
    "v3": [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326],
}


def _vision() -> Any:
    """Only these forms need it, and it does not import beside every build of PyTorch."""
    import torchvision

    return torchvision


def _coder(weights: Any) -> Any:
    return _vision().models.detection._utils.BoxCoder(tuple(weights))


def _maps(h: int, w: int, strides: list[int]) -> list[tuple[int, int]]:
    return [(math.ceil(h / stride), math.ceil(w / stride)) for stride in strides]


def _by_map(given: list, strides: list[int]) -> list:
    return given if isinstance(given[0], list) else [given] * len(strides)


def anchors(h, w, strides, kind="grid", sizes=None, ratios=None, **fields) -> Form:
    if kind == "density":
        return _density_priors(h, w, strides, sizes, ratios or [1], **fields)
    makers = _vision().models.detection.anchor_utils
    if kind == "grid":
        maker = makers.AnchorGenerator(
            _by_map(sizes, strides), _by_map(ratios or [0.5, 1, 2], strides)
        )
    else:
        steps = None if fields.pop("spread", False) else strides
        maker = makers.DefaultBoxGenerator(_by_map(ratios or [2], strides), steps=steps, **fields)
    images = SimpleNamespace(tensors=torch.empty(1, 0, h, w), image_sizes=[(h, w)])
    maps = [torch.empty(1, 0, *cells) for cells in _maps(h, w, strides)]
    return lambda: maker(images, maps)[0]


def _density_priors(h, w, strides, sizes, ratios, densities, clip=True) -> Form:
    """By PaddlePaddle's description of `density_prior_box`, in pixels."""

    def of_map(stride: int, cells: tuple[int, int]) -> torch.Tensor:
        centres = torch.cartesian_prod(*((torch.arange(n) + 0.5) * stride for n in cells)).flip(1)
        boxes = []
        for size, density in zip(sizes, densities, strict=True):
            along = (torch.arange(density) + 0.5) * (stride // density) - stride / 2
            places = centres[:, None] + torch.cartesian_prod(along, along).flip(1)
            for ratio in ratios:
                half = torch.tensor([ratio**0.5, ratio**-0.5]) * size / 2
                boxes.append(torch.cat([places - half, places + half], 2))
        return torch.cat(boxes, 1).reshape(-1, 4)

    def run() -> torch.Tensor:
        boxes = torch.cat([*map(of_map, strides, _maps(h, w, strides))])
        return boxes.clamp(torch.zeros(4), torch.tensor([w, h, w, h])) if clip else boxes

    return run


def box_coder(kind="decode", weights=(1, 1, 1, 1), **_) -> Form:
    coder = _coder(weights)
    each = coder.decode_single if kind == "decode" else coder.encode_single
    return lambda x, anchors: _stacked([each(own, anchors) for own in x])


def _stacked(tensors: list[torch.Tensor]) -> torch.Tensor:
    return tensors[0][None] if len(tensors) == 1 else torch.stack(tensors)


def clip_boxes(h, w, **_) -> Form:
    return lambda boxes: _vision().ops.clip_boxes_to_image(boxes, (h, w))


def box_iou(**_) -> Form:
    return _vision().ops.box_iou


def _suppressed(boxes, scores, classes, fields: Mapping[str, Any], per_class=None) -> tuple:
    kept = _vision().ops.batched_nms(boxes, scores, classes, fields.get("iou_threshold", 0.5))
    if per_class:
        ranks = functional.one_hot(classes[kept], fields["classes"]).cumsum(0)
        kept = kept[ranks[torch.arange(len(kept)), classes[kept]] <= per_class]
    kept = kept[: fields.get("most", 100)]
    return boxes[kept], scores[kept], classes[kept]


def combined_nms(score_threshold=-math.inf, per_class=None, **fields) -> Form:
    def of_image(boxes, scores):
        classes, rows = torch.where(score_threshold < scores.T)
        own = boxes[rows, classes if boxes.shape[1] > 1 else 0]
        return _suppressed(own, scores[rows, classes], classes, fields, per_class)

    return lambda boxes, scores: [*map(of_image, boxes, scores)]


def yolo_head(kind, score_threshold=0.25, strides=None, anchors=None, **fields) -> Form:
    strides = strides or ([32] if kind == "v2" else [8, 16, 32])
    sizes = torch.tensor(anchors or _COCO.get(kind, _COCO["v3"])).view(len(strides), -1, 1, 1, 2)

    def of_level(x, stride, sizes):
        """As YOLOv5 does, it looks at the classes only where the objectness is high enough."""
        x = x.unflatten(0, (len(sizes), -1))
        anchor, row, column = torch.where(x[:, 4].sigmoid() > score_threshold)
        x, sizes = x[anchor, :, row, column], sizes[anchor, 0, 0]
        place, cell = x[:, :2].sigmoid(), torch.stack([column, row], 1)
        if kind == "v5":
            centre, size = (place * 2 - 0.5 + cell) * stride, (x[:, 2:4].sigmoid() * 2) ** 2 * sizes
        else:
            centre, size = (place + cell) * stride, x[:, 2:4].exp() * sizes
            size = size * stride if kind == "v2" else size
        share, classes = (x[:, 5:].softmax(1) if kind == "v2" else x[:, 5:].sigmoid()).max(1)
        scores = x[:, 4].sigmoid() * share
        high = scores > score_threshold
        return (
            torch.cat([centre - size / 2, centre + size / 2], 1)[high],
            scores[high],
            classes[high],
        )

    def of_image(*maps):
        levels = zip(*map(of_level, maps, strides, sizes), strict=True)
        return _suppressed(*map(torch.cat, levels), fields)

    return lambda *maps: [*map(of_image, *maps)]


def _settings(fields: Mapping[str, Any], weights: tuple, **others: Any) -> SimpleNamespace:
    """What torchvision's `postprocess_detections` reads from its model."""
    return SimpleNamespace(
        box_coder=_coder(fields.get("weights", weights)),
        score_thresh=fields.get("score_threshold", 0.05),
        nms_thresh=fields.get("iou_threshold", 0.5),
        detections_per_img=fields.get("most", 100),
        **others,
    )


def anchor_head(kind, h, w, batch=1, candidates=None, **fields) -> Form:
    models, sizes = _vision().models.detection, [(h, w)] * batch

    def ssd(logits, deltas, anchors):
        model = _settings(fields, (10, 10, 5, 5), topk_candidates=candidates or 400)
        given = {"cls_logits": logits, "bbox_regression": deltas}
        return models.ssd.SSD.postprocess_detections(model, given, [anchors] * batch, sizes)

    def retinanet(*inputs):
        model = _settings(fields, (1, 1, 1, 1), topk_candidates=candidates or 1000)
        given = {"cls_logits": inputs[::3], "bbox_regression": inputs[1::3]}
        return models.RetinaNet.postprocess_detections(model, given, [inputs[2::3]] * batch, sizes)

    head = ssd if kind == "ssd" else retinanet
    return lambda *inputs: [(own["boxes"], own["scores"], own["labels"]) for own in head(*inputs)]


def region_head(kind, h, w, batch=1, **fields) -> Form:
    model = _settings(fields, (10, 10, 5, 5))

    def faster(logits, deltas, rois):
        head = _vision().models.detection.roi_heads.RoIHeads.postprocess_detections
        given = logits.flatten(0, 1), deltas.flatten(0, 1).flatten(1), list(rois)
        return list(zip(*head(model, *given, [(h, w)] * batch), strict=True))

    def refined(logits, deltas, rois):
        scores, classes = logits.softmax(1).max(1)
        boxes = model.box_coder.decode_single(deltas[torch.arange(len(rois)), classes], rois)
        boxes = _vision().ops.clip_boxes_to_image(boxes, (h, w))
        counts = (classes > 0) & (scores > model.score_thresh)
        return _suppressed(boxes[counts], scores[counts], classes[counts], fields)

    return faster if kind == "faster_rcnn" else lambda *inputs: [*map(refined, *inputs)]


def proposals(h, w, batch=1, candidates=1000, most=1000, **fields) -> Form:
    limits = {"testing": candidates}, {"testing": most}
    thresholds = fields.get("iou_threshold", 0.7), fields.get("score_threshold", 0)
    network = _vision().models.detection.rpn.RegionProposalNetwork
    network = network(None, None, 0.7, 0.3, 256, 0.5, *limits, *thresholds).eval()
    network.min_size = fields.get("smallest", network.min_size)

    def run(*inputs):
        logits, deltas, anchors = inputs[::3], inputs[1::3], torch.cat(inputs[2::3])
        boxes = network.box_coder.decode(torch.cat(deltas, 1).flatten(0, 1), [anchors] * batch)
        given = boxes.view(batch, -1, 4), torch.cat(logits, 1), [(h, w)] * batch
        counts = [own.shape[1] for own in logits]
        return list(zip(*network.filter_proposals(*given, counts), strict=True))

    return run


def roi_pool(size, spatial_scale=1, **_) -> Form:
    return lambda x, rois: _vision().ops.ps_roi_pool(x, rois, size, spatial_scale)


def pyramid_roi(h, w, strides, size, kind="align", sampling_ratio=2, n=1, **_) -> Form:
    """The regions must come in the order of their images."""
    ops, names = _vision().ops, [*map(str, strides)]
    pooler = ops.MultiScaleRoIAlign(names, size, sampling_ratio)
    pooler.scales = [1 / stride for stride in strides]
    pooler.map_levels = ops.poolers.LevelMapper(*(int(math.log2(strides[at])) for at in (0, -1)))

    def run(*inputs):
        *maps, rois, images = inputs
        if kind == "align":
            boxes = [rois[images == image] for image in range(n)]
            return pooler(dict(zip(names, maps, strict=True)), boxes, [(h, w)] * n)
        levels, rows = pooler.map_levels([rois]), torch.cat([images[:, None], rois], 1)
        out = rois.new_empty(len(rois), maps[0].shape[1], *pooler.output_size)
        for level, (x, scale) in enumerate(zip(maps, pooler.scales, strict=True)):
            out[levels == level] = ops.roi_pool(x, rows[levels == level], size, scale)
        return out

    return run


def deform_conv2d(stride=1, pad=0, dilation=1, mask=False, **_) -> Form:
    def run(x, weight, offset, *rest):
        factors, bias = rest[0] if mask else None, rest[mask] if rest[mask:] else None
        return _vision().ops.deform_conv2d(x, offset, weight, bias, stride, pad, dilation, factors)

    return run


def crop_and_resize(size, **_) -> Form:
    def run(x, boxes, images):
        rows = zip(images.tolist(), boxes.floor().int().tolist(), strict=True)
        parts = (x[image, None, :, y1:y2, x1:x2] for image, (x1, y1, x2, y2) in rows)
        return torch.cat([functional.interpolate(own, size, mode="bilinear") for own in parts])

    return run


def rrdb(slope=0.2, scale=0.2, **_) -> Form:
    def run(x, *parameters):
        layers, result = iter(zip(parameters[::2], parameters[1::2], strict=True)), x
        for _ in range(3):
            seen = [result]
            for _ in range(4):
                made = torch.conv2d(torch.cat(seen, 1), *next(layers), 1, 1)
                seen.append(functional.leaky_relu_(made, slope))
            result = result.add(torch.conv2d(torch.cat(seen, 1), *next(layers), 1, 1), alpha=scale)
        return x.add(result, alpha=scale)

    return run


def super_resolution(kind, scale=1, factor=2, **_) -> Form:
    def run(x, *parameters):
        inner = torch.conv2d(x, *parameters[:2], 1, 1)
        inner = inner.relu_() if kind == "basic" else functional.pixel_shuffle(inner, factor)
        out = torch.conv2d(inner, *parameters[2:], 1, 1)
        return x.add(out, alpha=scale) if kind == "basic" else out

    return run


def squad_head(**_) -> Form:
    def run(x, weight, bias):
        start, end = functional.linear(x, weight, bias).unbind(-1)
        return {"start": start.contiguous(), "end": end.contiguous()}

    return run


def continuation_indicator(steps, batch=1, **_) -> Form:
    return lambda: torch.ones(steps, batch).index_fill_(0, torch.tensor(0), 0)


def sort(kind="sort", axis=-1, descending=False, **_) -> Form:
    return lambda x: x.sort(dim=axis, descending=descending, stable=True)[kind == "argsort"]


def form_of(spec: Mapping[str, Any]) -> Form:
    fields = {name: own for name, own in spec.items() if name != "op"}
    if isinstance(fields.get("strides"), int):
        fields["strides"] = [fields["strides"]]
    return globals()[spec["op"]](**fields)


def as_outputs(spec: Mapping[str, Any], result: Any) -> dict[str, np.ndarray]:
    """By our names, with each image's detections padded as ours are."""
    if not isinstance(result, list):
        named = result if isinstance(result, dict) else {"out": result}
        return {name: np.asarray(own) for name, own in named.items()}
    most, outputs = spec.get("most", 1000 if spec["op"] == "proposals" else 100), {}
    for name, parts in zip(("boxes", "scores", "classes"), zip(*result, strict=True), strict=False):
        shape = len(result), most, *parts[0].shape[1:]
        outputs[name] = np.full(shape, -(name == "classes"), parts[0].numpy().dtype)
        for padded, own in zip(outputs[name], parts, strict=True):
            padded[: len(own)] = own.numpy()
    return outputs | {"count": np.array([len(own[0]) for own in result])}
