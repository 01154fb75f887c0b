"""Arrays as generated code takes them: aligned, and by their addresses."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import ALIGNMENT

first_byte = ctypes.c_char.from_buffer
_MOST_RECYCLED_BYTES = 1 << 21


def address_of(array: NDArray[Any]) -> int:
    """Of a contiguous array. The buffer protocol is several times quicker than `.ctypes`."""
    try:
        return ctypes.addressof(first_byte(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return array.ctypes.data


def pointer_array(addresses: Sequence[int]) -> ctypes.Array[Any]:
    return (ctypes.c_void_p * len(addresses))(*addresses)


def aligned_empty(
    shape: tuple[int, ...], dtype: np.dtype[Any], size: int
) -> tuple[NDArray[Any], int]:
    """An array of `size` bytes that starts on a cache line, and its address."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = address_of(memory)
    skip = -start % ALIGNMENT
    return np.ndarray(shape, dtype, memory, skip), start + skip


def aligned_bytes(size: int) -> tuple[NDArray[np.uint8], int]:
    return aligned_empty((size,), np.dtype(np.uint8), size)


class Results:
    """New arrays of one shape. A small one's memory serves again once nothing refers to it.

    Allocating takes as long as a small kernel. Every view of an array refers to its memory.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> None:
        self._layout, self._is_small = (shape, dtype, size), size <= _MOST_RECYCLED_BYTES
        self._last, self._address = np.empty(0), 0
        self._own_references = -1

    def new(self) -> tuple[NDArray[Any], int]:
        """An array and its address."""
        if sys.getrefcount(self._last.base) != self._own_references:
            if not self._is_small:
                return aligned_empty(*self._layout)
            self._last, self._address = aligned_empty(*self._layout)
            self._own_references = sys.getrefcount(self._last.base)
        return self._last.view(), self._address
