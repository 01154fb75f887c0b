"""Runs candidates on a problem's inputs: checks what they write, then times them."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import TensorInfo
from tuner.base.dtypes import DType
from tuner.measure.problem import Expected, Problem
from tuner.runtime.library import Library, aligned_bytes, pointer_array, write_weights

_GUARD_BYTES = 4096
_POISON = 0xFFF7A5A5
"""A NaN as float32 and, doubled, as float64. In an output it shows what is unwritten."""
_OTHER_NAN = 0xFFF75A5A
_MALLOC_OFFSET = 16
"""Callers' arrays seldom start on a cache line, so inputs here do not."""
_SAMPLE_S = 0.002
_LONG_RUN_S = 0.008
_LONG_MODEL_RUN_S = 0.03
_FEWEST_PROFILES = 5


class WrongResultError(Exception):
    pass


class _Guarded:
    """Poisoned memory between two guard zones."""

    def __init__(self, size: int, offset: int = 0, poison: int = _OTHER_NAN) -> None:
        self._poison = poison
        start = _GUARD_BYTES + offset
        self._bytes, address = aligned_bytes(start + size + -size % 4 + _GUARD_BYTES)
        self._inside = slice(start, start + size)
        self.address = address + start
        self.poison()
        self._pristine_zones = self._zones()

    def poison(self) -> None:
        self._bytes.view(np.uint32).fill(self._poison)

    def view(self, tensor: TensorInfo) -> NDArray[Any]:
        return self._bytes[self._inside].view(tensor.dtype).reshape(tensor.shape)

    def check_guards(self, name: str) -> None:
        if self._zones() != self._pristine_zones:
            raise WrongResultError(f"it writes outside {name}")

    def check_written(self, tensor: TensorInfo) -> None:
        inside = self._bytes[self._inside]
        if tensor.dtype == DType.BOOL:
            is_poison = inside > 1
        else:
            is_poison = (
                inside.view(np.uint32).reshape(math.prod(tensor.shape), -1)[:, -1] == _POISON
            )
        if unwritten := np.count_nonzero(is_poison):
            raise WrongResultError(f"it leaves {unwritten:,} elements of {tensor.name} unwritten")

    def _zones(self) -> tuple[bytes, bytes]:
        return self._bytes[: self._inside.start].tobytes(), self._bytes[
            self._inside.stop :
        ].tobytes()


class Candidate:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.workspace = _Guarded(library.workspace_bytes)
        self.seconds = math.inf
        """Its quickest run so far."""


class Harness:
    def __init__(self, problem: Problem, weights: Path) -> None:
        self._problem, self._weights = problem, weights
        launch = problem.launch
        fixed = [at for at, tensor in enumerate(launch.inputs) if tensor.name in launch.constants]
        with weights.open("wb") as file:
            write_weights(file, launch.fingerprint, map(launch.input_values, fixed))
        self._inputs = []
        for position, tensor in enumerate(launch.inputs):
            if position not in fixed:
                self._inputs.append(_Guarded(tensor.bytes, _MALLOC_OFFSET))
                launch.input_values(position, into=self._inputs[-1].view(tensor))
        self._outputs = [_Guarded(tensor.bytes, poison=_POISON) for tensor in launch.outputs]
        self._sources = pointer_array([memory.address for memory in self._inputs])
        self._destinations = pointer_array([memory.address for memory in self._outputs])

    def check(self, binary: bytes) -> Candidate:
        launch = self._problem.launch
        candidate = Candidate(Library(binary, launch.prefix, self._weights, launch.threads))
        for memory in self._outputs:
            memory.poison()
        self._run(candidate, 1)
        candidate.workspace.check_guards("its workspace")
        for tensor, memory, expected in zip(
            launch.outputs, self._outputs, self._problem.expected, strict=True
        ):
            memory.check_guards(tensor.name)
            memory.check_written(tensor)
            compare(tensor.name, memory.view(tensor), expected)
        return candidate

    def time(
        self, candidates: Sequence[Candidate], rounds: int, seconds: float, give_up: float
    ) -> list[list[float]]:
        """Milliseconds a run, for each candidate and round.

        Stops after `seconds`, or once the first is surely over `give_up` times the last.
        """
        samples: list[list[float]] = [[] for _ in candidates]
        deadline = time.perf_counter() + seconds
        for turn in range(rounds):
            # Each round starts elsewhere, so that none always follows the same neighbour.
            for position in ((turn + n) % len(candidates) for n in range(len(candidates))):
                samples[position].append(self._sample(candidates[position]) * 1e3)
            is_settled = turn > 0 or candidates[0].seconds > _LONG_RUN_S
            is_lost = is_settled and min(samples[0]) > give_up * max(samples[-1])
            if is_lost or time.perf_counter() > deadline:
                break
        return samples

    def profile(
        self, candidates: Sequence[Candidate], rounds: int, seconds: float, calls: int
    ) -> list[list[list[float]]]:
        """Milliseconds for each candidate, round and call of a kernel. Stops after `seconds`."""
        samples: list[list[list[float]]] = [[] for _ in candidates]
        deadline = time.perf_counter() + seconds
        for turn in range(rounds):
            for position in ((turn + n) % len(candidates) for n in range(len(candidates))):
                samples[position].append(self._profile(candidates[position], calls))
            if turn + 1 >= _FEWEST_PROFILES and time.perf_counter() > deadline:
                break
        return samples

    def _profile(self, candidate: Candidate, calls: int) -> list[float]:
        # The last candidate's weights have pushed this one's out of the caches.
        if candidate.seconds < _LONG_MODEL_RUN_S:
            self._run(candidate, 1)
        places = self._sources, self._destinations, candidate.workspace.address
        repeats = math.ceil(_SAMPLE_S / candidate.seconds)
        runs = [candidate.library.profile(*places, calls) for _ in range(repeats)]
        return list(map(float, np.median(runs, axis=0)))

    def _sample(self, candidate: Candidate) -> float:
        if candidate.seconds < _LONG_RUN_S:
            self._run(candidate, 1)
        return self._run(candidate, math.ceil(_SAMPLE_S / candidate.seconds))

    def _run(self, candidate: Candidate, repeats: int) -> float:
        run, workspace = candidate.library.run, candidate.workspace.address
        start = time.perf_counter()
        for _ in range(repeats):
            run(self._sources, self._destinations, workspace)
        seconds = (time.perf_counter() - start) / repeats
        candidate.seconds = min(candidate.seconds, seconds)
        return seconds


def compare(name: str, result: NDArray[Any], expected: Expected) -> None:
    got, wanted = result.take(expected.positions).astype(np.float64), expected.values
    with np.errstate(invalid="ignore"):
        # Where the tolerance is not finite, rounding alone may decide the value.
        is_open = np.isfinite(wanted) & ~np.isfinite(expected.tolerances)
        is_close = np.isfinite(wanted) & (np.abs(got - wanted) <= expected.tolerances)
    wrong = ~(is_open | is_close | (got == wanted) | (np.isnan(got) & np.isnan(wanted)))
    if wrong.any():
        first = int(np.argmax(wrong))
        place = list(map(int, np.unravel_index(expected.positions[first], result.shape or 1)))
        raise WrongResultError(
            f"{np.count_nonzero(wrong):,} of {len(wrong):,} checked elements differ: "
            f"{name}{place} is {got[first]:.7g}, not {wanted[first]:.7g} "
            f"± {expected.tolerances[first]:.2g}"
        )
