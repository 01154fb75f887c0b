"""Calls a function of `tuner.nn` for an ONNX node. The function's signature is the schema.

    def gather(graph: Graph, data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor

Positional parameters are the node's inputs. One that is no `Tensor` must be known at compile time,
and also takes the attribute of its name, as older opsets have it; a `Given` may be either. A `Size`
or `Sizes` may also come from free sizes or from data.
Keyword parameters are the attributes, with `outputs` for the number of results asked for. One that
is a dataclass takes its fields from them. Any other attribute is refused.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from tuner.base.dtypes import DType
from tuner.base.errors import InputError, UnsupportedError
from tuner.ir.functions import Array
from tuner.ir.sizes import Size
from tuner.nn.checks import one_of, require
from tuner.nn.packed import Codes
from tuner.nn.sequences import Items
from tuner.nn.terms import Numbers, Sizes, Tensor

OLDEST_OPSET = 9
NEWEST_OPSET = 29
"""An operator that changed after this one is refused, since its meaning may have too."""

Given = Tensor | Array
Passed = Given | Items
"""For an operator that only hands on what it is given."""
MAY_BE_PACKED = (Codes, Codes | None)
LISTS_OF_SIZES = (Sizes, Sizes | None)
SINGLE_SIZES = (Size, Size | None)


@dataclass(frozen=True)
class Handler:
    op: str
    define: Callable[..., Passed | Sequence[Given | None]]
    """None stands for a result that is not supported."""
    since: int = 1
    """The first opset that it is for. It holds until another handler's does."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Our names for attributes."""
    only: Mapping[str, object] = field(default_factory=dict)
    """Attributes of which one value is supported."""
    ignored: Collection[str] = ()
    """Attributes that change no result that we give."""

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.define).parameters.items())[1:])

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        return [p for p in self.parameters.values() if p.kind != p.KEYWORD_ONLY]

    @cached_property
    def _groups(self) -> dict[str, Any]:
        keywords = (p for p in self.parameters.values() if p not in self.inputs)
        return {p.name: p.annotation for p in keywords if is_dataclass(p.annotation)}

    @cached_property
    def _attribute_types(self) -> dict[str, Any]:
        own = (p for p in self.parameters.values() if needs_value(p) and p.name != "outputs")
        grouped = (f for group in self._groups.values() for f in fields(group))
        return {p.name: p.annotation for p in own} | {f.name: f.type for f in grouped}

    def input_names(self, node: NodeProto) -> Sequence[str]:
        return list(node.input)

    def takes_attribute(self, name: str) -> bool:
        return self.renamed.get(name, name) in (*self._attribute_types, *self.only, *self.ignored)

    def keywords(self, attributes: Mapping[str, Any], outputs: int) -> dict[str, Any]:
        for name, value in self.only.items():
            one_of(name, attributes.get(name, value), value)
        given = {self.renamed.get(name, name): value for name, value in attributes.items()}
        types = self._attribute_types
        found = {name: as_type(types[name], given[name]) for name in given if name in types}
        for name, group in self._groups.items():
            own = [f.name for f in fields(group) if f.name in found]
            found[name] = group(**{member: found.pop(member) for member in own})
        return found | ({"outputs": outputs} if "outputs" in self.parameters else {})


def needs_value(parameter: inspect.Parameter) -> bool:
    return parameter.annotation not in (Tensor, Tensor | None, Given, Items, Passed, *MAY_BE_PACKED)


def as_type(annotation: Any, value: Any) -> Any:
    """An attribute, or an input that is known, as a parameter wants it."""
    if annotation in (Numbers, Numbers | None, *LISTS_OF_SIZES):
        return _integers(np.asarray(value))
    if annotation in (Array, Array | None):
        return np.asarray(value)
    if annotation in (DType, DType | None):
        return element_type(value) if value or annotation == DType else None
    value = scalar(value) if isinstance(value, np.ndarray) else value
    annotation = int if annotation in SINGLE_SIZES else annotation
    require(annotation is not int or np.isfinite(value), f"{value!s:.40} is no whole number")
    return annotation(value) if annotation in (int, bool) else value


def _integers(array: Array) -> list[int]:
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"a list of integers is needed, not {array.dtype}{list(array.shape)}")
    return list(map(int, array.reshape(-1)))


def scalar(array: Array) -> float:
    require(array.size == 1, f"one number is needed, not a tensor of shape {list(array.shape)}")
    value: float = array.item()
    return value


def element_type(code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise _unsupported_type(str(code))
    if (name := helper.tensor_dtype_to_np_dtype(code).name) not in tuple(DType):
        raise _unsupported_type(TensorProto.DataType.Name(code).lower())
    return DType(name)


def dtype_of(array: Array) -> DType:
    if array.dtype.name not in tuple(DType):
        raise _unsupported_type(array.dtype.name)
    return DType(array.dtype.name)


def _unsupported_type(name: str) -> InputError:
    return UnsupportedError(f"the type {name} is not supported; only {', '.join(DType)} are")
