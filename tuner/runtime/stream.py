"""A sequence of runs of one module, in which each run's state is the next one's input."""

import threading
from collections.abc import Mapping
from typing import Any, NoReturn

from numpy.typing import NDArray

from tuner.base.abi import Status, TensorSpec
from tuner.base.errors import InputError
from tuner.runtime.callers import FreeCaller
from tuner.runtime.manifest import Manifest
from tuner.runtime.ports import Ports
from tuner.system import host
from tuner.targets.kind import Signature, StreamCaller, StreamingLoaded


class Stream:
    """Comes from `Module.stream`. Threads that share one take turns."""

    def __init__(self, library: StreamingLoaded, manifest: Manifest) -> None:
        carried_inputs = set(manifest.carry.values())
        signature = Signature(
            [tensor for tensor in manifest.inputs if tensor.name not in carried_inputs],
            [tensor for tensor in manifest.outputs if tensor.name not in manifest.carry],
            len(manifest.calls),
        )
        self._own = library.new_stream(signature, most_bytes := host.memory_bytes())
        self._caller = FreeCaller(self._own, signature, most_bytes, _inputs_decide(signature))
        self._ports = _StreamPorts(manifest, signature, self._own)
        self._lock = threading.Lock()

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """What `run` takes: the module's inputs that are not carried."""
        return dict(self._ports.inputs)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        """What `run` returns: the module's outputs that are not carried."""
        return dict(self._ports.outputs)

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> dict[str, NDArray[Any]]:
        """As `Module.run`. If it fails, the state stays as it was."""
        with self._lock:
            return self._ports.run(self._caller, inputs, out, seed)

    def reset(self) -> None:
        """The next run starts from zeros, with nothing along an axis that grows."""
        with self._lock:
            self._own.reset()

    def __reduce__(self) -> NoReturn:
        """A shallow copy would share the state without saying so."""
        raise TypeError("a stream cannot be copied or pickled; its module can")


class _StreamPorts(Ports):
    def __init__(self, manifest: Manifest, signature: Signature, own: StreamCaller) -> None:
        super().__init__(manifest, signature.inputs, signature.outputs)
        self._own, self._carried = own, set(manifest.carry.values())

    def _check_names(self, inputs: object) -> None:
        for name in inputs if isinstance(inputs, Mapping) else ():
            if name in self._carried:
                raise InputError(f"{name} is carried by the stream; leave it out")
        super()._check_names(inputs)

    def _describe_bad_index(self, inputs: Mapping[str, NDArray[Any]]) -> str:
        """Some models read their mask by position, so one that is too short shows only here."""
        if (found := super()._describe_bad_index(inputs)) != Status.BAD_INDEX.meaning:
            return found
        shapes = ", ".join(f"{name} has shape {list(a.shape)}" for name, a in inputs.items())
        hint = "A mask must cover the earlier runs' positions as well as the new ones"
        return f"{self._own.error()}. {hint}: {shapes}" if self._own.error() != found else found


def _inputs_decide(signature: Signature) -> bool:
    """Whether the outputs' shapes follow from the inputs', whatever the state's are."""
    given = {size for tensor in signature.inputs for size in tensor.shape}
    sizes = (size for tensor in signature.outputs for size in tensor.shape)
    return all(isinstance(size, int) or size in given for size in sizes)
