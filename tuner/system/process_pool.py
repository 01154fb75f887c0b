"""Shares work with child processes, since Python threads would take turns on one core.

The standard pools either fork, which a program's own threads do not survive, or import the user's
script again. loky's workers outlive a killed parent, and a daemonic process cannot start them.
"""

import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, TypeVar

from tuner.base.errors import TunerError
from tuner.system import host
from tuner.system.activity import counting
from tuner.system.children import child_environment, python_command
from tuner.system.garbage import collecting_seldom
from tuner.system.interruption import end_with_parent, unwind_on_signals

Item = TypeVar("Item")
Result = TypeVar("Result")
Worker = Callable[[], AbstractContextManager[Callable[[Item], Result]]]
_Child = subprocess.Popen[bytes]
_MOST_PROCESSES = 16
_MOST_STARTED_EARLY = 3
_FEWEST_ITEMS = 3
"""Fewer do not repay starting a process."""
_SWITCH_S = 2e-4
_early: ContextVar[list[_Child]] = ContextVar("early")


@contextmanager
def started_early(modules: Sequence[str]) -> Iterator[None]:
    """Lets children for the next `map_in_processes` import those, while their cores are idle."""
    children: list[_Child] = []
    token = _early.set(children)
    try:
        count = min(host.usable_cores() - 1, _MOST_STARTED_EARLY)
        children.extend(_start(modules) for _ in range(count))
        yield
    finally:
        _early.reset(token)
        for child in children:
            child.terminate()
            child.communicate()


def map_in_processes(
    worker: Worker[Item, Result], items: Sequence[Item], activity: str
) -> list[Result]:
    with Crew(worker) as crew:
        return crew.map(items, activity)


class Crew(ExitStack, Generic[Item, Result]):
    """Each process, this one too, enters `worker()` once and calls what that yields on items.

    After an error it can only be closed.
    """

    def __init__(self, worker: Worker[Item, Result]) -> None:
        super().__init__()
        self._worker, self._children = worker, list[_Child]()
        self._threads = ThreadPoolExecutor(2 * _MOST_PROCESSES)
        self._starts: list[Future[object]] = []
        self._work: Callable[[Item], Result] | None = None
        self.callback(self._dismiss)

    def map(self, items: Sequence[Item], activity: str | None = None) -> list[Result]:
        left: queue.SimpleQueue[int] = queue.SimpleQueue()
        done: queue.SimpleQueue[tuple[int, Result] | BaseException] = queue.SimpleQueue()
        for number in range(len(items)):
            left.put(number)

        def work_on_next(work: Callable[[Item], Result]) -> bool:
            try:
                number = left.get_nowait()
            except queue.Empty:
                return False
            done.put((number, work(items[number])))
            return True

        def delegate(child: _Child, start: Future[object]) -> None:
            try:
                start.result()  # No item waits for a child to start.
                while work_on_next(partial(_ask, child)):
                    pass
            except BaseException as error:
                done.put(error)

        def finished(work: Callable[[Item], Result]) -> Iterator[tuple[int, Result]]:
            for _ in items:
                if done.empty():
                    work_on_next(work)
                if isinstance(outcome := done.get(), BaseException):
                    raise outcome
                yield outcome

        self._hire(len(items))
        for child, start in zip(self._children, self._starts, strict=True):
            self._threads.submit(delegate, child, start)
        self._work = self._work or self.enter_context(self._worker())
        with _switching_soon():
            outcomes = finished(self._work)
            results = dict(counting(activity, outcomes, len(items)) if activity else outcomes)
        return [results[number] for number in range(len(items))]

    def come_to_rest(self) -> None:
        """Waits for the children that are still starting."""
        wait(self._starts)

    def _hire(self, items: int) -> None:
        count = min(host.usable_cores(), items, _MOST_PROCESSES) if items >= _FEWEST_ITEMS else 1
        while len(self._children) < count - 1:
            self._children.append(early.pop() if (early := _early.get([])) else _start(()))
            self._starts.append(self._threads.submit(_ask, self._children[-1], self._worker))

    def _dismiss(self) -> None:
        for child in self._children:
            child.terminate()
        self._threads.shutdown()
        for child in self._children:
            child.communicate()


@contextmanager
def _switching_soon() -> Iterator[None]:
    """A child is idle while the thread that serves it waits for the interpreter."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_S))
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def _start(modules: Sequence[str]) -> _Child:
    return subprocess.Popen(
        python_command(__name__, *modules),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=child_environment(),
        start_new_session=True,
    )


def _ask(child: _Child, request: object) -> Any:
    assert child.stdin
    assert child.stdout
    try:
        pickle.dump(request, child.stdin)
        child.stdin.flush()
        result, error = pickle.load(child.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        raise TunerError(f"a building process ended with status {child.wait()}") from None
    if error:
        raise error
    return result


def _serve() -> None:
    # A parent's death ends the input and also sends a signal, which may come second.
    with suppress(KeyboardInterrupt):
        with suppress(EOFError, BrokenPipeError), collecting_seldom():
            _answer_requests()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Nothing is left to clean up, and the parent waits for this process to end.
    os._exit(0)


def _answer_requests() -> None:
    end_with_parent()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    worker = pickle.load(sys.stdin.buffer)
    unwind_on_signals()
    with worker() as work:
        reply: tuple[object, object] = None, None
        while True:
            pickle.dump(reply, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            item = pickle.load(sys.stdin.buffer)
            try:
                reply = work(item), None
            except (TunerError, MemoryError, OSError) as error:
                reply = None, error


if __name__ == "__main__":
    _serve()
