"""The half of a target's interface that describes devices and runs modules on them.

It needs NumPy alone. The other half, which compiles, is `Backend`.
"""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tuner.base.abi import TensorSpec
from tuner.base.precision import IN_BYTES, Precision
from tuner.targets.memory import Memory

Array = NDArray[Any]
Addresses = ctypes.Array[Any]


class Arch(ABC):
    """What code is generated for. A kind adds the limits and sizes that its rules need."""

    kind: str
    name: str
    machine: str
    features: frozenset[str]
    """With `machine`, what a manifest says that its module needs."""
    former_names: tuple[str, ...] = ()
    """What earlier releases called its devices. Records under those names apply to it."""

    @property
    def build_queue(self) -> str:
        """Architectures that share a toolchain share this."""
        return self.kind

    @property
    def fast_precisions(self) -> frozenset[Precision]:
        """Those in which a layer's arithmetic may be faster than in the next finer one."""
        return IN_BYTES

    @property
    def has_own_adders(self) -> bool:
        """Then a dense layer can pass the rate of its multiply-adds, by summing in pairs."""
        return False

    @abstractmethod
    def can_run(self, other: Arch) -> bool: ...

    @abstractmethod
    def missing_features(self) -> list[str]:
        """What this machine lacks to run code built for the architecture."""


class FoundDevice(NamedTuple):
    arch: Arch
    model: str


class Ability(Enum):
    """The catalogue offers its operators only where a kind has it. A pick needs it anywhere."""

    PICKS = auto()
    SCATTERS = auto()
    FREE_SIZES = auto()
    FLOW = auto()
    """Branches, loops, random numbers, and sizes that depend on data."""
    STATE = auto()
    """Then `load_sized` gives a `StreamingLoaded`."""


class Loaded(Protocol):
    """A module that runs on its caller's arrays."""

    threads: int
    workspace_bytes: int

    def run(self, inputs: Addresses, outputs: Addresses, workspace: int) -> bool:
        """Returns whether every index in the inputs was in range."""

    def runner(self, inputs: Addresses, outputs: Addresses, workspace: int) -> Callable[[], int]:
        """Each call is a `run` on what these then hold. It gives zero if that succeeds."""
        return lambda: not self.run(inputs, outputs, workspace)

    def profile(
        self, inputs: Addresses, outputs: Addresses, workspace: int, calls: int
    ) -> list[float]:
        """Runs once, and returns the milliseconds of each call of a kernel."""


class SizedCaller(Protocol):
    """One thread's means to run a module with free sizes. Unfit sizes raise `InputError`."""

    def output_shapes(self, inputs: Sequence[Array]) -> list[tuple[int, ...]]:
        """With -1 for a size that depends on data."""

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array | None], times: list[float] | None
    ) -> list[Array] | None:
        """Makes the outputs that are not given. None if an index in the inputs was out of range.

        `times` gets the milliseconds of each call of a kernel.
        """

    def seed(self, seed: int) -> None: ...


class SizedLoaded(Protocol):
    threads: int

    def new_caller(self, signature: Signature, most_bytes: int) -> SizedCaller: ...


class StreamCaller(SizedCaller, Protocol):
    """It keeps the carried tensors, and passes only the others."""

    def reset(self) -> None: ...

    def error(self) -> str:
        """Why the last run failed."""


class StreamingLoaded(SizedLoaded, Protocol):
    def new_stream(self, signature: Signature, most_bytes: int) -> StreamCaller: ...


class Signature(NamedTuple):
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    calls: int


class Bound(Protocol):
    """A module whose tensors stay where the device reads them, so that no copy is timed."""

    def time(self, repeats: int) -> float:
        """The seconds of one run, by the device's clock."""

    def profile(self, calls: int) -> list[float]:
        """Runs once, and returns the milliseconds of each call of a kernel."""


class Tensors(NamedTuple):
    inputs: Sequence[Memory]
    outputs: Sequence[Memory]
    new_workspace: Callable[[int], Memory]


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    architectures: Mapping[str, Arch]
    find_architecture: Callable[[str], Arch | None] = lambda name: None
    """For a kind with too many to list."""
    read_architecture: Callable[[Path], Arch] | None = None
    """From a user's `KIND:FILE.json`. From then on it goes by its name, which must say it all."""
    device: Callable[[], FoundDevice]
    """The one that this process would use. Raises `InputError`, with what to do, if none."""
    load: Callable[[bytes, str, Path | None, int], Loaded]
    """Takes a module's binary, its name, its weights file and its number of threads."""
    load_sized: Callable[[bytes, str, Path | None, int], SizedLoaded] | None = None
    """The same, for a module with free sizes."""
    bind: Callable[[bytes, str, Path, int, Tensors], Bound]
    backend: str
    """`MODULE:NAME` of what makes an architecture's `Backend`. A runner never imports it."""
    library_file: str
    """In a compiled folder, with {} for the module's name."""
    source_suffixes: tuple[str, ...]
    needs: tuple[str, ...]
    """What a module's user must have installed."""
    host_lacks: Callable[[str, Sequence[str]], list[str]] = lambda machine, features: []
    """Of what a manifest asks for. Not needed where `load` learns that from the binary."""
    abilities: frozenset[Ability] = frozenset()
    uses_host_threads: bool = False
    """Otherwise its schedules fix their own threads, and its records count one."""
    is_simulated: bool = False
    """Its clock gives the same time for every run, so a candidate runs only to be checked."""
    longest_load_s: float = 0
    """What loading a candidate may take beyond the limit for running it."""
