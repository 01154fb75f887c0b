"""The pages that list jobs, records and devices."""

from typing import Annotated, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from api.dashboard.decisions import phrases_of
from api.dashboard.rendering import ROWS, Context, PageNumber, Paging, first_row, live, render
from api.inputs import TheService
from api.job_routes import StateFilter
from tuner.search.phrases import Phrase
from tuner.store import jobs, records
from tuner.store.log import format_log
from tuner.store.record import Record

router = APIRouter()

_Words = Annotated[str, Query(max_length=200)]


def _search(op: _Words = "", shape: _Words = "", target: _Words = "") -> records.Search:
    return records.Search(op, target, shape)


_Search = Annotated[records.Search, Depends(_search)]


@router.get("/")
async def jobs_page(
    request: Request, service: TheService, state: str = "", name: _Words = "", page: PageNumber = 1
) -> Response:
    def view() -> Context:
        rows, total = jobs.page(service.db, ROWS, first_row(page), state, name.split())
        return {
            "jobs": list(map(jobs.describe, rows)),
            "paging": Paging(page, total),
            "states": get_args(StateFilter),
            "state": state,
            "name": name,
        }

    return await live(request, "jobs.html", lambda: run_in_threadpool(view))


@router.get("/records")
def records_page(
    request: Request, service: TheService, search: _Search, page: PageNumber = 1
) -> Response:
    found, total = records.page(service.db, search, ROWS, first_row(page))
    operators, targets = records.operators_and_targets(service.db)
    choices = {"operators": operators, "targets": targets, "search": search, "phrases": _phrases}
    return render(
        request, "records.html", {"records": found, "paging": Paging(page, total), **choices}
    )


def _phrases(record: Record) -> dict[str, Phrase]:
    return phrases_of(record.decoded_task, record.target, record.threads, record.decisions)


@router.get("/records.jsonl")
def export_records(service: TheService, search: _Search) -> StreamingResponse:
    lines = map(format_log, records.in_batches(service.db, search))
    headers = {"Content-Disposition": 'attachment; filename="records.jsonl"'}
    return StreamingResponse(lines, media_type="application/jsonl", headers=headers)


@router.get("/devices")
async def devices_page(request: Request, service: TheService, page: PageNumber = 1) -> Response:
    async def view() -> Context:
        devices, first = service.tracker.status(), first_row(page)
        waiting, total = await run_in_threadpool(jobs.page, service.db, ROWS, 0, jobs.WAITING)
        return {
            "waiting": waiting,
            "more_waiting": total - len(waiting),
            "is_fleet_closed": service.is_fleet_closed,
            "devices": devices[first : first + ROWS],
            "held": sum(bool(device.holder) for device in devices),
            "queues": {device.key: device.queue for device in devices if device.queue},
            "mishaps": list(reversed(service.tracker.mishaps)),
            "paging": Paging(page, len(devices)),
        }

    return await live(request, "devices.html", view)
