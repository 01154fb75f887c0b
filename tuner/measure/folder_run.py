"""Runs a compiled folder in a child, which keeps its crashes, threads and device to itself."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tuner.base.errors import TunerError
from tuner.runtime.module import Module
from tuner.system.children import child_environment, python_command
from tuner.system.interruption import end_with_parent
from tuner.system.scratch import scratch_folder, write_scratch

Arrays = Mapping[str, NDArray[Any]]
_REQUEST = "request"
_Child = tuple[subprocess.Popen[bytes], Path]
"""With its temporary folder."""
_waiting: ContextVar[list[_Child]] = ContextVar("waiting")


@contextmanager
def started_ahead() -> Iterator[None]:
    """Lets the child for the next run start up while its folder is still being written."""
    with _started() as child:
        token = _waiting.set([child])
        try:
            yield
        finally:
            _waiting.reset(token)


@contextmanager
def running(folder: Path, inputs: Arrays, limit_s: float) -> Iterator[Callable[[], Arrays]]:
    """Starts the run, and yields what waits for its results.

    That raises what `Module.run` would, or `TunerError` for a crash or a hang.
    """
    waiting = _waiting.get([])
    with nullcontext(waiting.pop()) if waiting else _started() as (child, scratch):
        write_scratch(scratch / _REQUEST, pickle.dumps((folder, inputs)))
        assert child.stdin
        child.stdin.close()
        child.stdin = None
        try:
            yield partial(_results, child, limit_s)
        finally:
            child.kill()


@contextmanager
def _started() -> Iterator[_Child]:
    """It reads its request once its standard input ends."""
    with (
        scratch_folder("run") as scratch,
        subprocess.Popen(
            python_command(__name__, str(scratch / _REQUEST)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=child_environment() | {"TMPDIR": str(scratch)},
        ) as child,
    ):
        try:
            yield child, scratch
        finally:
            child.kill()


def _results(child: subprocess.Popen[bytes], limit_s: float) -> Arrays:
    try:
        output, errors = child.communicate(timeout=limit_s)
    except subprocess.TimeoutExpired:
        raise TunerError(f"it gave no result within {limit_s:.0f} s") from None
    if code := child.returncode:
        cause = signal.strsignal(-code) if code < 0 else errors.decode(errors="replace")[-500:]
        raise TunerError(f"its process ended: {cause}")
    reply: Arrays | BaseException = pickle.loads(output)
    if isinstance(reply, BaseException):
        raise reply
    return reply


def _main() -> None:
    end_with_parent()
    reply: object
    sys.stdin.buffer.read()
    folder, inputs = pickle.loads(Path(sys.argv[1]).read_bytes())
    try:
        reply = Module(folder, is_checked=True).run(inputs, seed=0)
    except (TunerError, MemoryError) as error:
        reply = error
    pickle.dump(reply, sys.stdout.buffer)


if __name__ == "__main__":
    _main()
