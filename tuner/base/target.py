"""Targets: what code is generated for, and what records are keyed by."""

import re
from dataclasses import dataclass

from tuner.base import host
from tuner.base.dtypes import DType
from tuner.base.errors import InputError, suggest

KIB = 1024
LINE_BYTES = 64
DEVICE_KEY = r"[A-Za-z0-9_.-]{1,64}"


@dataclass(frozen=True)
class Architecture:
    """Cache sizes are typical ones, not detected, so that a name alone fixes the default."""

    name: str
    machine: str
    vector_bytes: int
    vector_registers: int
    fused_multiply_add: bool
    features: frozenset[str]
    compiler_flags: tuple[str, ...]
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB

    def lanes(self, dtype: DType) -> int:
        """A condition in a vector takes as much room as a float32."""
        return self.vector_bytes // max(dtype.size, DType.FLOAT32.size)

    def missing_features(self) -> list[str]:
        """What this machine lacks to run code built for the architecture."""
        return host.missing_features(self.machine, self.features)


_V2 = frozenset({"ssse3", "sse4_1", "sse4_2", "popcnt"})
_V3 = _V2 | {"avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

# Most capable first. The Intel tunings keep GCC from splitting vector loads or
# un-fusing multiply-adds, which is right for these kernels on AMD processors too.
_V3_FLAGS = ("-march=x86-64-v3", "-mtune=skylake")
_V4_FLAGS = ("-march=x86-64-v4", "-mtune=skylake-avx512", "-mprefer-vector-width=512")
ARCHITECTURES = {
    arch.name: arch
    for arch in (
        Architecture("x86-64-v4", "x86_64", 64, 32, True, _V4, _V4_FLAGS, l2_bytes=1024 * KIB),
        Architecture("x86-64-v3", "x86_64", 32, 16, True, _V3, _V3_FLAGS),
        Architecture("x86-64-v2", "x86_64", 16, 16, False, _V2, ("-march=x86-64-v2",)),
        Architecture("x86-64", "x86_64", 16, 16, False, frozenset(), ("-march=x86-64",)),
        Architecture("aarch64", "aarch64", 16, 32, True, frozenset(), ("-march=armv8-a",)),
    )
}


@dataclass(frozen=True)
class Target:
    """An architecture and, once it is known which processor is meant, its model."""

    arch: Architecture
    model: str | None = None

    @property
    def name(self) -> str:
        return ":".join(filter(None, ("cpu", self.arch.name, self.model)))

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
