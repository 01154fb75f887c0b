"""Tensor Tuner. What `__all__` names is public; every other module and name is internal."""

import importlib
from typing import TYPE_CHECKING

from tuner.base.errors import InputError, TunerError
from tuner.base.version import VERSION

if TYPE_CHECKING:
    from tuner import onnx_backend
    from tuner.compiling.compile import compile
    from tuner.runtime.module import Module, load
    from tuner.runtime.stream import Stream
    from tuner.schema.job import Job
    from tuner.session import InferenceSession
    from tuner.tuning.tune import tune

__all__ = [
    "InferenceSession",
    "InputError",
    "Job",
    "Module",
    "Stream",
    "TunerError",
    "compile",
    "load",
    "onnx_backend",
    "tune",
]
__version__ = VERSION

# Imported on first use, so that loading a module does not pay for the compiler or the database.
_HOMES = {
    "InferenceSession": "tuner.session",
    "Job": "tuner.schema.job",
    "Module": "tuner.runtime.module",
    "Stream": "tuner.runtime.stream",
    "compile": "tuner.compiling.compile",
    "load": "tuner.runtime.module",
    "tune": "tuner.tuning.tune",
}


def __getattr__(name: str) -> object:
    if name == "onnx_backend":
        return importlib.import_module("tuner.onnx_backend")
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
