"""What the pages say of stored jobs and records, in Chromium."""

import json
import re
import time
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.models import model, tasks_of
from tests.support.pages import TOKEN, sign_in
from tests.support.processes import run_tuner
from tests.support.records import MATMUL, record_for, record_of, write_log
from tests.support.stored import add_job
from tuner.schema.trial import Outcome, Trial, TrialStatus
from tuner.store import jobs, records, rooflines, trials
from tuner.store.database import Database
from tuner.store.jobs import Phase
from tuner.system.settings import Settings
from tuner.targets.target import host_target


@pytest.fixture
def db(home, client):
    with closing(Database(Settings(home=home))) as opened:
        yield opened


def drifting_job(db):
    """The machine slowed down as it went, so the raw times are in the wrong order."""
    job = add_job(db, is_local=True, threads=2)
    timed = [(record_for(seed=n), *own) for n, own in enumerate([(2, 1), (1.5, 1.5), (9, 0.5)])]
    made = [
        Trial(r.decisions, r.steps, f"h{n}", [0], 1, Outcome(TrialStatus.OK, "", [ms], relative))
        for n, (r, ms, relative) in enumerate(timed)
    ]
    trials.add(db, job.tasks[0], made)
    return jobs.cancel(db, job.id)


def test_a_trial_has_one_time_and_the_winner_is_marked(page, client, db):
    job = drifting_job(db)
    sign_in(page, client, f"/jobs/{job.id}")
    for position, shown in enumerate(("2.00 ms", "3.00 ms", "1.00 ms")):
        row = page.locator(f"#trial-{position}")
        expect(row).to_contain_text(shown)
        expect(row.get_by_text("in the log")).to_have_count(int(position == 2))
        row.get_by_role("link").click()
        expect(page.locator(".tile .value").first).to_have_text(shown)
        expect(page.locator("h1").get_by_text("in the log")).to_have_count(int(position == 2))
        assert position == 2 or page.get_by_text("The one in the log, trial 3").count()
        page.go_back()


def test_decisions_use_the_users_names(page, client):
    workload = {"op": "expr", "source": "c[row,col] += left[row,k] * right[k,col]"}
    workload |= {"shapes": {"left": [64, 256], "right": [256, 128]}, "constant": ["right"]}
    job_id = client.post("/v1/jobs", json={"workload": workload, "trials": 1}).json()["id"]
    sign_in(page, client, f"/jobs/{job_id}")
    page.locator("#trial-0 a").click()
    for phrase in ("vectors along col", "right packed in panels", "left read in place"):
        expect(page.locator("#decisions")).to_contain_text(phrase)
    assert not re.search(r"s0|\ba[01]\b|pack0", page.locator("#decisions").inner_text())


def test_a_task_says_what_bounds_it(page, client, db):
    job = drifting_job(db)
    jobs.update(db, job.id, target="cpu:x86-64:slow")
    rooflines.offer(db, "cpu:x86-64:slow", 2, job.tasks[0].flops * 4, {1: 1e12})
    sign_in(page, client, f"/jobs/{job.id}")
    expect(page.locator("[data-label='Bound by']")).to_have_text("arithmetic25% reached")


def test_a_resumed_job_loses_its_note_and_its_command_has_the_target(page, client, db):
    job = drifting_job(db)
    jobs.update_task(db, job.tasks[0], phase=Phase.ENDED, note="an old note")
    jobs.update(db, job.id, default_ms=2, note="an old verdict", device="away")
    sign_in(page, client, f"/jobs/{job.id}")
    expect(page.get_by_text("an old")).to_have_count(2)
    expect(page.locator("#command")).to_contain_text(f"--target {host_target().name}")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("h1 .badge")).to_have_text("waiting")
    expect(page.get_by_text("an old")).to_have_count(0)

    page.get_by_role("link", name="Jobs").click()
    page.get_by_label("State").select_option("waiting")
    page.get_by_label("Name or id").fill(job.id[3:9])
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("state=waiting"))
    expect(page.locator("tbody tr")).to_have_id(f"job-{job.id}")
    for state, ids in (("waiting", [job.id]), ("running", []), ("queued", [])):
        assert [own["id"] for own in client.get(f"/v1/jobs?state={state}").json()] == ids
    assert client.get("/v1/jobs?state=asleep").status_code == 422

    page.get_by_role("link", name="Devices").click()
    expect(page.locator("#queues")).to_contain_text("waits for a device under the key 'away'")
    expect(page.locator("main")).to_contain_text("restart the server with TUNER_FLEET_TOKEN")
    refused = run_tuner(
        "runner", "--key", "away", "--server", client.base_url, status=2, TUNER_FLEET_TOKEN="guess"
    )
    assert "restart the server with TUNER_FLEET_TOKEN" in refused.stderr
    assert client.delete(f"/v1/jobs/{job.id}").status_code == 409
    client.post(f"/v1/jobs/{job.id}/cancel")


def test_trials_are_pruned_and_a_job_is_deleted(page, client, db):
    job = drifting_job(db)
    sign_in(page, client, "/")
    page.get_by_label("of jobs that ended").fill("0")
    page.get_by_role("button", name="Prune").click()
    expect(page.locator("#prune output")).to_have_text(re.compile(r"Pruned [1-9]\d* trials?\."))
    page.locator(f"#job-{job.id} a").click()
    expect(page.locator("#notices")).to_contain_text("1 trial of this job has been pruned")
    expect(page.locator("#trials tbody tr")).to_have_count(2)
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("h1")).to_have_text("Jobs")
    assert client.get(f"/v1/jobs/{job.id}").status_code == 404


def search(page, text, op="any"):
    page.get_by_label("Operator").select_option(label=op)
    page.get_by_label("Shape").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page.locator("tbody summary").all_inner_texts()


def test_records_are_found_by_value_and_in_order(page, client, db):
    job, sizes = drifting_job(db), (640, 9, 64, 100)
    records.offer(db, [record_for(MATMUL | {"m": m, "k": 77}) for m in sizes])
    text = "(float[1,24,30,28] x) => (float[1,40,14,13] y) { y = Conv<strides=[2,2]>(x, w) }"
    calls = tasks_of(model(text, w=(40, 24, 3, 3))).calls
    [conv] = (call.task for call in calls if call.task.main.combine)
    records.offer(db, [record_of(conv, {}, [], "cpu:x86-64:a")])
    sign_in(page, client, "/records")
    assert search(page, "k=77") == [f"matmul m={m} k=77 n=40" for m in sorted(sizes)]
    for typed in ("m=64 k=77", "m=64, k=77", "m = 64,k=77", "64 77"):
        assert search(page, typed) == ["matmul m=64 k=77 n=40"]
    for typed in ("", "c=24 k=40 kernel=3 h=30 w=28", "30 x 28", "40,24,3,3"):
        assert search(page, typed, "conv2d") == [conv.label]

    again = record_for(MATMUL | {"m": 64, "k": 77}, ms=3, timed_at=time.time())
    records.offer(db, [again], job.id)
    search(page, "m=64 k=77")
    row = page.locator("tbody tr")
    expect(row).to_contain_text("3.00 ms")
    expect(row).to_contain_text(
        f"{time.strftime('%Y-%m-%d', time.gmtime(again.timed_at))}job {job.id}"
    )
    row.locator("summary").click()
    expect(row).to_contain_text("vectors along")
    row.get_by_role("button", name="Retract").click()
    expect(page.get_by_text("No record matches")).to_be_visible()


def test_importing_counts_what_it_drops_and_exporting_says_why_it_fails(page, client, console):
    log = write_log(record_for(MATMUL | {"m": 5}), name="mine.jsonl")
    log.write_text(log.read_text() + "oops\n" * 120)
    sign_in(page, client, "/records")
    page.get_by_label("A tuning log").set_input_files(log)
    page.get_by_role("button", name="Import").click()
    said = page.locator("#import output")
    expect(said).to_have_text(
        re.compile(r"Skipped 120 lines:\s+mine.jsonl, line 2 .*and 115 more", re.S)
    )
    Path("notes.jsonl").write_bytes(b"\xff")
    page.get_by_label("A tuning log").set_input_files("notes.jsonl")
    page.get_by_role("button", name="Import").click()
    expect(said).to_have_text(re.compile("^notes.jsonl"))
    page.context.clear_cookies()
    page.get_by_role("button", name="Export").click()
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    assert [re.search(r"\d{3}", error)[0] for error in console] == ["422", "401"]
    console.clear()


def test_the_reference_needs_no_other_host(page, client):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    sign_in(page, client, "/docs")
    expect(page.get_by_text("/v1/jobs/{job_id}/outlook")).to_be_visible()
    assert [url for url in asked if not url.startswith((str(client.base_url), "data:"))] == []


def test_commands_clean_up_through_the_server(client, db):
    def run(*words, **options):
        return run_tuner(*words, "--server", client.base_url, TUNER_TOKEN=TOKEN, **options)

    job, record = drifting_job(db), record_for(MATMUL | {"m": 333})
    records.offer(db, [record])
    assert json.loads(run("jobs", "prune", "--older-than", "30 days", "--json").stdout) == {
        "pruned": 0
    }
    assert "is deleted" in run("jobs", "delete", job.id).stdout
    assert "there is no job" in run("jobs", "delete", job.id, status=2).stderr
    [listed] = client.get("/v1/records?search=m=333").json()
    assert run("records", "m=333").stdout.splitlines()[1].split()[0] == listed["id"]
    run("records", "retract", listed["id"])
    assert run("records", "m=333").stdout == "there is no such record\n"
