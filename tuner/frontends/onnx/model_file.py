"""Reads an ONNX file, and maps the external data in its folder."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from tuner.base.errors import InputError
from tuner.frontends.onnx.declared import ExternalData, external_file, stamp_of
from tuner.ir.functions import Array
from tuner.ir.limits import MAX_MODEL_BYTES
from tuner.system import mapped_arrays
from tuner.system.files import read_bytes, reason

_LFS_POINTER = b"version https://git-lfs"
Mapped = Mapping[bytes, Array]
"""The bytes of tensors that stay in their files, by `place_of`."""


def read_model(path: Path) -> tuple[ModelProto, Mapped, ExternalData | None]:
    """The graph's large external weights are mapped. The model holds all other data."""
    model = parse_model(read_bytes(path, MAX_MODEL_BYTES), str(path))
    pieces, digest = [], hashlib.sha256()
    mapped: dict[bytes, Array] = {}
    stamps: dict[str, Sequence[int]] = {}
    for tensor, may_be_mapped in _external_tensors(model):
        location = _location(tensor)
        try:
            # ONNX's own reader refuses hard links, which caches and backups make too.
            info = ExternalDataInfo(tensor)
            with external_file(path, location).open("rb") as file:
                stamps.setdefault(location, stamp_of(os.fstat(file.fileno())))
                data = _load(file, info.offset or 0, info.length, may_be_mapped)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: the external data of {tensor.name!r:.80}, {location!r:.200}, cannot be "
                f"read. It must be a file in the model's folder: {reason(error):.300}"
            ) from None
        pieces.append((location, info.offset or 0, info.length))
        if isinstance(data, bytes):
            digest.update(data)
            _embed(tensor, data)
        else:
            digest.update(data.data)
            mapped_arrays.release(data)
            mapped[place_of(tensor)] = data
    external = ExternalData(pieces, digest.hexdigest(), str(path.absolute()), stamps)
    return model, mapped, external if pieces else None


def place_of(tensor: TensorProto) -> bytes:
    """Where its external data is. Unlike its name, that is the same in any scope."""
    entries = tensor.external_data if uses_external_data(tensor) else ()
    return b"".join(entry.SerializeToString() for entry in entries)


def self_contained(model: ModelProto, mapped: Mapped) -> ModelProto:
    """A copy that holds what was mapped."""
    whole = ModelProto()
    whole.CopyFrom(model)
    for tensor, _ in _external_tensors(whole):
        _embed(tensor, mapped[place_of(tensor)].tobytes())
    return whole


def parse_model(data: bytes, name: str) -> ModelProto:
    if data.startswith(_LFS_POINTER):
        raise InputError(f"{name} is a Git LFS pointer, not the model; run `git lfs pull`")
    try:
        model: ModelProto = ModelProto.FromString(data)
    except DecodeError:
        raise InputError(f"{name} is not an ONNX model, or it is cut short") from None
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{name} is not a whole ONNX model: it lacks outputs or an opset")
    return model


def check_self_contained(
    model: ModelProto, mapped: Collection[bytes] = (), advice: str = "give the model's path"
) -> None:
    """Without its file, a model has no folder that external data could be in."""
    for tensor, _ in _external_tensors(model):
        if place_of(tensor) not in mapped:
            raise InputError(
                f"the data of {tensor.name!r:.80} is in another file, {_location(tensor)!r:.200}; "
                f"{advice}, or save it as one file"
            )


def _load(file: IO[bytes], start: int, length: int | None, may_be_mapped: bool) -> bytes | Array:
    available = max(os.fstat(file.fileno()).st_size - start, 0)
    if (length := available if length is None else length) > available:
        raise ValueError("it is cut short")
    if may_be_mapped and length >= mapped_arrays.LEAST_BYTES:
        with suppress(OSError):  # Not every file system maps files.
            return mapped_arrays.map_bytes(file, start, length)
    file.seek(start)
    return file.read(length)


def _embed(tensor: TensorProto, data: bytes) -> None:
    tensor.raw_data = data
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def _external_tensors(model: ModelProto) -> Iterator[tuple[TensorProto, bool]]:
    """Each with whether it is a weight of the main graph."""
    held, weights = list(_in_graph(model.graph)), len(model.graph.initializer)
    for function in model.functions:
        held += _in_attributes(function.attribute_proto)
        held += _in_attributes(a for node in function.node for a in node.attribute)
    return ((t, number < weights) for number, t in enumerate(held) if uses_external_data(t))


def _in_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    yield from _in_attributes(a for node in graph.node for a in node.attribute)


def _in_attributes(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        if attribute.HasField("g"):
            yield from _in_graph(attribute.g)
        for graph in attribute.graphs:
            yield from _in_graph(graph)


def _location(tensor: TensorProto) -> str:
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
