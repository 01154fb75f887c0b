"""The FastAPI application."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from api import (
    device_routes,
    fleet_routes,
    job_routes,
    metrics,
    model_routes,
    op_routes,
    record_routes,
)
from api.dashboard import add_dashboard
from api.dashboard.rendering import render
from api.dispatcher import Dispatcher
from api.guard import Guard, Tokens
from api.inputs import Service, TheService
from api.pruning import keep_pruning
from api.sessions import Sessions, asks_for_page
from tuner.base.errors import ConflictError, InputError, NotFoundError, TooManyError, TunerError
from tuner.base.version import VERSION
from tuner.store import jobs
from tuner.system.settings import Settings

_STATUSES = {
    NotFoundError: 404,
    ConflictError: 409,
    TooManyError: 429,
    InputError: 422,
    TunerError: 503,
}
_HEADINGS = {404: "There is nothing here", 503: "The service is in trouble"}


def make_app(service: Service, tokens: Tokens, dispatcher: Dispatcher) -> FastAPI:
    @asynccontextmanager
    async def chores(_: FastAPI) -> AsyncIterator[None]:
        tidying = service.uploads.keep_sweeping(), keep_pruning(service.db, most_trials)
        tasks = list(map(asyncio.create_task, (dispatcher.run(), *tidying)))
        yield
        for task in tasks:
            task.cancel()

    most_trials = Settings().most_trials
    app = FastAPIOffline(
        title="Tensor Tuner",
        version=VERSION,
        redoc_url=None,
        lifespan=chores,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.is_stopping = False
    app.state.service, app.state.relay = service, fleet_routes.Relay(service)
    sessions = Sessions(service.home / "sessions", tokens.client) if tokens.client else None
    app.state.tokens, app.state.sessions = tokens, sessions
    app.add_middleware(Guard, tokens=tokens, sessions=sessions)
    for kind in (TunerError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    public = job_routes, op_routes, model_routes, record_routes, device_routes
    for routes in (*public, fleet_routes, metrics):
        app.include_router(routes.router)
    app.get("/healthz")(health)
    add_dashboard(app)
    return app


def health(service: TheService) -> dict[str, str]:
    """Succeeds while the database answers."""
    try:
        jobs.page(service.db, limit=1)
    except TunerError:
        # Anyone may ask, so the database's address stays out of the answer.
        raise TunerError("the database does not answer") from None
    return {"status": "ok", "version": VERSION}


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        error = InputError(f"{problem['loc'][-1]}: {problem['msg']}")
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    else:
        status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
        detail, headers = str(error), None
    if asks_for_page(request):
        context = {"heading": _HEADINGS.get(status, "This page cannot be shown"), "detail": detail}
        return render(request, "error.html", context, status)
    # As ASCII: the message may quote text that UTF-8 cannot encode.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")
