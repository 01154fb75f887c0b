"""Reads an ONNX file, with the external data in its folder."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from tuner.base.errors import InputError
from tuner.base.files import read_bytes, reason
from tuner.ops.limits import MAX_MODEL_BYTES

_LFS_POINTER = b"version https://git-lfs"


def read_model(path: Path) -> ModelProto:
    model = parse_model(read_bytes(path, MAX_MODEL_BYTES), str(path))
    for tensor in _external_tensors(model):
        location = _location(tensor)
        try:
            load_external_data_for_tensor(tensor, str(path.absolute().parent))
        except (onnx.checker.ValidationError, OSError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: the external data of {tensor.name!r:.80}, {location!r:.200}, cannot be "
                f"read. It must be a plain file in the model's folder: {reason(error):.300}"
            ) from None
    return model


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


def check_self_contained(model: ModelProto) -> None:
    """Without its file, a model has no folder that external data could be in."""
    for tensor in _external_tensors(model):
        raise InputError(
            f"the data of {tensor.name!r:.80} is in another file, {_location(tensor)!r:.200}; "
            "give the model's path, or save it as one file"
        )


def _external_tensors(model: ModelProto) -> Iterator[TensorProto]:
    nodes = (node for holder in (model.graph, *model.functions) for node in holder.node)
    held = (a.t for node in nodes for a in node.attribute if a.HasField("t"))
    return filter(uses_external_data, (*model.graph.initializer, *held))


def _location(tensor: TensorProto) -> str:
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
