"""External data is mapped while a model is compiled, and must not change meanwhile."""

import os
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import tuner
from tests.support.microsoft import assert_close, floats, in_numpy
from tests.support.models import assert_module_matches, model
from tuner.compiling import building
from tuner.frontends.onnx import declared
from tuner.frontends.onnx.model import open_model
from tuner.graph.interpret import interpret
from tuner.system import mapped_arrays

TIED = """(float[3,300] x) => (y) {
    t = Transpose(w) a = MatMul(x, t) b = MatMul(a, w)
    u = Transpose(v) doubled = Add(u, u) y = MatMul(b, doubled)
}"""


def tied():
    return model(TIED, w=(260, 300), v=(270, 300))


def save(proto, gap=0):
    """With `gap` bytes before each tensor."""
    with Path("m.data").open("wb") as file:
        for tensor in proto.graph.initializer:
            file.write(bytes(gap))
            onnx.external_data_helper.set_external_data(
                tensor, "m.data", file.tell(), len(tensor.raw_data)
            )
            file.write(tensor.raw_data)
            tensor.ClearField("raw_data")
    Path("m.onnx").write_bytes(proto.SerializeToString())
    return "m.onnx"


def resident_kilobytes():
    regions = Path("/proc/self/smaps").read_text().split(str(Path("m.data").absolute()))[1:]
    return [int(region.split("Rss:")[1].split()[0]) for region in regions]


@pytest.mark.parametrize("gap", [0, 3])
def test_weights_and_what_is_folded_from_them_stay_in_files(gap):
    _, constants = open_model(save(tied(), gap), None, None).extract()
    assert len(constants) == 3
    assert all(mapped_arrays.is_mapped(array) and array.flags.aligned for array in constants)
    assert sum(np.shares_memory(a, b) for a in constants for b in constants) == 5
    assert_module_matches(tuner.compile("m.onnx"), tied())


def test_the_check_gives_up_pages_as_it_goes():
    graph, feeds = open_model(save(tied()), None, None).imported(), {"x": floats(3, 300)}
    assert_close(interpret(graph, feeds), in_numpy(tied(), feeds))
    assert resident_kilobytes() == [0, 0]


def test_weights_of_four_bits_are_mapped_as_they_are():
    def narrow():
        codes = np.random.default_rng(0).integers(-8, 8, (512, 1024)).astype(ml_dtypes.int4)
        text = "(float[2,512] x) => (y) { w = DequantizeLinear(q, s) y = MatMul(x, w) }"
        proto = model(text, q=codes, s=np.array(0.5, np.float32))
        proto.opset_import[0].version = 21
        return proto

    graph, feeds = open_model(save(narrow()), None, None).imported(), {"x": floats(2, 512)}
    assert any(map(mapped_arrays.is_mapped, graph.constants.values()))
    assert_close(interpret(graph, feeds), in_numpy(narrow(), feeds))


def test_a_shape_that_does_not_fit_the_data_is_refused():
    proto = tied()
    proto.graph.initializer[0].dims[0] += 1
    with pytest.raises(tuner.InputError, match="'w' is malformed"):
        tuner.compile(save(proto))


def test_a_model_that_is_kept_does_not_depend_on_its_files():
    kept = pickle.dumps(open_model(save(tied()), None, None).proto)
    Path("m.data").write_bytes(b"")
    feeds = {"x": floats(3, 300)}
    assert_close(in_numpy(pickle.loads(kept), feeds), in_numpy(tied(), feeds))


@pytest.mark.parametrize("change", ["lasting", "undone", "undated"])
def test_data_that_changes_meanwhile_gives_no_module(change, monkeypatch):
    def overwrite(data):
        with Path("m.data").open("r+b") as file:
            file.write(data)

    def meanwhile(*arguments, right=building.write_folder):
        overwrite(bytes(4000))
        verdict = right(*arguments)
        if change == "undone":
            overwrite(before)
        return verdict

    path, before = save(tied()), Path("m.data").read_bytes()
    if change == "undated":
        stamp = declared.stamp_of(Path("m.data").stat())
        monkeypatch.setattr(declared, "stamp_of", lambda _: stamp)
    monkeypatch.setattr(building, "write_folder", meanwhile)
    with pytest.raises(tuner.InputError, match="external data changed"):
        tuner.compile(path)
    assert not list(Path(os.environ["TUNER_HOME"], "modules").glob("*"))
