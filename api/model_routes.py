"""/v1/models."""

from fastapi import APIRouter, Request
from pydantic import BaseModel

from api.inputs import TheService, chunks
from tuner.ir.limits import MAX_MODEL_BYTES

router = APIRouter(prefix="/v1/models", tags=["models"])

_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = {"schema": {"type": "object", "properties": {"file": _FILES}}}
_BODY = {"requestBody": {"content": {"application/octet-stream": {}, "multipart/form-data": _FORM}}}


class StoredModel(BaseModel):
    id: str


@router.post("", status_code=201, openapi_extra=_BODY)
async def upload_model(service: TheService, request: Request, once: bool = False) -> StoredModel:
    """Takes an ONNX file as the body, or as a form's file beside those of its weights.

    It is kept until 15 minutes after its last use, and its id is its SHA-256. With `once`, the id
    is random, and the file goes with its first job.
    """
    body = chunks(request, MAX_MODEL_BYTES)
    return StoredModel(id=await service.uploads.store(request.headers, body, once))
