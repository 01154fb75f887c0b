import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tuner
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.cpu.codegen.toolchain import architecture_flags

GCC = "cc (Ubuntu {0}-1ubuntu1~20.04) {0}\nCopyright (C) 2019 Free Software Foundation, Inc."
SPEC = {"op": "dense", "m": 2, "k": 3, "n": 3}


def pose_as(monkeypatch, banner):
    Path("cc").write_text(
        f'#!/bin/sh\ncase "$*" in --version) echo "{banner}";;\n'
        '*x86-64-v*) echo bad value for -march; exit 1;;\n*) exec gcc "$@";; esac'
    )
    Path("cc").chmod(0o755)
    monkeypatch.setenv("CC", "./cc")


def macros(flags):
    command = ["gcc", *flags, "-dM", "-E", "-xc", "/dev/null"]
    return set(subprocess.check_output(command, text=True).splitlines())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it is for x86-64")
def test_gcc_9_gets_the_same_features_spelled_out(needs, monkeypatch):
    needs("gcc")
    levels = [arch for arch in ARCHITECTURES.values() if "-v" in arch.name]
    pose_as(monkeypatch, GCC.format("11.1.0"))
    assert all(tuple(architecture_flags(arch)) == arch.compiler_flags for arch in levels)
    pose_as(monkeypatch, GCC.format("9.4.0"))
    for arch in levels:
        known = [flag for flag in arch.compiler_flags if flag not in ("-mavx512bf16", "-mavxvnni")]
        assert macros(architecture_flags(arch)) == macros(known)
    x, weight = np.ones((2, 3), "f4"), np.ones((3, 3), "f4")
    assert tuner.compile(SPEC).run({"x": x, "weight": weight})["out"].tolist() == [[3] * 3] * 2


@pytest.mark.parametrize(
    ("banner", "name"),
    [(GCC.format("8.5.0"), "gcc 8.5.0"), ("Debian clang version 11.0.1-2", "clang 11.0.1")],
)
def test_an_older_one_is_refused_by_name_and_version(monkeypatch, banner, name):
    pose_as(monkeypatch, banner)
    for start in (tuner.compile, tuner.tune):
        with pytest.raises(tuner.InputError, match=f"is {name}; install gcc 9 or clang 12"):
            start(SPEC)
