"""Values that are made by the million."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

Class = TypeVar("Class")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: type[Class]) -> type[Class]:
    """A dataclass that only the type checker freezes. Freezing makes each three times as slow."""
    return dataclass(slots=True, unsafe_hash=True)(cls)
