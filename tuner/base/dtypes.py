"""Element types."""

from enum import StrEnum


class DType(StrEnum):
    """Named as NumPy names them."""

    BOOL = "bool"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def size(self) -> int:
        return _SIZES[self]


_SIZES = {DType.BOOL: 1, DType.FLOAT32: 4, DType.FLOAT64: 8}
