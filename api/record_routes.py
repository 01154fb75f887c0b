"""/v1/records."""

from fastapi import APIRouter, Response
from pydantic import BaseModel

from api.inputs import TOTAL_HEADER, LogText, Page, TheService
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
    warnings: list[str]


@router.get("", response_model=list[Record])
def list_records(
    service: TheService, page: Page, op: str | None = None, target: str | None = None
) -> Response:
    """The best records. `target` is a full name or its start, such as `cpu:x86-64-v3`."""
    search = records.Search(op, target)
    texts, total = records.page_as_json(service.db, search, page.limit, page.offset)
    return Response(f"[{','.join(texts)}]", 200, {TOTAL_HEADER: str(total)}, "application/json")


@router.post("", openapi_extra=_LOG_BODY)
def import_log(service: TheService, text: LogText) -> Imported:
    """Imports a tuning log. A record whose steps do not apply never replaces one that does."""
    warnings: list[str] = []
    usable = []
    for entry in parse_log(text, "the body", warnings.append):
        try:
            replay(entry.record.decoded_task.program, entry.record.steps)
            usable.append(entry.record)
        except ScheduleError as error:
            warnings.append(f"{entry.origin} is skipped: {error}")
    if not usable:
        raise InputError(warnings[0] if warnings else "the body is empty; send a tuning log")
    imported = records.offer(service.db, usable)
    return Imported(read=len(usable), imported=imported, warnings=warnings[:_WARNINGS_SHOWN])
