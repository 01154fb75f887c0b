"""Element types."""

import math
from enum import StrEnum


class DType(StrEnum):
    """Named as NumPy names them."""

    BOOL = "bool"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def size(self) -> int:
        return _SIZES[self]

    @property
    def is_float(self) -> bool:
        return self in (DType.FLOAT32, DType.FLOAT64)

    @property
    def is_integer(self) -> bool:
        return self in (DType.INT32, DType.INT64)

    @property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest value."""
        if self.is_integer:
            return -(1 << 8 * self.size - 1), (1 << 8 * self.size - 1) - 1
        return (-math.inf, math.inf) if self.is_float else (0, 1)


_SIZES = {DType.BOOL: 1, DType.INT32: 4, DType.INT64: 8, DType.FLOAT32: 4, DType.FLOAT64: 8}
