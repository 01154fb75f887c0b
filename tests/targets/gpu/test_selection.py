"""Top-k, sort, suppression and scatter give right values, under default and random schedules."""

import os
import subprocess
import sys

import numpy as np

import tuner
from tests.support.processes import ROOT


def check(target, under=(), **settings):
    command = [*under, sys.executable, "-m", "tests.support.gpu_selection"]
    environment = os.environ | {"CATALOGUE_TARGET": target} | settings
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_on_cuda(stand_in):
    check("cuda")


def test_oclgrind_finds_no_race_and_no_stray_access(needs, tmp_path):
    needs("oclgrind")
    check("opencl", ("oclgrind", "--data-races", "--log", tmp_path / "log"), FUZZ_SEEDS="0:0")
    assert (tmp_path / "log").read_text() == ""


def test_one_opencl_module_sorts_rows_of_any_length(opencl):
    module = tuner.compile({"op": "sort", "shape": ["rows", "length"]}, target="opencl")
    for shape in ((3, 1), (0, 4), (2, 0), (2, 5001)):
        x = np.random.default_rng(0).random(shape, np.float32)
        np.testing.assert_array_equal(module.run({"x": x})["out"], np.sort(x))


def test_nvrtc_builds_a_suppression():
    module = tuner.compile({"op": "nms", "boxes": 90, "most": 7}, target="cuda:sm_80")
    assert module.outputs["out"].shape == (1, 1, 7)
