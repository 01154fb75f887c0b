"""Finds the objects in a camera's NV12 frame: colours, letterbox, detector, and back to the frame.

The detector is an ONNX file that takes one RGB image `[1, 3, height, width]`, from 0 to 1, and
gives boxes, scores and labels, as torchvision's exports do. docs/detectors.md shows how to make
one, and a frame.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tuner


class Detector:
    def __init__(self, model: Path, height: int, width: int) -> None:
        self.model, self.frame = tuner.compile(model), (height, width)
        [self.image] = self.model.inputs.values()
        box = self.image.shape[2:]
        self.scale = min(box[0] / height, box[1] / width)
        scaled = [max(round(side * self.scale), 1) for side in self.frame]
        self.corner = [(whole - part) // 2 for whole, part in zip(box, scaled, strict=True)]
        steps = [
            {"op": "yuv_to_rgb", "h": height, "w": width, "size": scaled},
            {"op": "letterbox", "h": scaled[0], "w": scaled[1], "size": box, "enlarge": False},
            {
                "op": "expr",
                "source": "out[n, c, i, j] = x[n, i, j, c] / 255",
                "shapes": {"x": [1, *box, 3]},
                "dtypes": {"x": "uint8"},
            },
        ]
        self.preparation = [tuner.compile(step) for step in steps]

    def __call__(self, frame: np.ndarray) -> Iterator[tuple[int, float, np.ndarray]]:
        """Each object's label, its score, and its x1, y1, x2, y2 in the frame."""
        x = frame.reshape(1, -1, self.frame[1])
        for step in self.preparation:
            x = step.run({"x": x})["out"]
        boxes, *others = self.model.run({self.image.name: x}).values()
        # Exports differ in which of these two comes first.
        scores, labels = sorted(others[:2], key=lambda array: array.dtype.kind != "f")
        in_frame = (boxes - self.corner[::-1] * 2) / self.scale
        return zip(labels, scores, in_frame.clip(0, self.frame[::-1] * 2), strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("frame", type=Path, help="its luma rows, and then its chroma rows")
    parser.add_argument("width", type=int)
    parser.add_argument("height", type=int)
    parser.add_argument("--threshold", type=float, default=0.5, help="the least score to print")
    options = parser.parse_args()
    frame = np.fromfile(options.frame, np.uint8)
    if frame.size != (needed := options.width * options.height * 3 // 2):
        parser.error(f"a frame of that size has {needed} bytes, but the file has {frame.size}")
    for label, score, box in Detector(options.model, options.height, options.width)(frame):
        if score >= options.threshold:
            print(f"label {label}  score {score:.2f}  box", *(f"{side:.0f}" for side in box))


if __name__ == "__main__":
    main()
