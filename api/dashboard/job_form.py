"""The form that starts a job. An operator's fields come from the schema that validates them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from api.dashboard.rendering import render
from api.inputs import Hellos, JsonObject, TheService
from api.submitting import submit
from tuner.base.errors import InputError
from tuner.frontends.catalogue.listing import list_operators
from tuner.schema.fields import validate
from tuner.schema.request import JobRequest
from tuner.schema.words import (
    parse_carry,
    parse_duration,
    parse_input_shapes,
    parse_sample_shapes,
    parse_value,
)

router = APIRouter()

_NUMBERS = ("trials", "threads", "seed", "priority")


class Form(BaseModel):
    """As it was typed. `fields` are the workload's, and empty ones are left out."""

    kind: Literal["operator", "expr", "model"]
    fields: dict[str, str]
    job: dict[str, str]
    key: str | None = None


class _FieldError(InputError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@router.get("/jobs/new")
def form_page(request: Request, devices: Hellos) -> Response:
    operators = [operator for operator in list_operators() if operator.op != "expr"]
    keys = sorted({device.key for device in devices})
    return render(request, "job_form.html", {"operators": operators, "keys": keys})


@router.post("/jobs/new")
async def start_job(service: TheService, body: JsonObject, devices: Hellos) -> Response:
    """A refusal names the fields that it is about."""
    form = validate(Form, body)
    try:
        request = validate(JobRequest, {"workload": _workload(form), **_settings(form.job)})
        job = await submit(service, request, devices, form.key)
        return JSONResponse({"url": f"/jobs/{job.id}"})
    except InputError as error:
        return JSONResponse(_refusal(form, error))


def _workload(form: Form) -> dict[str, Any]:
    workload: dict[str, Any] = {"op": "expr"} if form.kind == "expr" else {}
    for name, text in form.fields.items():
        with _about(name):
            if name in ("shapes", "input_shapes") and form.kind != "operator":
                workload[name] = parse_input_shapes(_entries(text))
            elif name == "sample_shapes":
                workload[name] = parse_sample_shapes(_entries(text.replace(";", "\n")))
            elif name == "carry":
                workload[name] = parse_carry(_entries(text))
            elif name == "ranges":
                pairs = (entry.partition("=") for entry in _entries(text))
                workload[name] = {index: parse_value(index, size) for index, _, size in pairs}
            elif name in ("source", "model"):
                workload[name] = text
            else:
                workload[name] = parse_value(name, text.replace(" ", ""))
    return workload


def _entries(text: str) -> list[str]:
    return [re.sub(r"\s*=\s*", "=", line.strip()) for line in text.splitlines() if line.strip()]


def _settings(given: Mapping[str, str]) -> dict[str, object]:
    settings: dict[str, object] = {}
    for name, text in given.items():
        with _about(name):
            if name == "time_s":
                settings[name] = parse_duration(text.replace(" ", "").replace("min", "m"))
            else:
                settings[name] = parse_value(name, text) if name in _NUMBERS else text
    return settings


@contextmanager
def _about(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _FieldError(field, re.sub("^--[a-z-]+: ", "", str(error))) from None


def _refusal(form: Form, error: InputError) -> dict[str, object]:
    """Messages start with the path to their field, such as `matmul: m: Input should be…`."""
    message = str(error).removeprefix(f"{form.fields.get('op', 'expr')}: ")
    if isinstance(error, _FieldError):
        return {"fields": [error.field], "detail": message}
    if missing := re.fullmatch("missing fields?: (.*)", message):
        return {"fields": missing[1].split(", "), "detail": "this is needed"}
    if "--sample: " in message:
        return {"fields": ["sample_shapes"], "detail": message.replace("--sample: ", "")}
    if "--carry: " in message:
        return {"fields": ["carry"], "detail": message.replace("--carry: ", "")}
    if "--input-shape" in message:
        return {"fields": ["input_shapes"], "detail": message.replace("--input-shape: ", "")}
    head = re.match(r"(\w+)(?:: |, |(?=\.))", message)
    if head and head[1] in {*form.fields, *JobRequest.model_fields}:
        is_path = head[0] == head[1]
        return {"fields": [head[1]], "detail": message[head.end() + is_path :]}
    main = {"operator": "op", "expr": "source", "model": "model"}[form.kind]
    return {"fields": [main], "detail": message}
