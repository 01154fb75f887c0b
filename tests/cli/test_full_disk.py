"""A limit on the size of files stands in for a full disk."""

import os
import re
import resource
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support.processes import TUNER
from tuner.targets.cpu.codegen.toolchain import build_object
from tuner.targets.target import host_target

SPEC = {"op": "dense", "m": 512, "k": 256, "n": 512}
CONSTANTS = {"weight": np.random.default_rng(0).random((512, 256), np.float32)}
LESS_THAN_THE_WEIGHTS = 400_000


@contextmanager
def files_up_to(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def fails_naming(file, size, action):
    with pytest.raises(tuner.TunerError) as error, files_up_to(size):
        action()
    assert re.search(f"cannot write {file}: File too large", str(error.value)), error.value


@pytest.fixture(scope="module")
def module():
    return tuner.compile(SPEC, constants=CONSTANTS)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_build_names_its_source_or_its_result(needs, monkeypatch, compiler):
    needs(compiler)
    monkeypatch.setenv("CC", compiler)
    for file, size in ((r"module\.c", 10), ("object", 10_000)):
        source, arch = "char data[100000] = {1};", host_target().arch
        fails_naming(f"/.*/{file}", size, lambda s=source, a=arch: build_object(s, a))


def test_compiling_names_the_checks_weights_and_then_the_modules(monkeypatch):
    monkeypatch.setenv("TUNER_CACHE_MB", "0")

    def compile_():
        tuner.compile(SPEC, constants=CONSTANTS)

    fails_naming(f"{os.environ['TMPDIR']}/.*", LESS_THAN_THE_WEIGHTS, compile_)
    compile_()  # Its kernel is in the cache now.
    fails_naming(r"/.*/weights\.bin", LESS_THAN_THE_WEIGHTS, compile_)


def test_saving_and_loading_name_the_file_and_keep_the_folder(module):
    module.save("built")
    files = sorted(os.listdir("built"))
    fails_naming(r"built/weights\.bin", LESS_THAN_THE_WEIGHTS, lambda: module.save("built"))
    assert sorted(os.listdir("built")) == files
    copy = r"a copy of built/weights\.bin in /.*"
    fails_naming(copy, LESS_THAN_THE_WEIGHTS, lambda: tuner.load("built"))
    got = tuner.load("built").run({"x": np.ones((512, 256), "f4")})["out"]
    np.testing.assert_allclose(got[0], CONSTANTS["weight"].sum(axis=1), 1e-5)
    tuner.compile({"op": "softmax", "rows": 2, "cols": 2}).save("built")
    fails_naming(r"/.*\.so", 1000, lambda: tuner.load("built"))


def test_a_command_names_its_output(module):
    module.save("built")
    with files_up_to(2 * LESS_THAN_THE_WEIGHTS):
        done = subprocess.run([*TUNER, "run", "built", "-o", "out.npz"], capture_output=True)
    assert done.stderr.endswith(b"out.npz: File too large\n")
    for command in (["--version"], ["ops", "--json"]):
        with Path("/dev/full").open("w") as full:
            done = subprocess.run([*TUNER, *command], stdout=full, stderr=subprocess.PIPE)
        message = b"error: cannot write standard output: No space left on device\n"
        assert (done.returncode, done.stderr) == (1, message)
