"""The accelerator as a kind of target. A module is the host's library, with the simulator in it."""

import ctypes
from dataclasses import replace
from pathlib import Path

from tuner.base.errors import InputError, TunerError
from tuner.targets.cpu.kind import CPU
from tuner.targets.cpu.runtime.library import BoundLibrary, Signatures
from tuner.targets.kind import FoundDevice, Tensors
from tuner.targets.npu.architectures import NPUS, by_name, from_file

_SIMULATING_S = 240
"""A candidate's time limit follows from its simulated time, and simulating may take far longer."""
_FUNCTIONS: Signatures = {
    "simulated_seconds": (ctypes.c_double, []),
    "rejection": (ctypes.c_char_p, []),
}


class _Simulated(BoundLibrary):
    def __init__(
        self, binary: bytes, prefix: str, weights: Path, threads: int, tensors: Tensors
    ) -> None:
        super().__init__(binary, prefix, weights, threads, tensors)
        self._restart_clock, self._rejection = self._library.more_functions(_FUNCTIONS)

    def time(self, repeats: int) -> float:
        self._restart_clock()
        try:
            super().time(1)
        except InputError as error:
            raise TunerError(f"{error}: {self._rejection().decode()}") from None
        return float(self._restart_clock())


NPU = replace(
    CPU,
    name="npu",
    architectures=NPUS,
    find_architecture=by_name,
    read_architecture=from_file,
    device=lambda: FoundDevice(NPUS[CPU.device().arch.name], "simulated"),
    bind=_Simulated,
    backend="tuner.targets.npu.backend:npu_backend",
    uses_host_threads=False,
    is_simulated=True,
    longest_load_s=_SIMULATING_S,
)
