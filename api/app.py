"""The FastAPI application."""

import json

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse

from api import job_routes, model_routes, record_routes
from api.guard import Guard
from api.inputs import Service, TheService
from tuner.base.errors import ConflictError, InputError, NotFoundError, TunerError
from tuner.base.version import VERSION
from tuner.store import jobs

_STATUSES = {NotFoundError: 404, ConflictError: 409, InputError: 422, TunerError: 503}


def make_app(service: Service, token: str | None) -> FastAPI:
    app = FastAPI(title="Tensor Tuner", version=VERSION, redoc_url=None)
    app.state.service = service
    app.add_middleware(Guard, token=token)
    app.add_exception_handler(TunerError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.include_router(job_routes.router)
    app.include_router(model_routes.router)
    app.include_router(record_routes.router)
    app.get("/healthz")(health)
    app.get("/", include_in_schema=False)(lambda: RedirectResponse("/docs"))
    return app


def health(service: TheService) -> dict[str, str]:
    """Succeeds while the database answers."""
    jobs.page(service.db, limit=1)
    return {"status": "ok", "version": VERSION}


def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        error = InputError(f"{problem['loc'][-1]}: {problem['msg'].removeprefix('Input ')}")
    status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
    # As ASCII: the message may quote text that UTF-8 cannot encode.
    return Response(json.dumps({"detail": str(error)}), status, media_type="application/json")
