"""Measures a device's peak arithmetic and read rates, which bound a task's time from below."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress

from tuner.base.dtypes import DType
from tuner.base.errors import TunerError
from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.workload import operator_task
from tuner.measure.device import Device
from tuner.store import rooflines
from tuner.store.database import Database
from tuner.targets.backend import backend_for
from tuner.targets.target import parse_target
from tuner.tuning.resources import Resources
from tuner.tuning.submission import job_graph

_FOOTPRINTS = [48 * 1024 << shift for shift in (0, 3, 6, 9)]
_BEYOND_CACHES = 96 << 20
"""Only a model with so many weights makes it worth probing."""
_READ_BYTES = 96 << 20
_FLOPS_PER_THREAD = 2e8
_ROUNDS = 15
_FEWEST_ROUNDS = 3
_SECONDS = 0.3
_LIMIT_S = 30


def measure_for_job(db: Database, resources: Resources) -> None:
    job, graph = resources.job, job_graph(db, resources.job)
    weight_bytes = graph.weight_bytes if graph else 0
    measure_if_due(db, job.target, job.threads, weight_bytes, resources.building, resources.device)


def measure_if_due(
    db: Database,
    target: str,
    threads: int,
    weight_bytes: int,
    building: Callable[[int], AbstractContextManager[object]],
    holding: Callable[[], AbstractContextManager[Device]],
) -> None:
    """Nothing depends on it, so a failure only leaves it to the next."""
    arch = parse_target(target).arch
    sizes = _FOOTPRINTS + [_BEYOND_CACHES] * (weight_bytes >= _BEYOND_CACHES)
    build = backend_for(arch).build_probe
    if not build or rooflines.is_fresh(db, target, threads, sizes[-1]):
        return
    loads = [(_FLOPS_PER_THREAD * threads, 0, 0), *((0, _READ_BYTES, n) for n in sizes)]
    first = {"op": "expr", "source": "out[i] = x[i]", "ranges": {"i": 1}}
    task = operator_task(first | {"shapes": {"x": [sizes[-1] // DType.FLOAT32.size]}})
    with suppress(TunerError):
        with building(len(loads)), ThreadPoolExecutor() as pool:
            binaries = list(pool.map(lambda load: build(*load), loads))
            problem = Workbench(task, arch, threads, frozenset()).problem
        with holding() as device:
            samples = device.time(problem, binaries, _LIMIT_S, _ROUNDS, _SECONDS)
        spin_ms, *reads_ms = map(min, samples)
        rates = {size: _READ_BYTES / ms for size, ms in zip(sizes, reads_ms, strict=True)}
        peak, is_disturbed = _FLOPS_PER_THREAD * threads / spin_ms, len(samples[0]) < _FEWEST_ROUNDS
        rooflines.offer(db, target, threads, peak, rates, is_disturbed)
