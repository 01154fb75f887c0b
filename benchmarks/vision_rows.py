"""The workloads of `vision.py`, each with inputs like a trained detector's, and its peers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from peers import Arrays, Call, Spec

from tuner.cli.arguments import parse_workload
from tuner.frontends.catalogue.workload import operator_tasks

Peer = Callable[[Spec, Arrays, int], Call]
_IMAGE = "h=800 w=1088"
_PYRAMID = 163200, 40800, 10200, 2550, 663
_SPARSE = "m=128 k=768 n=3072"


def by_form(spec: Spec, arrays: Arrays, threads: int) -> Call:
    import torch
    from vision_forms import form_of

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    form, tensors = form_of(spec), [torch.from_numpy(own).clone() for own in arrays.values()]
    return lambda: form(*tensors)


def _by_opencv(spec: Spec, arrays: Arrays, threads: int) -> Call:
    import cv2

    def letterbox() -> Any:
        scale = spec["size"] / max(x.shape[:2])
        spare = spec["size"] - round(len(x) * scale)
        scaled = cv2.resize(x, (spec["size"], spec["size"] - spare))
        return cv2.copyMakeBorder(scaled, spare // 2, spare - spare // 2, 0, 0, 0)[None]

    def frame() -> Any:
        (height, width), rows = spec["size"], spec["h"]
        out = np.empty((1, height * 3 // 2, width), np.uint8)
        cv2.resize(x[:rows], (width, height), out[0, :height])
        pairs, into = (
            x[rows:].reshape(rows // 2, -1, 2),
            out[0, height:].reshape(height // 2, -1, 2),
        )
        cv2.resize(pairs, (width // 2, height // 2), into)
        return out

    cv2.setNumThreads(threads)
    [x] = arrays["x"]
    return letterbox if spec["op"] == "letterbox" else frame


def _matrix(spec: Spec, arrays: Arrays) -> Any:
    from scipy import sparse

    kind = sparse.bsr_array if "block" in spec else sparse.csr_array
    parts = arrays["data"], arrays["indices"], arrays["indptr"]
    return kind(parts, shape=(spec["n"], spec["k"]))


def _by_scipy(spec: Spec, arrays: Arrays, _: int) -> Call:
    matrix = _matrix(spec, arrays)
    return lambda: (matrix @ arrays["x"].T).T


def _by_sparse_pytorch(spec: Spec, arrays: Arrays, threads: int) -> Call:
    import torch

    torch.set_num_threads(threads)
    matrix, x = torch.from_numpy(_matrix(spec, arrays).toarray()).to_sparse_csr(), arrays["x"]
    return lambda: (matrix @ torch.from_numpy(x).T).T


def as_dense(spec: Spec, arrays: Arrays) -> tuple[Spec, Arrays]:
    """The same product, with its zeros stored."""
    dense = {"op": "dense"} | {name: spec[name] for name in "mkn"}
    return dense, {"x": arrays["x"], "weight": _matrix(spec, arrays).toarray()}


def _on_low_bits(spec: Spec, arrays: Arrays, threads: int) -> Call:
    """With 2 bits of `x`, and weights of -1 or 1. Floats hold these sums exactly."""
    import torch

    torch.set_num_threads(threads)
    x, weight = (
        torch.from_numpy(arrays["x"]),
        torch.from_numpy(arrays["weight"] & 1).float() * 2 - 1,
    )
    if spec["op"] == "bitserial_conv2d":
        return lambda: torch.conv2d((x & 3).float(), weight, None, 1, spec["pad"]).int()
    levels = weight.T.to(torch.int8)
    return lambda: torch._int_mm((x & 3).view(torch.int8), levels)


_TORCHVISION, _PYTORCH = {"torchvision": by_form}, {"PyTorch": by_form}
_SPARSE_PEERS = {"SciPy": _by_scipy, "PyTorch": _by_sparse_pytorch}


@dataclass(frozen=True)
class Row:
    words: str
    peers: Mapping[str, Peer]
    inputs: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """By name, less a level's number. They change the random ones, which are standard normal."""
    tolerance: float = 1e-4
    """As a share of the largest result."""

    @property
    def spec(self) -> Spec:
        return parse_workload(self.words.split())

    def arrays(self) -> Arrays:
        rng, arrays, spec = np.random.default_rng(0), {}, self.spec
        for tensor in operator_tasks(spec).graph.inputs:
            most = 256 if tensor.dtype == "uint8" else 1
            is_float = "float" in tensor.dtype
            array = (
                rng.normal(size=tensor.shape) if is_float else rng.integers(most, size=tensor.shape)
            )
            change = self.inputs.get(tensor.name.rstrip("0123456789_"), np.asarray)
            arrays[tensor.name] = change(array).astype(tensor.dtype)
        if spec["op"] == "sparse_dense":
            high, wide = spec.get("block", (1, 1))
            rows, columns = spec["n"] // high, spec["k"] // wide
            places = np.sort(rng.choice(rows * columns, spec["stored"], replace=False))
            arrays["indices"] = np.int32(places % columns)
            arrays["indptr"] = np.int32(np.searchsorted(places, np.arange(rows + 1) * columns))
        return arrays


def _boxes(array: Any, side: float = 800) -> Any:
    """Around the middle of an image, and most of them a tenth to a third of it."""
    centre, half = (array[..., :2] * 0.2 + 0.5) * side, np.exp(array[..., 2:] * 0.6) * side * 0.08
    return np.concatenate([centre - half, centre + half], -1)


def _few_objects(x: Any) -> Any:
    x[:, 4::85] -= 3
    return x


def _small(weight: Any) -> Any:
    return weight / np.sqrt(weight[0].size)


_DECODED = {"anchors": _boxes, "rois": _boxes, "deltas": lambda deltas: deltas * 0.2}
_REGIONS = f"c=256 {_IMAGE} strides=4,8,16,32 regions=1000 size=7"
_LEVELS = ",".join(map(str, _PYRAMID))
ROWS = {
    "anchors": Row(
        f"anchors {_IMAGE} strides=4,8,16,32,64 sizes=[[32],[64],[128],[256],[512]]", _TORCHVISION
    ),
    "priors": Row("anchors kind=prior h=300 w=300 strides=8,16,32,64,100,300", _TORCHVISION),
    "density-priors": Row(
        "anchors kind=density h=640 w=640 strides=32 sizes=32,64,128 densities=4,2,1", _PYTORCH
    ),
    "decode": Row("box_coder boxes=200000", _TORCHVISION, _DECODED),
    "encode": Row("box_coder kind=encode boxes=200000", _TORCHVISION, _DECODED | {"boxes": _boxes}),
    "clip": Row(f"clip_boxes boxes=200000 {_IMAGE}", _TORCHVISION, {"boxes": _boxes}),
    "iou": Row("box_iou boxes=100 others=20000", _TORCHVISION, {"boxes": _boxes, "others": _boxes}),
    "combined-nms": Row(
        "combined_nms boxes=8400 classes=80 score_threshold=0.25",
        _TORCHVISION,
        {"all_boxes": _boxes, "all_scores": lambda x: 1 / (1 + np.exp(4 - x))},
    ),
    **{
        f"yolo-{kind}": Row(
            f"yolo_head kind={kind} h={side} w={side} classes=80 score_threshold={least}",
            _TORCHVISION,
            {"x": _few_objects},
        )
        for kind, side, least in (("v2", 416, 0.02), ("v3", 416, 0.25), ("v5", 640, 0.25))
    },
    "ssd": Row(
        "anchor_head kind=ssd h=300 w=300 anchors=8732 classes=91",
        _TORCHVISION,
        _DECODED | {"anchors": lambda x: _boxes(x, 300), "logits": lambda x: x + 7 * np.eye(91)[0]},
    ),
    "retinanet": Row(
        f"anchor_head kind=retinanet {_IMAGE} anchors=122400,30600,7650,1989,567 classes=91",
        _TORCHVISION,
        _DECODED | {"logits": lambda x: x - 6.3},
    ),
    **{
        kind.replace("_", "-"): Row(
            f"region_head kind={kind} {_IMAGE} regions=1000 classes=91",
            _TORCHVISION,
            _DECODED | {"logits": lambda x: x * 2 + 6 * np.eye(91)[0]},
        )
        for kind in ("faster_rcnn", "mask_rcnn")
    },
    "proposals": Row(
        f"proposals {_IMAGE} anchors={_LEVELS}",
        _TORCHVISION,
        _DECODED | {"logits": lambda x: x - 4},
    ),
    "ps-roi-pool": Row(
        "roi_pool kind=position_sensitive c=1029 h=50 w=68 regions=300 size=7 spatial_scale=0.0625",
        _TORCHVISION,
        {"rois": lambda x: np.c_[0 * x[:, 0], _boxes(x[:, 1:])]},
    ),
    "pyramid-align": Row(f"pyramid_roi {_REGIONS}", _TORCHVISION, _DECODED),
    "pyramid-pool": Row(f"pyramid_roi kind=pool {_REGIONS}", _TORCHVISION, _DECODED),
    "crop-features": Row(
        "crop_and_resize kind=pixels c=256 h=50 w=68 boxes=100 size=14 layout=nchw dtype=float32",
        _PYTORCH,
        {"boxes": lambda x: np.clip(_boxes(x, 50), [0, 0, 2, 2], [48, 48, 50, 50])},
    ),
    "letterbox": Row("letterbox h=1080 w=1920 size=608", {"OpenCV": _by_opencv}, tolerance=0.005),
    "yuv-resize": Row("yuv_resize h=1080 w=1920 size=416,736", {"OpenCV": _by_opencv}, {}, 0.005),
    "rrdb": Row("rrdb c=64 h=64 w=64", _PYTORCH, {"weight": _small}),
    "sr-basic": Row("super_resolution kind=basic c=64 h=96 w=96", _PYTORCH, {"weight": _small}),
    "sr-last": Row("super_resolution kind=last c=64 h=96 w=96", _PYTORCH, {"weight": _small}),
    "squad": Row("squad_head batch=8 tokens=384 width=768", _PYTORCH),
    "continuation": Row("continuation_indicator steps=512 batch=256", _PYTORCH),
    "deform-conv": Row("deform_conv2d n=1 c=128 h=50 w=68 k=128 kernel=3 pad=1", _TORCHVISION),
    "csr": Row(f"sparse_dense {_SPARSE} stored=235930", _SPARSE_PEERS),
    "bsr": Row(f"sparse_dense kind=bsr {_SPARSE} block=16,1 stored=14746", _SPARSE_PEERS),
    "bsr-square": Row(f"sparse_dense kind=bsr {_SPARSE} block=16,16 stored=922", _SPARSE_PEERS),
    "sort": Row("sort shape=64,4096", _PYTORCH),
    "argsort": Row("sort kind=argsort shape=64,4096", _PYTORCH),
    "bit-dense": Row("bitserial_dense m=128 k=1024 n=1024", {"PyTorch": _on_low_bits}),
    "bit-conv": Row(
        "bitserial_conv2d c=128 h=28 w=28 k=128 kernel=3 pad=1", {"PyTorch": _on_low_bits}
    ),
}
