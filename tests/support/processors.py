"""How this machine can run a program for an architecture."""

import pytest

from tuner.system import host


def running_on(arch, needs):
    """The compiler's further `flags`, and the `emulator` to start it with."""
    if not arch.missing_features():
        return {"flags": [], "emulator": []}
    if arch.machine == "aarch64" != host.machine():
        needs("aarch64-linux-gnu-gcc")
        needs("qemu-aarch64")
        return {"flags": ["-static"], "emulator": ["qemu-aarch64", "-cpu", "max"]}
    return pytest.skip(f"this machine lacks {', '.join(arch.missing_features())}")
