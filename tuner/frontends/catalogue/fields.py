"""The types of operators' fields."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from tuner.base.errors import InputError
from tuner.ir.limits import MAX_ELEMENTS, MAX_RANK
from tuner.ir.sizes import Symbolic, symbol
from tuner.schema.fields import WholeNumber
from tuner.schema.words import SIZE_NAME, parse_shape


def _number_or_name(given: object, as_number: ValidatorFunctionWrapHandler) -> object:
    is_name = isinstance(given, str) and re.fullmatch(SIZE_NAME, given)
    return symbol(str(given)) if is_name else as_number(given)


def _as_list(given: object) -> object:
    if isinstance(given, str):
        return parse_shape(given) or given
    return [given] if type(given) is int else given


def _as_reals(given: object) -> object:
    if isinstance(given, str):
        with suppress(ValueError):
            return [float(part) for part in given.split(",")]
    return [given] if type(given) in (int, float) else given


_OneOrSeveral = BeforeValidator(_as_list)
OR_NAME = WrapValidator(_number_or_name)
"""A name becomes a symbol, with which operators compute as they do with numbers."""
Size = Annotated[WholeNumber, Field(gt=0, le=MAX_ELEMENTS), OR_NAME]
Padding = Annotated[WholeNumber, Field(ge=0, le=MAX_ELEMENTS)]
Signed = Annotated[WholeNumber, Field(ge=-MAX_ELEMENTS, le=MAX_ELEMENTS)]
Shape = Annotated[list[Size], Field(min_length=1, max_length=MAX_RANK), _OneOrSeveral]
Numbers = Annotated[list[Signed], Field(min_length=1, max_length=2 * MAX_RANK), _OneOrSeveral]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Count = Annotated[WholeNumber, Field(gt=0, le=MAX_ELEMENTS)]
"""A size that cannot be a name."""
Counts = Annotated[list[Count], Field(min_length=1, max_length=MAX_RANK), _OneOrSeveral]
Share = Annotated[Finite, Field(ge=0, le=1)]
_Reals = list[Annotated[Finite, Field(gt=1e-9, lt=1e9)]]
Positives = Annotated[_Reals, Field(min_length=1, max_length=256), BeforeValidator(_as_reals)]
Weights = Annotated[_Reals, Field(min_length=4, max_length=4), BeforeValidator(_as_reals)]
Epsilon = Annotated[Finite, Field(ge=0)]
Activation = Literal["relu", "gelu", "sigmoid", "tanh", "silu", "mish"]
FloatType = Literal["float32", "float64", "float16", "bfloat16"]
NumberType = Literal[FloatType, "int8", "uint8", "int32", "int64"]
AnyType = Literal[NumberType, "bool"]


def per_axis(field: str, given: int | Sequence[int], rank: int, sides: int = 1) -> list[int]:
    """With two sides, all begins and then all ends."""
    numbers = [given] if isinstance(given, int | Symbolic) else list(given)
    if len(numbers) not in (1, rank, rank * sides):
        extra = f", or {rank} begins and then {rank} ends" if sides > 1 else ""
        raise InputError(f"{field}: give one number or {rank}{extra}, not {len(numbers)}")
    return numbers * (rank * sides // len(numbers))


def show_field(value: object) -> str:
    """As the command line takes it."""
    if isinstance(value, list) and any(isinstance(item, list) for item in value):
        return json.dumps(value, separators=(",", ":"))
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, Symbolic) else str(value).lower()
