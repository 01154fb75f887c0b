"""Writes a module's weights file."""

import os
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import weights_header, weights_padding
from tuner.system.scratch import writing

_PIECE_BYTES = 2 << 20
"""A huge page. The system caches a file in the pieces that it was written in, and maps those."""


def write_weights(file: IO[bytes], fingerprint: str, constants: Iterable[NDArray[Any]]) -> int:
    """Returns the CRC-32 of all that follows the header."""
    crc, piece = 0, bytearray(weights_header(fingerprint))
    for data in _padded(constants):
        crc = zlib.crc32(data, crc)
        while len(data) >= (room := _PIECE_BYTES - len(piece)):
            _write_through(file, memoryview(piece + data[:room]) if piece else data[:room])
            piece, data = bytearray(), data[room:]
        piece += data
    _write_through(file, memoryview(piece))
    return crc


def _padded(constants: Iterable[NDArray[Any]]) -> Iterator[memoryview]:
    for array in constants:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        yield memoryview(weights_padding(array.nbytes))


def _write_through(file: IO[bytes], data: memoryview) -> None:
    """Past the buffer, or closing the file would fail again and hide the error that names it."""
    with writing(os.path.realpath(f"/proc/self/fd/{file.fileno()}")):
        while data:
            data = data[os.write(file.fileno(), data) :]
