"""/v1/jobs."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from api.inputs import TOTAL_HEADER, Hellos, JsonObject, Page, TheService, documented_body
from api.streams import UNBUFFERED
from api.submitting import submit
from tuner.base.errors import NotFoundError, UnavailableError
from tuner.schema.fields import validate
from tuner.schema.job import Job, Outlook
from tuner.schema.request import Budget, JobRequest
from tuner.schema.trial import Decision, Outcome, TrialStatus
from tuner.store import jobs, removal, trials
from tuner.tuning import deleting, submission
from tuner.tuning.outlook import job_outlook

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_EVENT_POLL_S = 0.5
_POLLS_PER_KEEP_ALIVE = 30


StateFilter = Literal["queued", "waiting", "running", "done", "failed", "cancelled"]


class Age(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    older_than_s: Annotated[float, Field(ge=0, le=10**9)]


class Pruned(BaseModel):
    pruned: int


class JobTrial(BaseModel):
    task: str
    number: int
    status: TrialStatus
    message: str
    ms: float | None
    relative: float | None
    predicted_ms: float
    samples_ms: list[float]
    decisions: dict[str, Decision]


@router.post("", status_code=202, openapi_extra=documented_body(JobRequest))
async def create_job(
    service: TheService,
    body: JsonObject,
    devices: Hellos,
    response: Response,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Job:
    """Queues a job. A request repeated under one `Idempotency-Key` returns the same job."""
    job = await submit(service, validate(JobRequest, body), devices, idempotency_key or None)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("")
def list_jobs(
    service: TheService, page: Page, response: Response, state: StateFilter | None = None
) -> list[Job]:
    """Newest first. A job that has a `waiting_for` is listed under the state `waiting` alone."""
    rows, total = jobs.page(service.db, page.limit, page.offset, state or "")
    response.headers[TOTAL_HEADER] = str(total)
    return list(map(jobs.describe, rows))


@router.post("/prune", openapi_extra=documented_body(Age))
def prune_trials(service: TheService, body: JsonObject) -> Pruned:
    """Removes the trials of jobs that ended so long ago, but for defaults and new bests."""
    return Pruned(pruned=removal.prune_older_than(service.db, validate(Age, body).older_than_s))


@router.delete("/{job_id}", status_code=204)
def delete_job(service: TheService, job_id: str) -> None:
    """Removes an ended job and its trials, and keeps its best records."""
    deleting.delete_job(service.db, job_id)


@router.get("/{job_id}/outlook")
def get_outlook(service: TheService, job_id: str) -> Outlook:
    """Whether more time is likely to pay."""
    return job_outlook(service.db, jobs.load(service.db, job_id))


@router.get("/{job_id}")
def get_job(service: TheService, job_id: str) -> Job:
    return jobs.describe(jobs.load(service.db, job_id))


@router.get("/{job_id}/trials")
def list_trials(service: TheService, job_id: str, page: Page, response: Response) -> list[JobTrial]:
    """Finished trials, oldest first. `relative` is the time as a multiple of the default's."""
    job = jobs.load(service.db, job_id)
    names = {task.id: task.name for task in job.tasks}
    rows = trials.page(service.db, job, page.limit, page.offset)
    response.headers[TOTAL_HEADER] = str(job.trials_done - job.pruned)
    return [
        JobTrial(
            task=names[row.job_task_id],
            number=row.number or 0,
            status=TrialStatus(row.status),
            message=row.message,
            ms=Outcome(samples_ms=row.samples_ms).ms,
            relative=row.relative,
            predicted_ms=row.predicted_ms,
            samples_ms=row.samples_ms,
            decisions=row.decisions,
        )
        for row in rows
    ]


@router.get("/{job_id}/events", response_class=StreamingResponse)
def job_events(service: TheService, job_id: str) -> StreamingResponse:
    """Server-sent events: the whole job now and after each change, until it ends."""

    async def events(job: Job) -> AsyncIterator[str]:
        sent, polls = None, 0
        while True:
            if job != sent:
                yield f"data: {job.model_dump_json()}\n\n"
            elif polls % _POLLS_PER_KEEP_ALIVE == 0:
                yield ": waiting\n\n"
            if not job.state.is_active:
                return
            await asyncio.sleep(_EVENT_POLL_S)
            sent, polls = job, polls + 1
            try:
                job = await run_in_threadpool(get_job, service, job_id)
            except UnavailableError:
                continue
            except NotFoundError:
                return

    stream = events(get_job(service, job_id))
    return StreamingResponse(stream, media_type="text/event-stream", headers=UNBUFFERED)


@router.get("/{job_id}/log", response_class=Response)
def job_log(service: TheService, job_id: str) -> Response:
    """The tuning log. While the job runs, it holds the best trials so far."""
    text = submission.job_log(service.db, jobs.load(service.db, job_id))
    return Response(text, media_type="application/jsonl")


@router.post("/{job_id}/cancel")
def cancel_job(service: TheService, job_id: str) -> Job:
    job = jobs.cancel(service.db, job_id)
    service.wake()
    return jobs.describe(job)


@router.post("/{job_id}/resume", status_code=202, openapi_extra=documented_body(Budget))
def resume_job(service: TheService, job_id: str, body: JsonObject) -> Job:
    """Gives a job that has ended more trials or time; with neither, 60 s."""
    budget = validate(Budget, body)
    job = jobs.resume(service.db, job_id, budget.trials, budget.effective_time_s)
    service.wake()
    return jobs.describe(job)
