"""Reads the tensors that a model holds."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tuner.base.errors import InputError
from tuner.ir.functions import Array
from tuner.nn.builder import Graph
from tuner.nn.packed import Packed
from tuner.system.mapped_arrays import moved_to_a_file

_PACKED: dict[int, tuple[int, bool]] = {
    TensorProto.INT4: (4, True),
    TensorProto.UINT4: (4, False),
    TensorProto.INT2: (2, True),
    TensorProto.UINT2: (2, False),
}
"""The bits of each type, and whether it is signed."""
PACKED_NAMES = frozenset(TensorProto.DataType.Name(code).lower() for code in _PACKED)


def array_of(tensor: TensorProto, mapped: Array | None = None) -> Array:
    """`mapped` has its bytes, if they were left in their file."""
    try:
        return numpy_helper.to_array(tensor) if mapped is None else _viewed(tensor, mapped)
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise _malformed(tensor, str(error)) from None


def _viewed(tensor: TensorProto, mapped: Array) -> Array:
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if dtype.hasobject or mapped.size != math.prod(tensor.dims) * dtype.itemsize:
        # Narrower than a byte, or malformed.
        whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=mapped.tobytes())
        return numpy_helper.to_array(whole)
    array = mapped.view(dtype).reshape(tuple(tensor.dims))
    return array if array.flags.aligned else moved_to_a_file(array)


def packed_weight(graph: Graph, tensor: TensorProto, mapped: Array | None) -> Packed | None:
    """With its bytes as they are stored, if its type is narrower than a byte."""
    if tensor.data_type not in _PACKED:
        return None
    (bits, is_signed), shape = _PACKED[tensor.data_type], tuple(tensor.dims)
    if mapped is not None:
        octets = mapped
    elif tensor.HasField("raw_data"):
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
