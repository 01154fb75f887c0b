"""Builds and checks many tasks' kernels as objects: on all cores, and each only once."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter

from tuner.codegen.module_plan import plan_module
from tuner.compiling.cache_keys import checker, own_digest
from tuner.compiling.kernel_cache import KernelCache
from tuner.compiling.workbench import (
    BUILD_FAILURES,
    CANDIDATE_PREFIX,
    Schedule,
    Workbench,
    as_candidate_error,
)
from tuner.ir.program import Program
from tuner.measure.device import CandidateError, LocalDevice
from tuner.schema.trial import Decisions, Steps, TrialStatus
from tuner.system.process_pool import map_in_processes
from tuner.targets.backend import Use, backend_for
from tuner.targets.kind import Arch
from tuner.targets.target import Target
from tuner.tasks.task import digest, encode_program
from tuner.tasks.task_graph import TaskCall, TaskGraph

_FAULTS_OF_THE_MACHINE = (TrialStatus.COMPILE_ERROR, TrialStatus.TIMEOUT)


class BuiltKernel(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    steps: Steps
    default_decisions: Decisions | None
    """Given where the default was asked for."""
    source: Any
    """Of its backend's `source_type`."""
    object_code: bytes
    """Empty for a short kernel of a checked module, which is built together with others."""
    packing: bytes
    """The pickled program of what it computes from constants, which spares replaying the steps."""
    setback: str = ""
    """Why it has a simpler schedule than the default that was asked for."""


@dataclass(frozen=True)
class Order:
    call: TaskCall
    schedules: Sequence[Steps | None]
    """None stands for the default."""
    is_for_checked_module: bool = False
    """Then it is not checked by itself, and cannot pack its own constants."""


Built = BuiltKernel | CandidateError


def build_kernels(orders: Sequence[Order], arch: Arch, threads: int) -> list[list[Built]]:
    """A result for each order and schedule. Those that this machine can run are checked."""
    store, backend = KernelCache(), backend_for(arch)
    tools = [own_digest(), backend.compiler_identity(), Target(arch).name, checker(arch), threads]
    sources = TypeAdapter(backend.source_type)
    keys = [[_key(tools, order, steps) for steps in order.schedules] for order in orders]
    results: dict[str, Built] = {}
    missing: list[tuple[list[str], Order]] = []
    for order, own in zip(orders, keys, strict=True):
        results |= {k: _decoded(d, sources) for k in own if (d := store.get(k))}
        wanted = {k: s for k, s in zip(own, order.schedules, strict=True) if k not in results}
        if wanted:
            missing.append((list(wanted), replace(order, schedules=list(wanted.values()))))
    # The largest first, so that no core is left alone with one at the end.
    missing.sort(key=lambda item: -item[1].call.task.flops)
    for built in map_in_processes(partial(_builder, arch, threads), missing, "building kernels"):
        results |= built
    if missing:
        store.trim()
    return [[results[key] for key in own] for own in keys]


def link(graph: TaskGraph, kernels: Mapping[str, BuiltKernel], arch: Arch, threads: int) -> bytes:
    """As a candidate, which a device can check and time. `kernels` are by their tasks' keys."""
    sources = {key: kernel.source for key, kernel in kernels.items()}
    plan = plan_module(graph, sources, is_packed=False, threads=threads)
    objects = [kernels[key].object_code for key in graph.distinct]
    return backend_for(arch).link(plan, objects, CANDIDATE_PREFIX)


def link_alone(bench: Workbench, kernel: BuiltKernel) -> bytes:
    alone = TaskGraph.of_candidate(bench.task, bench.fixed)
    return link(alone, {bench.task.key: kernel}, bench.arch, threads=1)


def _decoded(data: bytes, sources: TypeAdapter[Any]) -> BuiltKernel:
    kernel = BuiltKernel.model_validate_json(data)
    return kernel.model_copy(update={"source": sources.validate_python(kernel.source)})


def _key(tools: Sequence[object], order: Order, steps: Steps | None) -> str:
    call, program = order.call, order.call.task.program
    labels = [t.label for t in program.tensors()]
    labels += [axis.label for statement in program.statements for axis in statement.all_axes]
    about = [encode_program(program), call.task.op, labels, sorted(call.fixed)]
    return digest([tools, about, steps, call.task.is_in_model, order.is_for_checked_module])


@contextmanager
def _builder(
    arch: Arch, threads: int
) -> Iterator[Callable[[tuple[list[str], Order]], dict[str, Built]]]:
    def build(item: tuple[list[str], Order]) -> dict[str, Built]:
        keys, order = item
        bench, results = Workbench(order.call.task, arch, threads, order.call.fixed), {}
        for key, steps in zip(keys, order.schedules, strict=True):
            own_device = None if order.is_for_checked_module else device
            results[key] = built = _first_right(bench, steps, own_device)
            if isinstance(built, BuiltKernel) and not built.setback:
                store.put(key, built.model_dump_json().encode())
        return results

    store = KernelCache()
    with closing(LocalDevice(arch.kind)) as device:
        yield build


def _first_right(bench: Workbench, steps: Steps | None, device: LocalDevice | None) -> Built:
    """A default that fails gives way to a simpler one, unless the machine is to blame."""
    if device and not bench.arch.missing_features():
        device.start()
    usual, *simpler = bench.defaults() if steps is None else [partial(bench.replayed, steps)]
    first = _build_and_check(bench, usual, device)
    if isinstance(first, BuiltKernel) or first.status in _FAULTS_OF_THE_MACHINE:
        return first
    for schedule in simpler:
        if isinstance(built := _build_and_check(bench, schedule, device), BuiltKernel):
            setback = f"its usual default failed ({first}), so it has a simpler schedule"
            return built.model_copy(update={"setback": setback})
    return first


def _packing(program: Program, fixed: frozenset[str]) -> bytes:
    known = program.derived_from(fixed)
    statements = tuple(replace(own) for own in program.statements if own.name in known)
    return pickle.dumps(Program(program.inputs, statements, ()))


def _build_and_check(bench: Workbench, schedule: Schedule, device: LocalDevice | None) -> Built:
    task = bench.task
    try:
        steps, tree, decisions = schedule()
        source = bench.backend.generate(
            task, tree, bench.fixed, Use.CHECKING if device else Use.PACKED
        )
        if device:
            code = bench.backend.build_object(source)
        elif bench.backend.build_together and source.is_quick_to_build:
            code = b""
        else:
            code = bench.backend.build_object(source.without_prepare())
        kernel = BuiltKernel(
            steps=steps,
            default_decisions=decisions,
            source=source,
            object_code=code,
            packing=_packing(tree.program, bench.fixed),
        )
        if device and not bench.arch.missing_features() and task.can_be_timed:
            device.check(bench.problem, [link_alone(bench, kernel)], bench.first_run_limit_s)
    except BUILD_FAILURES as error:
        return as_candidate_error(error)
    except CandidateError as error:
        return error
    return kernel
