"""The dashboard in Chromium, against a real server."""

import json
import re
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect
from servers import free_port

from tests.support.jobs import job_of, submit
from tests.support.models import network
from tests.support.pages import (
    assert_fits_a_phone,
    assert_refused_at,
    compile_as_told,
    field,
    sign_in,
    start,
)
from tests.support.processes import run_tuner, serving, wait_for_end
from tests.support.records import MATMUL, record_for, write_log

HOSTILE = "<img src=x onerror=alert(1)>"
DOTS = "#chart-progress .scatterlayer .trace:first-child .point"


def test_from_the_form_to_a_log_that_compiles(page, client):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    sign_in(page, client, "/jobs/new")
    start(page, m=40, k=-3, n=56)
    assert_refused_at(page, "k", "^Input should be greater than 0")
    start(page, k=48, time_s="soon")
    assert_refused_at(page, "time_s", "give a duration")
    expect(field(page, "k")).to_have_attribute("aria-invalid", "false")
    assert_fits_a_phone(page)
    start(page, time_s="1h")

    expect(page.locator(DOTS).first).to_be_attached()
    page.evaluate("window.isSameDocument = true")
    page.get_by_role("button", name="Cancel").focus()
    expect(page.locator(DOTS).nth(page.locator(DOTS).count() + 2)).to_be_attached()
    assert page.evaluate("window.isSameDocument")
    expect(page.locator("#chart-progress .legend")).to_contain_text("DefaultRoofline")
    expect(page.locator("#chart-progress .ytitle")).to_have_text(re.compile(r"Time \([µm]s\)"))
    # The focus has outlived the updates.
    page.keyboard.press("Enter")
    expect(page.locator("h1 .badge")).to_have_text("cancelled")
    job_url, done = page.url, job_of(client, page.url.split("/")[-1])["trials_done"]
    assert "tuned" in compile_as_told(page)

    page.get_by_label("More budget").fill("2")
    page.get_by_label("Its unit").select_option("trials")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("h1 .badge")).to_have_text("done")
    expect(page.locator(DOTS)).to_have_count(done + 2)
    assert_fits_a_phone(page)

    # A fast machine has filled more than the table's first page.
    timed = page.locator("#trials tbody tr").filter(has=page.locator(".badge", has_text="ok")).first
    number = int(timed.get_attribute("id").removeprefix("trial-")) + 1
    timed.locator("a").click()
    assert page.url == f"{job_url}/trials/{number}"
    expect(page.locator("#chart-samples .point").first).to_be_attached()
    expect(page.locator("#tree .domain + ul .filter + ul .band").first).to_be_visible()
    expect(page.locator("#source .kt").first).to_be_visible()
    expect(page.locator("#loops")).to_contain_text("for ")
    expect(page.locator("#decisions")).to_contain_text("vectors along")
    assert_fits_a_phone(page)
    assert all(url.startswith(str(client.base_url)) for url in asked), "no CDN"


def test_an_expression_from_the_form(page, client):
    sign_in(page, client, "/jobs/new")
    page.get_by_label("Expression").check()
    start(page, source="out[i] += x[i,j", shapes="x = 30x20", trials=1)
    assert_refused_at(page, "source", "line 1")
    start(page, source="out[i] += x[i,j]", shapes="x: 30")
    assert_refused_at(page, "shapes", "write NAME=1x128")
    start(page, shapes="x = 30x20")
    expect(page.locator("h1")).to_have_text("expr x=30x20 out[i] += x[i,j] done")


def test_a_model_with_hostile_names_stays_text(page, client, home, console):
    proto = network()
    proto.graph.input[0].name = proto.graph.node[0].input[0] = HOSTILE
    proto.graph.node[0].name = HOSTILE
    onnx.save(proto, f"{HOSTILE}.onnx")
    Path("cut.onnx").write_bytes(proto.SerializeToString()[:100])
    sign_in(page, client, "/jobs/new")
    page.get_by_label("ONNX model").check()
    field(page, "model").set_input_files("cut.onnx")
    start(page, trials=6)
    assert_refused_at(page, "model", "ONNX")
    assert "422" in console.pop()
    field(page, "model").set_input_files(f"{HOSTILE}.onnx")
    start(page, input_shapes=f"{HOSTILE}=2x3")
    assert_refused_at(page, "input_shapes", "batch")
    [upload] = (home / "models").iterdir()
    upload.unlink()  # As when the form has stood open for long.
    start(page, input_shapes=f"{HOSTILE}=2x3x12x12")

    expect(page.locator("h1")).to_have_text(f"{HOSTILE}.onnx done")
    assert list((home / "models").iterdir()) == []
    shares = page.locator("#tasks [data-label='Share of the time']").all_inner_texts()
    assert len(shares) == 4
    assert sum(float(share.strip("%\n ")) for share in shares) == pytest.approx(100, abs=2)
    assert "tuned" in compile_as_told(page)
    untried = page.locator("[data-label=Trials]:text-is('0')")
    page.locator("#tasks tbody tr", has_not=untried).first.get_by_role("link").click()
    expect(page.locator("#scope")).to_contain_text("Showing only")
    assert_fits_a_phone(page)
    page.locator("#trials tbody a").first.click()
    expect(page.locator("#source")).to_be_visible()
    assert page.locator("img").count() == 0


def test_hostile_names_stay_text_in_charts_lists_and_records(page, client):
    bold = "<b>&lt;bold</b>"
    job_id = submit(client, {HOSTILE: MATMUL, bold: MATMUL | {"n": 8}}, trials=2, name=HOSTILE)
    wait_for_end(client, job_id)
    sign_in(page, client, f"/jobs/{job_id}")
    for place, name in enumerate((HOSTILE, bold)):
        page.locator(DOTS).nth(place).hover(force=True)
        expect(page.locator("#chart-progress .hovertext").first).to_contain_text(name)
    assert page.title() == f"{HOSTILE} · Tensor Tuner"

    page.get_by_role("link", name="Jobs").click()
    page.get_by_label("Name or id").fill("ONERROR src")
    page.get_by_label("State").select_option("done")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(f"#job-{job_id} a")).to_have_text(HOSTILE)
    assert_fits_a_phone(page)

    page.get_by_role("link", name="Records").click()
    record = record_for(MATMUL | {"m": 77}, label=f"m=77 {HOSTILE}")
    page.get_by_label("A tuning log").set_input_files(write_log(record))
    page.get_by_role("button", name="Import").click()
    expect(page.locator("#import output")).to_have_text("Read 1 record; 1 new or better.")
    expect(page.get_by_text(record.label)).to_be_visible()
    assert page.locator("img").count() == 0
    assert_fits_a_phone(page)
    page.get_by_label("Shape").fill("m=77")
    page.keyboard.press("Enter")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export 1 record").click()
    assert json.loads(download.value.path().read_text())["label"] == record.label

    page.get_by_role("link", name="Devices").click()
    expect(page.locator("tbody th")).to_contain_text("local")
    assert_fits_a_phone(page)
    page.get_by_role("button", name="Sign out").click()
    page.goto(str(client.base_url.join("/devices")))
    expect(page.get_by_label("Token")).to_be_focused()


def test_a_page_is_right_again_after_the_server_was_away(page, console, tmp_path):
    port = free_port()
    with serving(tmp_path, port) as (_, client):
        page.goto(str(client.base_url))
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        job_id = submit(client, device="elsewhere")
        page.locator(f"#job-{job_id} a").click()
        expect(page.locator("#notices")).to_contain_text("a device under the key 'elsewhere'")
        expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#trouble")).to_contain_text("does not answer")
    assert not re.search('Traceback|"error"', (tmp_path / "serve.log").read_text(), re.IGNORECASE)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#cancel output")).to_contain_text("does not answer")
    with serving(tmp_path, port):
        expect(page.locator("#trouble")).to_be_hidden()
        expect(page.locator("#cancel output")).to_be_empty()
    run_tuner("jobs", "cancel", job_id, TUNER_HOME=str(tmp_path))
    with serving(tmp_path, port):
        expect(page.locator("h1 .badge")).to_have_text("cancelled")
        expect(page.locator("#trouble")).to_be_hidden()
        expect(page.locator("#notices")).to_be_hidden()
        page.close()
    console[:] = [error for error in console if "net::ERR_" not in error]
