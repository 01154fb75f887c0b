"""Runs candidates on a problem's inputs: checks what they write, then times them."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.dtypes import DType
from tuner.measure.candidates import Candidate, load_candidate
from tuner.measure.guarded import OTHER_POISON, POISON, Guarded, WrongResultError
from tuner.measure.problem import Expected, Problem
from tuner.runtime.library import write_weights

_MALLOC_OFFSET = 16
"""Callers' arrays seldom start on a cache line, so inputs here do not."""
_SAMPLE_S = 0.002
_SHORTEST_RUN_S = 2e-7
_LONG_RUN_S = 0.008
_LONG_MODEL_RUN_S = 0.03
_FEWEST_PROFILES = 5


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
                self._inputs.append(Guarded(tensor.bytes, _MALLOC_OFFSET))
                launch.input_values(position, into=self._inputs[-1].view(tensor))
        self._outputs = [Guarded(tensor.bytes) for tensor in launch.outputs]

    def check(self, binary: bytes) -> Candidate:
        launch = self._problem.launch
        candidate = load_candidate(binary, launch, self._weights, self._inputs, self._outputs)
        unwritten = self._run_on_poison(candidate, POISON)
        # A result of one or two bytes may well equal one poison, but not both.
        if any(DType(tensor.dtype).is_narrow for tensor in launch.outputs):
            again = self._run_on_poison(candidate, OTHER_POISON)
            unwritten = list(map(np.logical_and, unwritten, again))
        for tensor, memory, mask, expected in zip(
            launch.outputs, self._outputs, unwritten, self._problem.expected, strict=True
        ):
            if count := np.count_nonzero(mask):
                raise WrongResultError(f"it leaves {count:,} elements of {tensor.name} unwritten")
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

    def _profile(self, candidate: Candidate, calls: int) -> list[float]:
        # The last candidate's weights have pushed this one's out of the caches.
        if candidate.seconds < _LONG_MODEL_RUN_S:
            candidate.run(1)
        runs = [candidate.profile(calls) for _ in range(_repeats(candidate))]
        return list(map(float, np.median(runs, axis=0)))

    def _sample(self, candidate: Candidate) -> float:
        if candidate.seconds < _LONG_RUN_S:
            candidate.run(1)
        return candidate.run(_repeats(candidate))


def _repeats(candidate: Candidate) -> int:
    return math.ceil(_SAMPLE_S / max(candidate.seconds, _SHORTEST_RUN_S))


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
