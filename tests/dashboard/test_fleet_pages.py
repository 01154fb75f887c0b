"""The dashboard of a whole fleet: PostgreSQL, Redis, TLS, and a device of another kind."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect
from servers import Fleet

from tests.support.certificates import issue
from tests.support.processes import wait_until

_MOST_TABS = 60


@pytest.fixture
def fleet(tmp_path, postgres, needs, opencl):
    needs("redis-server")
    with closing(Fleet(tmp_path, postgres.new_database(), tls=issue(tmp_path))) as started:
        started.add_worker()
        started.add_runner("runner", "card", "--target", "opencl")
        started.wait_until_ready(1)
        yield started


def tab_to(page, locator):
    expect(locator).to_be_visible()
    for _ in range(_MOST_TABS):
        if locator.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"the keyboard does not reach {locator}")


def press(page, role, name):
    tab_to(page, page.get_by_role(role, name=name, exact=True))
    page.keyboard.press("Enter")


def test_a_job_from_signing_in_to_deleting_by_keyboard_alone(page, fleet, opencl):
    page.goto(fleet.url)
    expect(page.get_by_label("Token")).to_be_focused()  # The focus comes after the load event.
    page.keyboard.type(f"{fleet.token}\n")
    press(page, "link", "New job")
    [cookie] = page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"]) == (True, True)
    for name, text in {"m": "16", "k": "24", "n": "32", "trials": "3", "device": "card\n"}.items():
        tab_to(page, page.locator(f"[name={name}]:visible"))
        page.keyboard.type(text)

    # Only the stream of events can bring these.
    expect(page.locator("h1 .badge")).to_have_text("done")
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#command")).to_contain_text(f"--target {opencl.name}")
    job_url = page.url
    with page.expect_download() as download:
        press(page, "button", "Download the log")
    assert opencl.name in download.value.path().read_text()
    tab_to(page, page.locator("#trial-0 a"))
    page.keyboard.press("Enter")
    expect(page.locator("#source")).to_contain_text("kernel")
    expect(page.locator("#decisions")).to_contain_text(re.compile("threads? "))

    press(page, "link", "Devices")
    expect(page.locator("tbody")).to_contain_text(opencl.name)
    assert fleet.parts["runner"].stop() == 0
    expect(page.get_by_text("No device is connected")).to_be_visible()
    expect(page.locator("#mishaps")).to_contain_text("None since the server started")
    fleet.parts["runner"].start()
    wait_until(fleet.devices)
    fleet.parts["runner"].kill()
    expect(page.locator("#mishaps")).to_contain_text("it went away")

    page.goto(job_url)
    press(page, "button", "Delete")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    press(page, "link", "Records")
    expect(page.locator("tbody")).to_contain_text("matmul m=16 k=24 n=32")
    press(page, "button", "Sign out")
    expect(page.get_by_label("Token")).to_be_focused()
