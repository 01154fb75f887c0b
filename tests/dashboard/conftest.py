from contextlib import closing
from functools import partial

import pytest
from browser import chromium
from playwright.sync_api import expect

from tests.support.pages import TOKEN
from tests.support.processes import serving

PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def client(home):
    with serving(home, TUNER_TOKEN=TOKEN) as (_, own):
        own.headers["Authorization"] = f"Bearer {TOKEN}"
        yield own


@pytest.fixture(scope="module")
def browser(needs):
    needs("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture
def console():
    """A test that expects errors takes them out."""
    errors = []
    yield errors
    assert errors == []


def _answer(console, dialog):
    if dialog.type != "confirm":
        console.append("a script ran")
    dialog.accept()


@pytest.fixture
def page(browser, console):
    permissions = ["clipboard-read", "clipboard-write"]
    # The browser does not know the tests' own authority.
    with closing(browser.new_context(permissions=permissions, ignore_https_errors=True)) as context:
        context.set_default_timeout(PATIENCE_MS)
        opened = context.new_page()
        opened.on("console", lambda said: said.type == "error" and console.append(said.text))
        opened.on("pageerror", lambda error: console.append(str(error)))
        opened.on("dialog", partial(_answer, console))
        yield opened
