"""Tensor Tuner. What `__all__` names is public; every other module and name is internal."""

import importlib
from typing import TYPE_CHECKING

from tuner.base.errors import InputError, TunerError
from tuner.base.version import VERSION

if TYPE_CHECKING:
    from tuner.base.job import Job
    from tuner.driver.compiling import compile
    from tuner.driver.tuning import tune
    from tuner.runtime.module import Module, load

__all__ = ["InputError", "Job", "Module", "TunerError", "compile", "load", "tune"]
__version__ = VERSION

# Imported on first use, so that loading a module does not pay for the compiler or the database.
_HOMES = {
    "Job": "tuner.base.job",
    "Module": "tuner.runtime.module",
    "compile": "tuner.driver.compiling",
    "load": "tuner.runtime.module",
    "tune": "tuner.driver.tuning",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
