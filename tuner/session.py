"""`tuner.InferenceSession`: a compiled model behind ONNX Runtime's Python interface."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import TensorSpec
from tuner.base.dtypes import DType
from tuner.base.errors import InputError, UnboundError, suggest
from tuner.compiling.compile import compile_given
from tuner.compiling.given import (
    Carry,
    Constants,
    Given,
    GivenSamples,
    InputShapes,
    Logs,
    Options,
    Workload,
    read_options,
)
from tuner.frontends.onnx.declared import Declared
from tuner.runtime import arrays
from tuner.runtime.module import Module, manifest_of
from tuner.runtime.stream import Stream

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_MOST_VARIANTS = 32
_MOST_FIXED_ELEMENTS = 64
"""A larger input is data, and a module for each of its values would never be used twice."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Takes ONNX Runtime's arguments, and then `tuner.compile`'s."""

    def __init__(
        self,
        path_or_bytes: Workload,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        log: Logs | None = None,
        server: str | None = None,
        target: str | None = None,
        threads: int | None = None,
        strict: bool = False,
        constants: Constants | None = None,
        input_shapes: InputShapes | None = None,
        samples: GivenSamples | None = None,
        carry: Carry | None = None,
        tolerance: float | None = None,
        winograd: bool = True,
        name: str | None = None,
    ) -> None:
        if threads is None and (asked := getattr(sess_options, "intra_op_num_threads", 0)) > 0:
            threads = asked
        options = read_options(log, server, target, threads, strict, name, tolerance is not None)
        given = Given(path_or_bytes, input_shapes, constants, winograd, samples, carry, tolerance)
        self._provider = f"{options.target.kind.upper()}ExecutionProvider"
        self._warn_unless_among(providers or [self._provider])
        self._runner: Module | _Variants
        try:
            self._runner, declared = compile_given(given, options)
        except UnboundError:
            if carry or tolerance is not None:
                raise  # Modules for each run's shapes could share no state, and fit no samples.
            self._runner = _Variants(given, options)
            declared = self._runner.declared
        if not declared:
            raise InputError("a session is for an ONNX model; give an operator to `tuner.compile`")
        self._declared = declared
        self._output_names = [tensor["name"] for tensor in declared.outputs]
        self._dtypes = {tensor["name"]: _dtype(tensor["type"]) for tensor in declared.inputs}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[NDArray[Any]]:
        """The outputs in the order asked for, or all of them in the model's."""
        if isinstance(output_names, str | Mapping):
            raise InputError("run takes a list of output names or None, and then the inputs")
        for name in output_names or ():
            if name not in self._output_names:
                hint = suggest(str(name), self._output_names)
                raise InputError(f"unknown output {name!r:.80}; {hint}")
        arrays.check_names("input", input_feed, self._dtypes, required=True)
        results = self._runner.run({n: self._as_array(n, v) for n, v in input_feed.items()})
        return [results[name] for name in output_names or self._output_names]

    def stream(self) -> Stream:
        """Keeps what `carry` names between its runs. The session's own `run` passes all tensors."""
        if not isinstance(self._runner, Module):
            raise InputError("this session carries no state; make it with carry={OUTPUT: INPUT}")
        return self._runner.stream()

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(t, self._runner.inputs.get(t["name"])) for t in self._declared.inputs]

    def get_outputs(self) -> list[NodeArg]:
        # A static module shows the greatest length of a result that may be shorter.
        known = self._runner.outputs if isinstance(self._runner, Module) else {}
        varying = manifest_of(self._runner).lengths if isinstance(self._runner, Module) else ()
        known = {name: spec for name, spec in known.items() if name not in varying}
        return [_node_arg(t, known.get(t["name"])) for t in self._declared.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none: weights are packed into the module."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._declared.metadata)

    def get_providers(self) -> list[str]:
        return [self._provider]

    def _warn_unless_among(self, providers: Sequence[Any]) -> None:
        names = [own if isinstance(own, str) else own[0] for own in providers]
        if self._provider not in names:
            message = f"providers: the model runs on {self._provider}; `target` chooses the device"
            warnings.warn(message, stacklevel=3)

    def _as_array(self, name: str, value: Any) -> Any:
        """As in ONNX Runtime, a list is converted to the input's type, and an array is not."""
        if not isinstance(value, list | tuple):
            return value
        try:
            return np.array(value, DType(self._dtypes[name]).value)
        except (OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{name} is no array of {self._dtypes[name]}: {error}") from None


class _Variants:
    """For a model that is compiled only once its inputs' shapes, or a few values, are known."""

    def __init__(self, given: Given, options: Options) -> None:
        from tuner.frontends.onnx.model import open_model

        model = open_model(given.workload, given.input_shapes, given.constants)
        self._given = Given(model.proto, model.input_shapes, winograd=given.winograd)
        self._options, self._lock = options, threading.Lock()
        self.declared: Declared = model.declared
        self.inputs: dict[str, TensorSpec] = {}
        self._binds_shapes, self._fixed = False, list[str]()
        self._modules: dict[object, Module] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _Variants, (self._given, self._options)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        inputs = {name: arrays.as_array(value, name) for name, value in inputs.items()}
        with self._lock:
            module = self._module_for(inputs)
        return module.run({name: inputs[name] for name in module.inputs})

    def _module_for(self, inputs: Mapping[str, NDArray[Any]]) -> Module:
        while True:
            shapes = {n: a.shape for n, a in inputs.items()} if self._binds_shapes else {}
            fixed = {name: inputs[name] for name in self._fixed}
            key = (
                *sorted(shapes.items()),
                *((a.shape, a.dtype, a.tobytes()) for a in fixed.values()),
            )
            try:
                module = self._modules.pop(key, None) or self._compile(shapes, fixed)
            except UnboundError as error:
                self._bind_more(error, inputs)
                continue
            self._modules[key] = module
            if len(self._modules) > _MOST_VARIANTS:
                del self._modules[next(iter(self._modules))]
            return module

    def _compile(self, shapes: InputShapes, fixed: Constants) -> Module:
        given = replace(self._given, input_shapes=shapes or self._given.input_shapes)
        return compile_given(replace(given, constants=fixed or None), self._options).module

    def _bind_more(self, error: UnboundError, inputs: Mapping[str, NDArray[Any]]) -> None:
        small = [n for n, a in inputs.items() if a.size <= _MOST_FIXED_ELEMENTS]
        small = [name for name in small if name not in self._fixed]
        if error.inputs and set(error.inputs) <= set(small):
            self._fixed += error.inputs
        elif not self._binds_shapes:
            self._binds_shapes = True
        elif lists := [name for name in small if inputs[name].dtype == np.int64]:
            self._fixed += lists
        else:
            raise error
        self._modules.clear()


def _dtype(spelled: str) -> str:
    name = spelled.removeprefix("tensor(").removesuffix(")")
    return _NUMPY_NAMES.get(name, name)


def _node_arg(declared: Mapping[str, Any], compiled: TensorSpec | None) -> NodeArg:
    """The model's own names of sizes, but for the sizes that compiling has fixed."""
    shape = declared["shape"]
    if compiled:
        names = (
            shape if shape and len(shape) == len(compiled.shape) else [None] * len(compiled.shape)
        )
        pairs = zip(compiled.shape, names, strict=True)
        shape = [size if isinstance(size, int) else name for size, name in pairs]
    return NodeArg(declared["name"], declared["type"], list(shape or ()))
