"""Processors as a kind of target. A module is a shared library."""

from tuner.base.errors import InputError
from tuner.system import host
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.cpu.runtime.library import BoundLibrary, Library
from tuner.targets.cpu.runtime.sized_library import SizedLibrary
from tuner.targets.kind import Ability, FoundDevice, Kind


def _device() -> FoundDevice:
    for arch in ARCHITECTURES.values():
        lacking = host.missing_features(arch.machine, arch.features | arch.marks)
        if not (arch.is_by_name_only or lacking):
            return FoundDevice(arch, host.cpu_model())
    raise InputError(f"this machine's architecture, {host.machine()}, is not supported")


CPU = Kind(
    name="cpu",
    architectures=ARCHITECTURES,
    device=_device,
    load=Library,
    load_sized=SizedLibrary,
    bind=BoundLibrary,
    backend="tuner.targets.cpu.backend:cpu_backend",
    library_file="lib{}.so",
    source_suffixes=(".h", ".c"),
    needs=("the C library and libm",),
    host_lacks=host.missing_features,
    abilities=frozenset(Ability),
    uses_host_threads=True,
)
