"""Targets: what code is generated for, and what records are keyed by."""

import re
from dataclasses import dataclass

from tuner.base import host
from tuner.base.cpus import ARCHITECTURES, Architecture
from tuner.base.errors import InputError, suggest

DEVICE_KEY = r"[A-Za-z0-9_.-]{1,64}"


@dataclass(frozen=True)
class Target:
    """An architecture and, once it is known which processor is meant, its model."""

    arch: Architecture
    model: str | None = None

    @property
    def name(self) -> str:
        return ":".join(filter(None, ("cpu", self.arch.name, self.model)))

    def threads(self, asked: int | None, cores: int) -> int:
        return asked or cores

    def can_time(self, wanted: "Target") -> bool:
        ours, theirs = self.arch, wanted.arch
        can_run = theirs.machine == ours.machine and theirs.features <= ours.features
        return can_run and wanted.model in (None, self.model)


def host_target() -> Target:
    for arch in ARCHITECTURES.values():
        if not arch.missing_features():
            return Target(arch, host.cpu_model())
    raise InputError(f"this machine's architecture, {host.machine()}, is not supported")


def parse_target(name: str) -> Target:
    """Reads `cpu`, `cpu:ARCH` or a full name, `cpu:ARCH:MODEL`."""
    kind, *rest = str(name).split(":", 2)
    if kind != "cpu":
        raise InputError(f"target: {name!r:.80} is not available; use cpu or cpu:ARCH")
    if not rest:
        return host_target()
    if rest[0] not in ARCHITECTURES:
        hint = suggest(rest[0], ARCHITECTURES)
        raise InputError(f"target: unknown architecture {rest[0]!r}; {hint}")
    if len(rest) > 1 and not re.fullmatch(r"[a-z0-9-]{1,100}", rest[1]):
        raise InputError(f"target: {rest[1]!r} is not a model name as `tuner doctor` prints one")
    return Target(ARCHITECTURES[rest[0]], rest[1] if len(rest) > 1 else None)


def measurable_target(name: str) -> Target:
    """The full target for timings taken on this machine."""
    target = parse_target(name)
    if missing := target.arch.missing_features():
        raise InputError(f"target: this machine cannot run {name}; it lacks {', '.join(missing)}")
    if target.model not in (None, host.cpu_model()):
        raise InputError(f"target: cannot time {name} on this machine, a {host_target().name}")
    return Target(target.arch, host.cpu_model())


def asked_target(name: str) -> str:
    """A job's target until it has a device. A kind alone stays open."""
    return name if name == "cpu" else parse_target(name).name
