"""Times a whole model, and each task inside it, under several choices of kernels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tuner.codegen.module_plan import unpacked_fingerprint
from tuner.compiling.kernel_builds import BuiltKernel, link
from tuner.compiling.workbench import BUILD_FAILURES, CANDIDATE_PREFIX, as_candidate_error
from tuner.measure.problem import Expected, Launch, Problem
from tuner.search.verdict import is_precise
from tuner.targets.kind import Arch
from tuner.tasks.task_graph import Role, Slot, TaskGraph
from tuner.tuning.resources import Resources
from tuner.tuning.sampling import gather_rounds, seconds_for

_MOST_ROUNDS = 201
_CLOCK_STEP_MS = 1e-6
"""A kernel may take less."""
_MASK_TYPES = ("int32", "int64")
_SLOWEST_FLOPS = 1e8
_SLOWEST_BYTES_PER_S = 1e7


@dataclass(frozen=True)
class Timing:
    """Milliseconds, round by round."""

    whole: list[float]
    by_task: dict[str, list[float]]
    """For one call of the task, in all its cases."""


class ModelTimer:
    """The weights are random, so that a job needs a model's graph and never its data."""

    def __init__(self, graph: TaskGraph, arch: Arch, resources: Resources) -> None:
        self._graph, self._counts = graph.in_every_case(), graph.counts
        self._arch, self._resources = arch, resources
        # Each kernel's values are checked on its own; here, that all stay within their memory.
        nothing = Expected(np.empty(0, np.int64), np.empty(0), np.empty(0))
        self._problem = Problem(
            _launch(self._graph, resources.job.threads), (nothing,) * len(graph.outputs)
        )
        self._for_comparing = replace(self._problem, refuses_nan=True)

    def time(self, variants: Sequence[Mapping[str, BuiltKernel]], seconds: float) -> list[Timing]:
        """Interleaved. Each variant has a kernel for every task; the first is the untuned model."""
        graph = self._graph
        try:
            with self._resources.building(1):
                threads = self._resources.job.threads
                binaries = [link(graph, kernels, self._arch, threads) for kernels in variants]
        except BUILD_FAILURES as error:
            raise as_candidate_error(error) from None
        limit_s = 60 + sum(call.task.flops * call.steps for call in graph.calls) / _SLOWEST_FLOPS
        limit_s += sum(tensor.bytes for tensor in graph.constants) / _SLOWEST_BYTES_PER_S
        with self._resources.device() as device:
            problem = self._for_comparing if len(variants) > 1 else self._problem
            take = partial(device.profile, problem, binaries, limit_s, calls=len(graph.calls))
            if len(variants) > 1:
                round_s = seconds_for(self._resources.job.default_ms or 0, len(variants), 1)
                samples = gather_rounds(take, seconds, round_s, _are_precise)
            else:
                samples = take(_MOST_ROUNDS, seconds)
        keys = np.array([call.task.key for call in graph.calls])
        return [
            Timing(
                rounds.sum(axis=1).tolist(),
                {
                    k: (rounds[:, keys == k].sum(axis=1) / n).tolist()
                    for k, n in self._counts.items()
                },
            )
            for rounds in np.maximum(samples, _CLOCK_STEP_MS)
        ]


def _are_precise(samples: list[list[list[float]]]) -> bool:
    untuned, *others = np.maximum(samples, _CLOCK_STEP_MS).sum(axis=2).tolist()
    return all(is_precise(own, untuned) for own in others)


def _launch(graph: TaskGraph, threads: int) -> Launch:
    slots = {Slot(Role.INPUT, n): tensor for n, tensor in enumerate(graph.inputs)}
    slots |= {Slot(Role.CONSTANT, n): tensor for n, tensor in enumerate(graph.constants)}
    tensors = {slot: replace(t, name=f"{slot.role}{slot.number}") for slot, t in slots.items()}
    bounds = _weight_bounds(graph) | graph.index_limits()
    # Such an input is often a mask, and `(1 - mask) * lowest` overflows for other numbers.
    masks = (
        tensor.name
        for slot, tensor in tensors.items()
        if slot.role == Role.INPUT and slot not in bounds and tensor.dtype in _MASK_TYPES
    )
    return Launch(
        inputs=tuple(tensors.values()),
        outputs=graph.outputs,
        constants=tuple(t.name for slot, t in tensors.items() if slot.role == Role.CONSTANT),
        prefix=CANDIDATE_PREFIX,
        fingerprint=unpacked_fingerprint(graph),
        threads=threads,
        seed=0,
        bounds={tensor.name: bounds[slot] for slot, tensor in tensors.items() if slot in bounds},
        ones=tuple(masks),
    )


def _weight_bounds(graph: TaskGraph) -> dict[Slot, float]:
    """Weights that keep activations near one: infinities and subnormals would bend the times."""
    bounds: dict[Slot, float] = {}
    for call in graph.calls:
        main = call.task.main
        terms = math.prod(axis.extent for axis in main.reduce_axes)
        for tensor, slot in zip(call.task.program.inputs, call.inputs, strict=True):
            if slot.role == Role.CONSTANT and tensor.dtype.is_float and tensor.name in main.sources:
                bounds[slot] = math.sqrt(3 / terms)
    return bounds
