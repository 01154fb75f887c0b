"""Reads the tensors that a model holds."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from tuner.base.errors import InputError
from tuner.ir.functions import Array
from tuner.nn.builder import Graph
from tuner.nn.packed import Packed

_PACKED: dict[int, tuple[int, bool]] = {
    TensorProto.INT4: (4, True),
    TensorProto.UINT4: (4, False),
    TensorProto.INT2: (2, True),
    TensorProto.UINT2: (2, False),
}
"""The bits of each type, and whether it is signed."""
PACKED_NAMES = frozenset(TensorProto.DataType.Name(code).lower() for code in _PACKED)


def array_of(tensor: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise _malformed(tensor, str(error)) from None


def packed_weight(graph: Graph, tensor: TensorProto) -> Packed | None:
    """With its bytes as they are stored, if its type is narrower than a byte."""
    if tensor.data_type not in _PACKED:
        return None
    (bits, is_signed), shape = _PACKED[tensor.data_type], tuple(tensor.dims)
    if tensor.HasField("raw_data"):
        octets = np.frombuffer(tensor.raw_data, np.uint8)
    else:
        octets = np.array(tensor.int32_data, np.int32).astype(np.uint8)
    if min(shape, default=0) < 0 or octets.size != -(-math.prod(shape) * bits // 8):
        raise _malformed(tensor, f"{octets.size} bytes do not fit the shape {list(shape)}")
    if octets.size and shape and shape[-1] * bits % 8 == 0:
        octets = octets.reshape(*shape[:-1], -1)
    return Packed(graph.constant(octets), shape, bits, is_signed)


def _malformed(tensor: TensorProto, problem: str) -> InputError:
    return InputError(f"the tensor {tensor.name!r:.80} is malformed: {problem:.200}")
