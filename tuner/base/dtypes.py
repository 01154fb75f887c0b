"""Element types."""

import importlib
import math
import struct
from enum import StrEnum
from functools import cached_property


class DType(StrEnum):
    """Named as NumPy names them."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def value(self) -> str:
        """A name that NumPy knows. Teaching it bfloat16 is slow, so that waits until here."""
        teach_numpy(self._value_)
        return self._value_

    @cached_property
    def size(self) -> int:
        return _SIZES[self]

    @cached_property
    def is_float(self) -> bool:
        return self in _FLOATS

    @cached_property
    def is_integer(self) -> bool:
        return self in _INTEGERS

    @cached_property
    def is_unsigned(self) -> bool:
        return self.startswith("uint")

    @cached_property
    def wide(self) -> "DType":
        """The type that its values are computed in, which holds each of them exactly."""
        return _WIDE.get(self, self)

    @cached_property
    def is_narrow(self) -> bool:
        """Whether it is for storage alone: a load widens it, and a store narrows to it."""
        return self in _WIDE

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest value."""
        if self.is_integer:
            least = 0 if self.is_unsigned else -(1 << 8 * self.size - 1)
            return least, least + (1 << 8 * self.size) - 1
        return (-math.inf, math.inf) if self.is_float else (0, 1)

    def holds(self, number: float) -> bool:
        """Whether it is a numeric type with exactly that value."""
        least, greatest = self.extremes
        if not self.is_float:
            return self.is_integer and least <= number <= greatest and int(number) == number
        code = {DType.FLOAT16: "<e", DType.FLOAT64: "<d"}.get(self, "<f")
        try:
            bits = struct.pack(code, number)
        except (OverflowError, struct.error):
            return False
        is_cut = self == DType.BFLOAT16 and any(bits[:2])
        return not is_cut and struct.unpack(code, bits) == (number,)


_SIZES = {dtype: int(dtype.lstrip("bfloatuin") or 8) // 8 for dtype in DType}
_FLOATS = frozenset(dtype for dtype in DType if "float" in dtype)
_INTEGERS = frozenset(dtype for dtype in DType if "int" in dtype)
_WIDE = {
    **dict.fromkeys((DType.FLOAT16, DType.BFLOAT16), DType.FLOAT32),
    **dict.fromkeys((DType.INT8, DType.INT16, DType.UINT8, DType.UINT16), DType.INT32),
    DType.UINT32: DType.INT64,
}


def teach_numpy(dtype: str) -> None:
    """NumPy knows the name `bfloat16` only once `ml_dtypes` is imported."""
    if dtype == DType.BFLOAT16:
        importlib.import_module("ml_dtypes")
