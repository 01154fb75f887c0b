"""`tuner worker` and `tuner runner`. A board that runs the latter has few libraries."""

import os
import signal
from contextlib import suppress

from tuner.base.errors import InputError
from tuner.system.logs import log_to_stderr
from workers.link import TrackerAddress


def tracker_address(server: str | None) -> TrackerAddress:
    settings = os.environ
    return TrackerAddress.of(
        server or settings.get("TUNER_SERVER"), settings.get("TUNER_FLEET_TOKEN")
    )


def start_runner(server: str | None, key: str, target: str | None) -> None:
    from tuner.measure.device import LocalDevice
    from tuner.targets.registry import DEFAULT_KIND
    from tuner.targets.target import spelled_out
    from workers.runner import Station, run_runner

    tracker, target = tracker_address(server), spelled_out(target or DEFAULT_KIND)
    log_to_stderr("runner")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        run_runner(tracker, key, target, Station(LocalDevice(target)))


def start_worker(server: str | None, queues: list[str]) -> None:
    from workers.broker import Broker
    from workers.worker import run_worker

    if not (broker_url := os.environ.get("TUNER_BROKER_URL")):
        raise InputError("set TUNER_BROKER_URL and TUNER_DATABASE_URL to those that the server has")
    tracker = tracker_address(server)
    log_to_stderr("worker")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        run_worker(Broker(broker_url), tracker, queues)
