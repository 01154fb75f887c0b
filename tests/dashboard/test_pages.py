"""The pages over HTTP, on stored jobs."""

import html
import json
import re
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from api.app import make_app
from api.dispatcher import Dispatcher
from api.guard import Tokens
from api.inputs import Service
from api.tracker import Hello, Tracker, Wish
from tests.support.stored import add_job, complete_trials
from tuner.frontends.catalogue.listing import list_operators
from tuner.schema.trial import Outcome, TrialStatus
from tuner.store import jobs
from tuner.store.database import Database
from tuner.system.settings import Settings
from workers.broker import Broker

SITE = "http://localhost:8000"
PAGE = {"Accept": "text/html"}


@pytest.fixture
def db():
    with closing(Database(Settings())) as opened:
        yield opened


@pytest.fixture
def visitor(db, tmp_path):
    def make(token=None):
        dispatcher = Dispatcher(db, Broker(tmp_path), tracker := Tracker())
        service = Service(db, tracker, dispatcher.wake, tmp_path, False)
        app = make_app(service, Tokens(token, "fleet"), dispatcher)
        return TestClient(app, SITE, headers=PAGE, follow_redirects=False)

    return make


def text_of(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def test_a_session_needs_the_token_and_serves_only_its_own_site(visitor, db):
    client, job = visitor("secret"), add_job(db)
    assert client.get("/records?op=a").headers["Location"] == "/sign-in?next=%2Frecords%3Fop%3Da"
    assert client.get("/v1/jobs").status_code == 401
    wrong = client.post("/sign-in", data={"token": "secret\N{SNOWMAN}"})
    assert (wrong.status_code, "set-cookie" in wrong.headers) == (401, False)

    right = client.post("/sign-in?next=/records", data={"token": "secret"})
    cookie = right.headers["set-cookie"]
    assert right.headers["Location"] == "/records"
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, "secret" in cookie) == (
        True,
        True,
        False,
    )
    assert client.get("/v1/jobs").status_code == 200
    cancel = f"/v1/jobs/{job.id}/cancel"
    for origin in ("http://localhost:8001", "https://other.example", "null"):
        assert client.post(cancel, headers={"Origin": origin}).status_code == 403
    assert client.post(cancel).status_code == 401
    assert jobs.load(db, job.id).state == "queued"
    assert client.post(cancel, headers={"Origin": SITE}).status_code == 200

    changed = visitor("another")
    changed.cookies = client.cookies
    assert changed.get("/v1/jobs").status_code == 401


def test_a_session_outlives_a_restart_but_not_signing_out(visitor):
    client, other = visitor("secret"), visitor("secret")
    for own in (client, other):
        own.post("/sign-in", data={"token": "secret"})
    copied = dict(client.cookies)

    def status_after_a_restart():
        (restarted := visitor("secret")).cookies = copied
        return restarted.get("/v1/jobs").status_code

    assert status_after_a_restart() == 200
    client.post("/sign-out", headers={"Origin": SITE})
    assert (status_after_a_restart(), other.get("/v1/jobs").status_code) == (401, 200)


@pytest.mark.parametrize("path", ["/?live=1", "/v1/jobs/{id}/events"])
@pytest.mark.parametrize("end", ["sign-out", "age"])
def test_a_stream_ends_with_its_session(visitor, db, monkeypatch, path, end):
    client, job, is_streaming = visitor("secret"), add_job(db), threading.Event()
    client.post("/sign-in", data={"token": "secret"})
    app = client.app

    async def noting(scope, receive, send):
        async def note(message):
            await send(message)
            if message.get("body"):
                is_streaming.set()

        await app(scope, receive, note)

    def read():
        window = TestClient(noting, SITE, cookies=dict(client.cookies))
        answers.append(window.get(path.format(id=job.id)))

    answers, reader = [], threading.Thread(target=read, daemon=True)
    reader.start()
    assert is_streaming.wait(60)
    if end == "age":
        monkeypatch.setattr("itsdangerous.TimestampSigner.get_timestamp", lambda _: 10**10)
    else:
        client.post("/sign-out", headers={"Origin": SITE})
    jobs.update(db, job.id, name="too late")
    reader.join(60)
    assert (job.id in answers[0].text, "too late" in answers[0].text) == (True, False)
    assert answers[0].headers["X-Accel-Buffering"] == "no"


def test_a_session_ends_with_its_age(visitor, monkeypatch):
    client = visitor("secret")
    with monkeypatch.context() as patch:
        patch.setattr("itsdangerous.TimestampSigner.get_timestamp", lambda _: 10**9)
        client.post("/sign-in", data={"token": "secret"})
        assert client.get("/v1/jobs").status_code == 200
    assert client.get("/v1/jobs").status_code == 401


@pytest.mark.parametrize("onward", ["//other.example", "/\\other", "https://other", "/\t/other"])
def test_signing_in_never_leads_to_another_site(visitor, onward):
    response = visitor("t").post("/sign-in", params={"next": onward}, data={"token": "t"})
    assert response.headers["Location"] == "/"


def test_a_long_job_is_thinned_and_keeps_every_new_best(visitor, db, monkeypatch):
    monkeypatch.setattr("tuner.tuning.outlook._MOST_DOTS", 10)
    job = add_job(db, is_local=True)
    complete_trials(db, job, [{0: 1, 7: 0.8, 33: 0.5}.get(n, 2) for n in range(35)])
    page = visitor().get(f"/jobs/{job.id}")
    chart = json.loads(re.search("data-chart=\"progress\" data-series='(.*?)'", page.text)[1])
    assert chart["best"] == {"x": [1, 8, 34], "y": [2, 1.6, 1]}
    assert chart["dots"]["x"] == sorted([*range(1, 36, 4), 8, 34])
    assert 'd="M0 500H28V500H228V661H971V1000H1000"' in page.text, "the sketch, on a log scale"
    assert (chart["unit"], chart["default"]) == ("ms", 2)
    for phrase in ("One trial in 4 is drawn", "Probably", "by 37.5%", "25 of 35 trials"):
        assert phrase in text_of(page)


def test_failures_are_grouped_and_a_trial_shows_the_compilers_message(visitor, db):
    client, job = visitor(), add_job(db, is_local=True)
    errors = [Outcome(TrialStatus.COMPILE_ERROR, f"k.c:{n}: <error>") for n in (1, 2)]
    complete_trials(db, job, [1, Outcome(TrialStatus.CRASH, "SIGSEGV"), *errors])
    text = text_of(client.get(f"/jobs/{job.id}"))
    assert "compile error 2 trials · the latest k.c:2: <error> crash 1 trial" in text
    assert "The compiler's message k.c:1: <error>" in text_of(
        client.get(f"/jobs/{job.id}/trials/3")
    )


@pytest.mark.parametrize(
    ("path", "status", "phrase"),
    [
        ("/jobs/nothing", 404, "there is no job 'nothing'"),
        ("/jobs/{id}/trials/1", 404, "has no such trial"),
        ("/jobs/{id}/trials/99999999999999999999", 404, "has no such trial"),
        ("/jobs/{id}?task=0", 404, "has no such task"),
        ("/elsewhere", 404, "There is nothing here"),
        ("/?page=0", 422, "page: Input should be greater"),
        ("/?page=9", 200, "past the end"),
        ("/?name=%25%00", 200, "No job matches"),
        ("/jobs/{id}", 200, "No trial has been timed yet"),
        ("/records", 200, "No records yet"),
        ("/devices", 200, "No device is connected"),
    ],
)
def test_empty_and_error_states(visitor, db, path, status, phrase):
    response = visitor().get(path.format(id=add_job(db).id))
    assert response.status_code == status
    assert phrase in text_of(response)


def test_devices_show_holders_queues_and_errors(visitor):
    client = visitor()
    tracker, board = client.app.state.service.tracker, "cpu:aarch64:board"
    runners = [
        tracker.register(Hello(key="pi", name=name, target=board, cores=4, host=name))
        for name in ("<a>", "<b>")
    ]
    for job in ("first", "second", "third"):
        tracker.ask(Wish(key="pi", target=board, worker="w", job=job, priority=0))
    tracker.remove(runners[1])
    text = text_of(client.get("/devices"))
    assert f"pi <a> {board} 4 busy job first through w" in text
    assert "Queues pi job third priority 0" in text
    assert "pi <b> · just now · job second the runner <b> went away" in text


@pytest.mark.parametrize(
    ("fields", "job", "names", "detail"),
    [
        ({"op": "matmul", "m": "4"}, {}, ["k", "n"], "this is needed"),
        (
            {"op": "softmax", "rows": "1.5", "cols": "2"},
            {},
            ["rows"],
            "Input should be a valid integer",
        ),
        (
            {"op": "softmax", "rows": "1", "cols": "2"},
            {"trials": "0"},
            ["trials"],
            "Input should be",
        ),
        ({"op": "softmax", "rows": "1", "cols": "2"}, {"target": "x"}, ["target"], "'x' is not"),
        (
            {"op": "conv2d", "kernel": "3, 3, 3"} | dict.fromkeys("nchwk", "4"),
            {},
            ["kernel"],
            "give one number or 2",
        ),
        ({"op": "matmul"} | dict.fromkeys("mkn", "2000000"), {}, ["op"], "elements"),
    ],
)
def test_the_form_names_the_fields_that_are_wrong(visitor, fields, job, names, detail):
    body = {"kind": "operator", "fields": fields, "job": job}
    refusal = visitor().post("/jobs/new", json=body).json()
    assert refusal["fields"] == names
    assert detail in refusal["detail"]


def test_the_form_takes_each_operators_example(visitor, monkeypatch):
    async def submit(_, request, *__):
        workloads.append(request.workload)
        return SimpleNamespace(id="new")

    workloads, browser = [], visitor()
    monkeypatch.setattr("api.dashboard.job_form.submit", submit)
    operators = [operator for operator in list_operators() if operator.op != "expr"]
    for operator in operators:
        fields = dict(word.split("=") for word in f"op={operator.example_words}".split())
        browser.post("/jobs/new", json={"kind": "operator", "fields": fields, "job": {}})
    assert workloads == [operator.example for operator in operators]
