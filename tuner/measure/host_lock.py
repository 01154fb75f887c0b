"""Keeps timings on this host apart from each other, and from compiling and training."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from tuner.base.locks import locked


class HostLock:
    def __init__(self) -> None:
        self.waited_s = 0.0
        """Time spent queueing, which no budget pays for."""

    def timing(self) -> AbstractContextManager[None]:
        return self._hold(shared=False)

    def working(self) -> AbstractContextManager[None]:
        return self._hold(shared=True)

    @contextmanager
    def _hold(self, shared: bool) -> Iterator[None]:
        folder, start = Path(tempfile.gettempdir()), time.monotonic()
        with ExitStack() as held:
            # All pass through one gate, or a stream of compilers could keep a timing waiting.
            with locked(folder / "tensor-tuner-gate.lock"):
                held.enter_context(locked(folder / "tensor-tuner-cpu.lock", shared))
            self.waited_s += time.monotonic() - start
            yield
