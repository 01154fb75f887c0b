"""/v1/records."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from api.inputs import TOTAL_HEADER, UNNAMED, FileName, LogText, Page, TheService
from tuner.base.errors import InputError, ScheduleError
from tuner.schedule.trace import replay
from tuner.store import records
from tuner.store.log import parse_log
from tuner.store.record import Record

router = APIRouter(prefix="/v1/records", tags=["records"])

_LOG_BODY = {"requestBody": {"content": {"text/plain": {"schema": {"type": "string"}}}}}
_WARNINGS_SHOWN = 100


class Imported(BaseModel):
    read: int
    imported: int
    """Those that were new, or better than the stored record."""
    skipped: int
    warnings: list[str]
    """Why, for the first hundred."""


@router.get("", response_model=list[Record])
def list_records(
    service: TheService,
    page: Page,
    op: str | None = None,
    target: str | None = None,
    search: Annotated[str, Query(max_length=200)] = "",
) -> Response:
    """The best records, each with an `id`. `target` is a full name or its start, such as
    `cpu:x86-64-v3`, and `search` is words and sizes, such as `conv2d c=64 56x56`.
    """
    wanted = records.Search(op, target, search)
    texts, total = records.page_as_json(service.db, wanted, page.limit, page.offset)
    return Response(f"[{','.join(texts)}]", 200, {TOTAL_HEADER: str(total)}, "application/json")


@router.delete("/{record_id}", status_code=204)
def retract_record(service: TheService, record_id: str) -> None:
    records.retract(service.db, record_id)


@router.post("", openapi_extra=_LOG_BODY)
def import_log(service: TheService, text: LogText, name: FileName = UNNAMED) -> Imported:
    """Imports a tuning log. A record whose steps do not apply never replaces one that does."""
    warnings: list[str] = []
    usable = []
    for entry in parse_log(text, name, warnings.append):
        try:
            replay(entry.record.decoded_task.program, entry.record.steps)
            usable.append(entry.record)
        except ScheduleError as error:
            warnings.append(f"{entry.origin} is skipped: {error}")
    if not usable:
        raise InputError(warnings[0] if warnings else f"{name} is empty; send a tuning log")
    imported = records.offer(service.db, usable)
    shown = warnings[:_WARNINGS_SHOWN]
    return Imported(read=len(usable), imported=imported, skipped=len(warnings), warnings=shown)
