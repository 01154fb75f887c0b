"""The dashboard. Its pages and paths are for people: programs use /v1."""

from importlib import metadata, util
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from api.dashboard import job_form, job_page, lists, sign_in, trial_page
from api.dashboard.rendering import STATIC_PATH


def add_dashboard(app: FastAPI) -> None:
    for pages in (lists, job_form, job_page, trial_page, sign_in):
        app.include_router(pages.router, include_in_schema=False)
    app.state.plotly_path = f"/static/plotly-{metadata.version('plotly')}.js"
    app.get(app.state.plotly_path, include_in_schema=False)(_plotly)
    app.mount(STATIC_PATH, StaticFiles(directory=Path(__file__).with_name("static")))


def _plotly() -> FileResponse:
    package = util.find_spec("plotly")
    assert package
    assert package.origin
    path = Path(package.origin).parent / "package_data" / "plotly.min.js"
    return FileResponse(path, headers={"Cache-Control": "private, max-age=31536000, immutable"})
