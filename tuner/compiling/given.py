"""What a user gives to be compiled. Like all that finds a cached module, it needs NumPy alone."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Union

from tuner.base.abi import check_prefix
from tuner.base.errors import InputError
from tuner.runtime.module import thread_count
from tuner.system.files import PathLike, as_path
from tuner.targets.target import Target, host_target, parse_target, spelled_out

if TYPE_CHECKING:
    from onnx import ModelProto

    from tuner.schema.precision import PrecisionPlan
    from tuner.store.log import Entry

MODEL_NAME = "model"
Workload = Union[Mapping[str, Any], PathLike, bytes, "ModelProto"]
Constants = Mapping[str, Any] | PathLike
InputShapes = Mapping[str, Sequence[int | str]]
Carry = Mapping[str, str]
Sample = Mapping[str, Any] | PathLike
GivenSamples = Sample | Iterable[Sample]
Logs = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class Given:
    """A workload, with the options that decide which tasks it has."""

    workload: Workload
    input_shapes: InputShapes | None = None
    constants: Constants | None = None
    winograd: bool = True
    samples: GivenSamples | None = None
    carry: Carry | None = None
    tolerance: float | None = None


@dataclass(frozen=True)
class Options:
    """What decides the schedules of a workload's tasks, and its module's name."""

    entries: Sequence[Entry]
    target: Target
    threads: int | None
    strict: bool
    name: str | None
    plans: Sequence[PrecisionPlan] = ()
    """They apply only together with a tolerance."""


def read_options(
    log: Logs | None = None,
    server: str | None = None,
    target: str | None = None,
    threads: int | None = None,
    strict: bool = False,
    name: str | None = None,
    has_tolerance: bool = False,
) -> Options:
    if name is not None:
        check_prefix(name)
    entries, plans = _gather(log, server, has_tolerance)
    found = resolve_target(target and spelled_out(target), entries, warnings.warn)
    threads = None if threads is None else thread_count(threads)
    return Options(entries, found, threads, bool(strict), name, plans)


def _gather(
    log: Logs | None, server: str | None, has_tolerance: bool
) -> tuple[list[Entry], list[PrecisionPlan]]:
    paths = log if isinstance(log, Iterable) and not isinstance(log, str) else [log] if log else []
    entries: list[Entry] = []
    plans: list[PrecisionPlan] = []
    for path in paths:
        from tuner.store.log import read_log

        entries += read_log(as_path(path, "log"), warnings.warn, plans)
    if server:
        from tuner.client.rest import Client

        with closing(Client(server)) as client:
            entries += client.entries()
            plans += client.plans() if has_tolerance else []
    return entries, plans


def resolve_target(
    name: str | None, entries: Sequence[Entry], warn: Callable[[str], None]
) -> Target:
    measured = sorted({entry.record.target for entry in entries})
    if name is None:
        # A device that a release has renamed is still one device.
        for own in measured if len({full.rsplit(":")[-1] for full in measured}) == 1 else ():
            try:
                if set(measured) <= set((target := parse_target(own)).record_names):
                    return target
            except InputError as error:
                warn(f"{entries[0].origin} is for a target that this version lacks ({error})")
        return host_target()
    if (target := parse_target(name)).model:
        return target
    models = [full for full in measured if full.startswith(f"{target.name}:")]
    if len(models) > 1:
        raise InputError(
            f"target: {name} has records from several devices; choose one of {', '.join(models)}"
        )
    return parse_target(models[0]) if models else target
