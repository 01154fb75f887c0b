"""`tuner runner`: lends a processor or a GPU to the tracker. It needs NumPy and websockets."""

import hashlib
import logging
import platform
import queue
import random
import re
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field

from tuner.base.errors import InputError, UnavailableError
from tuner.measure import host_lock
from tuner.measure.device import CandidateError, LocalDevice
from tuner.measure.problem import Problem
from tuner.schema.trial import TrialStatus
from tuner.schema.words import DEVICE_KEY
from tuner.system import host
from tuner.targets.target import measurable_target
from workers.link import Link, TrackerAddress
from workers.messages import PONG_S, RUNNER_PATH, Message

_PAUSE_S = (0.2, 3.0)
"""The first and the longest between two attempts to connect."""

_log = logging.getLogger(__name__)


@dataclass
class Station:
    """A device, and the problem that it keeps open from one lease to the next."""

    device: LocalDevice = field(default_factory=LocalDevice)
    reserve: Callable[[], AbstractContextManager[object]] = host_lock.timing
    host: str = field(default_factory=host_lock.identity)
    problem: Problem | None = None
    problem_id: str | None = None

    def run(self, request: Message) -> Message:
        fields, parts = request.fields, list(request.parts)
        binaries, encoded = parts[: fields["binaries"]], parts[fields["binaries"] :]
        if encoded:
            self.problem, self.problem_id = Problem.decode(encoded), problem_id(encoded)
        device = self.device
        calls: dict[str, Callable[..., object]] = {
            "check": device.check,
            "time": device.time,
            "profile": device.profile,
        }
        try:
            values = calls[fields["call"]](self.problem, binaries, *fields["arguments"])
        except CandidateError as error:
            return Message("result", {"status": error.status, "message": str(error)})
        return Message("result", {"values": values})


class _Lease:
    """Works in a thread of its own, so that the tracker can end it in mid-run."""

    def __init__(self, link: Link, station: Station) -> None:
        self._link, self._station = link, station
        self.requests: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._state = threading.Lock()
        self._has_ended = self._is_running = False
        threading.Thread(target=self._serve, daemon=True).start()

    def end(self) -> None:
        """Once it returns, nothing of this lease runs or is sent."""
        with self._state:
            self._has_ended, was_running = True, self._is_running
        self.requests.put(None)
        while self._is_running:
            self._station.device.interrupt()
            time.sleep(0.01)
        if was_running:
            self._station.device.close()

    def _serve(self) -> None:
        with self._station.reserve(), suppress(UnavailableError):
            self._reply(Message("ready", {"problem": self._station.problem_id}))
            while request := self.requests.get():
                with self._state:
                    if self._has_ended:
                        return
                    self._is_running = True
                try:
                    result = self._station.run(request)
                except Exception as error:
                    _log.exception("a request failed")
                    message = f"the runner failed: {error!r}"
                    result = Message("result", {"status": TrialStatus.CRASH, "message": message})
                self._reply(result)

    def _reply(self, message: Message) -> None:
        with self._state:
            self._is_running = False
            if not self._has_ended:
                self._link.send(message)


def problem_id(encoded: list[bytes]) -> str:
    return hashlib.sha256(b"".join(encoded)).hexdigest()


def run_runner(tracker: TrackerAddress, key: str, target: str, station: Station) -> None:
    """Returns only by an exception: the tracker's refusal, or an interrupt."""
    if not re.fullmatch(DEVICE_KEY, key):
        raise InputError("--key: use 1 to 64 letters, digits, dots, dashes and underscores")
    facts = {
        "key": key,
        "name": f"{platform.node():.80}-{secrets.token_hex(3)}",
        "target": measurable_target(target).name,
        "cores": host.usable_cores(),
        "host": station.host,
    }
    pause_s, complaint = _PAUSE_S[0], None
    with closing(station.device):
        while True:
            try:
                with tracker.dial(RUNNER_PATH, Message("hello", facts)) as link:
                    if (answer := link.receive(PONG_S)).kind != "welcome":
                        raise InputError(f"the tracker refuses this runner: {answer.fields['why']}")
                    pause_s, complaint = _PAUSE_S[0], None
                    about = {"key": key, "runner": facts["name"]}
                    _log.info("lending %s to %s", facts["target"], tracker.url, extra=about)
                    _obey(link, station)
            except (UnavailableError, TimeoutError) as error:
                if str(error) != complaint:
                    _log.warning("%s; trying again until it answers", complaint := str(error))
            # At random, so that a rack does not return all at once.
            time.sleep(pause_s * random.uniform(0.5, 1))
            pause_s = min(2 * pause_s, _PAUSE_S[1])


def _obey(link: Link, station: Station) -> None:
    lease = None
    try:
        while True:
            message = link.receive()
            if message.kind == "begin":
                lease = _Lease(link, station)
            elif message.kind == "run" and lease:
                lease.requests.put(message)
            elif message.kind == "end":
                if lease:
                    lease.end()
                lease = None
                link.send(Message("ended"))
    except KeyboardInterrupt:
        with suppress(UnavailableError):
            link.send(Message("goodbye"))
        raise
    finally:
        if lease:
            lease.end()
