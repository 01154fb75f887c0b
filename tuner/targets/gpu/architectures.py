"""The GPU architectures that code can be generated for, and which runs whose."""

from dataclasses import dataclass

from tuner.base.errors import InputError
from tuner.targets.gpu.intrinsics import MMA, WarpIntrinsic
from tuner.targets.kind import Arch
from tuner.targets.registry import kind_of

KIB = 1024
_TEGRAS = frozenset({"sm_87", "sm_110"})
_FIRST_WITH_MMA = 80


@dataclass(frozen=True)
class Gpu(Arch):
    """Limits hold for every such device. The rest is typical, so that a name fixes the default."""

    features = frozenset()

    name: str
    units: int
    """Multiprocessors."""
    unit_lanes: int
    unit_threads: int
    unit_bytes: int
    memory_bytes_per_cycle: float
    """For each unit."""
    block_threads: int = 1024
    block_bytes: int = 48 * KIB
    warp: int = 32
    """How many threads can exchange variables without memory."""

    @property
    def intrinsics(self) -> tuple[WarpIntrinsic, ...]:
        return ()

    def missing_features(self) -> list[str]:
        try:
            is_here = kind_of(self.kind).device().arch.can_run(self)
        except InputError:
            is_here = False
        return [] if is_here else [f"a {self.kind}:{self.name} device"]


class CudaGpu(Gpu):
    kind = machine = "cuda"

    @property
    def intrinsics(self) -> tuple[WarpIntrinsic, ...]:
        return MMA if int(self.name.removeprefix("sm_")) >= _FIRST_WITH_MMA else ()

    def can_run(self, other: Arch) -> bool:
        return other.kind == self.kind and runs_cubin(self.name, other.name)


class OpenClGpu(Gpu):
    kind = machine = "opencl"

    def can_run(self, other: Arch) -> bool:
        """Source runs wherever its limits hold."""
        if not isinstance(other, OpenClGpu):
            return False
        return other.block_threads <= self.block_threads and other.block_bytes <= self.block_bytes


def runs_cubin(device: str, built_for: str) -> bool:
    """A cubin runs on later minor versions of its major one, but not to or from a Tegra."""
    ours, theirs = (divmod(int(name.removeprefix("sm_")), 10) for name in (device, built_for))
    is_portable = _TEGRAS.isdisjoint((device, built_for))
    return ours == theirs or (is_portable and ours[0] == theirs[0] and ours > theirs)


def _named(*architectures: Gpu) -> dict[str, Gpu]:
    return {arch.name: arch for arch in architectures}


CUDA_GPUS = _named(
    CudaGpu("sm_75", 40, 64, 1024, 64 * KIB, 5),
    CudaGpu("sm_80", 108, 64, 2048, 164 * KIB, 10),
    CudaGpu("sm_86", 82, 128, 1536, 100 * KIB, 7),
    CudaGpu("sm_87", 16, 128, 1536, 164 * KIB, 10),
    CudaGpu("sm_88", 12, 128, 1536, 100 * KIB, 7),
    CudaGpu("sm_89", 128, 128, 1536, 100 * KIB, 3),
    CudaGpu("sm_90", 132, 128, 2048, 228 * KIB, 14),
    CudaGpu("sm_100", 148, 128, 2048, 228 * KIB, 27),
    CudaGpu("sm_103", 148, 128, 2048, 228 * KIB, 27),
    CudaGpu("sm_107", 148, 128, 2048, 228 * KIB, 27),
    CudaGpu("sm_110", 20, 128, 1536, 228 * KIB, 9),
    CudaGpu("sm_120", 170, 128, 1536, 100 * KIB, 4),
    CudaGpu("sm_121", 48, 128, 1536, 100 * KIB, 2),
)
_OPENCL_LIMITS = {"block_threads": 256, "block_bytes": 32 * KIB, "warp": 1}
OPENCL_GPUS = _named(
    OpenClGpu("gpu", 48, 64, 2048, 64 * KIB, 6, **_OPENCL_LIMITS),
    OpenClGpu("accelerator", 16, 32, 1024, 64 * KIB, 6, **_OPENCL_LIMITS),
    OpenClGpu("cpu", 8, 16, 256, 256 * KIB, 4, **_OPENCL_LIMITS),
    OpenClGpu("small", 4, 32, 256, 32 * KIB, 4, 64, 16 * KIB, 1),
)
