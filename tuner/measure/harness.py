"""Runs candidates on a problem's inputs, and checks what they write."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.dtypes import DType
from tuner.measure.candidates import Candidate
from tuner.measure.guarded import OTHER_POISON, POISON, Guarded, WrongResultError
from tuner.measure.problem import Expected, Problem
from tuner.runtime.weights import write_weights
from tuner.targets.kind import Kind

_MALLOC_OFFSET = 16
"""Callers' arrays seldom start on a cache line, so inputs here do not."""
_PEER_SHARE = 0.01
"""Of a float output's size: how far two orders of summing billions of terms may be apart."""


class _Rig:
    """A problem's inputs in memory, and its constants in a file."""

    def __init__(self, problem: Problem, weights: Path) -> None:
        self.problem, self.weights, launch = problem, weights, problem.launch
        fixed = [at for at, tensor in enumerate(launch.inputs) if tensor.name in launch.constants]
        with weights.open("wb") as file:
            write_weights(file, launch.fingerprint, map(launch.input_values, fixed))
        self.inputs = []
        for position, tensor in enumerate(launch.inputs):
            if position not in fixed:
                self.inputs.append(Guarded(tensor.bytes, _MALLOC_OFFSET))
                launch.input_values(position, into=self.inputs[-1].view(tensor))


class Harness:
    def __init__(self, kind: Kind, problem: Problem, weights: Path) -> None:
        self._kind, self._problem = kind, problem
        self._outputs = [Guarded(tensor.bytes) for tensor in problem.launch.outputs]
        # They have no names, so that nothing is left behind when this process is killed.
        self._files = [tempfile.TemporaryFile() for _ in problem.probes]  # noqa: SIM115
        paths = weights, *(Path(f"/proc/self/fd/{file.fileno()}") for file in self._files)
        self._rigs = list(map(_Rig, (problem, *problem.probes), paths))
        self._first_results: dict[str, NDArray[np.float64]] = {}

    def check(self, binary: bytes) -> Candidate:
        usual, *probes = self._rigs
        candidate = self._check_on(usual, binary)
        for tensor, memory in zip(self._problem.launch.outputs, self._outputs, strict=True):
            if self._problem.refuses_nan and np.isnan(memory.view(tensor)).any():
                raise WrongResultError("on random data it gives NaN, which would bend the times")
            if tensor.name in self._problem.by_peer:
                result = memory.view(tensor).astype(np.float64)
                first = self._first_results.setdefault(tensor.name, result)
                _compare_with_peer(tensor.name, result, first, DType(tensor.dtype).is_float)
        for rig in probes:
            self._check_on(rig, binary)
        return candidate

    def _check_on(self, rig: _Rig, binary: bytes) -> Candidate:
        launch = rig.problem.launch
        candidate = Candidate(self._kind, binary, launch, rig.weights, rig.inputs, self._outputs)
        unwritten = self._run_on_poison(candidate, POISON)
        # An integer or a half may well equal one poison, but not both.
        types = [DType(tensor.dtype) for tensor in launch.outputs]
        if any(own.is_narrow or own.is_integer for own in types):
            again = self._run_on_poison(candidate, OTHER_POISON)
            unwritten = list(map(np.logical_and, unwritten, again))
        for tensor, memory, mask, expected in zip(
            launch.outputs, self._outputs, unwritten, rig.problem.expected, strict=True
        ):
            if count := np.count_nonzero(mask):
                raise WrongResultError(f"it leaves {count:,} elements of {tensor.name} unwritten")
            compare(tensor.name, memory.view(tensor), expected)
        return candidate

    def _run_on_poison(self, candidate: Candidate, poison: int) -> list[NDArray[np.bool_]]:
        """For each output, the elements that still hold the poison."""
        for memory in self._outputs:
            memory.poison(poison)
        candidate.run(1)
        candidate.workspace.check_guards("its workspace")
        masks = []
        for tensor, memory in zip(self._problem.launch.outputs, self._outputs, strict=True):
            memory.check_guards(tensor.name)
            memory.fetch()
            masks.append(memory.still_poisoned(DType(tensor.dtype).size))
        return masks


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


def _compare_with_peer(
    name: str, result: NDArray[np.float64], peer: NDArray[np.float64], is_float: bool
) -> None:
    sizes = np.abs(peer.reshape(-1))
    usual = np.mean(finite) if (finite := sizes[np.isfinite(sizes)]).size else 0
    tolerances = np.full(peer.size, _PEER_SHARE * usual * is_float)
    try:
        compare(name, result, Expected(np.arange(peer.size), peer.reshape(-1), tolerances))
    except WrongResultError as error:
        raise WrongResultError(f"it disagrees with another schedule: {error}") from None
