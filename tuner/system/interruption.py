"""Ends a process on a signal so that the programs that it started, and their files, go too."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_ENDING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_WAKING_S = 0.5
_signals: list[int] = []
_groups: set[int] = set()


def unwind_on_signals() -> None:
    """SIGTERM and SIGHUP become a `KeyboardInterrupt` too, unless ignored, as under `nohup`."""
    for number in _ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    _wake_after_signals()


@cache
def _wake_after_signals() -> None:
    """Python misses a signal that comes just as the main thread starts to wait, until it wakes."""

    def watch() -> None:
        while True:
            if os.read(reading, 1)[0] in _ENDING:
                time.sleep(_WAKING_S)
                signal.pthread_kill(main, signal.SIGURG)

    (reading, writing), main = os.pipe(), threading.get_ident()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    signal.signal(signal.SIGURG, lambda *_: None)
    threading.Thread(target=watch, daemon=True).start()


def interrupting_signal() -> int | None:
    return _signals[0] if _signals else None


def _interrupt(number: int, _: object) -> None:
    # Supervisors signal a process and then its group, which must not cut the cleaning short.
    if _signals and number != signal.SIGINT:
        return
    _signals.append(number)
    kill_supervised()
    raise KeyboardInterrupt


def kill_supervised() -> None:
    for group in list(_groups):
        _kill(group)


@contextmanager
def supervised(leader: subprocess.Popen[str]) -> Iterator[None]:
    """For a program in a session of its own, in any thread. It and its children end with this."""
    with leader:
        try:
            _groups.add(leader.pid)
            if _signals:
                _kill(leader.pid)
            yield
        finally:
            _groups.discard(leader.pid)
            if leader.returncode is None:
                _kill(leader.pid)
                leader.wait()
            if _signals:
                raise KeyboardInterrupt  # Its death says nothing about its work.


def _kill(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def end_with_parent() -> None:
    """For a child that answers on standard output: it gets SIGTERM once nobody listens."""

    def watch() -> None:
        poller = select.poll()
        poller.register(sys.stdout, select.POLLERR)
        poller.poll()
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
