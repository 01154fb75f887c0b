"""One job's page."""

import json
import math
import shlex
from collections.abc import Sequence
from functools import cached_property

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from api.dashboard import curves
from api.dashboard.rendering import ROWS, Context, PageNumber, Paging, first_row, live
from api.dashboard.sketch import sketch
from api.dashboard.units import time_unit
from api.inputs import TheService
from tuner.base.errors import NotFoundError
from tuner.schema.job import Job, JobState
from tuner.schema.request import is_model
from tuner.schema.words import show_shape
from tuner.store import jobs, progress, rooflines
from tuner.store.database import Database
from tuner.store.progress import Listing, Point
from tuner.store.tables import JobRow, JobTaskRow, RooflineRow
from tuner.tasks.task import Task
from tuner.tuning.roofline import least_ms
from tuner.tuning.submission import job_tasks

router = APIRouter()

_MOST_DOTS = 1000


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

    @cached_property
    def _programs(self) -> dict[str, Task]:
        return job_tasks(self._db, jobs.load(self._db, self._id))

    def read(self) -> Context:
        row = jobs.load(self._db, self._id)
        if (job := jobs.describe(row)) != self._context.get("job"):
            self._context = self._describe(row, job)
        return self._context

    def _describe(self, row: JobRow, job: Job) -> Context:
        db, chosen = self._db, self._chosen(row)
        tasks = [task for task in ([chosen] if chosen else row.tasks) if task.default_ms]
        done = (chosen or row).trials_done
        # A power of two, so that the dots stay as the job grows.
        stride = 2 ** math.ceil(math.log2(max(done / _MOST_DOTS, 1)))
        sample = progress.sample(db, row, chosen, stride)
        # A trial may have ended since the job was read.
        leaders = [p for p in progress.leaders(db, row, chosen) if p.position < job.trials_done]
        found = curves.curves(tasks, [*sample, *leaders])
        roofline_ms, best_ms = None, sum(map(_best_ms, tasks))
        if roofline := rooflines.of_job(db, row):
            roofline_ms = self._roofline_ms(roofline, tasks, best_ms)
        sound_ms = roofline_ms if roofline and roofline.measured_at else None
        rows, total = progress.listed(db, row, chosen, self._show, ROWS, first_row(self._page))
        # The default's time is not a prediction of the search.
        predicted = [point for point in sample if point.number]
        final_ms = best_ms if job.state == JobState.DONE else None
        return {
            "job": job,
            "row": row,
            "chosen": chosen,
            "stride": stride,
            "progress": found.dots and _progress_chart(row, chosen, found, roofline_ms, final_ms),
            "sketch": found.dots and sketch(found, job.trials_done, roofline_ms),
            "predictions": predicted and _prediction_chart(row, predicted),
            "correlation": curves.rank_correlation(predicted),
            "outlook": curves.outlook(found, best_ms, done, len(tasks), sound_ms),
            "of_roofline": sound_ms / best_ms if sound_ms and best_ms else None,
            "shares": _shares(row),
            "intervals": {
                own.id: task.speed_up_interval
                for own, task in zip(row.tasks, job.tasks, strict=True)
            },
            "failures": progress.failures(db, row, chosen),
            "trials": rows,
            "show": self._show,
            "paging": Paging(self._page, total),
            "command": compile_command(row, chosen),
        }

    def _roofline_ms(
        self, roofline: RooflineRow, tasks: Sequence[JobTaskRow], best_ms: float
    ) -> float | None:
        """None if the kernels have passed it: then the device was slower when it was probed."""
        total_ms = sum(t.count * least_ms(roofline, self._programs[t.task_key]) for t in tasks)
        return total_ms if total_ms <= best_ms else None

    def _chosen(self, job: JobRow) -> JobTaskRow | None:
        if self._task is not None and self._task not in (task.id for task in job.tasks):
            raise NotFoundError(f"job {job.id} has no such task")
        return None if self._task is None else job.task(self._task)


def compile_command(job: JobRow, task: JobTaskRow | None) -> str:
    """Named operators compile one by one: this is for `task`, or the first."""
    workload = job.workload
    if is_model(workload):
        is_file = job.name.endswith(".onnx") and not job.name.startswith("-")
        words = [job.name if is_file else "model.onnx"]
        for name, shape in workload.get("input_shapes", {}).items():
            words.append(f"--input-shape={name}={show_shape(shape)}")
        words += (f"--carry={output}={own}" for output, own in workload.get("carry", {}).items())
        if plan := workload.get("precision"):
            words += [f"--tolerance={plan['tolerance']}", "--sample=samples"]
        words += [] if workload.get("winograd", True) else ["--no-winograd"]
    else:
        is_named = not isinstance(workload.get("op"), str)
        words = [json.dumps(workload[(task or job.tasks[0]).name] if is_named else workload)]
    return shlex.join(["tuner", "compile", *words, "--log", f"{job.id}.jsonl", "-o", "build"])


def _best_ms(task: JobTaskRow) -> float:
    return task.count * (task.default_ms or 0) * (task.best_relative or 1)


def _shares(job: JobRow) -> list[tuple[JobTaskRow, float | None]]:
    """The largest first."""
    total_ms = sum(map(_best_ms, job.tasks))
    ordered = sorted(job.tasks, key=_best_ms, reverse=True)
    return [(task, _best_ms(task) / total_ms if task.default_ms else None) for task in ordered]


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
