"""Matches a job with connected devices, which give it its target and thread count."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

from api.tracker import Hello
from tuner.base.errors import InputError
from tuner.store.tables import JobRow
from tuner.system import host
from tuner.targets.registry import DEFAULT_KIND, KINDS, kind_of
from tuner.targets.target import Target, host_target, parse_target
from workers.embedded import LOCAL_KEY

_KEYS_SHOWN = 10


@dataclass(frozen=True)
class Placement:
    device: str
    target: str
    threads: int


def placements(job: JobRow, devices: Sequence[Hello]) -> list[Placement]:
    """One for each key that could time the job. The server's own processor is preferred."""
    found = {}
    for key, device in {device.key: device for device in devices}.items():
        if job.device in (None, key) and (target := _target_on(job, device.parsed_target)):
            threads = (job.threads or device.cores) if kind_of(target.kind).uses_host_threads else 1
            found[key] = Placement(key, target.name, threads)
    return [found[LOCAL_KEY]] if LOCAL_KEY in found else [found[key] for key in sorted(found)]


def place_new_job(
    job: JobRow, devices: Sequence[Hello], has_own_runner: bool, is_fleet_closed: bool
) -> None:
    """Refuses what waiting would not mend."""
    if has_own_runner:
        # The embedded runner may be starting.
        target, cores = host_target().name, host.usable_cores()
        devices = [Hello(key=LOCAL_KEY, name="", target=target, cores=cores, host=""), *devices]
    found = placements(job, devices)
    if len(found) > 1:
        raise InputError(f"device: say which one; {connected_keys(devices)}")
    if found:
        parse_target(found[0].target).threads(job.threads, 1)
        job.device, job.target, job.threads = astuple(found[0])
    elif job.device is None and has_own_runner:
        start = (
            "Restart the server with TUNER_FLEET_TOKEN, and start" if is_fleet_closed else "Start"
        )
        raise InputError(
            f"target: no connected device can time {job.target}; {connected_keys(devices)}. "
            f"{start} `tuner runner --target {job.target}` on one, or name a key to wait for"
        )
    elif job.device in {device.key for device in devices}:
        raise InputError(
            f"target: {job.device!r} cannot time {job.target}; {connected_keys(devices)}"
        )
    else:
        job.waiting_for = missing_device(job, devices)


def missing_device(job: JobRow, devices: Sequence[Hello]) -> str:
    under = f" under the key {job.device!r}" if job.device else ""
    timing = "" if job.target == DEFAULT_KIND else f" that can time {job.target}"
    return f"a device{under}{timing}; {connected_keys(devices)}"


def connected_keys(devices: Sequence[Hello]) -> str:
    keys = sorted({f"{device.key} ({device.target})" for device in devices})
    more = f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else ""
    return f"the keys are {', '.join(keys[:_KEYS_SHOWN])}{more}" if keys else "none is connected"


def _target_on(job: JobRow, offered: Target) -> Target | None:
    """A job that names a device and leaves its target open takes whatever that device is."""
    if job.target in KINDS:
        is_open = job.device and job.target == DEFAULT_KIND
        return offered if is_open or job.target == offered.kind else None
    wanted = parse_target(job.target)
    return Target(wanted.arch, offered.model) if offered.can_time(wanted) else None
