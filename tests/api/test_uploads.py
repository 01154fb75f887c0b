"""What of a model reaches the service, how long it stays, and what importing it may cost."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient

from api import importing, uploads
from api.app import make_app
from api.dashboard.commands import compile_command
from api.dispatcher import Dispatcher
from api.guard import Tokens
from api.inputs import Service
from api.tracker import Tracker
from tests.support.functions import doubling
from tests.support.models import model, tasks_of
from tests.support.processes import wait_until
from tuner.compiling.given import Given
from tuner.store import jobs
from tuner.store.database import Database
from tuner.store.tables import JobRow
from tuner.system.settings import Settings
from tuner.tuning.tune import run_job
from workers.broker import Broker

RELU = model("(float[n] x) => (float[n] y) { y = Relu(x) }").SerializeToString()


@pytest.fixture
def service(tmp_path):
    with closing(Database(Settings())) as db:
        (tmp_path / "models").mkdir()
        yield Service(db, Tracker(), lambda: None, tmp_path, False)


@pytest.fixture
def client(service, tmp_path):
    """Its chores run once it is entered."""
    dispatcher = Dispatcher(service.db, Broker(tmp_path), service.tracker)
    return TestClient(make_app(service, Tokens(None, "f"), dispatcher), "http://localhost")


def kept(service):
    return sorted(path.name for path in (service.home / "models").iterdir())


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def post_job(client, model_id, size=8, **headers):
    workload = {"model": model_id, "input_shapes": {"x": [size]}}
    return client.post("/v1/jobs", json={"workload": workload}, headers=headers)


def test_tuning_through_a_server_sends_no_weight_constant_or_name(service, client, monkeypatch):
    text = """(float[4,256] x, float[256] fixed) => (float[4,256] secret_output) {
        [secret_node] a = MatMul(x, secret_weight) secret_output = Add(a, fixed)
    }"""
    proto, sent = model(text, secret_weight=(256, 256)), []

    def carry(_, request):
        sent.append(request.read())
        answer = client.request(request.method, str(request.url), content=sent[-1])
        return httpx.Response(answer.status_code, content=answer.content)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", carry)
    fixed = np.random.default_rng(0).random(256, np.float32)
    given = Given(proto, constants={"fixed": fixed})
    job = run_job(given, {}, None, "localhost", print, print, detach=True)
    assert len(b"".join(sent)) < 2000, "the weights take 262,144 bytes"
    assert b"secret" not in b"".join(sent)
    assert all(map(json.loads, sent))
    assert kept(service) == []
    proto.graph.initializer.append(model("() => () {}", fixed=fixed).graph.initializer[0])
    assert jobs.graph(service.db, job.id).counts == tasks_of(proto).counts


def test_an_upload_makes_several_jobs_and_goes_some_minutes_after_the_last(service, client):
    model_id = client.post("/v1/models", content=RELU).json()["id"]
    path = service.home / "models" / f"{model_id}.onnx"
    assert path.stat().st_mode & 0o077 == 0
    for size in (8, 9):
        age(path, uploads.KEPT_S + 1)
        assert post_job(client, model_id, size).status_code == 202
        service.uploads.sweep()
        assert kept(service) == [path.name]
    age(path, uploads.KEPT_S + 1)
    service.uploads.sweep()
    assert kept(service) == []
    assert "keeps it for 15 minutes" in post_job(client, model_id).json()["detail"]


def test_an_upload_for_one_job_goes_with_it_and_the_request_can_be_repeated(service, client):
    model_id = client.post("/v1/models?once=true", content=RELU).json()["id"]
    first = post_job(client, model_id, **{"Idempotency-Key": "k"}).json()
    assert kept(service) == []
    assert post_job(client, model_id, **{"Idempotency-Key": "k"}).json()["id"] == first["id"]
    assert post_job(client, model_id).status_code == 422


def test_a_starting_service_removes_old_uploads_and_nothing_else(service, client):
    for name in (f"{'a' * 64}.onnx", ".tuner-0123456789abcdef", "resnet.onnx"):
        (path := service.home / "models" / name).touch()
        age(path, 10**6)
    with client:
        wait_until(lambda: kept(service) == ["resnet.onnx"], 60)


def test_an_exploding_model_and_a_forged_graph_are_refused_and_not_kept(service, client):
    for body, message in (
        (doubling(30).SerializeToString(), "expand beyond the limit"),
        (b'{"format": 1}', "the task graph is malformed"),
    ):
        refusal = client.post("/v1/models", content=body)
        assert (refusal.status_code, message in refusal.json()["detail"]) == (422, True)
    assert kept(service) == []


def test_an_import_has_limited_memory(client, monkeypatch):
    """Its 80 kB of weights are folded into 400 MB."""
    text = "(float[1] x) => (float[?,?] y) { w = Add(a, b) y = Mul(x, w) }"
    body = model(text, a=(10_000, 1), b=(1, 10_000)).SerializeToString()
    monkeypatch.setattr(importing, "BASE_BYTES", 300 << 20)
    refusal = post_job(client, client.post("/v1/models", content=body).json()["id"], 1)
    assert (refusal.status_code, "memory" in refusal.json()["detail"]) == (422, True)


def test_the_service_answers_while_imports_hang_and_then_stops_them(service, client, monkeypatch):
    model_id, folder = "a" * 64, service.home / "running"
    (service.home / "models" / f"{model_id}.onnx").touch()
    folder.mkdir()
    script = f"import os, time; open(f'{folder}/{{os.getpid()}}', 'w'); time.sleep(600)"
    monkeypatch.setattr(importing, "python_command", lambda *_: [sys.executable, "-c", script])
    # More than the threads that all routes share.
    with client, ThreadPoolExecutor(50) as pool:
        answers = [pool.submit(post_job, client, model_id) for _ in range(50)]
        wait_until(lambda: len(os.listdir(folder)) == 2)
        assert client.get("/healthz").json()["status"] == "ok"
        assert not any(answer.done() for answer in answers)
        monkeypatch.setattr(importing, "TIME_LIMIT_S", 0)
        for pid in os.listdir(folder):
            os.kill(int(pid), 9)
        details = [answer.result().json()["detail"] for answer in answers]
    assert sum("takes longer than the limit" in detail for detail in details) == 48
    assert sum("importing it failed" in detail for detail in details) == 2


def test_a_job_takes_names_and_the_shapes_of_samples(client, service):
    model_id = client.post("/v1/models", content=RELU).json()["id"]
    shapes = {"input_shapes": {"x": ["rows"]}, "sample_shapes": [{"x": [7]}, {"x": [90]}]}
    job = client.post("/v1/jobs", json={"workload": {"model": model_id, **shapes}}).json()
    [call] = jobs.graph(service.db, job["id"]).calls
    assert (call.task.other_cases, call.sizes) == (((7,),), (90,))

    fields = {"model": model_id, "input_shapes": "x=rows", "sample_shapes": "x=7\nx=9x9"}
    refusal = client.post("/jobs/new", json={"kind": "model", "fields": fields, "job": {}}).json()
    assert refusal["fields"] == ["sample_shapes"]
    assert "'x' has shape [9, 9], which does not fit ['rows']" in refusal["detail"]


def test_a_job_takes_the_state_that_is_carried(client, service):
    proto = model("(float[n] x, float[m] s) => (float[] t) { t = Concat<axis=0>(s, x) }")
    model_id = client.post("/v1/models", content=proto.SerializeToString()).json()["id"]
    workload = {"model": model_id, "carry": {"t*": "s*"}}
    job = client.post("/v1/jobs", json={"workload": workload}).json()
    [call] = jobs.graph(service.db, job["id"]).calls
    assert len(call.inputs) == 1
    assert "'--carry=t*=s*'" in compile_command(JobRow(name="", workload=workload), None)

    fields = {"model": model_id, "carry": "t = z"}
    refusal = client.post("/jobs/new", json={"kind": "model", "fields": fields, "job": {}}).json()
    assert refusal["fields"] == ["carry"]
    assert "there is no input 'z'" in refusal["detail"]


def test_uploads_are_refused_beyond_their_cap_until_some_have_gone(service, client, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_KEPT_BYTES", 2 * len(RELU) + 1)
    answers = [client.post("/v1/models?once=true", content=RELU) for _ in range(3)]
    assert ([own.status_code for own in answers], len(kept(service))) == ([201, 201, 429], 2)
    assert post_job(client, answers[0].json()["id"]).status_code == 202
    assert client.post("/v1/models", content=RELU).status_code == 201
