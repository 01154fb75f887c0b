"""Targets: what code is generated for, and what records are keyed by."""

import re
from dataclasses import dataclass
from pathlib import Path

from tuner.base.errors import InputError, suggest
from tuner.targets.kind import Arch
from tuner.targets.registry import DEFAULT_KIND, KINDS, kind_of


@dataclass(frozen=True)
class Target:
    """An architecture and, once it is known which device is meant, its model."""

    arch: Arch
    model: str | None = None

    @property
    def kind(self) -> str:
        return self.arch.kind

    @property
    def name(self) -> str:
        return ":".join(filter(None, (self.kind, self.arch.name, self.model)))

    @property
    def record_names(self) -> tuple[str, ...]:
        """The targets whose records apply to it: itself, and the same device as it was named."""
        former = self.arch.former_names if self.model else ()
        return self.name, *(f"{self.kind}:{arch}:{self.model}" for arch in former)

    def threads(self, asked: int | None, cores: int) -> int:
        return thread_choice(self.kind, asked, cores)

    def can_time(self, wanted: "Target") -> bool:
        return self.arch.can_run(wanted.arch) and wanted.model in (None, self.model)


def thread_choice(target: str, asked: int | None, usual: int) -> int:
    if (kind := kind_of(target)).uses_host_threads:
        return asked or usual
    if asked not in (None, 0, 1):
        raise InputError(f"threads: it is for processors; leave it out for {kind.name}")
    return 1


def host_target(kind: str = DEFAULT_KIND) -> Target:
    """This machine's device of that kind."""
    return Target(*kind_of(kind).device())


def parse_target(name: str) -> Target:
    """Reads `KIND`, which is this machine's device, `KIND:ARCH`, or `KIND:ARCH:MODEL`."""
    (kind, *rest), known = str(name).split(":", 2), kind_of(name).architectures
    if not rest:
        try:
            return host_target(kind)
        except InputError as error:
            others = f"to build for another machine, give {kind}:ARCH, one of {', '.join(known)}"
            raise InputError(f"target: {error}; {others}") from None
    if not (arch := known.get(rest[0]) or kind_of(name).find_architecture(rest[0])):
        raise InputError(f"target: unknown architecture {rest[0]!r:.80}; {suggest(rest[0], known)}")
    if len(rest) > 1 and not re.fullmatch(r"[a-z0-9-]{1,100}", rest[1]):
        raise InputError(f"target: {rest[1]!r} is not a model name as `tuner doctor` prints one")
    return Target(arch, rest[1] if len(rest) > 1 else None)


def spelled_out(name: str) -> str:
    """A user's own target, with any file that it names read. A server never reads one."""
    kind, _, file = str(name).partition(":")
    if not (kind in KINDS and file.endswith(".json") and (read := kind_of(kind).read_architecture)):
        return name
    return Target(read(Path(file).expanduser()), host_target(kind).model).name


def measurable_target(name: str) -> Target:
    """The full target for timings taken on this machine."""
    target = None if name in KINDS else parse_target(name)
    try:
        here = host_target(name)
    except InputError as error:
        raise InputError(f"target: {error}") from None
    # A processor may have instructions beside those of its own architecture.
    if target and (target.arch.missing_features() or target.model not in (None, here.model)):
        missing = ", ".join(target.arch.missing_features())
        why = f"; it lacks {missing}" if missing else ""
        raise InputError(f"target: cannot time {name} on this machine, a {here.name}{why}")
    return Target((target or here).arch, here.model)


def asked_target(name: str) -> str:
    """A job's target until it has a device. A kind alone stays open."""
    return name if name in KINDS else parse_target(name).name
