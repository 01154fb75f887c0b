"""The form that starts a job. An operator's fields come from the schema that validates them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from api.dashboard.commands import model_words
from api.dashboard.rendering import render
from api.dashboard.typed import entries_of, lines_of, read_list, read_number, read_shapes
from api.inputs import Hellos, JsonObject, TheService
from api.submitting import submit
from tuner.base.errors import InputError
from tuner.frontends.catalogue.listing import describe_operator, list_operators
from tuner.schema.fields import validate
from tuner.schema.request import JobRequest
from tuner.schema.words import parse_carry, parse_duration
from tuner.targets.registry import KINDS, every_architecture

router = APIRouter()

_NUMBERS = ("trials", "threads", "seed", "priority")
_FLAGS = {
    "--sample": ("sample_shapes", "Sample shapes"),
    "--carry": ("carry", "Carried state"),
    "--input-shape": ("input_shapes", "Input shapes"),
}
"""Each with the field that stands for it, and that field's label."""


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
    targets = [*KINDS, *(f"{arch.kind}:{arch.name}" for arch in every_architecture())]
    return render(
        request, "job_form.html", {"operators": operators, "keys": keys, "targets": targets}
    )


@router.post("/jobs/new")
async def start_job(
    http: Request, service: TheService, body: JsonObject, devices: Hellos
) -> Response:
    """A refusal names the fields that it is about."""
    form = validate(Form, body)
    try:
        _check_no_tolerance(form, str(http.base_url).rstrip("/"))
        request = validate(JobRequest, {"workload": _workload(form), **_settings(form.job)})
        job = await submit(service, request, devices, form.key)
        return JSONResponse({"url": f"/jobs/{job.id}"})
    except InputError as error:
        fields, detail = _refusal(form, error)
        return JSONResponse({"fields": fields, "detail": detail})


def _check_no_tolerance(form: Form, server: str) -> None:
    """Errors are measured on samples, which never leave their owner's machine."""
    if "tolerance" not in form.fields:
        return
    with _about("tolerance"):
        tolerance = read_number("tolerance", form.fields["tolerance"])
        if not isinstance(tolerance, float) or not 0 < tolerance < 1:
            raise InputError("give a number between 0 and 1, such as 0.02")
    given = {name: text for name, text in form.fields.items() if name != "tolerance"}
    workload, settings = _workload(form.model_copy(update={"fields": given})), _settings(form.job)
    words = [*model_words(workload), f"--tolerance={tolerance}", "--sample=SAMPLES"]
    words += (f"--{n.removesuffix('_s')}={own}" for n, own in settings.items() if n != "name")
    raise _FieldError(
        "tolerance",
        "This needs real inputs, which stay on your machine. Start the job from there, with a "
        "folder of .npz files as SAMPLES, and it will appear here:\n"
        + shlex.join(["tuner", "tune", *words, f"--server={server}"]),
    )


def _workload(form: Form) -> dict[str, Any]:
    workload: dict[str, Any] = {"op": "expr"} if form.kind == "expr" else {}
    for name, text in form.fields.items():
        with _about(name):
            workload[name] = _value(form, name, text)
    return workload


def _value(form: Form, name: str, text: str) -> object:
    if name in ("shapes", "input_shapes") and form.kind != "operator":
        return read_shapes(text)
    if name == "sample_shapes":
        return list(map(read_shapes, lines_of(text.replace(";", "\n"))))
    if name == "carry":
        return parse_carry(lines_of(text))
    if name == "ranges":
        pairs = (entry.partition("=") for entry in entries_of(text))
        return {index: read_number(index, size) for index, _, size in pairs}
    if name in ("op", "source", "model", "file"):
        return text
    own = describe_operator(form.fields.get("op", "expr")).fields
    takes = next((field.takes for field in own if field.name == name), "")
    return read_list(name, text) if "list" in takes else read_number(name, text)


def _settings(given: Mapping[str, str]) -> dict[str, object]:
    settings: dict[str, object] = {}
    for name, text in given.items():
        with _about(name):
            if name == "time_s":
                settings[name] = parse_duration(text)
            else:
                settings[name] = read_number(name, text) if name in _NUMBERS else text
    return settings


@contextmanager
def _about(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _FieldError(field, re.sub("^--[a-z-]+: ", "", str(error))) from None


def _refusal(form: Form, error: InputError) -> tuple[list[str], str]:
    """Messages start with the path to their field, such as `matmul: m: Input should be…`."""
    message = str(error).removeprefix(f"{form.fields.get('op', 'expr')}: ")
    if isinstance(error, _FieldError):
        return [error.field], message
    if missing := re.fullmatch("missing fields?: (.*)", message):
        return missing[1].split(", "), "this is needed"
    fields = [field for flag, (field, _) in _FLAGS.items() if flag in message]
    head = re.match(r"(\w+)(?:: |, |\.)", message)
    if not fields and head and head[1] in {*form.fields, *JobRequest.model_fields}:
        fields, message = [head[1]], message[head.end() :]
    for flag, (_, label) in _FLAGS.items():
        message = message.removeprefix(f"{flag}: ").replace(flag, f'"{label}"')
    main = {"operator": "op", "expr": "source", "model": "model"}[form.kind]
    return fields[:1] or [main], message.replace("--constants", "`tuner tune --constants`")
