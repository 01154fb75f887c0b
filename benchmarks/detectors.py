"""Compiles torchvision's detectors whole, and compares their boxes and speed with ONNX Runtime's.

python benchmarks/detectors.py [--keep FOLDER] [NAME ...]

It needs torchvision, with the build of PyTorch that it asks for. The weights are seeded random
numbers, which leave more boxes to suppress than trained ones do.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from commands import print_header, print_row
from contest import compiled, run_contest
from peers import Arrays, Call, Spec, on_onnx_runtime, session
from sized_models import cached

import tuner

_SIDE = 320
_SMALL = {"min_size": _SIDE, "max_size": _SIDE}
DETECTORS: dict[str, tuple[str, dict[str, Any]]] = {
    "ssdlite": ("ssdlite320_mobilenet_v3_large", {}),
    "faster-rcnn": ("fasterrcnn_mobilenet_v3_large_320_fpn", {}),
    "retinanet": ("retinanet_resnet50_fpn", _SMALL | {"score_thresh": 0.01}),
    "fcos": ("fcos_resnet50_fpn", _SMALL | {"score_thresh": 0.05}),
    "mask-rcnn": ("maskrcnn_resnet50_fpn", _SMALL | {"box_detections_per_img": 20}),
    "keypoint-rcnn": ("keypointrcnn_resnet50_fpn", _SMALL | {"box_detections_per_img": 5}),
}
"""The last two have a `Loop` over their detections."""


def images(seed: int, count: int = 1) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((count, 3, _SIDE, _SIDE)).astype(np.float32)


def export(name: str, folder: Path) -> Path:
    import torch
    import torchvision

    torch.manual_seed(0)
    kind, options = DETECTORS[name]
    model = torchvision.models.get_model(
        kind, weights=None, weights_backbone=None, num_classes=5, **options
    )
    batch = torch.from_numpy(images(0, 4))
    # Without statistics in the batch norms, all scores would tie.
    for layer in model.backbone.modules():
        layer.momentum = 1.0
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        model.backbone.train()(model.transform.eval()(list(batch))[0].tensors)
        path = folder / "model.onnx"
        torch.onnx.export(
            model.eval(), (batch[:1],), path, input_names=["images"], dynamo=False, opset_version=17
        )
    return path


def _onnx_runtime(path: Path, _: Spec, arrays: Arrays, threads: int) -> Call:
    return on_onnx_runtime(path, arrays, threads)


def largest_difference(path: Path, module: tuner.Module, feeds: Arrays) -> tuple[int, float]:
    """How many boxes there are, and the error over all outputs as a share of each one's largest."""
    wanted, ours = session(path, module.threads).run(None, feeds), module.run(feeds).values()
    pairs = list(zip(ours, wanted, strict=True))
    assert all(a.shape == b.shape for a, b in pairs), [(a.shape, b.shape) for a, b in pairs]
    # Rounding may swap two boxes whose scores nearly tie, so each is paired with its nearest.
    mine, theirs = (np.column_stack(side[:3]) for side in zip(*pairs, strict=True))
    order = np.abs(theirs[:, None] - mine).max(2).argmin(1)
    assert len(set(order)) == len(order), "the boxes differ"
    return len(order), max(np.abs(a[order] - b).max() / np.abs(b).max() for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all by default: {' '.join(DETECTORS)}")
    parser.add_argument("--rounds", type=int, default=11, help="with 0, it only compiles")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the modules between runs")
    options, feeds = parser.parse_args(), {"images": images(3)}
    if unknown := [name for name in options.names if name not in DETECTORS]:
        parser.error(f"no detector is named {unknown[0]}; they are {', '.join(DETECTORS)}")
    print_header("Detector", "Boxes", "Largest difference", "ms", "ONNX Runtime ms", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or DETECTORS:
            path, folder = (
                cached(name, partial(export, name)),
                (options.keep or Path(scratch)) / name,
            )
            if not folder.exists():
                tuner.compile(path).save(folder)
            module = tuner.load(folder)
            count, error = largest_difference(path, module, feeds)
            cells: list[object] = [name, count, f"{error:.0e}"]
            if options.rounds:
                both = {
                    "ONNX Runtime": partial(_onnx_runtime, path),
                    "ours": partial(compiled, folder),
                }
                results = run_contest(both, {}, module.threads, options.rounds, feeds, None)
                cells += [f"{results.ms(who):.3g}" for who in reversed(both)]
                cells.append(f"{results.speed_up('ours', 'ONNX Runtime'):.2f}")
            print_row(*cells)


if __name__ == "__main__":
    main()
