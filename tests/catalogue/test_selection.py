import numpy as np
import onnx.parser
import pytest
from onnx import helper

import tuner
from tests.support.catalogue import Case, check_operators, run_graphs, with_nan
from tests.support.models import onnx_runtime, random_feeds
from tests.support.nodes import node_model, run_node
from tests.support.vision import by_pytorch
from tuner.frontends.onnx.model import open_model

torch = pytest.importorskip("torch")


def with_ties(array):
    return np.round(array * 8) / 8


def padded(rows, length):
    return np.array([[*row, *[-1] * (length - len(row))] for row in rows])


def top_k(x, **fields):
    def oracle(x):
        axis = fields.get("axis", -1)
        both = torch.from_numpy(x).sort(
            dim=axis, descending=fields.get("largest", True), stable=True
        )
        out, indices = (part.narrow(axis, 0, fields["k"]).numpy() for part in both)
        return {"out": out, "indices": indices}

    return Case({"op": "top_k", **fields}, oracle, {"x": x})


def gemm_topk(**fields):
    def oracle(x, library):
        x, library, is_dot = torch.from_numpy(x), torch.from_numpy(library), "metric" not in fields
        scores = x @ library.T if is_dot else torch.cdist(x.double(), library.double()) ** 2
        out, indices = scores.topk(fields["k"], largest=is_dot)
        return {"out": out.numpy(), "indices": indices.numpy()}

    return Case({"op": "gemm_topk", **fields}, oracle)


def test_the_best_k_match_pytorch():
    def spoilt(x):
        x[0, ::7], x[1, 5], x[1, 9], x[2] = np.nan, np.inf, -np.inf, np.nan
        return with_ties(x)

    check_operators(
        top_k(spoilt, shape=[5, 301], k=50),
        top_k(spoilt, shape=[3, 70], k=70, largest=False),
        top_k(with_nan, shape=[3, 37, 2], k=1, axis=1),
        top_k(np.sort, shape=[1000], k=3, dtype="float64"),
        top_k(lambda x: x * 31 - 120, shape=[9, 4], k=4, axis=0, dtype="int8"),
        top_k(lambda x: x + 2**60, shape=[2, 90], k=7, dtype="int64"),
        gemm_topk(queries=3, rows=131, width=17, k=5),
        gemm_topk(queries=1, rows=40, width=5, k=2, metric="l2"),
    )


def test_sorts_and_long_lists_match_pytorch():
    def spoilt(x):
        x.flat[::7], x.flat[5], x.flat[9], x.flat[10:12] = np.nan, np.inf, -np.inf, (0.0, -0.0)
        return with_ties(x)

    check_operators(
        by_pytorch("sort shape=3,301", x=spoilt),
        by_pytorch("sort kind=argsort shape=97,2 axis=0 descending=true", x=spoilt),
        by_pytorch("sort kind=argsort shape=2,33 dtype=float64", x=spoilt),
        by_pytorch("sort shape=130 dtype=int64 descending=true", x=lambda x: (x - 4) << 59),
        by_pytorch("sort kind=argsort shape=2,1 dtype=uint8"),
        top_k(with_ties, shape=[2, 2100], k=129),
        top_k(np.sort, shape=[5000], k=1100),
    )


def nms(scores=with_ties, **fields):
    def oracle(boxes, scores):
        most, least = fields["most"], fields.get("score_threshold")
        limits = np.float32([fields.get("iou_threshold", 0.5)]), least and np.float32([least])
        centred = int(fields.get("centred", False))
        kept = run_node(
            "NonMaxSuppression", boxes, scores, [most], *limits, center_point_box=centred
        )
        rows = [kept[(kept[:, :2] == at).all(1), 2] for at in np.ndindex(scores.shape[:2])]
        out = padded(rows, most).reshape(*scores.shape[:2], most)
        return {"out": out, "count": (out >= 0).sum(2)}

    boxes = np.abs if fields.get("centred") else np.asarray
    return Case({"op": "nms", **fields}, oracle, {"scores": scores, "boxes": boxes})


def ctc(x, lengths=None, **fields):
    def oracle(x, lengths=(None,) * fields["batch"]):
        rows = []
        for best, length in zip(torch.from_numpy(x).argmax(2).T, lengths, strict=True):
            best = best[:length]
            best = best.unique_consecutive() if fields.get("merge_repeated", True) else best
            rows.append(best[best != fields.get("blank", 0) % fields["classes"]].tolist())
        return {"out": padded(rows, len(x)), "count": [*map(len, rows)]}

    spec = {"op": "ctc_greedy_decode", "lengths": bool(lengths), **fields}
    return Case(spec, oracle, {"x": x} | ({"lengths": lengths} if lengths else {}))


def test_lists_of_varying_length_are_padded_and_counted():
    check_operators(
        nms(batch=2, classes=3, boxes=77, most=9, score_threshold=0.8),
        nms(boxes=700, most=40, iou_threshold=0.02),
        nms(with_nan, classes=2, boxes=5, most=8, centred=True, score_threshold=-0.5),
        nms(boxes=33, most=1, score_threshold=2),
        ctc(lambda x: with_nan(with_ties(x)), steps=23, batch=3, classes=3),
        ctc(np.asarray, [0, 6], steps=7, batch=2, classes=37, blank=-1, merge_repeated=False),
        ctc(np.asarray, steps=1, batch=1, classes=1),
    )


def test_a_model_gives_its_boxes_with_a_count_and_may_read_them():
    rng = np.random.default_rng(0)
    boxes, scores = (rng.random(shape, np.float32) for shape in ((2, 20, 4), (2, 3, 20)))
    model, feeds = node_model(
        "NonMaxSuppression", [boxes, scores, [6], *np.float32([[0.1], [0.7]])]
    )
    expected = onnx_runtime(model, feeds)["out0"]
    constants = {name: feeds.pop(name) for name in ("in2", "in3", "in4")}
    [results] = run_graphs([(*open_model(model, None, constants).extract(), feeds)])
    assert 0 < results["out0_count"] == len(expected) < len(results["out0"])
    np.testing.assert_array_equal(results["out0"][: len(expected)], expected)
    assert (results["out0"][len(expected) :] == -1).all()
    model.graph.node.append(helper.make_node("Neg", ["out0"], ["negated"]))
    model.graph.output[0].name = "negated"
    negated = tuner.compile(model, constants=constants).run(feeds)["negated"]
    np.testing.assert_array_equal(negated, -expected)


_REGIONS = np.float32(
    [[1.2, 2, 17, 20.5], [-9, -4, 6, 3], [5, 5, 5, 5], [0, 0, 90, 70], [60, 60, 80, 70]]
)


def roi_align(**fields):
    def oracle(x, rois, batch_indices):
        return run_node(
            *("RoiAlign", x, rois, batch_indices),
            coordinate_transformation_mode="output_" * ("aligned" in fields) + "half_pixel",
            output_height=3,
            output_width=2,
            **{k: fields[k] for k in ("mode", "sampling_ratio", "spatial_scale") if k in fields},
        )

    spec = {"op": "roi_align", "n": 2, "h": 11, "w": 9, "regions": 5, "size": [3, 2], **fields}
    return Case(spec, oracle, {"rois": _REGIONS, "batch_indices": [1, 0, 0, 1, 1]})


def test_regions_match_onnx_runtime_inside_across_and_beyond_the_image():
    def pooled(x, rois):
        return run_node("MaxRoiPool", x, rois, pooled_shape=[2, 3], spatial_scale=0.5)

    pool = {"op": "roi_pool", "n": 2, "c": 19, "h": 11, "w": 9, "regions": 5, "size": [2, 3]}
    check_operators(
        roi_align(c=19, spatial_scale=0.5),
        roi_align(c=3, sampling_ratio=2, aligned=False),
        roi_align(c=1, mode="max", spatial_scale=0.25),
        Case(pool | {"spatial_scale": 0.5}, pooled, {"rois": np.c_[[1, 0, 0, 1, 1], _REGIONS]}),
    )


def scatter(op, updates_given=np.asarray, **fields):
    def oracle(x, indices, updates):
        attributes = {k: fields[k] for k in ("axis", "reduction") if k in fields}
        name = {"scatter": "ScatterElements", "scatter_nd": "ScatterND"}[op]
        return run_node(name, x, indices, updates, **attributes)

    inputs = {"indices": lambda indices: indices - 4, "updates": updates_given}
    return Case({"op": op, **fields}, oracle, inputs)


def test_scatters_match_onnx_runtime_with_repeated_and_negative_indices():
    check_operators(
        scatter("scatter", shape=[3, 21], updates=13, axis=1),
        scatter("scatter", with_nan, shape=[7, 5, 2], updates=9, reduction="add"),
        scatter("scatter", shape=[6], updates=20, reduction="max", dtype="int32"),
        scatter("scatter_nd", shape=[9, 37], updates=15),
        scatter("scatter_nd", shape=[5, 6, 19], updates=40, depth=2, reduction="mul"),
        scatter("scatter_nd", shape=[8], updates=1, reduction="min", dtype="int8"),
    )


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_indices_that_only_repeat_move_whole_slices(reduction):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        rows (float[5, 3, 7] x, int64[4, 1, 1] at, float[4, 3, 7] new) => (float[5, 3, 7] y) {{
            shape = Shape(new)
            repeated = Expand(at, shape)
            y = ScatterElements <reduction = "{reduction}"> (x, repeated, new)
        }}""")
    graph, constants = open_model(model, None, {}).extract()
    feeds = random_feeds(graph.inputs, 0) | {"at": np.array([3, -5, 3, 1]).reshape(4, 1, 1)}
    [results] = run_graphs([(graph, constants, feeds)])
    np.testing.assert_allclose(results["y"], onnx_runtime(model, feeds)["y"], 1e-6)
    positions = (t for call in graph.calls for t in call.task.program.inputs if t.dtype == "int32")
    assert max(np.prod(t.shape) for t in positions) == 4


def test_an_index_out_of_range_fails_the_run():
    module = tuner.compile({"op": "scatter", "shape": [4], "updates": 2})
    x, updates = np.zeros(4, np.float32), np.ones(2, np.float32)
    with pytest.raises(tuner.InputError, match="indices holds the index 4"):
        module.run({"x": x, "updates": updates, "indices": np.array([1, 4])})
