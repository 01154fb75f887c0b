"""Shares work that releases the interpreter, such as NumPy's, among threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tuner.system import host

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 4


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """In order. It holds one result for each thread, or `ahead` if that is more."""
    count = min(host.usable_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(count) as threads:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(threads.submit(function, item))
            if len(running) > max(count, ahead):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
