"""Poisoned memory between guard zones, which shows what a kernel wrote and what it did not."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import TensorInfo
from tuner.base.addresses import aligned_bytes
from tuner.targets.memory import DeviceMemory, Pointer

POISON = 0xFFF7A5A5
"""A NaN as float32 and, doubled, as float64. In an output it shows what is unwritten."""
OTHER_POISON = 0x7FF65A5A
"""As float32 a NaN too, which differs from that in every byte."""
_GUARD_BYTES = 4096
_DEVICE_ALIGNMENT = 256


class WrongResultError(Exception):
    pass


class Guarded:
    def __init__(self, size: int, offset: int = 0) -> None:
        start = _GUARD_BYTES + offset
        self._bytes, self._first = aligned_bytes(start + size + -size % 4 + _GUARD_BYTES)
        self._inside = slice(start, start + size)
        self.address = self._first + start
        self._mirror: tuple[DeviceMemory, Pointer] | None = None
        self.poison(OTHER_POISON)

    def poison(self, pattern: int) -> None:
        self._bytes.view(np.uint32).fill(pattern)
        self._pattern, self._pristine_zones = pattern, self._zones()
        self._send()

    def mirrored(self, device: DeviceMemory) -> Pointer:
        """Its copy on a device, zones and all. From now on that is what is poisoned and checked."""
        if self._mirror is None or self._mirror[0] is not device:
            skip = -self._inside.start % _DEVICE_ALIGNMENT
            self._mirror = device, Pointer(device.allocate(skip + self._bytes.size), skip)
            self._send()
        return self._mirror[1].plus(self._inside.start)

    def view(self, tensor: TensorInfo) -> NDArray[Any]:
        return self._bytes[self._inside].view(tensor.dtype).reshape(tensor.shape)

    def fetch(self) -> None:
        self._fetch(self._inside.start, self._inside.stop)

    def check_guards(self, name: str) -> None:
        self._fetch(0, self._inside.start)
        self._fetch(self._inside.stop, self._bytes.size)
        if self._zones() != self._pristine_zones:
            raise WrongResultError(f"it writes outside {name}")

    def still_poisoned(self, element_bytes: int) -> NDArray[np.bool_]:
        """For each element."""
        unsigned = np.dtype(f"u{element_bytes}")
        pattern = np.full(2, self._pattern, np.uint32).view(unsigned)
        elements = self._bytes[self._inside].view(unsigned)
        expected = pattern[0] if element_bytes >= 4 else np.resize(pattern, elements.size)
        is_poison: NDArray[np.bool_] = elements == expected
        return is_poison

    def _send(self) -> None:
        if self._mirror:
            device, place = self._mirror
            device.write(place, self._first, self._bytes.size)

    def _fetch(self, start: int, end: int) -> None:
        if self._mirror and end > start:
            device, place = self._mirror
            device.read(place.plus(start), self._first + start, end - start)

    def _zones(self) -> tuple[bytes, bytes]:
        before, after = self._bytes[: self._inside.start], self._bytes[self._inside.stop :]
        return before.tobytes(), after.tobytes()
