"""Makes cases whose oracle is a form of `benchmarks/vision_forms.py`.

torchvision does not import beside the tests' PyTorch, so its results are kept in a file, by a
digest of each case. To add to it, run the tests with torchvision and RECORD_TORCHVISION=1.
The inputs must be the same bits on every processor, which NumPy's powers and exponentials are not.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.support.catalogue import Case
from tuner.cli.arguments import parse_workload

torch = pytest.importorskip("torch")
forms = pytest.importorskip("vision_forms")

_RECORDED = Path(__file__).with_name("torchvision.npz")


def by_pytorch(words, **inputs):
    spec = parse_workload(words.split())
    return Case(spec, lambda **arrays: _computed(spec, arrays), inputs)


def by_torchvision(words, found=None, **inputs):
    """`found` is each image's count of detections, which shows what the case is for."""
    spec = parse_workload(words.split())

    def oracle(**arrays):
        given = json.dumps(spec).encode() + b"".join(own.tobytes() for own in arrays.values())
        key, recorded = hashlib.sha256(given).hexdigest()[:12], _recorded()
        if os.environ.get("RECORD_TORCHVISION"):
            recorded |= {f"{key} {name}": own for name, own in _computed(spec, arrays).items()}
            np.savez_compressed(_RECORDED, **recorded)
        outputs = {name.split()[1]: own for name, own in recorded.items() if name.startswith(key)}
        assert outputs, f"{words} is not recorded: see {__file__}"
        assert found is None or outputs["count"].tolist() == found, words
        return outputs

    return Case(spec, oracle, inputs)


def random_boxes(array, side=60):
    """For `Case.inputs`: of many sizes, and each with its lesser corner first."""
    corner, size = (array[..., :2] + 1) * side * 0.4, (array[..., 2:] + 1.1) * side * 0.25
    return np.concatenate([corner, corner + size], -1)


def _recorded():
    if not _RECORDED.exists():
        return {}
    with np.load(_RECORDED) as file:
        return dict(file)


def _computed(spec, arrays):
    tensors = (torch.from_numpy(own.copy()) for own in arrays.values())
    return forms.as_outputs(spec, forms.form_of(spec)(*tensors))
