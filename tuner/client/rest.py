"""The REST client."""

import json
import secrets
import ssl
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from tuner.base.errors import InputError, TunerError, UnavailableError
from tuner.schema.device_status import DeviceStatus
from tuner.schema.job import Job, Outlook
from tuner.schema.precision import PrecisionPlan
from tuner.schema.request import JobRequest
from tuner.store.log import Entry, Warn, merge_into_log, parse_log
from tuner.store.record import Record
from tuner.system.network import (
    check_may_carry_token,
    checked_token,
    connection_failure,
    is_loopback,
    private_authority,
)
from tuner.system.settings import Settings
from tuner.tasks.task_graph import TaskGraph, encode_graph

_IMPORT_S = _REMOVAL_S = 600
_POLL_S = 0.5
_PATIENCE_S = 60
"""How long a job is waited for while its server is away."""
_PAGE = 1000
_AWAY = (502, 503, 504)


class Client:
    def __init__(self, server: str) -> None:
        token = (given := Settings().token) and checked_token("TUNER_TOKEN", given)
        try:
            url = httpx.URL(server if "://" in server else f"http://{server}")
        except httpx.InvalidURL as error:
            raise InputError(f"server: {server!r} is not a URL: {error}") from None
        if url.scheme not in ("http", "https") or not url.host:
            raise InputError(f"server: give a URL such as http://127.0.0.1:8000, not {server!r}")
        if token or url.userinfo:
            check_may_carry_token(url.scheme, url.host)
        self._name = str(url.copy_with(userinfo=b""))
        self._http = httpx.Client(
            base_url=url,
            headers={b"Authorization": f"Bearer {token}".encode()} if token else None,
            timeout=60,
            verify=_trust() if url.scheme == "https" else True,
            trust_env=not is_loopback(url.host),
        )

    def close(self) -> None:
        self._http.close()

    def submit(self, request: JobRequest) -> Job:
        body, key = request.model_dump(exclude_none=True), secrets.token_hex(16)
        headers = {"Idempotency-Key": key}
        return self._job("POST", "/v1/jobs", json=body, headers=headers, timeout=_IMPORT_S)

    def upload(self, graph: TaskGraph) -> str:
        """Sends a model's tasks alone, and returns the id from which one job can be made."""
        body = json.dumps(encode_graph(_nameless(graph)), separators=(",", ":"))
        stored = self._json("POST", "/v1/models?once=true", content=body, timeout=_IMPORT_S)
        return str(stored["id"])

    def job(self, job_id: str) -> Job:
        return self._job("GET", _job_path(job_id))

    def cancel(self, job_id: str) -> Job:
        return self._job("POST", f"{_job_path(job_id)}/cancel")

    def delete(self, job_id: str) -> None:
        self._send("DELETE", _job_path(job_id), timeout=_REMOVAL_S)

    def prune(self, older_than_s: float) -> int:
        body = {"older_than_s": older_than_s}
        return int(self._json("POST", "/v1/jobs/prune", json=body, timeout=_REMOVAL_S)["pruned"])

    def outlook(self, job_id: str) -> Outlook:
        return Outlook.model_validate(self._json("GET", f"{_job_path(job_id)}/outlook"))

    def records(self, search: str, limit: int) -> tuple[list[Record], int]:
        """And how many there are in all."""
        response = self._send("GET", "/v1/records", params={"search": search, "limit": limit})
        found = list(map(_record, self._decoded(response)))
        return found, int(response.headers.get("X-Total-Count", len(found)))

    def retract(self, record_id: str) -> None:
        self._send("DELETE", f"/v1/records/{quote(record_id, safe='')}")

    def jobs(self, limit: int) -> list[Job]:
        return [Job(**job) for job in self._json("GET", "/v1/jobs", params={"limit": limit})]

    def log(self, job_id: str) -> str:
        return self._send("GET", f"{_job_path(job_id)}/log").text

    def entries(self) -> list[Entry]:
        return [Entry(_record(r), self._name) for r in self._all("/v1/records")]

    def plans(self) -> list[PrecisionPlan]:
        """The newest first."""
        found = (job.get("precision") for job in self._all("/v1/jobs"))
        return [PrecisionPlan.model_validate(plan) for plan in found if plan]

    def devices(self) -> list[DeviceStatus]:
        return list(map(DeviceStatus.model_validate, self._all("/v1/devices")))

    def wait(
        self, job: Job, log: Path | None, on_progress: Callable[[Job], None], warn: Warn
    ) -> Job:
        last_answer = time.monotonic()
        while job.state.is_active:
            on_progress(job)
            time.sleep(_POLL_S)
            try:
                job, last_answer = self.job(job.id), time.monotonic()
            except UnavailableError as error:
                if time.monotonic() - last_answer > _PATIENCE_S:
                    raise TunerError(f"{error}; job {job.id} carries on when it is back") from None
        if log and (entries := parse_log(self.log(job.id), self._name, warn)):
            merge_into_log(log, [entry.record for entry in entries])
        return job

    def _all(self, path: str) -> list[Any]:
        found: list[Any] = []
        while page := self._json("GET", path, params={"limit": _PAGE, "offset": len(found)}):
            found += page
        return found

    def _job(self, method: str, path: str, **options: Any) -> Job:
        return Job.model_validate(self._json(method, path, **options))

    def _json(self, method: str, path: str, **options: Any) -> Any:
        return self._decoded(self._send(method, path, **options))

    def _decoded(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise TunerError(f"{self._name} does not answer as Tensor Tuner does") from None

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            why = connection_failure(error)
            raise UnavailableError(f"cannot reach the server at {self._name}: {why}") from None
        if response.is_success:
            return response
        try:
            detail = str(response.json()["detail"])
        except (ValueError, LookupError, TypeError):
            detail = f"{self._name} answered {response.status_code} {response.reason_phrase}"
        if response.status_code in _AWAY:
            raise UnavailableError(detail)
        raise (InputError if response.is_client_error else TunerError)(detail)


def _record(listed: dict[str, Any]) -> Record:
    return Record.model_validate({name: own for name, own in listed.items() if name != "id"})


def _nameless(graph: TaskGraph) -> TaskGraph:
    """Tuning needs none of the names that the model's author gave."""
    inputs, outputs = (
        tuple(replace(tensor, name=f"{role}{number}") for number, tensor in enumerate(tensors))
        for role, tensors in (("input", graph.inputs), ("output", graph.outputs))
    )
    calls = tuple(replace(call, node="") for call in graph.calls)
    return replace(graph, inputs=inputs, outputs=outputs, calls=calls)


def _trust() -> ssl.SSLContext:
    """Some Pythons find no certificates of the system's, so httpx's own stay among ours."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    if authority := private_authority():
        context.load_verify_locations(authority)
    return context


def _job_path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"
