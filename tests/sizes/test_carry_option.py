"""How `carry` is given, and what it refuses."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tuner
from tests.support.models import model
from tests.support.stateful import CACHE, decoder
from tuner.schema.words import parse_carry


def many_tensors():
    return model(
        """(float[2] a, float[2] b, int64[2] whole, float[3] long, float[2, 1] column,
            float[n] free, float[k] new)
            => (float[2] out_a, float[2] out_c, float[n] same, float[] more) {
            out_a = Neg(a)
            out_c = Neg(b)
            same = Neg(free)
            more = Concat<axis=0>(long, new)
        }"""
    )


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        ({"output_*": "*"}, r"no output matches 'output_\*'"),
        ({"out_*": "*"}, "no input 'c' for the output 'out_c'"),
        ({"out_a": "a", "out_c": "a"}, "'a' is fed twice"),
        ({"out_a": "b", "out_*": "*"}, "'out_a' can feed only one input"),
        ({"out_*": "a"}, r"one \* each, or none"),
        ({"out_a": "whole"}, "their types are float32 and int64"),
        ({"out_a": "long"}, r"their shapes are \[2\] and \[3\]"),
        ({"out_a": "column"}, r"their shapes are \[2\] and \[2, 1\]"),
        ({"more": "long"}, r"their shapes are \[k \+ 3\] and \[3\]"),
        ({"same": "free"}, "size n along axis 0 of 'free'; bind it with --input-shape"),
        ("out_a=a", "carry: map outputs' names to inputs'"),
        ({"out_a": 1}, "carry: map outputs' names to inputs'"),
    ],
)
def test_pairs_that_cannot_work_are_refused(carry, message):
    with pytest.raises(tuner.InputError, match=message):
        tuner.compile(many_tensors(), carry=carry)


@pytest.mark.parametrize("flags", [["a"], ["a="], ["=b"], ["a=b=c"], ["a=b", "a=c"]])
def test_malformed_flags_are_refused(flags):
    with pytest.raises(tuner.InputError, match="--carry: "):
        parse_carry(flags)


def test_operators_and_gpus_carry_nothing():
    with pytest.raises(tuner.InputError, match="--carry is for ONNX models"):
        tuner.compile({"op": "dense", "m": 2, "k": 2, "n": 2}, carry={"out": "x"})
    with pytest.raises(tuner.InputError, match="--carry does not run on cuda"):
        tuner.compile(decoder(1), carry=CACHE, target="cuda:sm_80")


def test_tuning_covers_the_tasks_that_the_command_compiles():
    proto = model(
        """(float[2, n, 8] x, float[2, m, 8] past) => (float[2, 1, 8] y, float[2, ?, 8] present) {
            new = Tanh(x)
            present = Concat<axis=1>(past, new)
            y = ReduceSum(present, axes)
        }""",
        axes=np.array([1]),
    )
    onnx.save(proto, "model.onnx")
    tuner.tune("model.onnx", carry={"present": "past"}, trials=2, time_s=60, threads=1, log="log")
    words = ["compile", "model.onnx", "--carry", "present*=past*", "--strict", "--log", "log"]
    subprocess.run([sys.executable, "-m", "tuner", *words, "-o", "built"], check=True)
    assert json.loads(Path("built/manifest.json").read_text())["carry"] == {"present": "past"}
    stream, x = tuner.load("built").stream(), np.full((2, 3, 8), 100, "float32")
    assert [stream.run({"x": x})["y"].max() for _ in range(3)] == pytest.approx([3, 6, 9])


def test_a_session_has_streams_beside_its_own_runs():
    proto = model(
        "(float[2] x, float[2] s) => (float[2] y, float[2] t) { t = Add(s, x) y = Neg(t) }"
    )
    session, x = tuner.InferenceSession(proto, carry={"t": "s"}), np.ones(2, "float32")
    stream = session.stream()
    assert [stream.run({"x": x})["y"][0] for _ in range(3)] == [-1, -2, -3]
    assert session.run(["t"], {"x": x, "s": 4 * x})[0][0] == 5


def test_a_mask_that_is_read_by_position_and_is_too_short_is_explained():
    proto = model(
        """(float[n] x, float[total] mask, float[m] past) => (float[] y, float[] present) {
            present = Concat<axis=0>(past, x)
            ones = Pow(present, zero)
            counts = CumSum<exclusive=1>(ones, axis)
            positions = Cast<to=7>(counts)
            y = Gather(mask, positions)
        }""",
        zero=np.float32(0),
        axis=np.array(0),
    )
    stream, three = tuner.compile(proto, carry={"present": "past"}).stream(), np.ones(3, "float32")
    stream.run({"x": three, "mask": three})
    with pytest.raises(tuner.InputError, match=r"holds 3 .* A mask must .* mask has shape \[3\]"):
        stream.run({"x": three, "mask": three})
