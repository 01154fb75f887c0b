"""The first part of tuning with a tolerance. It runs on the client, where the samples stay."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tuner.compiling.given import Given
from tuner.compiling.tolerance import PrecisionSearch, Times
from tuner.frontends.onnx.model import Model
from tuner.schema.job import Job
from tuner.schema.precision import PrecisionPlan
from tuner.schema.request import JobRequest
from tuner.store.log import read_log
from tuner.system import host
from tuner.targets.registry import DEFAULT_KIND
from tuner.targets.target import measurable_target, parse_target

_SHARE_FOR_LAYERS = 0.15
"""Of the budget, to measure single layers' errors."""
_LEAST_SHARE_LEFT = 1 / 3
_USUAL_S = 300
"""Stands for a budget that is given in trials."""


class Chosen(NamedTuple):
    model: Model
    plan: PrecisionPlan
    request: JobRequest
    """For the same device, with what is left of the budget."""


def choose_precisions(
    given: Given,
    request: JobRequest,
    log: Path | None,
    on_service: Callable[[Model, JobRequest], Job] | None,
) -> Chosen:
    """`on_service` runs a job to its end. Without it, this machine is the device."""
    start, seconds = time.monotonic(), request.effective_time_s
    if on_service:
        search = PrecisionSearch(given, None)
        survey = on_service(
            search.switchable, request.model_copy(update={"trials": 1, "time_s": None})
        )
        target, threads = survey.target, survey.threads or 1
        search.narrow_to(parse_target(target))
    else:
        here = measurable_target(request.target or DEFAULT_KIND)
        search = PrecisionSearch(given, here)
        target, threads = here.name, here.threads(request.threads, host.usable_cores())
    if not (plan := _standing(search, log, target, threads)):
        times = _surveyed(search, survey) if on_service else search.measured_times(here, threads)
        plan = next(search.plans(times, target, threads, _SHARE_FOR_LAYERS * (seconds or _USUAL_S)))
    left = seconds and max(seconds - (time.monotonic() - start), seconds * _LEAST_SHARE_LEFT)
    request = request.model_copy(
        update={"target": target, "time_s": left and float(round(left) or left)}
    )
    return Chosen(search.model_in(plan.precisions), plan, request)


def _standing(
    search: PrecisionSearch, log: Path | None, target: str, threads: int
) -> PrecisionPlan | None:
    """The log's own, if it still passes: its tasks are those that earlier trials were for."""
    plans: list[PrecisionPlan] = []
    if log and log.is_file():
        read_log(log, lambda _: None, plans)
    same = [plan for plan in plans if (plan.threads, plan.tolerance) == (threads, search.tolerance)]
    if not (plan := search.recorded(same, target)):
        return None
    error = search.error_of(search.on_this_processor(search.model_in(plan.precisions)))
    return plan if error <= search.tolerance else None


def _surveyed(search: PrecisionSearch, job: Job) -> Times:
    by_label = {task.name: task.default_ms for task in job.tasks}
    tasks = (call.task for call in search.switchable_tasks.distinct.values())
    return {task.key: ms for task in tasks if (ms := by_label.get(task.label))}
