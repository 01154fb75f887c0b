"""Arrays that lie in files, so that the system can take their memory back at any time."""

import ctypes
import mmap
import os
import tempfile
import weakref
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tuner.system.scratch import writing

LEAST_BYTES = 1 << 18
"""Less is not worth a mapping, of which a process may have only so many."""
_FAILED = ctypes.c_void_p(-1).value
# Python's own mappings each keep a descriptor open, and a model may have a file for each tensor.
_system = ctypes.CDLL(None, use_errno=True)
_RANGE = ctypes.c_void_p, ctypes.c_size_t
_system.mmap.restype = ctypes.c_void_p
_system.mmap.argtypes = (*_RANGE, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
_system.munmap.argtypes = _RANGE
_system.madvise.argtypes = (*_RANGE, ctypes.c_int)


class _Mapping:
    def __init__(self, file: IO[bytes], start: int, length: int) -> None:
        before = start % mmap.PAGESIZE
        size, place = before + length, (file.fileno(), start - before)
        address = _system.mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, *place)
        if address == _FAILED:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        self.range = address, size
        self.__array_interface__ = {
            "version": 3,
            "data": (address + before, True),
            "shape": (length,),
            "typestr": "|u1",
        }
        weakref.finalize(self, _system.munmap, *self.range).atexit = False


def map_bytes(file: IO[bytes], start: int, length: int) -> NDArray[np.uint8]:
    """Read-only. It outlives `file`, but reading it ends the process if the file has shrunk."""
    return np.asarray(_Mapping(file, start, length))


def moved_to_a_file(array: NDArray[Any]) -> NDArray[Any]:
    """The file is a temporary one without a name, which goes when the result does."""
    with writing(f"a file in {tempfile.gettempdir()}"), tempfile.TemporaryFile() as file:
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.flush()
        moved = map_bytes(file, 0, array.nbytes).view(array.dtype).reshape(array.shape)
    release(array)
    return moved


def is_mapped(array: NDArray[Any]) -> bool:
    return _mapping_of(array) is not None


def release(*arrays: NDArray[Any]) -> None:
    """Gives up the pages of those that are mapped. They come back when they are read again."""
    for mapping in filter(None, map(_mapping_of, arrays)):
        _system.madvise(*mapping.range, mmap.MADV_DONTNEED)


def _mapping_of(array: object) -> _Mapping | None:
    while array is not None and not isinstance(array, _Mapping):
        array = getattr(array, "base", None)
    return array
