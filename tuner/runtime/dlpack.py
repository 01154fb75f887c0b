"""Views DLPack tensors as NumPy arrays, those of bfloat16 too, which NumPy itself refuses."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.dtypes import DType, teach_numpy

_UNSIGNED, _BFLOAT = 1, 4
"""DLPack's type codes."""


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class _AsBits:
    """Exports bfloat16 elements as uint16. A capsule is its receiver's own to relabel."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.is_relabelled = False

    def __dlpack_device__(self) -> Any:
        return self._source.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        tensor = _tensor_in(capsule)
        if tensor and (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.is_relabelled = _UNSIGNED, True
        return capsule


def from_dlpack(source: Any) -> NDArray[Any]:
    try:
        return np.from_dlpack(source)
    except (BufferError, RuntimeError):
        array = np.from_dlpack(bits := _AsBits(source))
    if not bits.is_relabelled:
        return array
    teach_numpy(DType.BFLOAT16)
    return array.view(DType.BFLOAT16.value)


def _tensor_in(capsule: object) -> _Tensor | None:
    def function(name: str, result: Any) -> Any:
        prototype = ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)
        return prototype((f"PyCapsule_{name}", ctypes.pythonapi))

    is_named, address = function("IsValid", ctypes.c_int), function("GetPointer", ctypes.c_void_p)
    if is_named(capsule, b"dltensor"):
        return _Tensor.from_address(address(capsule, b"dltensor"))
    if is_named(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(address(capsule, b"dltensor_versioned"))
        return managed.tensor if managed.version[0] == 1 else None
    return None
