"""How this machine can run a program for an architecture."""

from pathlib import Path

import pytest

from tuner.system import host


def running_on(arch, needs):
    """The compiler's further `flags`, and the `emulator` to start it with."""
    if all(name.startswith("amx") for name in arch.missing_features()):
        has_tiles = any(own.permission for own in arch.intrinsics)
        return {"flags": [str(Path(__file__).with_name("amx.c"))] * has_tiles, "emulator": []}
    if arch.machine == "aarch64" != host.machine():
        needs("aarch64-linux-gnu-gcc")
        needs("qemu-aarch64")
        return {"flags": ["-static"], "emulator": ["qemu-aarch64", "-cpu", "max"]}
    return pytest.skip(f"this machine lacks {', '.join(arch.missing_features())}")
