"""What generated modules and the code that loads them agree on."""

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from tuner.base.dtypes import DType, teach_numpy
from tuner.base.errors import InputError

ABI_VERSION = 1
SIZED_ABI_VERSION = 2
"""Of a module with free sizes or control flow."""
MAX_RANK = 12
WEIGHTS_FORMAT = 2
ALIGNMENT = 64
MAX_THREADS = 1024
LEAST_MAPPED_BYTES = 128 << 20
"""Fewer weights are copied: that costs little, and nothing that befalls the file can harm them."""


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    NO_MEMORY = 2
    BAD_WEIGHTS = 3
    UNSUPPORTED_PROCESSOR = 4
    BAD_INDEX = 5
    BAD_SHAPE = 6
    """Only from a module with free sizes."""
    NOT_PERMITTED = 7
    """Only from a module whose instructions need the system's permission."""
    REJECTED = 8
    """Only from a module that drives an accelerator."""

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Status.OK: "success",
    Status.BAD_ARGUMENT: "a null pointer, a misaligned workspace or a bad thread count",
    Status.NO_MEMORY: "out of memory",
    Status.BAD_WEIGHTS: "the weights file is missing, damaged or another module's",
    Status.UNSUPPORTED_PROCESSOR: "this processor lacks instructions that the module uses",
    Status.BAD_INDEX: "an index in the inputs is out of range for the table that it selects from",
    Status.BAD_SHAPE: "sizes contradict each other or the model, or are too large",
    Status.NOT_PERMITTED: "the system does not let this process use AMX, which needs Linux 5.16",
    Status.REJECTED: "the accelerator rejected its instructions",
}


@dataclass(frozen=True)
class TensorSpec:
    """A tensor that a module takes or gives. A free size is shown by its name or its formula."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str

    def __post_init__(self) -> None:
        teach_numpy(self.dtype)

    def fits(self, shape: Sequence[int]) -> bool:
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(isinstance(a, str) or a == b for a, b in pairs)

    def with_shape(self, shape: Sequence[int | str]) -> "TensorInfo":
        return TensorInfo(self.name, tuple(map(int, shape)), self.dtype)

    @staticmethod
    def from_json(data: Any) -> "TensorSpec":
        shape = tuple(size if isinstance(size, str) else int(size) for size in data["shape"])
        if all(isinstance(size, int) for size in shape):
            return TensorInfo.from_json(data)
        return TensorSpec(str(data["name"]), shape, DType(data["dtype"]).value)


@dataclass(frozen=True)
class TensorInfo(TensorSpec):
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * DType(self.dtype).size

    @staticmethod
    def from_json(data: Any) -> "TensorInfo":
        shape = tuple(map(int, data["shape"]))
        return TensorInfo(str(data["name"]), shape, DType(data["dtype"]).value)


def weights_header(fingerprint: str, version: int = WEIGHTS_FORMAT) -> bytes:
    """A weights file is this, then the bytes of each tensor that the module asks for."""
    header = struct.pack("<8sI32s", b"TTWEIGHT", version, fingerprint.encode())
    return header + weights_padding(len(header), version)


def weights_padding(size: int, version: int = WEIGHTS_FORMAT) -> bytes:
    """What follows the header and each tensor, so that all can be used where they lie."""
    return bytes(-size % ALIGNMENT if version > 1 else 0)


def weights_version(start: bytes) -> int:
    """From the first bytes of a file, which need not be sound."""
    return int.from_bytes(start[8:12], "little")


def check_prefix(prefix: str) -> None:
    if not isinstance(prefix, str) or not re.fullmatch(
        r"(?!(?i:tt)(_|$))[A-Za-z]\w{0,63}", prefix, re.ASCII
    ):
        raise InputError(
            f"name: {prefix!r:.80} cannot start C names; use up to 64 letters, digits and "
            "underscores, beginning with a letter and not with tt_"
        )
