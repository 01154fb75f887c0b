"""/v1/models, and what turns a request's workload into a job."""

import hashlib
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import IO

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from api.inputs import Service, TheService, chunks
from tuner.base.errors import InputError
from tuner.base.fields import validate
from tuner.base.files import replacing
from tuner.driver.request import JobRequest, ModelWorkload, is_model
from tuner.driver.submission import new_job
from tuner.driver.workloads import from_autotvm
from tuner.ops.limits import MAX_MODEL_BYTES
from tuner.store.tables import JobRow

router = APIRouter(prefix="/v1/models", tags=["models"])

_BINARY_BODY: dict[str, object] = {"requestBody": {"content": {"application/octet-stream": {}}}}


class StoredModel(BaseModel):
    id: str


@router.post("", status_code=201, openapi_extra=_BINARY_BODY)
async def upload_model(service: TheService, request: Request) -> StoredModel:
    """Takes an ONNX file that holds its own weights. Its id is its SHA-256."""
    with tempfile.TemporaryFile(dir=service.models) as file:
        async for chunk in chunks(request, MAX_MODEL_BYTES):
            file.write(chunk)
        return StoredModel(id=await run_in_threadpool(_store, service.models, file))


def job_for(service: Service, request: JobRequest, idempotency_key: str | None) -> JobRow:
    workload = request.workload
    if is_model(workload):
        from tuner.driver.models import open_model

        given = validate(ModelWorkload, workload)
        path = service.models / f"{given.model}.onnx"
        if not re.fullmatch("[0-9a-f]{64}", given.model) or not path.is_file():
            raise InputError(f"model: there is no model {given.model!r:.80}; POST it to /v1/models")
        graph, _ = replace(
            open_model(path, given.input_shapes, None), winograd=given.winograd
        ).extract()
        return new_job(request, False, idempotency_key, graph)
    if workload.keys() == {"autotvm"} and isinstance(workload["autotvm"], str):
        operators = from_autotvm(workload["autotvm"])
        job = new_job(
            request.model_copy(update={"workload": operators.spec}), False, idempotency_key
        )
        job.note = operators.skipped
        return job
    return new_job(request, False, idempotency_key)


def _store(folder: Path, upload: IO[bytes]) -> str:
    from tuner.driver.models import check_upload

    upload.seek(0)
    check_upload(data := upload.read())
    model_id = hashlib.sha256(data).hexdigest()
    with replacing(folder / f"{model_id}.onnx") as file:
        file.write(data)
    return model_id
