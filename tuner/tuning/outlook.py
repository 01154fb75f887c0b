"""How a job's search has gone, and whether more of it is likely to pay."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tuner.schema.job import Outlook
from tuner.store import progress, rooflines
from tuner.store.database import Database
from tuner.store.progress import Point
from tuner.store.tables import JobRow, JobTaskRow
from tuner.targets.target import parse_target
from tuner.tasks.task import Task
from tuner.tasks.task_graph import TaskGraph
from tuner.tuning import curves
from tuner.tuning.bounds import Bound, bounds_of
from tuner.tuning.submission import job_graph, job_tasks

_MOST_DOTS = 1000
_UNTRIED_SHARE = 0.25


@dataclass(frozen=True)
class Course:
    """Of a whole job, or of one of its tasks."""

    stride: int
    sample: list[Point]
    """One trial in `stride`."""
    curves: curves.Curves
    best_ms: float
    roofline_ms: float | None
    """None if the kernels have passed it: then the device was slower when it was probed."""
    is_roofline_sound: bool
    outlook: Outlook


def job_outlook(db: Database, job: JobRow) -> Outlook:
    bounds = job_bounds(db, job, job_tasks(db, job), job_graph(db, job))
    return course_of(db, job, None, bounds).outlook


def job_bounds(
    db: Database, job: JobRow, tasks: Mapping[str, Task], graph: TaskGraph | None
) -> dict[str, Bound]:
    """By the tasks' keys. Empty until the device has been probed."""
    if not (roofline := rooflines.of_target(db, job.target, job.threads)):
        return {}
    arch = parse_target(job.target).arch
    return bounds_of(roofline, arch, tasks, graph.weight_bytes if graph else 0)


def best_ms_of(task: JobTaskRow) -> float:
    """Of all its runs."""
    return task.count * (task.default_ms or 0) * (task.best_relative or 1)


def course_of(
    db: Database, job: JobRow, chosen: JobTaskRow | None, bounds: Mapping[str, Bound]
) -> Course:
    tasks = [task for task in ([chosen] if chosen else job.tasks) if task.default_ms]
    done = (chosen or job).trials_done
    # A power of two, so that the dots stay as the job grows.
    stride = 2 ** math.ceil(math.log2(max(done / _MOST_DOTS, 1)))
    sample = progress.sample(db, job, chosen, stride)
    # A trial may have ended since the job was read.
    leaders = [p for p in progress.leaders(db, job, chosen) if p.position < job.trials_done]
    found, best_ms = curves.curves(tasks, [*sample, *leaders]), sum(map(best_ms_of, tasks))
    least_ms = sum(task.count * bounds[task.task_key].ms for task in tasks) if bounds else math.inf
    roofline_ms = least_ms if 0 < least_ms <= best_ms else None
    is_sound = bool(roofline_ms) and all(bound.is_sound for bound in bounds.values())
    outlook = curves.outlook(found, best_ms, done, len(tasks), roofline_ms if is_sound else None)
    untried_ms = sum(best_ms_of(task) for task in tasks if task.trials_done <= 1)
    if outlook.answer == "Unlikely" and untried_ms > _UNTRIED_SHARE * best_ms:
        reason = f"Tasks that take {untried_ms / best_ms:.0%} of the time have not been searched."
        outlook = Outlook(answer="Too early to say", reason=reason)
    return Course(stride, sample, found, best_ms, roofline_ms, is_sound, outlook)
