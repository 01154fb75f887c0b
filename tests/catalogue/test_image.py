import cv2
import numpy as np
import pytest

import tuner
from tests.support.catalogue import Case, check_operators, with_nan
from tests.support.nodes import run_node

torch = pytest.importorskip("torch")


def pixels(x):
    return np.random.default_rng(0).integers(0, 256, x.shape) if x.dtype == np.uint8 else x


def on_planes(function, fields):
    """An oracle from one on float NCHW images."""

    def oracle(x, **others):
        is_last = fields.get("layout", "nhwc") == "nhwc"
        planes = np.ascontiguousarray(x.transpose(0, 3, 1, 2) if is_last else x, np.float32)
        out = np.asarray(function(planes, **others))
        return out.transpose(0, 2, 3, 1) if is_last else out

    return oracle


def by_opencv(function):
    """On each plane, in floats: its integer routines round their weights."""

    def on_each(x, **others):
        images = zip(x, *others.values(), strict=True)
        return [[function(plane, *own) for plane in image] for image, *own in images]

    return on_each


def image_case(op, function, fields, **inputs):
    """An integer may be either of two that are about equally near."""
    spec = {"op": op, **fields}
    return Case(spec, on_planes(function, fields), {"x": pixels, **inputs}, 1e-4, rounded=True)


def resize(flag, **fields):
    size = fields["size"][::-1]
    return image_case(
        "resize", by_opencv(lambda x: cv2.resize(x, size, interpolation=flag)), fields
    )


def yuv(code, **fields):
    def oracle(x):
        frames = [cv2.cvtColor(frame, code) for frame in x]
        if size := fields.get("size"):
            frames = [cv2.resize(np.float32(frame), size[::-1]) for frame in frames]
        return frames

    return Case({"op": "yuv_to_rgb", **fields}, oracle, {"x": pixels}, rounded=True)


def test_resizing_and_colours_match_opencv():
    check_operators(
        resize(cv2.INTER_LINEAR, n=2, h=23, w=131, size=[9, 37]),
        resize(cv2.INTER_LINEAR, h=5, w=7, c=4, size=[11, 35]),
        resize(cv2.INTER_LINEAR, h=1, w=30, c=2, size=[3, 41], layout="nchw", dtype="float32"),
        resize(cv2.INTER_LINEAR, h=9, w=70, c=1, size=[4, 33]),
        resize(
            cv2.INTER_NEAREST, h=13, w=47, size=[19, 21], mode="nearest", coordinates="asymmetric"
        ),
        resize(cv2.INTER_NEAREST_EXACT, h=3, w=9, c=17, size=[6, 7], mode="nearest"),
        yuv(cv2.COLOR_YUV2RGB_NV12, n=2, h=6, w=70),
        yuv(cv2.COLOR_YUV2BGRA_NV21, h=2, w=38, format="nv21", channels="bgra"),
        yuv(cv2.COLOR_YUV2RGB_NV12, h=10, w=6, size=[7, 5]),
    )


def grid_sample(grid=lambda grid: grid * 1.7, x=pixels, **fields):
    def oracle(x, grid):
        options = fields.get("mode", "bilinear"), fields.get("padding", "zeros")
        tensors = map(torch.from_numpy, (x, grid))
        return torch.nn.functional.grid_sample(*tensors, *options, "align_corners" in fields)

    return image_case("grid_sample", oracle, fields, grid=grid, x=x)


def warp_affine(**fields):
    def plane(x, matrix):
        flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if "mode" in fields else cv2.INTER_LINEAR)
        border = cv2.BORDER_REPLICATE if "padding" in fields else cv2.BORDER_CONSTANT
        return cv2.warpAffine(x, matrix, fields["size"][::-1], flags=flags, borderMode=border)

    # Some versions of OpenCV round coordinates to 32nds.
    matrices = np.array([[[26, -6, 35], [8, 30, -71]], [[-40, 4, 1001], [2, 18, 9]]]) / 32
    return image_case("warp_affine", by_opencv(plane), {"n": 2, **fields}, matrix=matrices)


def crop_and_resize(**fields):
    def oracle(x, boxes, batch_indices):
        return [
            run_node(
                *("Resize", x[image][None], np.float32([0, 0, *box[:2], 1, 1, *box[2:]]), None),
                [1, x.shape[1], *fields["size"]],
                mode=fields.get("mode", "linear"),
                coordinate_transformation_mode="tf_crop_and_resize",
                extrapolation_value=float(fields.get("fill", 0)),
            )[0]
            for box, image in zip(boxes, batch_indices, strict=True)
        ]

    boxes = [[0.11, 0.2, 0.9, 0.73], [-0.3, 0.5, 0.6, 1.4], [0.9, 1, 0.2, 0], [2, 2, 3, 3]]
    fields = {"n": 2, "boxes": 4, **fields}
    return image_case("crop_and_resize", oracle, fields, boxes=boxes, batch_indices=[1, 0, 1, 0])


def test_samples_at_given_coordinates_match_pytorch_opencv_and_onnx_runtime():
    def far(grid):
        grid[0, 0, :3, 0] = 1e30, -1e30, 3
        return grid

    def spoilt(x):
        x[0, 0, 0, 0] = np.nan
        return with_nan(x)

    planar = {"layout": "nchw", "dtype": "float32"}
    check_operators(
        grid_sample(far, spoilt, n=2, c=2, h=7, w=9, size=[3, 19], **planar),
        grid_sample(h=5, w=6, size=[2, 21], padding="reflection"),
        grid_sample(h=1, w=6, c=1, size=[5, 3], padding="border", align_corners=True, **planar),
        grid_sample(h=4, w=5, c=9, size=[3, 3], mode="nearest"),
        warp_affine(h=17, w=29, size=[13, 35]),
        warp_affine(h=9, w=20, c=4, size=[5, 18], mode="nearest", padding="border"),
        crop_and_resize(h=12, w=15, size=[5, 17], fill=114),
        crop_and_resize(h=7, w=9, c=2, size=[1, 6], mode="nearest", **planar),
    )


@pytest.mark.filterwarnings("ignore:Since version 1.3.0, affine_grid")
def test_affine_grids_match_pytorch():
    def grid(size, align_corners):
        def oracle(theta):
            shape = [3, 1, *size]
            return torch.nn.functional.affine_grid(torch.tensor(theta), shape, align_corners)

        spec = {"op": "affine_grid", "n": 3, "size": size, "align_corners": align_corners}
        return Case(spec, oracle)

    check_operators(grid([5, 19], False), grid([1, 7], True), grid([3, 2, 17], True))


def test_a_coordinate_that_is_nan_is_outside_the_image():
    module = tuner.compile({"op": "warp_affine", "h": 4, "w": 20, "size": [3, 20]})
    x, matrix = np.full((1, 4, 20, 3), 9, np.uint8), np.full((1, 2, 3), np.nan, np.float32)
    assert not module.run({"x": x, "matrix": matrix})["out"].any()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"op": "yuv_to_rgb", "h": 3, "w": 4}, "multiple of 2"),
        ({"op": "resize", "h": 3, "w": 4, "size": [1, 2, 3]}, "size: give one number or 2"),
        ({"op": "crop_and_resize", "h": 3, "w": 4, "size": 2, "boxes": 1, "fill": -1}, "no uint8"),
    ],
)
def test_bad_fields_are_refused(spec, message):
    with pytest.raises(tuner.InputError, match=message):
        tuner.compile(spec)


def letterbox(scaled, **fields):
    def oracle(x):
        spare = np.subtract(fields["size"], scaled)
        borders = (int(side) for own in spare for side in (own // 2, own - own // 2))
        plane = cv2.resize(x, scaled[::-1])
        return cv2.copyMakeBorder(plane, *borders, cv2.BORDER_CONSTANT, value=fields.get("fill", 0))

    return image_case("letterbox", by_opencv(oracle), fields)


def yuv_resize(**fields):
    def of_frame(frame):
        (height, width), rows = fields["size"], fields["h"]
        pairs = cv2.resize(frame[rows:].reshape(rows // 2, -1, 2), (width // 2, height // 2))
        return np.vstack([cv2.resize(frame[:rows], (width, height)), pairs.reshape(-1, width)])

    spec = {"op": "yuv_resize", **fields}
    return Case(spec, lambda x: [*map(of_frame, np.float32(x))], {"x": pixels}, rounded=True)


def test_letterboxes_and_scaled_frames_match_opencv():
    check_operators(
        letterbox((10, 21), n=2, h=23, w=50, size=[17, 21], fill=114),
        letterbox((19, 7), h=8, w=3, c=2, size=[19, 12], layout="nchw", dtype="float32"),
        letterbox((5, 3), h=5, w=3, c=1, size=[8, 40], enlarge=False),
        yuv_resize(n=2, h=22, w=70, size=[6, 38]),
        yuv_resize(h=2, w=6, size=[10, 14]),
    )
