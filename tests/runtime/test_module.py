import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support.operators import assert_close, convolve, random_inputs

SPEC = {"op": "conv2d", "n": 1, "c": 8, "h": 20, "w": 21, "k": 24, "kernel": 3, "pad": 1}
WEIGHT = np.random.default_rng(1).uniform(-1, 1, (24, 8, 3, 3)).astype(np.float32)
X = np.random.default_rng(2).uniform(-1, 1, (1, 8, 20, 21)).astype(np.float32)


def expected(x=X):
    return {"out": convolve(x.astype(float), WEIGHT, [1, 1], [1] * 4, [1, 1], 1)}


@pytest.fixture(scope="module")
def module():
    return tuner.compile(SPEC, constants={"weight": WEIGHT}, threads=4)


@pytest.fixture
def folder(module):
    module.save("built")
    return Path("built")


def run_python(code, **environment):
    np.savez("in.npz", x=X)
    start = "import os, sys, numpy as np, tuner; inputs = dict(np.load('in.npz'))\n"
    subprocess.run(
        [sys.executable, "-c", start + code], check=True, timeout=120, env=os.environ | environment
    )


def test_it_describes_its_tensors(module):
    assert [(t.name, t.shape, t.dtype) for t in module.inputs.values()] == [
        ("x", X.shape, "float32")
    ]
    assert module.outputs["out"].shape == (1, 24, 20, 21)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_memory_layout_gives_the_same_values(module):
    read_only = X.copy()
    read_only.flags.writeable = False
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    strided, flipped = np.repeat(X, 2, -1)[..., ::2], X[..., ::-1].copy()[..., ::-1]
    for x in (X, np.asfortranarray(X), strided, flipped, read_only, misaligned, OnlyDLPack(X)):
        assert_close(module.run({"x": x}), expected())


@pytest.mark.parametrize(
    "keep",
    [lambda out: out[0, 3:5], memoryview, np.from_dlpack, lambda out: out.view(np.recarray)],
)
def test_a_later_run_changes_no_view_of_a_result(module, keep):
    kept = keep(module.run({"x": X})["out"])
    before = np.array(kept)
    module.run({"x": -X})["out"].shape = (-1,)
    assert_close(module.run({"x": 2 * X}), expected(2 * X))
    np.testing.assert_array_equal(kept, before)


def test_outputs_are_fresh_unless_given(module):
    first, second = module.run({"x": X})["out"], module.run({"x": -X})["out"]
    np.testing.assert_array_equal(first, -second)
    assert module.run({"x": X}, out={"out": second})["out"] is second
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("inputs", "out", "message"),
    [
        ({"x": X[..., 1:]}, None, r"x has shape \[1, 8, 20, 20\], not \[1, 8, 20, 21\]"),
        ({"x": X.astype(float)}, None, "x has dtype float64, not float32"),
        ({"x": X.astype(">f4")}, None, "x has dtype >f4"),
        ({"x": X.tolist()}, None, "x is a list"),
        ({}, None, "missing input: x"),
        ({"xx": X}, None, "did you mean 'x'"),
        (X, None, "by name"),
        ({"x": X}, {"out": np.zeros((1, 24, 20, 21), "f4", "F")}, "contiguous"),
        ({"x": X}, {"result": X}, "unknown output"),
    ],
)
def test_bad_arrays_are_refused(module, inputs, out, message):
    with pytest.raises(tuner.InputError, match=message):
        module.run(inputs, out=out)


def test_an_output_may_not_overlap_an_input():
    softmax = tuner.compile({"op": "softmax", "rows": 3, "cols": 5})
    inputs = random_inputs(softmax.inputs.values())
    with pytest.raises(tuner.InputError, match="overlaps"):
        softmax.run(inputs, out={"out": inputs["x"]})


def test_threads_share_a_module(module):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: module.run({"x": X * n}), range(40)))
    for n, result in enumerate(results):
        assert_close(result, expected(X * n))


def test_a_kernel_for_four_threads_is_right_when_granted_one(folder):
    code = "np.savez('out.npz', **tuner.load('built', threads=4).run(inputs))"
    run_python(code, TUNER_CORES="1")
    assert_close(dict(np.load("out.npz")), expected())


def test_a_forked_child_can_run_it(folder):
    run_python(
        "module = tuner.load('built', threads=2); module.run(inputs)\n"
        "if os.fork() == 0: np.savez('out.npz', **module.run(inputs)); os._exit(0)\n"
        "os.wait()"
    )
    assert_close(dict(np.load("out.npz")), expected())


def test_loading_needs_numpy_alone_and_leaves_openmp_as_it_was(folder):
    run_python(
        "import ctypes; omp = ctypes.CDLL('libgomp.so.1'); omp.omp_set_num_threads(7)\n"
        "tuner.load('built', threads=3).run(inputs)\n"
        "assert omp.omp_get_max_threads() == 7\n"
        "assert not {'pydantic', 'sqlalchemy', 'xgboost', 'tuner.ir'} & set(sys.modules)"
    )


def test_a_folder_rebuilt_in_place_is_read_afresh(folder):
    old = tuner.load(folder)
    tuner.compile(SPEC | {"activation": "relu"}, constants={"weight": WEIGHT}).save(folder)
    assert tuner.load(folder).run({"x": X})["out"].min() == 0
    assert_close(old.run({"x": X}), expected())


def test_saving_replaces_a_module_but_no_other_file(folder):
    (folder / "mine.c").write_text("my code")
    with pytest.raises(tuner.InputError, match=r"mine\.c is in the way"):
        tuner.compile(SPEC, name="mine").save(folder)
    tuner.compile(SPEC, name="other").save(folder)
    assert (folder / "mine.c").read_text() == "my code"
    assert sorted(path.name for path in folder.glob("*.c")) == ["mine.c", "other.c"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.bin", lambda data: data[:-1], "weights.bin is damaged"),
        ("weights.bin", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "weights.bin is damaged"),
        ("libconv2d.so", lambda data: data[:5000], "damaged"),
        ("manifest.json", lambda data: data[:50], "not valid JSON"),
        ("manifest.json", lambda _: b"[]", "not a valid manifest"),
        ("manifest.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer"),
    ],
)
def test_a_damaged_folder_is_refused(folder, name, change, message):
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(tuner.InputError, match=message):
        tuner.load(folder)


def test_a_processor_without_the_instructions_gets_an_error(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"cpu_features": ["avx9000"]}))
    with pytest.raises(tuner.InputError, match="lacks avx9000"):
        tuner.load(folder)


def test_saving_spares_another_programs_manifest(module):
    Path("manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(tuner.InputError, match="would be overwritten"):
        module.save(".")
    assert "my web app" in Path("manifest.json").read_text()
