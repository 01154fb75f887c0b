"""A model's kernels, a line each: where its time goes, and what bounds each."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

import numpy as np

from tuner.base.errors import InputError
from tuner.cli.modules import input_arrays, median_call_times
from tuner.cli.text import milliseconds, printable, table
from tuner.compiling.building import Build
from tuner.compiling.compile import compile_given
from tuner.compiling.given import Given, Options
from tuner.compiling.workbench import Workbench
from tuner.measure import host_lock
from tuner.measure.device import Device, LocalDevice
from tuner.store import rooflines
from tuner.store.database import Database
from tuner.system.settings import Settings
from tuner.targets.registry import kind_of
from tuner.targets.target import measurable_target
from tuner.tuning.bounds import Bound, bounds_of
from tuner.tuning.roofline import measure_if_due

_LONGEST_NODE = 60


def print_kernel_table(build: Build, given: Given, options: Options) -> None:
    graph = build.graph
    try:
        target = measurable_target(build.target.name).name
        spent, bounds = _measured(build, given, options), _bounds(build, target)
        basis = f"{'simulated' if kind_of(target).is_simulated else 'timed'} on {target}"
    except InputError as error:
        spent, bounds = _estimated(build), {}
        cause = str(error).removesuffix("; give -i")
        basis = f"estimated for {build.target.name}, since it cannot be timed ({cause})"
    total, numbers = sum(spent.values()), {key: n for n, key in enumerate(graph.distinct, 1)}
    rows: list[tuple[object, ...]] = [
        ("kernel", "share", "time", "calls", "bound by", "reached", "status", "nodes", "task")
    ]
    for key in sorted(spent, key=spent.__getitem__, reverse=True):
        count, bound = graph.counts[key], bounds.get(key)
        reached = bound and bound.reached(spent[key] / count)
        times = f"{spent[key] / (total or 1):.1%}", milliseconds(spent[key]), count
        limits = bound.cause if bound else "-", f"{reached:.0%}" if reached else "-"
        names = _nodes(graph.nodes[key]), graph.distinct[key].task.label
        rows.append((numbers[key], *times, *limits, next(build.choices[key]).status, *names))
    print(table(rows))
    print(f"{milliseconds(total)} in all, {basis}, threads={build.threads}")
    print("`--kernel N` shows one kernel's schedule and source")


def _nodes(names: list[str]) -> str:
    first = printable(names[0]) if names else "-"
    first = first if len(first) <= _LONGEST_NODE else f"...{first[3 - _LONGEST_NODE :]}"
    return f"{first} and {len(names) - 1} more" if len(names) > 1 else first


def _measured(build: Build, given: Given, options: Options) -> dict[str, float]:
    module = compile_given(given, options).module
    times = median_call_times(module, input_arrays(module, None))
    keys = np.array([call.task.key for call in build.graph.calls])
    return {key: float(times[keys == key].sum()) for key in build.graph.distinct}


def _estimated(build: Build) -> dict[str, float]:
    times = {}
    for key, call in build.graph.distinct.items():
        space = Workbench(call.task, build.target.arch, build.threads, call.fixed).space
        times[key] = build.graph.counts[key] * math.exp(space.default.log_estimate)
    return times


def _bounds(build: Build, target: str) -> Mapping[str, Bound]:
    @contextmanager
    def holding() -> Iterator[Device]:
        with host_lock.timing(), closing(LocalDevice(target)) as device:
            yield device

    graph, threads = build.graph, build.threads
    with closing(Database(Settings())) as db:
        measure_if_due(
            db, target, threads, graph.weight_bytes, lambda _: host_lock.working(), holding
        )
        roofline = rooflines.of_target(db, target, threads)
    tasks = {key: call.task for key, call in graph.distinct.items()}
    return bounds_of(roofline, build.target.arch, tasks, graph.weight_bytes) if roofline else {}
