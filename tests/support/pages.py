"""Drives the dashboard in a browser."""

import re
import shlex

from playwright.sync_api import expect

from tests.support.processes import run_tuner

TOKEN = "open-sesame"


def sign_in(page, client, path):
    page.goto(str(client.base_url.join(path)))
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.wait_for_url(str(client.base_url.join(path)))


def field(page, name):
    return page.locator(f"[name={name}]:visible")


def start(page, **values):
    for name, value in values.items():
        field(page, name).fill(str(value))
    page.get_by_role("button", name="Start tuning").click()


def assert_refused_at(page, name, message):
    expect(field(page, name)).to_have_accessible_description(re.compile(message))
    expect(field(page, name)).to_have_attribute("aria-invalid", "true")
    expect(field(page, name)).to_be_focused()


def compile_as_told(page):
    """Returns what the copied command prints for the downloaded log."""
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the log").click()
    download.value.save_as(download.value.suggested_filename)
    page.get_by_role("button", name="Copy the command").click()
    expect(page.locator("#copy output")).to_have_text("Copied.")
    program, *words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert program == "tuner"
    return run_tuner(*words, "--strict").stdout


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 740})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 320", timeout=20_000)
    for button in page.get_by_role("button", name="Sign out").all():
        page.evaluate("scrollTo(0, 0)")
        expect(button).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 1280, "height": 720})
