"""One job's page."""

from collections.abc import Sequence
from functools import cached_property

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from api.dashboard.commands import compile_command
from api.dashboard.rendering import ROWS, Context, PageNumber, Paging, first_row, live
from api.dashboard.sketch import sketch
from api.dashboard.units import time_unit
from api.dashboard.winners import standing_of
from api.inputs import TheService
from tuner.base.errors import NotFoundError
from tuner.schema.job import Job, JobState
from tuner.store import jobs, progress
from tuner.store.database import Database
from tuner.store.progress import Listing, Point
from tuner.store.tables import JobRow, JobTaskRow
from tuner.tasks.task import Task
from tuner.tasks.task_graph import TaskGraph
from tuner.tuning import curves
from tuner.tuning.bounds import Bound
from tuner.tuning.outlook import best_ms_of, course_of, job_bounds
from tuner.tuning.submission import job_graph, job_tasks

router = APIRouter()


@router.get("/jobs/{job_id}")
async def job_page(
    request: Request,
    service: TheService,
    job_id: str,
    task: int | None = None,
    show: Listing = Listing.ALL,
    page: PageNumber = 1,
) -> Response:
    view = _View(service.db, job_id, task, show, page)
    return await live(request, "job.html", lambda: run_in_threadpool(view.read))


class _View:
    """Reads trials again only when the job has changed."""

    def __init__(
        self, db: Database, job_id: str, task: int | None, show: Listing, page: int
    ) -> None:
        self._db, self._id, self._task, self._show, self._page = db, job_id, task, show, page
        self._context: Context = {}
        self._bounds: dict[str, Bound] = {}

    @cached_property
    def _programs(self) -> dict[str, Task]:
        return job_tasks(self._db, jobs.load(self._db, self._id))

    @cached_property
    def _graph(self) -> TaskGraph | None:
        return job_graph(self._db, jobs.load(self._db, self._id))

    def read(self) -> Context:
        row = jobs.load(self._db, self._id)
        if (job := jobs.describe(row)) != self._context.get("job"):
            self._context = self._describe(row, job)
        return self._context

    def _describe(self, row: JobRow, job: Job) -> Context:
        db, chosen = self._db, self._chosen(row)
        if not (self._bounds and all(bound.is_sound for bound in self._bounds.values())):
            self._bounds = job_bounds(db, row, self._programs, self._graph)
        course = course_of(db, row, chosen, self._bounds)
        found, roofline_ms = course.curves, course.roofline_ms
        rows, total = progress.listed(db, row, chosen, self._show, ROWS, first_row(self._page))
        # The default's time is not a prediction of the search.
        predicted = [point for point in course.sample if point.number]
        final_ms = course.best_ms if job.state == JobState.DONE else None
        sound_ms = roofline_ms if course.is_roofline_sound else None
        return {
            "job": job,
            "row": row,
            "chosen": chosen,
            "stride": course.stride,
            "progress": found.dots and _progress_chart(row, chosen, found, roofline_ms, final_ms),
            "sketch": found.dots and sketch(found, job.trials_done, roofline_ms),
            "predictions": predicted and _prediction_chart(row, predicted),
            "correlation": curves.rank_correlation(predicted),
            "outlook": course.outlook,
            "of_roofline": sound_ms and sound_ms / course.best_ms,
            "shares": _shares(row),
            "bounds": self._bounds,
            "nodes": self._graph.nodes if self._graph else {},
            "intervals": {
                own.id: task.speed_up_interval
                for own, task in zip(row.tasks, job.tasks, strict=True)
            },
            "failures": progress.failures(db, row, chosen),
            "trials": rows,
            "standings": {
                task_id: standing_of(db, row, row.task(task_id), lambda: self._programs)
                for task_id in {trial.job_task_id for trial in rows}
            },
            "show": self._show,
            "paging": Paging(self._page, total),
            "command": compile_command(row, chosen),
        }

    def _chosen(self, job: JobRow) -> JobTaskRow | None:
        if self._task is not None and self._task not in (task.id for task in job.tasks):
            raise NotFoundError(f"job {job.id} has no such task")
        return None if self._task is None else job.task(self._task)


def _shares(job: JobRow) -> list[tuple[JobTaskRow, float | None]]:
    """The largest first."""
    total_ms = sum(map(best_ms_of, job.tasks))
    ordered = sorted(job.tasks, key=best_ms_of, reverse=True)
    return [(task, best_ms_of(task) / total_ms if task.default_ms else None) for task in ordered]


def _progress_chart(
    job: JobRow,
    task: JobTaskRow | None,
    found: curves.Curves,
    roofline_ms: float | None,
    final_ms: float | None,
) -> dict[str, object]:
    unit, scale = time_unit(found.default_ms)

    def series(dots: Sequence[curves.Dot]) -> dict[str, object]:
        return {"x": [dot.trial for dot in dots], "y": [_short(dot.ms * scale) for dot in dots]}

    is_mixed = task is None and len(job.tasks) > 1
    return {
        "job": job.id,
        "unit": unit,
        "dots": series(found.dots) | {"names": is_mixed and [dot.task for dot in found.dots]},
        "best": series(found.best),
        "end": job.trials_done,
        "default": found.default_ms * scale,
        "roofline": roofline_ms and roofline_ms * scale,
        "final": final_ms and final_ms * scale,
    }


def _prediction_chart(job: JobRow, points: Sequence[Point]) -> dict[str, object]:
    defaults = {task.id: task.default_ms or 0 for task in job.tasks}
    unit, scale = time_unit(max(defaults[point.task_id] for point in points))
    return {
        "job": job.id,
        "unit": unit,
        "trials": [point.position + 1 for point in points],
        "x": [_short(point.predicted_ms * scale) for point in points],
        "y": [_short(point.relative * defaults[point.task_id] * scale) for point in points],
    }


def _short(value: float) -> float:
    return float(f"{value:.4g}")
