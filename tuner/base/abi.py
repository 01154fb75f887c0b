"""What generated modules and the code that loads them agree on."""

import math
import struct
from dataclasses import dataclass
from enum import IntEnum

from tuner.base.dtypes import DType

ABI_VERSION = 1
WEIGHTS_FORMAT = 1
ALIGNMENT = 64
MAX_THREADS = 1024


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    NO_MEMORY = 2
    BAD_WEIGHTS = 3
    UNSUPPORTED_PROCESSOR = 4

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Status.OK: "success",
    Status.BAD_ARGUMENT: "a null pointer, a misaligned workspace or a bad thread count",
    Status.NO_MEMORY: "out of memory",
    Status.BAD_WEIGHTS: "the weights file is missing, damaged or another module's",
    Status.UNSUPPORTED_PROCESSOR: "this processor lacks instructions that the module uses",
}


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * DType(self.dtype).size


def weights_header(fingerprint: str) -> bytes:
    """A weights file is this, then each constant's bytes in the order of the inputs."""
    return struct.pack("<8sI32s", b"TTWEIGHT", WEIGHTS_FORMAT, fingerprint.encode())
