"""Contestants that do nothing but multiply-adds in registers, or nothing but read memory."""

import ctypes
import tempfile

import numpy as np
from peers import Arrays, Call, Spec

from tuner.targets.cpu.codegen.probe import build_probe, steps_for
from tuner.targets.target import parse_target


def _load(binary: bytes, threads: int) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(binary)
        file.flush()
        library = ctypes.CDLL(file.name)
    library.k_create(None, threads, ctypes.byref(module := ctypes.c_void_p()))
    return library, module


def multiply_adds(target: str, flops: float, _spec: Spec, _arrays: Arrays, threads: int) -> Call:
    arch = parse_target(target).arch
    library, _ = _load(build_probe(arch, 0, 0, 0), threads)
    spin = library.spin
    spin.argtypes, spin.restype = (ctypes.c_long, ctypes.c_int, ctypes.c_float), None
    steps = steps_for(flops, arch)
    return lambda: spin(steps, threads, 0.5)


def reads(target: str, size: int, _spec: Spec, _arrays: Arrays, threads: int) -> Call:
    """A call reads a buffer of `size` bytes once."""
    library, module = _load(build_probe(parse_target(target).arch, 0, size, size), threads)
    # Pages that were never written would all be the one page of zeros.
    buffers = np.ones(size // 4, np.float32), np.ones(1, np.float32)
    return lambda: library.k_run(
        module, *(ctypes.byref(ctypes.c_void_p(own.ctypes.data)) for own in buffers), None
    )
