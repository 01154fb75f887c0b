"""Keeps Python's cycle collector from slowing the compiler, whose many objects form few cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN = 200_000


def collect_seldom() -> None:
    """For a command, which has its process to itself."""
    gc.set_threshold(_OBJECTS_BETWEEN)


@contextmanager
def collecting_seldom() -> Iterator[None]:
    usual, *others = gc.get_threshold()
    if not 0 < usual < _OBJECTS_BETWEEN:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN, *others)
    try:
        yield
    finally:
        gc.set_threshold(usual, *others)
