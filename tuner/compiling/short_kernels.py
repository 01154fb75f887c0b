"""Builds short kernels together, since starting a compiler takes as long as compiling one."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tuner.compiling.cache_keys import own_digest
from tuner.compiling.kernel_builds import BuiltKernel
from tuner.compiling.kernel_cache import KernelCache
from tuner.ir.sizes import ceil_div
from tuner.system import host
from tuner.system.activity import counting
from tuner.targets.backend import backend_for
from tuner.targets.target import Target
from tuner.tasks.task import digest

_MOST_TOGETHER = 24
"""More would save little, and keep a core waiting for another at the end."""


@contextmanager
def building_objects(
    kernels: Collection[BuiltKernel], target: Target
) -> Iterator[Callable[[], list[bytes]]]:
    """Yields what waits for the objects: those that they have, and a few that hold the rest."""

    def built(sources: list[Any]) -> bytes:
        assert backend.build_together
        key = digest([tools, [(own.helpers, own.built_text) for own in sources]])
        if not (code := store.get(key)):
            store.put(key, code := backend.build_together(sources))
        return code

    objects = [kernel.object_code for kernel in kernels if kernel.object_code]
    if not (left := [own.source.without_prepare() for own in kernels if not own.object_code]):
        yield lambda: objects
        return
    store, backend, cores = KernelCache(), backend_for(target.arch), host.usable_cores()
    tools = [own_digest(), backend.compiler_identity(), target.name]
    count = min(cores * ceil_div(len(left), cores * _MOST_TOGETHER), len(left))
    left.sort(key=lambda source: len(source.run))
    threads = ThreadPoolExecutor(cores)
    try:
        more = threads.map(built, [left[first::count] for first in range(count)])
        yield lambda: [*objects, *counting("building short kernels", more, count)]
    finally:
        threads.shutdown(cancel_futures=True)
