"""The forms that a layer's data and weights can be rounded to."""

from enum import StrEnum


class Precision(StrEnum):
    FLOAT32 = "float32"
    HALF_WEIGHTS = "float16-weights"
    BFLOAT16 = "bfloat16"
    INT16 = "int16"
    INT8_BLOCKS = "int8-blocks"
    INT8_SMOOTH = "int8-smooth"
    INT8 = "int8"
    INT7 = "int7"


IN_BYTES = frozenset({Precision.INT8_BLOCKS, Precision.INT8_SMOOTH, Precision.INT8})
