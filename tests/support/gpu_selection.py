"""As a program, checks picks, scatters and bounded sums on `CATALOGUE_TARGET` against NumPy."""

import numpy as np

from tests.support.catalogue import Case, check_operators
from tuner.cli.arguments import parse_workload
from tuner.frontends.catalogue.workload import operator_tasks
from tuner.graph.interpret import interpret


def spoilt(x):
    """With ties and NaN."""
    x.flat[::7] = np.nan
    return np.round(x * 8) / 8


def case(words, **inputs):
    spec = parse_workload(words.split())
    return Case(spec, lambda **arrays: interpret(operator_tasks(spec).original, arrays), inputs)


if __name__ == "__main__":
    check_operators(
        case("top_k shape=2,1300 k=5", x=spoilt),
        case("sort kind=argsort shape=2,77,2 axis=1 dtype=int8"),
        # Too long for a block's memory.
        case("sort kind=argsort shape=2,2100 dtype=float64", x=spoilt),
        # So many boxes overlap that it takes several passes.
        case("nms classes=2 boxes=300 most=40 iou_threshold=0.02", scores=spoilt),
        case("nms boxes=5 most=1 score_threshold=2"),
        case("scatter shape=3,21 updates=13 axis=1"),
        case("scatter_nd shape=9,5 updates=15 reduction=add"),
        case("roi_pool c=3 h=5 w=7 regions=2 size=2", rois=[[0, 1, 0, 6, 3], [0, 9, 9, 9, 9]]),
    )
