"""Every kind of target. Commands, queues, runners, records and `doctor` follow from this."""

import pkgutil
from functools import cache

from tuner.base.errors import InputError, suggest
from tuner.targets.kind import Ability, Arch, Kind

KINDS = {
    "cpu": "tuner.targets.cpu.kind:CPU",
    "opencl": "tuner.targets.gpu.kind:OPENCL",
    "cuda": "tuner.targets.gpu.kind:CUDA",
    "wasm": "tuner.targets.wasm.kind:WASM",
    "npu": "tuner.targets.npu.kind:NPU",
}
DEFAULT_KIND = "cpu"
_resolved = cache(pkgutil.resolve_name)


def kind_of(target: str) -> Kind:
    """By its own name, or that of any of its targets."""
    if (name := str(target).partition(":")[0]) not in KINDS:
        raise InputError(f"target: {target!r:.80} is not available; {suggest(name, KINDS)}")
    kind: Kind = _resolved(KINDS[name])
    return kind


def kinds_with(ability: Ability) -> tuple[str, ...]:
    return tuple(name for name in KINDS if ability in kind_of(name).abilities)


def every_architecture() -> list[Arch]:
    return [arch for name in KINDS for arch in kind_of(name).architectures.values()]
