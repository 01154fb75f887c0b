"""Reads a workload as the user gave it: operators, an ONNX model or an AutoTVM log.

Each front end is slow to import, so only the one that is needed is.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.base.abi import TensorInfo
from tuner.base.errors import InputError
from tuner.compiling.given import MODEL_NAME, Carry, Given, Workload
from tuner.compiling.module_check import Original
from tuner.compiling.samples import Samples, read_samples
from tuner.frontends.autotvm import convert_log, is_autotvm_log
from tuner.frontends.onnx.declared import Declared, ExternalData
from tuner.graph.carry import carry_state
from tuner.graph.extract_tasks import extract_tasks
from tuner.ir.functions import Array
from tuner.measure.folder_run import Arrays
from tuner.nn.builder import Graph
from tuner.precision.samples import MOST_SAMPLES, check_enough
from tuner.runtime import arrays
from tuner.runtime.npz import read_npz
from tuner.schema.request import MAX_WORKLOAD_BYTES, is_model
from tuner.store.log import MAX_LOG_BYTES
from tuner.system.files import decode_text, parse_json, read_bytes
from tuner.tasks.task_graph import TaskGraph

if TYPE_CHECKING:
    from tuner.frontends.onnx.model import Model


@dataclass(frozen=True)
class Operators:
    """One operator or several named ones, as JSON data."""

    spec: dict[str, Any]
    is_autotvm: bool = False
    skipped: str | None = None


@dataclass(frozen=True)
class Compilable:
    graph: TaskGraph
    constants: Sequence[Array]
    name: str
    original: Original
    tuned_keys: Mapping[str, str] = field(default_factory=dict)
    """Records under a task's other key apply too: it is tuned with other inputs constant."""
    untunable: frozenset[str] = frozenset()
    """The tasks that only prepare inputs which are constant when it is tuned."""
    declared: Declared | None = None
    external: ExternalData | None = None


def from_graph(
    graph: Graph, winograd: bool, sample: Arrays | None = None, carry: Carry | None = None
) -> Compilable:
    original = Original(graph.snapshot(), {}, sample)
    carry_state(graph, carry or {})
    return Compilable(*extract_tasks(graph, winograd), MODEL_NAME, original)


def of_model(model: Model, sample: Arrays | None = None) -> Compilable:
    found = from_graph(model.imported(), model.winograd, sample, model.carry)
    return replace(found, declared=model.declared, external=model.external)


def model_to_round(given: Given) -> tuple[Model, Samples]:
    """For a workload with a tolerance."""
    tolerance = given.tolerance
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 < tolerance < 1:
        raise InputError(
            "--tolerance is a relative error above 0 and below 1, such as 0.02, "
            f"not {tolerance!r:.40}"
        )
    if not _is_onnx(given.workload):
        raise InputError(
            "--tolerance is for ONNX models; an operator's `dtype` gives its precision"
        )
    model, samples = _read(given, MOST_SAMPLES)
    assert not isinstance(model, Operators)
    check_enough(samples.different)
    return model, samples


def read_tunable(given: Given) -> Operators | Model:
    source, _ = _read(given)
    if isinstance(source, Operators) and given.constants is not None:
        raise InputError("--constants is for tuning models; name an operator's in its `constant`")
    if isinstance(source, Operators) and is_model(source.spec):
        raise InputError("a model's id is for REST; give the ONNX file's path here")
    return source


def read_compilable(given: Given) -> Compilable:
    (source, samples), constants = _read(given), given.constants
    if not isinstance(source, Operators):
        return of_model(source, samples.smallest)
    if source.is_autotvm:
        raise InputError("an AutoTVM log can only be tuned; compile a model or one operator")
    from tuner.frontends.catalogue.workload import operator_tasks

    operator = operator_tasks(source.spec)
    infos = {info.name: info for info in operator.graph.specs[0]}
    if isinstance(constants, str | os.PathLike):
        constants = read_npz(Path(constants), infos, "constant")
    constants = {} if constants is None else constants
    arrays.check_names("constant", constants, infos, required=False)
    if free := [name for name in constants if not isinstance(infos[name], TensorInfo)]:
        raise InputError(f"--constants: {free[0]} has a free size, so it cannot be fixed")
    values = {name: arrays.readable(value, infos[name]) for name, value in constants.items()}
    graph, stored = operator.with_values(values)
    keys = operator.tuned_keys(graph), operator.untunable(graph)
    original = Original(operator.original, values, samples.smallest)
    return Compilable(graph, stored, operator.op, original, *keys)


def from_autotvm(text: str) -> Operators:
    converted = convert_log(text)
    return Operators(converted.operators, True, converted.skipped)


def _read(given: Given, most_kept: int = 0) -> tuple[Operators | Model, Samples]:
    """A model's `constants` become part of it, and so do the samples' shapes."""
    if _is_onnx(given.workload):
        from tuner.frontends.onnx.model import open_model

        model = open_model(given.workload, given.input_shapes, given.constants, given.carry)
        samples = Samples()
        if given.samples is not None:
            samples = read_samples(given.samples, model.inputs, model.fixed_inputs, most_kept)
        return replace(model, winograd=bool(given.winograd), sample_shapes=samples.shapes), samples
    if given.input_shapes:
        raise InputError("--input-shape is for ONNX models; an operator's fields give its sizes")
    if given.carry:
        raise InputError("--carry is for ONNX models; an operator has no state")
    from tuner.frontends.catalogue.workload import is_named_operators, operator_tasks, with_field

    found = _read_operators(given.workload)
    if not given.winograd:
        found = replace(found, spec=with_field(found.spec, "winograd", False))
    if given.samples is None:
        return found, Samples()
    if is_named_operators(found.spec):
        raise InputError("--sample is for one operator; give named ones their `sample_shapes`")
    operator = operator_tasks(found.spec)
    samples = read_samples(given.samples, operator.graph.specs[0], operator.constant)
    if samples.shapes:
        found = replace(found, spec={**found.spec, "sample_shapes": samples.shapes})
    return found, samples


def _read_operators(workload: Workload) -> Operators:
    if isinstance(workload, str | os.PathLike):
        return _read_file(Path(workload))
    try:
        data = json.loads(json.dumps(workload, default=_plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"a workload is a dict, a path or an onnx.ModelProto: {error}") from None
    return _operators(data)


def _is_onnx(workload: object) -> bool:
    if isinstance(workload, str | os.PathLike):
        return Path(workload).suffix.lower() == ".onnx"
    if isinstance(workload, Mapping | bytes):
        return isinstance(workload, bytes)
    from onnx import ModelProto

    return isinstance(workload, ModelProto)


def _read_file(path: Path) -> Operators:
    data = read_bytes(path, MAX_LOG_BYTES)
    try:
        text = decode_text(data, "it")
    except InputError as error:
        raise InputError(f"{path}: {error}, or name it .onnx if it is a model") from None
    try:
        if is_autotvm_log(text):
            return from_autotvm(text)
        if len(data) > MAX_WORKLOAD_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_WORKLOAD_BYTES:,} bytes")
        return _operators(parse_json(text))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _operators(data: Any) -> Operators:
    if not isinstance(data, dict):
        raise InputError(f"a workload is an object with an 'op' field, not {data!r:.60}")
    return Operators(data)


def _plain(value: Any) -> Any:
    """NumPy's numbers and other mappings, as JSON has them."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
