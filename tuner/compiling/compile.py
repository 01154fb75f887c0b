"""`tuner.compile`: takes a workload's module from the cache, or has it built."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.compiling.cache_keys import module_key
from tuner.compiling.given import (
    MODEL_NAME,
    Carry,
    Constants,
    Given,
    GivenSamples,
    InputShapes,
    Logs,
    Options,
    Workload,
    read_options,
)
from tuner.compiling.module_cache import ModuleCache, Ready
from tuner.runtime.module import Module
from tuner.system.activity import shown_on_a_terminal
from tuner.system.garbage import collecting_seldom
from tuner.system.process_pool import started_early
from tuner.system.scratch import scratch_folder
from tuner.targets.registry import kind_of

if TYPE_CHECKING:
    from tuner.compiling.workloads import Compilable

_LARGE_BYTES = 100_000
"""A smaller model may have too few kernels to repay another process."""


def compile(
    workload: Workload,
    *,
    log: Logs | None = None,
    server: str | None = None,
    target: str | None = None,
    threads: int | None = None,
    strict: bool = False,
    constants: Constants | None = None,
    input_shapes: InputShapes | None = None,
    samples: GivenSamples | None = None,
    carry: Carry | None = None,
    tolerance: float | None = None,
    winograd: bool = True,
    name: str | None = None,
) -> Module:
    """Compiles a workload with the records in `log` and on `server`, and no others.

    `constants` fixes inputs now, so that they are folded and packed. `input_shapes` binds a
    model's symbolic sizes, and the others stay free. `samples` are real inputs, whose sizes the
    default schedules aim at. Without `winograd`, every layer is computed directly. With
    `strict`, a kernel that has no record of its own is an error. `carry` names the outputs that
    `Module.stream` feeds back to inputs, as in `{"present.*": "past.*"}`. `tolerance` allows
    each float output that relative error on inputs like the samples, for more speed.
    """
    options = read_options(log, server, target, threads, strict, name, tolerance is not None)
    return compile_given(
        Given(workload, input_shapes, constants, winograd, samples, carry, tolerance), options
    ).module


def compile_given(given: Given, options: Options) -> Ready:
    is_large = _bytes_of(given.workload) >= _LARGE_BYTES
    return cached_or_built(
        vars(given), partial(_build, given, options), options, is_large, given.workload
    )


def cached_or_built(
    content: Mapping[str, object],
    build: Callable[[Path], tuple[Compilable, bool]],
    options: Options,
    is_large: bool,
    model: object = None,
) -> Ready:
    """`build` fills a folder, and returns its source and whether it warned of anything.

    `content` decides that source, but for the external data of the file `model`.
    """
    cache = ModuleCache()
    key = module_key(content, options) if cache.is_on else None
    if key and (ready := cache.get(key, model, options.threads)):
        return ready
    with (
        shown_on_a_terminal(),
        collecting_seldom(),
        _getting_ready(options) if is_large else nullcontext(),
        scratch_folder("module") as folder,
    ):
        source, had_warnings = build(folder)
        ready = Ready(Module(folder, options.threads, is_checked=True), source.declared)
        # A file may have changed meanwhile, and a module from the cache would warn of nothing.
        if key and not had_warnings and key == module_key(content, options):
            cache.put(key, folder, source.declared, source.external)
    return ready


@contextmanager
def _getting_ready(options: Options) -> Iterator[None]:
    """Uses the cores that are idle while a model is read."""
    target = options.target
    modules = "tuner.compiling.kernel_builds", kind_of(target.kind).backend.partition(":")[0]
    with started_early(modules), ThreadPoolExecutor(1) as meanwhile:
        from tuner.targets.backend import backend_for

        # If this fails, so will linking, which reports it.
        meanwhile.submit(backend_for(target.arch).prepare_to_link, options.name or MODEL_NAME)
        yield


def _bytes_of(workload: Workload) -> int:
    """Zero where that is not known at once."""
    if isinstance(workload, str | os.PathLike):
        with suppress(OSError, ValueError):
            return os.path.getsize(workload)
    return len(workload) if isinstance(workload, bytes) else 0


def _build(given: Given, options: Options, folder: Path) -> tuple[Compilable, bool]:
    if given.tolerance is not None:
        from tuner.compiling.tolerance import build_within_tolerance

        return build_within_tolerance(folder, given, options)
    from tuner.compiling.building import build_folder
    from tuner.compiling.workloads import read_compilable

    return (source := read_compilable(given)), build_folder(folder, source, options)
