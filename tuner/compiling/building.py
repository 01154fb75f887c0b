"""Applies records to a workload, checks its kernels and writes its folder."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.base.errors import InputError, TunerError
from tuner.compiling import lookup
from tuner.compiling.compiled_folder import check_folder, write_folder
from tuner.compiling.given import MODEL_NAME, Options
from tuner.compiling.kernel_builds import BuiltKernel, Order, build_kernels
from tuner.compiling.lookup import Choice
from tuner.compiling.module_check import Verdict, WrongModuleError, may_be_thorough
from tuner.compiling.workbench import Workbench
from tuner.compiling.workloads import (
    Compilable,
)
from tuner.measure import host_lock
from tuner.measure.folder_run import started_ahead
from tuner.runtime.module import thread_count
from tuner.schema.trial import TrialStatus
from tuner.store.log import Warn
from tuner.targets.backend import check_flow, check_tasks
from tuner.targets.registry import kind_of
from tuner.targets.target import Target
from tuner.tasks.task_graph import TaskGraph

_NAMES_SHOWN = 3
_FEWEST_CHECKED_AS_A_WHOLE = 4
"""Fewer kernels cost little to check one by one as well."""


@dataclass(frozen=True)
class Build:
    """A graph, with all that decides which schedules it gets."""

    graph: TaskGraph
    target: Target
    threads: int
    choices: Mapping[str, Iterator[Choice]]
    """By the tasks' keys, best first."""
    untunable: frozenset[str]
    """The keys of tasks that tuning leaves out: they only prepare constants, or cannot be timed."""


def build_folder(folder: Path, source: Compilable, options: Options) -> bool:
    """Returns whether it warned of anything."""

    def warn(message: str) -> None:
        if message not in warned:
            warned.add(message)
            warnings.warn(message, stacklevel=2)

    def write(trusts_defaults: bool) -> Verdict:
        build = plan_build(source, options, warn)
        chosen = first_that_work(build, options.strict, trusts_defaults, warn)
        settings = build.target, build.threads, options.name or source.name
        with nullcontext() if build.target.arch.missing_features() else started_ahead():
            return check_folder(folder, write_folder(folder, source, chosen, *settings), source)

    warned: set[str] = set()
    with host_lock.working(), _with_steady_weights(source):
        if _may_check_as_a_whole(source, options.target):
            # Where that check fails or tells little, each kernel's own finds and replaces it.
            with suppress(WrongModuleError):
                if write(trusts_defaults=True).is_thorough:
                    return bool(warned)
        write(trusts_defaults=False)
    return bool(warned)


def build_unchecked(folder: Path, source: Compilable, options: Options) -> None:
    """With default schedules, for a module that only serves a measurement."""
    with host_lock.working(), _with_steady_weights(source):
        build = plan_build(source, options, warnings.warn)
        chosen = first_that_work(build, strict=False, trusts_defaults=True, warn=warnings.warn)
        write_folder(folder, source, chosen, build.target, build.threads, source.name)


@contextmanager
def _with_steady_weights(source: Compilable) -> Iterator[None]:
    """Weights that change meanwhile may give a wrong module, or fail the check of a right one."""
    check = source.external.check_unchanged if source.external else lambda: None
    try:
        yield
    except WrongModuleError:
        check()
        raise
    check()


def _may_check_as_a_whole(source: Compilable, target: Target) -> bool:
    is_large = len(source.graph.distinct) >= _FEWEST_CHECKED_AS_A_WHOLE
    runs_here = not target.arch.missing_features()
    return is_large and runs_here and may_be_thorough(source.original.graph)


def plan_build(source: Compilable, options: Options, warn: Warn) -> Build:
    graph, target, entries, threads = source.graph, options.target, options.entries, options.threads
    if source.name != MODEL_NAME:
        from tuner.frontends.catalogue.registry import check_target

        check_target(source.name, target.name)
    check_flow(graph, target.name)
    check_tasks((call.task for call in graph.calls), target.name)
    if not kind_of(target.kind).uses_host_threads:
        threads = target.threads(threads, 1)
    elif threads is None:
        keys = [*graph.distinct, *source.tuned_keys.values()]
        threads = lookup.resolve_threads(keys, target, entries)
    threads, choices = thread_count(threads), {}
    for key, call in graph.distinct.items():
        bench = Workbench(call.task, target.arch, threads, call.fixed)
        keys = [key, source.tuned_keys.get(key, key)]
        choices[key] = lookup.choices(bench, keys, target, entries, warn)
    untimed = {key for key, call in graph.distinct.items() if not call.task.can_be_timed}
    return Build(graph, target, threads, choices, source.untunable | untimed)


def first_that_work(
    build: Build, strict: bool, trusts_defaults: bool, warn: Warn
) -> dict[str, tuple[Choice, BuiltKernel]]:
    """A record comes from outside, so its kernel is always checked if this machine can run it."""
    calls, chosen = build.graph.distinct, dict[str, tuple[Choice, BuiltKernel]]()
    while pending := {key: next(build.choices[key]) for key in calls if key not in chosen}:
        if strict:
            exempt = build.untunable | {key for key in pending if pending[key].is_excused}
            tunable = (key for key in pending if key not in exempt)
            _check_tuned([(calls[key].task.label, pending[key]) for key in tunable])
        orders = [
            Order(calls[key], [choice.steps], trusts_defaults and choice.entry is None)
            for key, choice in pending.items()
        ]
        results = build_kernels(orders, build.target.arch, build.threads)
        for (key, choice), [built] in zip(pending.items(), results, strict=True):
            if isinstance(built, BuiltKernel):
                if built.setback:
                    choice = replace(choice, reason=f"{choice.reason}; {built.setback}")
                    warn(f"{calls[key].task.label}: {built.setback}")
                chosen[key] = choice, built
            elif choice.entry is None or built.status == TrialStatus.COMPILE_ERROR:
                raise TunerError(f"{calls[key].task.label}: {built}")
            else:
                warn(f"{choice.entry.origin} is skipped: {built}")
    return chosen


def _check_tuned(choices: Sequence[tuple[str, Choice]]) -> None:
    faults = [
        f"{n} is not tuned ({c.status}: {c.reason})" for n, c in choices if c.status != "tuned"
    ]
    if faults:
        more = [f"nor are {len(faults) - _NAMES_SHOWN} more"] * (len(faults) > _NAMES_SHOWN)
        raise InputError(f"strict: {'; '.join(faults[:_NAMES_SHOWN] + more)}")
