"""A module maps large weights, and still takes only its own."""

import gc
import shutil
from pathlib import Path

import numpy as np
import pytest

import tuner
from tuner.runtime import folder
from tuner.targets.cpu.codegen import tables

SIZE = 1101


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    parent, spec = tmp_path_factory.mktemp("mapped"), {"op": "dense", "m": 2, "k": SIZE, "n": SIZE}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNER_HOME", str(parent / "home"))
        patch.setattr(tables, "LEAST_MAPPED_BYTES", 1 << 20)
        for scale in (3, 5):
            weight = np.eye(SIZE, dtype=np.float32) * scale
            tuner.compile(spec, constants={"weight": weight}, threads=1).save(parent / str(scale))
    return parent


@pytest.fixture
def built(folders):
    return Path(shutil.copytree(folders / "3", "built")).absolute()


def results(module):
    return set(module.run({"x": np.ones((2, SIZE), np.float32)})["out"].flat)


def is_mapped(built):
    return str(built / "weights.bin") in Path("/proc/self/maps").read_text()


def test_they_are_mapped_while_the_module_lives_and_outlive_their_folder(built, folders):
    module = tuner.load(built)
    assert is_mapped(built)
    tuner.load(folders / "5").save(built)
    assert (results(module), results(tuner.load(built))) == ({3}, {5})
    shutil.rmtree(built)
    assert results(module) == {3}
    del module
    gc.collect()
    assert not is_mapped(built)


@pytest.mark.parametrize("fault", [0, 8, 20, 63, 64, 2 << 20, -1, "short", "long", "foreign"])
def test_others_are_refused(fault, built, folders):
    data = bytearray((built / "weights.bin").read_bytes())
    if isinstance(fault, int):
        data[fault] ^= 1
    foreign = (folders / "5/weights.bin").read_bytes()
    wrong = {"short": data[:-5000], "long": data + b"\0", "foreign": foreign}.get(fault, data)
    (built / "weights.bin").write_bytes(wrong)
    with pytest.raises(tuner.InputError, match=r"weights\.bin is damaged"):
        tuner.load(built)
    assert not is_mapped(built)


def test_loading_leaves_their_check_to_the_library(built, monkeypatch):
    hashed = []
    monkeypatch.setattr(folder._HeldFile, "check", lambda file, _: hashed.append(file.path.name))
    assert results(tuner.load(built)) == {3}
    assert hashed == ["libdense.so"]
