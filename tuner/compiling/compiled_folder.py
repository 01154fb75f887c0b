"""Writes a compiled folder: links the kernels, packs the weights, checks the result."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from tuner.base.version import VERSION
from tuner.codegen.module_plan import ModulePlan, Place, Prepared, plan_module
from tuner.compiling.kernel_builds import BuiltKernel
from tuner.compiling.lookup import Choice
from tuner.compiling.module_check import Verdict, check_module
from tuner.compiling.short_kernels import building_objects
from tuner.compiling.workloads import Compilable
from tuner.ir.evaluate import evaluate
from tuner.ir.functions import Array
from tuner.ir.program import Program
from tuner.ir.sizes import shape_at
from tuner.nn.known import contiguous
from tuner.runtime.manifest import (
    MANIFEST_FILE,
    RECORDS_FILE,
    WEIGHTS_FILE,
    CallInfo,
    KernelInfo,
    Manifest,
)
from tuner.runtime.weights import write_weights
from tuner.store.log import format_log
from tuner.system.files import checksum
from tuner.system.mapped_arrays import release
from tuner.system.scratch import write_scratch, writing
from tuner.system.thread_pool import map_ahead
from tuner.targets.backend import backend_for
from tuner.targets.target import Target, parse_target
from tuner.tasks.task_graph import Role, Slot

_BYTES_AHEAD = 256 << 20
"""Of packed weights that wait for the file, so that one large layer holds up no thread."""


def write_folder(
    folder: Path,
    source: Compilable,
    chosen: Mapping[str, tuple[Choice, BuiltKernel]],
    target: Target,
    threads: int,
    prefix: str,
) -> Manifest:
    """`chosen` is by the tasks' keys."""
    graph, arch, backend = source.graph, target.arch, backend_for(target.arch)
    kernels = {key: chosen[key][1] for key in graph.distinct}
    sources = {key: kernel.source for key, kernel in kernels.items()}
    plan = plan_module(graph, sources, is_packed=True, threads=threads)
    with building_objects(kernels.values(), target) as objects, ThreadPoolExecutor(1) as meanwhile:
        plan = _with_weights(folder / WEIGHTS_FILE, plan, kernels, source.constants)
        weights_sha256 = meanwhile.submit(checksum, folder / WEIGHTS_FILE)
        binary = backend.link(plan, objects(), prefix)
    numbers, limits = {key: n for n, key in enumerate(kernels)}, graph.index_limits()
    inputs = {Slot(Role.INPUT, number): tensor for number, tensor in enumerate(graph.inputs)}
    choices = [(call.task, chosen[key][0]) for key, call in graph.distinct.items()]
    manifest = Manifest(
        version=VERSION,
        name=prefix,
        target=target.name,
        threads=threads,
        machine=arch.machine,
        cpu_features=tuple(sorted(arch.features)),
        inputs=graph.specs[0],
        outputs=graph.specs[1],
        constants=graph.constants,
        kernels=tuple(KernelInfo(task.label, c.status, c.reason) for task, c in choices),
        calls=tuple(CallInfo(numbers[call.task.key], call.node) for call in graph.calls),
        index_limits={t.name: limits[slot] for slot, t in inputs.items() if slot in limits},
        library_sha256=hashlib.sha256(binary).hexdigest(),
        weights_sha256=weights_sha256.result(),
        lengths=source.original.graph.lengths,
        unchecked=f"this machine cannot run {target.name}",
        examples=graph.inputs if graph.flow else None,
        carry={graph.outputs[s.output].name: graph.inputs[s.input].name for s in graph.carried},
    )
    records = {id(c.entry): c.entry.record for _, c in choices if c.entry}
    write_scratch(folder / manifest.library_file, binary)
    for name, text in backend.source_files(plan, prefix, threads).items():
        write_scratch(folder / name, text)
    write_scratch(folder / RECORDS_FILE, format_log(records.values()))
    write_scratch(folder / MANIFEST_FILE, manifest.to_json() + "\n")
    return manifest


def check_folder(folder: Path, manifest: Manifest, source: Compilable) -> Verdict:
    """Notes the verdict in the manifest. Raises `WrongModuleError` for wrong results."""
    if parse_target(manifest.target).arch.missing_features():
        return Verdict(manifest.unchecked)
    verdict = check_module(folder, manifest, source.original)
    manifest = replace(manifest, unchecked=verdict.unchecked)
    write_scratch(folder / MANIFEST_FILE, manifest.to_json() + "\n")
    return verdict


def _with_weights(
    path: Path,
    plan: ModulePlan[Any],
    kernels: Mapping[str, BuiltKernel],
    constants: Sequence[Array],
) -> ModulePlan[Any]:
    """Writes them, and returns the plan that reads that file."""
    originals: dict[Place, Place] = {}
    with writing(path), path.open("wb") as file:
        weights = zip(plan.stored, _packed_weights(plan, kernels, constants), strict=True)
        crc = write_weights(file, plan.fingerprint, _once_each(weights, originals))
    return replace(plan.sharing(originals), weights_crc=crc)


def _once_each(
    weights: Iterable[tuple[Place, Array]], originals: dict[Place, Place]
) -> Iterator[Array]:
    """Leaves out repeats, such as two branches' copies, and notes them in `originals`."""
    first: dict[bytes, Place] = {}
    for place, array in weights:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if (original := first.setdefault(hashlib.sha256(data.data).digest(), place)) is place:
            yield data
        else:
            originals[place] = original
        release(array)


def _packed_weights(
    plan: ModulePlan[Any], kernels: Mapping[str, BuiltKernel], constants: Sequence[Array]
) -> Iterator[Array]:
    """A few at a time, so that no second copy of a model's weights is ever held."""

    def packed(places: Sequence[Place]) -> list[Array]:
        prepared = [place for place in places if isinstance(place, Prepared)]
        if not prepared:
            return [constants[place.number] for place in places if isinstance(place, Slot)]
        call = plan.graph.calls[prepared[0].call]
        program: Program = pickle.loads(kernels[call.task.key].packing)
        given = {
            tensor.name: (constants[slot.number], shape_at(tensor.shape))
            for tensor, slot in zip(program.inputs, call.inputs, strict=True)
            if slot.role == Role.CONSTANT
        }
        arrays = {name: contiguous(array).reshape(shape) for name, (array, shape) in given.items()}
        results = [_compute(program, place.statement, arrays) for place in prepared]
        release(*(array for array, _ in given.values()))
        return results

    # What one call has prepared shares intermediate results.
    runs = groupby(plan.stored, lambda place: place.call if isinstance(place, Prepared) else place)
    groups = [list(run) for _, run in runs]
    largest = max((sum(map(plan.stored.__getitem__, group)) for group in groups), default=0)
    return chain.from_iterable(map_ahead(packed, groups, _BYTES_AHEAD // max(largest, 1)))


def _compute(program: Program, name: str, arrays: dict[str, Array]) -> Array:
    if name not in arrays:
        statement = program.statement(name)
        for source in statement.sources:
            _compute(program, source, arrays)
        arrays[name] = evaluate(statement, arrays)
    return arrays[name]
