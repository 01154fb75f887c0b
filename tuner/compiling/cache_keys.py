"""Digests of all that decides a kernel or a module, so that no cache gives a stale one."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import tuner
from tuner.compiling.given import Options
from tuner.runtime.arrays import as_array
from tuner.system import host
from tuner.system.files import checksum
from tuner.targets.kind import Arch
from tuner.targets.target import host_target

_COMPILER_SETTINGS = ("CC", "TUNER_CC_", "TUNER_NVCC", "TUNER_ONLY_C")
_SOURCES = ".py", ".in", ".mjs", ".c", ".h"
_LARGEST_FILE = 2 << 30


@cache
def own_digest() -> str:
    """Of this installation's code, which decides what a task and its steps become."""
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(tuner.__file__).parent)):
        for name in sorted(name for name in names if name.endswith(_SOURCES)):
            digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


def checker(arch: Arch) -> str | None:
    """The device that checks kernels here: with OpenCL, each has a compiler of its own."""
    return None if arch.missing_features() else host_target(arch.kind).name


def module_key(content: Any, options: Options) -> str | None:
    """None where something can be read only once, or not at all. Compiling then says why."""
    compilers = sorted(
        pair for pair in os.environ.items() if pair[0].startswith(_COMPILER_SETTINGS)
    )
    settings: list[object] = [
        own_digest(),
        compilers,
        options.target.name,
        checker(options.target.arch),
    ]
    settings += [options.threads, host.usable_cores(), options.strict, options.name]
    settings += [(entry.origin, entry.record.model_dump_json()) for entry in options.entries]
    settings += [plan.model_dump_json() for plan in options.plans]
    digest = hashlib.sha256(repr(settings).encode())
    try:
        for part in _parts(_with_paths(content)):
            digest.update(b"%d:" % len(part))
            digest.update(part)
    except (OSError, RecursionError, TypeError, ValueError):
        return None
    return digest.hexdigest()[:32]


def _with_paths(content: Mapping[str, Any]) -> dict[str, Any]:
    """Text names a file as an argument and in a list of them, but not within a dict."""

    def marked(value: object) -> object:
        return Path(value) if isinstance(value, str) else value

    return {
        name: list(map(marked, value)) if isinstance(value, list | tuple) else marked(value)
        for name, value in content.items()
    }


def _parts(value: Any) -> Iterator[bytes | memoryview]:
    if value is None or isinstance(value, str | int | float):
        yield repr(value).encode()
    elif isinstance(value, bytes):
        yield from (b"bytes", value)
    elif isinstance(value, os.PathLike):
        yield from _file_parts(Path(value))
    elif isinstance(value, Mapping | list | tuple):
        yield f"{isinstance(value, Mapping)} {len(value)}".encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item)
    elif hasattr(value, "SerializeToString"):
        yield from (b"model", value.SerializeToString())
    elif isinstance(value, np.ndarray | np.generic) or hasattr(value, "__dlpack__"):
        array = as_array(value, "it")
        yield f"array {array.dtype} {array.shape}".encode()
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    else:
        raise TypeError(f"a {type(value).__name__} has no digest")


def _file_parts(path: Path) -> Iterator[bytes]:
    files = [p for p in path.iterdir() if p.suffix.lower() == ".npz"] if path.is_dir() else [path]
    for file in sorted(files):
        if not file.is_file() or file.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"{file} has no digest")
        yield from (b"file", os.fsencode(file.name), checksum(file).encode())
