"""CUDA and OpenCL as kinds of target. A module is a bundle, which a driver launches."""

from collections.abc import Mapping
from pathlib import Path

from tuner.base.errors import InputError
from tuner.targets.gpu.architectures import CUDA_GPUS, OPENCL_GPUS
from tuner.targets.gpu.bundle import read_bundle
from tuner.targets.gpu.runtime.driver import LazyDriver
from tuner.targets.gpu.runtime.library import GpuLibrary, LoadedBundle
from tuner.targets.gpu.runtime.sized_library import SizedGpuLibrary
from tuner.targets.kind import Ability, Arch, Kind

_DRIVER_COMPILING_S = 240
"""A driver starts, and may compile the kernels, before their first run."""


def _kind(name: str, architectures: Mapping[str, Arch], suffix: str, driver_class: str) -> Kind:
    """Its dialect and its driver are in the modules of that name."""
    driver = LazyDriver(name, f"{__package__}.runtime.{name}:{driver_class}")

    def loaded(binary: bytes, weights: Path | None) -> LoadedBundle:
        (plan, codes), here = read_bundle(binary), driver.device().arch
        if not ((wanted := architectures.get(plan.architecture)) and here.can_run(wanted)):
            raise InputError(
                f"this machine cannot run a module for {plan.kind}:{plan.architecture}: "
                f"its device is a {name}:{here.name}; compile for that"
            )
        return LoadedBundle(plan, codes, weights, driver.started())

    return Kind(
        name=name,
        architectures=architectures,
        device=driver.device,
        load=lambda binary, _, weights, __: GpuLibrary(loaded(binary, weights), driver),
        load_sized=lambda binary, _, weights, __: SizedGpuLibrary(loaded(binary, weights), driver),
        bind=lambda binary, _, weights, __, tensors: loaded(binary, weights).bound_to(tensors),
        backend=f"{__package__}.codegen.{name}:BACKEND",
        library_file="{}.zip",
        source_suffixes=(suffix,),
        needs=(f"Tensor Tuner with its `{name}` extra", "the device's driver"),
        abilities=frozenset({Ability.PICKS, Ability.SCATTERS, Ability.FREE_SIZES}),
        longest_load_s=_DRIVER_COMPILING_S,
    )


CUDA = _kind("cuda", CUDA_GPUS, ".cu", "CudaDriver")
OPENCL = _kind("opencl", OPENCL_GPUS, ".cl", "OpenClDriver")
