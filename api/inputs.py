"""What routes take from a request: the service, its devices, a page's bounds and limited bodies."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request
from pydantic import BaseModel

from api.tracker import Hello, Tracker
from api.uploads import Uploads
from tuner.base.errors import InputError
from tuner.schema.device_status import DeviceStatus
from tuner.schema.request import MAX_WORKLOAD_BYTES
from tuner.store.database import Database
from tuner.system.files import decode_text, parse_json

MAX_IMPORT_BYTES = 32 << 20
MAX_PAGE = 1000
TOTAL_HEADER = "X-Total-Count"
UNNAMED = "the file"
FileName = Annotated[str, Query(max_length=255, description="What messages call the file.")]


@dataclass(frozen=True)
class Service:
    db: Database
    tracker: Tracker
    """For the event loop alone."""
    wake: Callable[[], None]
    """Has the jobs looked at now."""
    home: Path
    has_own_runner: bool
    is_fleet_closed: bool = False

    @cached_property
    def uploads(self) -> Uploads:
        return Uploads(self.home / "models")


@dataclass(frozen=True)
class Bounds:
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _devices(request: Request) -> list[DeviceStatus]:
    return (await _service(request)).tracker.status()


async def _hellos(request: Request) -> list[Hello]:
    return (await _service(request)).tracker.hellos()


async def chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    too_large = HTTPException(413, f"the body is larger than the limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limit:
            raise too_large
        yield chunk


async def _text(request: Request, limit: int, name: str = "the body") -> str:
    return decode_text(b"".join([chunk async for chunk in chunks(request, limit)]), name)


async def _json_object(request: Request) -> dict[str, Any]:
    fields = parse_json((await _text(request, MAX_WORKLOAD_BYTES)).strip() or "{}")
    if not isinstance(fields, dict):
        raise InputError("the body must be a JSON object")
    return fields


async def _log_text(request: Request, name: FileName = UNNAMED) -> str:
    return await _text(request, MAX_IMPORT_BYTES, name)


def documented_body(model: type[BaseModel]) -> dict[str, Any]:
    """For routes that read their own body, so that its errors are worded as the commands' are."""
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"content": content}}


TheService = Annotated[Service, Depends(_service)]
Devices = Annotated[list[DeviceStatus], Depends(_devices)]
Hellos = Annotated[list[Hello], Depends(_hellos)]
Page = Annotated[Bounds, Depends()]
JsonObject = Annotated[dict[str, Any], Depends(_json_object)]
LogText = Annotated[str, Depends(_log_text)]
