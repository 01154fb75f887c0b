"""A compiled module, as Python programs use it."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import MAX_THREADS, TensorSpec
from tuner.base.errors import InputError
from tuner.runtime import arrays
from tuner.runtime.callers import FreeCaller, StaticCaller
from tuner.runtime.folder import HeldFolder
from tuner.runtime.manifest import KernelInfo, Manifest, PrecisionInfo
from tuner.runtime.ports import Ports
from tuner.runtime.stream import Stream
from tuner.system import host
from tuner.system.files import PathLike, as_path
from tuner.system.scratch import scratch_folder, write_scratch
from tuner.targets.kind import Loaded, Signature, SizedLoaded, StreamingLoaded
from tuner.targets.target import thread_choice


class Module:
    """Comes from `tuner.compile` or `tuner.load`."""

    def __init__(
        self, folder: Path | HeldFolder, threads: int | None = None, is_checked: bool = False
    ) -> None:
        """`is_checked` says that the files were compared with their checksums just now."""
        self._files = folder if isinstance(folder, HeldFolder) else HeldFolder(folder)
        self._is_checked, self._asked_threads = is_checked, threads
        self._manifest = manifest = self._files.manifest
        usual = min(manifest.threads, host.usable_cores())
        asked = None if threads is None else thread_count(threads)
        self._threads = thread_count(thread_choice(manifest.target, asked, usual))
        self._ports = Ports(manifest, manifest.inputs, manifest.outputs)
        self._library: Loaded | SizedLoaded | None = None
        self._callers = threading.local()

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """What `run` takes, by name. Each has a `name`, a `shape` and a `dtype`.

        A free size is shown by its name.
        """
        return dict(self._ports.inputs)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        """What `run` returns. A static module shows the greatest shape of one that may vary."""
        return dict(self._ports.outputs)

    @property
    def unchecked(self) -> str | None:
        """Why `compile` could not check the module's results; None if it did."""
        return self._manifest.unchecked

    @property
    def precision(self) -> PrecisionInfo | None:
        """With a tolerance: the `error` that was measured, and the `layers` with their choices."""
        return self._manifest.precision

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        """Where each schedule came from: `name`, `status` and `reason`."""
        return self._manifest.kernels

    @property
    def threads(self) -> int:
        return self._library.threads if self._library else self._threads

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Returns fresh arrays, but for those given in `out`, which are filled in place.

        `seed` makes a model's random operators repeatable, in this run and this thread's next ones.
        """
        if (caller := getattr(self._callers, "own", None)) is None:
            caller = self._callers.own = self._new_caller()
        is_usual = out is None and seed is None
        if is_usual and type(caller) is StaticCaller and (results := caller.run_plainly(inputs)):
            return results
        return self._ports.run(caller, inputs, out, seed)

    def stream(self) -> Stream:
        """Starts a sequence of runs with a state of its own. It shares the module's weights."""
        if not self._manifest.carry:
            raise InputError("this module carries no state; compile it with --carry OUTPUT=INPUT")
        return Stream(cast(StreamingLoaded, self._loaded()), self._manifest)

    def save(self, folder: PathLike) -> None:
        """Writes the compiled folder, in one step. Other files in it are left alone."""
        self._files.save(as_path(folder, "folder"))

    def __reduce__(self) -> tuple[object, ...]:
        """With all its files, so that it does not depend on a folder, or on this machine."""
        return _from_files, (self._files.contents(), self._asked_threads)

    def __copy__(self) -> "Module":
        """It shares the code and the weights, which never change, but not the random state."""
        twin = Module(self._files, self._asked_threads, self._is_checked)
        twin._library = self._library
        return twin

    def __deepcopy__(self, memo: object) -> "Module":
        return self.__copy__()

    def _new_caller(self) -> StaticCaller | FreeCaller:
        manifest, library = self._manifest, self._loaded()
        if manifest.examples is None:
            return StaticCaller(cast(Loaded, library), manifest)
        signature = Signature(manifest.inputs, manifest.outputs, len(manifest.calls))
        own = cast(SizedLoaded, library).new_caller(signature, most_bytes := host.memory_bytes())
        return FreeCaller(own, signature, most_bytes)

    def _loaded(self) -> Loaded | SizedLoaded:
        manifest, kind = self._manifest, self._manifest.kind
        if self._library is None:
            if missing := kind.host_lacks(manifest.machine, manifest.cpu_features):
                raise InputError(
                    f"this machine cannot run a module for {manifest.target}: "
                    f"it lacks {', '.join(missing)}; compile for another target"
                )
            if not (load := kind.load if manifest.examples is None else kind.load_sized):
                raise InputError(f"a module for {kind.name} cannot have free sizes")
            if not self._is_checked:
                self._files.check()
            binary = self._files.library()
            with self._files.weights() as weights:
                self._library = load(binary, manifest.name, weights, self.threads)
        return self._library


def load(folder: PathLike, threads: int | None = None) -> Module:
    """Loads a compiled folder. By default it runs on as many threads as it was compiled for."""
    module = Module(as_path(folder, "folder"), threads)
    module._loaded()
    return module


def _from_files(files: Mapping[str, bytes], threads: int | None) -> Module:
    with scratch_folder("module") as folder:
        for name, data in files.items():
            write_scratch(folder / name, data)
        return Module(folder, threads)


def manifest_of(module: Module) -> Manifest:
    return module._manifest


def profile(module: Module, inputs: Mapping[str, Any], runs: int) -> list[list[float]]:
    """For each run, the milliseconds of each call of a kernel."""
    arrays.check_names("input", inputs, module.inputs, required=True)
    held = {name: arrays.readable(inputs[name], info) for name, info in module.inputs.items()}
    module.run(held)
    samples: list[list[float]] = [[] for _ in range(runs)]
    for times in samples:
        module._ports.run(module._callers.own, held, None, None, times)
    return samples


def thread_count(threads: object) -> int:
    if (
        isinstance(threads, int | np.integer)
        and threads is not True
        and 1 <= threads <= MAX_THREADS
    ):
        return int(threads)
    raise InputError(f"threads: give a whole number from 1 to {MAX_THREADS}, not {threads!r}")
