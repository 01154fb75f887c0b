import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import tuner
from tests.support.operators import assert_close
from tests.support.processes import ROOT


def output_of(*command):
    return subprocess.check_output([*map(str, command)], text=True)


def test_the_c_program_runs_a_compiled_folder():
    weight = np.random.default_rng(0).normal(size=(40, 50)).astype("f4")
    tuner.compile({"op": "dense", "m": 6, "k": 50, "n": 40}, constants={"weight": weight}).save(
        "built"
    )
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-Ibuilt", "-Lbuilt", "-Wl,-rpath,built"]
    output_of("cc", *flags, ROOT / "examples/run_dense.c", "-ldense", "-o", "run_dense")
    out = np.array(output_of("./run_dense", "built/weights.bin").split(), float).reshape(6, 40)
    assert_close({"out": out}, {"out": (np.arange(300) % 7 - 3).reshape(6, 50) @ weight.T})
    assert "status 3" in subprocess.run(["./run_dense"], capture_output=True, text=True).stderr


def test_two_modules_link_into_one_c_program():
    for name, factor in (("twice", 2), ("thrice", 3)):
        spec = {"op": "expr", "source": f"out = {factor} * x", "shapes": {"x": []}}
        tuner.compile(spec, name=name).save(name)
    Path("main.c").write_text("""
        #include <stdio.h>
        #include "twice/twice.h"
        #include "thrice/thrice.h"
        int main(void) {
          twice_module *a; thrice_module *b; float x = 7, y, z;
          if (twice_create(0, 1, &a) || thrice_create(0, 2, &b)) return 1;
          if (twice_run(a, (const void *[]){&x}, (void *[]){&y}, 0)) return 2;
          if (thrice_run(b, (const void *[]){&y}, (void *[]){&z}, 0)) return 3;
          printf("%g %d", z, twice_run(a, (const void *[]){0}, (void *[]){&y}, 0));
        }""")
    output_of("cc", "main.c", "twice/libtwice.so", "thrice/libthrice.so", "-o", "main")
    assert output_of("./main") == "42 1"


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_a_tuned_expr_runs_on_pytorch_tensors():
    assert "matches PyTorch" in output_of(
        sys.executable, ROOT / "examples/pytorch_rbf.py", "--trials", 3
    )


def test_the_demo_prints_both_times():
    printed = output_of(sys.executable, ROOT / "examples/demo.py", "--time", "2s")
    assert re.search(r"^untuned +[\d.]+ ms\ntuned +[\d.]+ ms$", printed, re.MULTILINE)


def test_a_frame_gives_the_box_of_its_one_red_patch():
    cells = [[x, y, x + 8, y + 8] for y in range(0, 32, 8) for x in range(0, 32, 8)]
    corners = ",".join(map(str, np.ravel(cells)))
    detector = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        red (float[1, 3, 32, 32] image) => (float[n, 4] boxes, int64[n] labels, float[n] scores)
        <float[1, 16, 4] cells = {{{corners}}}, int64[3] flat = {{1, 3, 16}}, int64 most = {{9}},
         float overlap = {{0.5}}, float least = {{0.7}}, int64 one = {{1}}, int64 two = {{2}},
         int64[1] first = {{0}}> {{
            means = AveragePool <kernel_shape = [8, 8], strides = [8, 8]> (image)
            all = Reshape(means, flat)
            kept = NonMaxSuppression(cells, all, most, overlap, least)
            labels = Gather <axis = 1> (kept, one)
            rows = Gather <axis = 1> (kept, two)
            listed = Squeeze(cells, first)
            boxes = Gather(listed, rows)
            scores = GatherND(all, kept)
        }}""")
    onnx.save(detector, "red.onnx")
    luma, chroma = np.full((64, 128), 16, np.uint8), np.full((32, 64, 2), 128, np.uint8)
    luma[32:, 64:96], chroma[16:, 32:48] = 81, (90, 240)
    Path("frame.nv12").write_bytes(luma.tobytes() + chroma.tobytes())
    printed = output_of(
        sys.executable, ROOT / "examples/detect.py", "red.onnx", "frame.nv12", 128, 64
    )
    assert printed == "label 0  score 1.00  box 64 32 96 64\n"
