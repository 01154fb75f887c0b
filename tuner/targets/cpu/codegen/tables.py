"""All that differs between modules whose sizes are fixed: some numbers and tables."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tuner.base.abi import LEAST_MAPPED_BYTES, weights_header
from tuner.codegen.memory_plan import aligned
from tuner.codegen.module_plan import ModulePlan, Place, Scratch, SizesOf
from tuner.codegen.run_order import BranchSet, loops_of
from tuner.ir.sizes import value_of
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.tasks.task_graph import Offset, Role, Slot

Row = tuple[object, ...]
_Plan = ModulePlan[CpuKernelSource]
_NO_OFFSET = Offset()
FIRST_RUNNING_SET = 1
"""The set before it prepares."""
MEMORIES = ("TT_NOWHERE", "TT_INPUT", "TT_OUTPUT", "TT_SHARED", "TT_KEPT", "TT_DROPPED", "TT_SIZES")
NOWHERE = MEMORIES[0], 0, 0, 0
NUMBERS = (
    *("TT_KEPT_BYTES", "TT_DROPPED_BYTES", "TT_PREPARING_THREAD_BYTES", "TT_MOST_ARGUMENTS"),
    *("TT_HAS_WEIGHTS", "TT_MAPS_WEIGHTS", "TT_HAS_CRC", "TT_CRC"),
    *("TT_SHARED_BYTES", "TT_THREAD_BYTES", "TT_INPUTS", "TT_OUTPUTS", "TT_CALLS", "TT_SETS"),
)
TABLES = {
    **{"tt_arguments": "tt_location", "tt_calls": "struct tt_call", "tt_loops": "struct tt_loop"},
    **{"tt_stored": "struct tt_weight"},
    **dict.fromkeys(("tt_branches", "tt_sets", "tt_header", "tt_fixed_sizes"), "int64_t"),
}
"""With the types of their rows."""


class Function(str):
    """A table's field that names one."""

    __slots__ = ()


@dataclass(frozen=True)
class Calls:
    """What differs with free sizes, where each number that depends on them is a register's."""

    arguments: Sequence[Sequence[Row]]
    scratch: Sequence[int]
    results: Sequence[int]
    """By call, like the two above. A call that has none is skipped."""
    order: Sequence[BranchSet]
    loops: Sequence[Row]


@dataclass(frozen=True)
class Facts:
    """By their names in the templates."""

    numbers: Mapping[str, int]
    tables: Mapping[str, Sequence[object]]
    has_threads: bool


def module_facts(plan: _Plan, calls: Calls) -> Facts:
    preparing = (kernel.preparing_thread_bytes for kernel in plan.kernels if not plan.is_packed)
    numbers = {
        "TT_KEPT_BYTES": plan.kept[1],
        "TT_DROPPED_BYTES": plan.dropped[1],
        "TT_PREPARING_THREAD_BYTES": max(preparing, default=0),
        "TT_MOST_ARGUMENTS": max(map(len, plan.tensors), default=1),
        "TT_HAS_WEIGHTS": int(bool(plan.stored)),
        "TT_MAPS_WEIGHTS": int(plan.is_packed and plan.kept[1] >= LEAST_MAPPED_BYTES),
        "TT_HAS_CRC": int(plan.weights_crc is not None),
        "TT_CRC": plan.weights_crc or 0,
    }
    order = [[[range(len(plan.kernels))]], *calls.order]
    loop_counts = (len(branch) for branches in order for branch in branches)
    stored = [(location(plan, place), size) for place, size in plan.stored.items()]
    header = struct.iter_unpack("<q", weights_header(plan.fingerprint))
    tables: dict[str, Sequence[object]] = {
        "tt_arguments": [own for call in calls.arguments for own in call],
        "tt_calls": list(_call_rows(plan, calls)),
        "tt_loops": [(0, len(plan.kernels), 1), *calls.loops],
        "tt_branches": list(accumulate(loop_counts, initial=0)),
        "tt_sets": list(accumulate(map(len, order), initial=0)),
        "tt_stored": [*stored, (NOWHERE, 0)],
        "tt_header": [word for (word,) in header],
    }
    # Constants are prepared in threads only if a run needs those anyway.
    return Facts(numbers, tables, uses_threads(plan, calls.order))


def static_facts(plan: _Plan) -> Facts:
    graph = plan.graph
    pairs = zip(graph.calls, plan.kernels, strict=True)
    own_bytes = max((value_of(call.size(kernel.thread_bytes)) for call, kernel in pairs), default=0)
    calls = Calls(
        arguments=list(_arguments(plan)),
        scratch=[plan.workspace[0][Scratch(number)] for number in range(len(graph.calls))],
        results=[1] * len(graph.calls),
        order=plan.order,
        loops=[(run.start, run.stop, value_of(n)) for run, n in loops_of(graph, plan.order)],
    )
    numbers = {
        "TT_SHARED_BYTES": plan.workspace[1],
        "TT_THREAD_BYTES": value_of(aligned(own_bytes)),
        "TT_INPUTS": len(graph.inputs),
        "TT_OUTPUTS": len(graph.outputs),
        "TT_CALLS": len(graph.calls),
        "TT_SETS": FIRST_RUNNING_SET + len(plan.order),
    }
    # For kernels with free sizes that are timed at fixed ones.
    sizes = [size for call in graph.calls for size in call.sizes] or [0]
    facts = module_facts(plan, calls)
    tables = {**facts.tables, "tt_fixed_sizes": sizes}
    return Facts({**facts.numbers, **numbers}, tables, facts.has_threads)


def _call_rows(plan: _Plan, calls: Calls) -> Iterator[Row]:
    first = 0
    for number, (kernel, places) in enumerate(zip(plan.kernels, plan.tensors, strict=True)):
        run, prepare = (Function(f"{kernel.symbol}_{part}") for part in ("run", "prepare"))
        prepares = kernel.prepared and not plan.is_packed
        parts = (run, len(kernel.stages)), (prepare, len(kernel.prepared)) if prepares else (0, 0)
        yield *parts, first, len(places), calls.results[number], calls.scratch[number]
        first += len(places)


def uses_threads(plan: _Plan, order: Iterable[BranchSet]) -> bool:
    return any(
        len(branches) > 1 or any(plan.kernels[n].uses_threads for run in branches[0] for n in run)
        for branches in order
    )


def location(plan: _Plan, place: Place, offset: Offset = _NO_OFFSET) -> Row:
    """As a `tt_location`."""
    if isinstance(place, Slot) and place.role in (Role.INPUT, Role.OUTPUT):
        memory, number, start = place.role.upper(), place.number, 0
    elif isinstance(place, Slot) and place.role == Role.TEMPORARY:
        memory, number, start = "SHARED", 0, plan.workspace[0][place]
    elif place in plan.kept[0]:
        memory, number, start = "KEPT", 0, plan.kept[0][place]
    elif place in plan.dropped[0]:
        memory, number, start = "DROPPED", 0, plan.dropped[0][place]
    else:
        memory, number, start = "NOWHERE", 0, 0
    return f"TT_{memory}", number, start + offset.start, offset.step


def _arguments(plan: _Plan) -> Iterator[list[Row]]:
    sizes = 0
    for call, places in zip(plan.graph.calls, plan.tensors, strict=True):
        yield [
            ("TT_SIZES", sizes, 0, 0)
            if isinstance(p, SizesOf)
            else location(plan, p, call.offset(at))
            for at, p in enumerate(places)
        ]
        sizes += len(call.sizes)
