"""Compiles a model within a tolerance, and builds the modules that the search for that needs."""

import math
import statistics
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from tuner.base.errors import InputError
from tuner.base.precision import Precision
from tuner.compiling.building import build_folder, build_unchecked
from tuner.compiling.given import Given, Options
from tuner.compiling.workbench import Workbench
from tuner.compiling.workloads import Compilable, model_to_round, of_model
from tuner.frontends.onnx.model import Model
from tuner.measure import host_lock
from tuner.nn.builder import Graph
from tuner.nn.free_inputs import elements
from tuner.precision import rewriting
from tuner.precision.knapsack import Choices, Costs, Errors, Judges, Search
from tuner.precision.layers import find_layers, fingerprint
from tuner.precision.samples import Arrays, Calibration, Case, calibrate, greatest_error
from tuner.runtime.manifest import MANIFEST_FILE, RECORDS_FILE, PrecisionInfo, read_manifest
from tuner.runtime.module import Module, profile
from tuner.schema.precision import LayerChoice, PrecisionPlan
from tuner.store.log import format_plan
from tuner.system import host
from tuner.system.scratch import scratch_folder, write_scratch
from tuner.targets.target import Target, host_target
from tuner.tasks.task_graph import TaskGraph

Times = Mapping[str, float]
"""The milliseconds of one call of each task, by its key."""
_SEARCH_S = 10
"""For the errors of single layers, where no tuning budget says otherwise."""
_PROFILED_RUNS = 7


class PrecisionSearch:
    """All errors are measured on this machine's processor, whatever the target is."""

    def __init__(self, given: Given, target: Target | None) -> None:
        """`target` is None if it is not known yet."""
        assert given.tolerance is not None
        self._model, samples = model_to_round(given)
        self.tolerance, self.sample = float(given.tolerance), samples.smallest
        names = [spec.name for spec in self._model.inputs]
        self._samples = [{name: feeds[name] for name in names} for feeds in samples.different]
        self.layers = find_layers(self._model.imported())
        self._fast = target.arch.fast_precisions if target else frozenset(Precision)
        self._options = [layer.precisions(self._fast) for layer in self.layers]
        self.fingerprint = fingerprint(self.layers)

    def narrow_to(self, target: Target) -> None:
        """Once it is known. Noise in the timings then cannot favour what only adds error."""
        self._fast &= target.arch.fast_precisions

    def model_in(self, chosen: Choices) -> Model:
        ranges = self._calibration.ranges
        return self._rewritten(partial(rewriting.lower_precisions, ranges=ranges, chosen=chosen))

    def recorded(self, plans: Sequence[PrecisionPlan], target: str) -> PrecisionPlan | None:
        """The one with the largest tolerance within ours."""
        fitting = (
            plan
            for plan in plans
            if (plan.model, plan.target) == (self.fingerprint, target)
            and plan.tolerance <= self.tolerance
            and len(plan.layers) == len(self.layers)
            and all(
                p in own.precisions() for p, own in zip(plan.precisions, self.layers, strict=True)
            )
        )
        return max(fitting, key=lambda plan: plan.tolerance, default=None)

    def error_of(self, module: Module) -> float:
        return greatest_error(module.run, (*self._calibration.seen, *self._calibration.kept_aside))

    def on_this_processor(self, model: Model) -> Module:
        return _scratch_module(of_model(model))

    @cached_property
    def switchable(self) -> Model:
        ranges, options = self._calibration.ranges, self._options
        return self._rewritten(partial(rewriting.make_switchable, ranges=ranges, options=options))

    @property
    def switchable_tasks(self) -> TaskGraph:
        return self._switchable_source.graph

    def estimated_times(self, target: Target, threads: int) -> Times:
        times = {}
        for key, call in self.switchable_tasks.distinct.items():
            bench = Workbench(call.task, target.arch, threads, call.fixed)
            times[key] = math.exp(bench.space.default.log_estimate) if call.node[:1] == "\0" else 0
        return times

    def measured_times(self, target: Target, threads: int) -> Times:
        """Inside the model, on this machine, at the largest sample's sizes."""
        source = self._switchable_source
        is_same = (target, threads) == (host_target(), self._switchable_module.threads)
        module = self._switchable_module if is_same else _scratch_module(source, target, threads)
        largest = max(
            self._samples, key=lambda feeds: elements({n: a.shape for n, a in feeds.items()})
        )
        feeds = self._switched((Precision.FLOAT32,) * len(self.layers), largest)
        with host_lock.timing():
            medians = np.median(profile(module, feeds, _PROFILED_RUNS), axis=0)
        each = defaultdict(list)
        for call, ms in zip(source.graph.calls, medians, strict=True):
            each[call.task.key].append(float(ms))
        return {key: statistics.median(own) for key, own in each.items()}

    def plans(
        self, times: Times, target: str, threads: int, seconds: float = _SEARCH_S
    ) -> Iterator[PrecisionPlan]:
        """Ever slower ones. The last is all in float32."""

        def judge(cases: Sequence[Case], mix: Choices) -> Errors:
            def run(feeds: Arrays) -> Arrays:
                return module.run(self._switched(mix, feeds))

            with host_lock.working():
                return [greatest_error(run, [case]) for case in cases]

        module, known = self._switchable_module, self._calibration
        each, sets = [*known.seen, *known.faint], (known.seen, known.kept_aside, known.faint)
        on_all = (cache(partial(judge, cases)) for cases in sets)
        judges = Judges(lambda at, mix: judge([each[at]], mix), *on_all)
        start = time.monotonic()
        judges.on_one(0, (Precision.FLOAT32,) * len(self.layers))
        most_runs = int(seconds / (time.monotonic() - start))
        costs, kinds = self._costs(self.switchable_tasks, times), [own.label for own in self.layers]
        search = Search(costs, kinds, judges, self.tolerance, most_runs)
        for mix in search.mixes():
            yield PrecisionPlan(
                model=self.fingerprint,
                target=target,
                threads=threads,
                tolerance=self.tolerance,
                error=max(*judges.on_seen(mix), *judges.on_kept_aside(mix)),
                layers=[
                    LayerChoice(
                        layer=kind, precision=p, ms=own[p], float32_ms=own[Precision.FLOAT32]
                    )
                    for kind, p, own in zip(kinds, mix, costs, strict=True)
                ],
                tried=search.tried,
            )

    def _costs(self, graph: TaskGraph, times: Times) -> Costs:
        """A precision with a task that could not be timed is no option."""
        spent: dict[str, float] = defaultdict(float)
        for call in graph.calls:
            spent[call.node] += times.get(call.task.key, math.inf)
        costs = []
        for number, layer in enumerate(self.layers):
            own = {p: spent[rewriting.tag(number, p)] for p in layer.precisions(self._fast)}
            is_timed = math.isfinite(own[Precision.FLOAT32])
            timed = {p: ms for p, ms in own.items() if is_timed and math.isfinite(ms)}
            costs.append(timed or {Precision.FLOAT32: 0.0})
        return costs

    def _switched(self, mix: Choices, feeds: Arrays) -> Arrays:
        positions = [own.index(p) for own, p in zip(self._options, mix, strict=True)]
        return {**feeds, rewriting.SWITCHES: np.array(positions, np.int32)}

    def _rewritten(self, rewrite: Callable[[Graph], None]) -> Model:
        return replace(self._model, rewrite=rewrite)

    @cached_property
    def _calibration(self) -> Calibration:
        module = self.on_this_processor(self._rewritten(rewriting.show_data))
        with host_lock.working():
            return calibrate(module.run, self.layers, self._samples)

    @cached_property
    def _switchable_source(self) -> Compilable:
        return of_model(self.switchable)

    @cached_property
    def _switchable_module(self) -> Module:
        return _scratch_module(self._switchable_source)


def build_within_tolerance(folder: Path, given: Given, options: Options) -> tuple[Compilable, bool]:
    """Returns what it built, and whether it warned of anything."""

    def candidates() -> Iterator[PrecisionPlan]:
        if recorded:
            yield recorded
            warnings.warn(
                f"the log's precisions give an error of {error:.3g} on these samples, so others "
                "are chosen, by estimate; tune again with these samples",
                stacklevel=2,
            )
        threads = target.threads(options.threads, host.usable_cores())
        yield from search.plans(search.estimated_times(target, threads), target.name, threads)

    search, target, error = PrecisionSearch(given, options.target), options.target, math.inf
    recorded = search.recorded(options.plans, target.name)
    for plan in candidates():
        source = of_model(model := search.model_in(plan.precisions), search.sample)
        had_warnings = build_folder(folder, source, options)
        is_foreign = target.arch.missing_features()
        module = search.on_this_processor(model) if is_foreign else Module(folder, is_checked=True)
        if (error := search.error_of(module)) <= search.tolerance:
            _note(folder, plan, search.tolerance, error)
            return source, had_warnings or recorded not in (None, plan)
    raise InputError(
        f"--tolerance: even in float32, two runs of the model differ by {error:.3g}; "
        "give a larger tolerance"
    )


def _note(folder: Path, plan: PrecisionPlan, tolerance: float, error: float) -> None:
    layers = tuple((own.layer, own.precision.value) for own in plan.layers)
    manifest = replace(read_manifest(folder), precision=PrecisionInfo(tolerance, error, layers))
    write_scratch(folder / MANIFEST_FILE, manifest.to_json() + "\n")
    write_scratch(folder / RECORDS_FILE, (folder / RECORDS_FILE).read_text() + format_plan(plan))


def _scratch_module(
    source: Compilable, target: Target | None = None, threads: int | None = None
) -> Module:
    """Unchecked: a fault in it can only make a mix fail, since the final module is measured too."""
    with scratch_folder("module") as folder:
        build_unchecked(folder, source, Options([], target or host_target(), threads, False, None))
        return Module(folder, is_checked=True)
