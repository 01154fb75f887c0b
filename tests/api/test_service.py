"""Against a real `tuner serve`, with its Celery worker."""

import hashlib
import json
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import onnx
import pytest

import tuner
from tests.support.jobs import submit, trials_of
from tests.support.models import NETWORK_SHAPES, assert_module_matches, model, network
from tests.support.operators import assert_close, convolve, random_inputs
from tests.support.processes import run_tuner, serving, wait_for_end, wait_until
from tests.support.records import MATMUL, record_for
from tuner.store.log import format_log

CONV = {"op": "conv2d", "n": 1, "c": 6, "h": 13, "w": 15, "k": 20, "kernel": 3, "pad": 1}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service")) as (_, http):
        yield http


def test_a_posted_job_gives_a_log_that_compiles_strictly_to_right_values(client):
    job_id = submit(client, CONV, name="my conv", trials=6, seed=3)
    with client.stream("GET", f"/v1/jobs/{job_id}/events") as stream:
        events = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]
    job = client.get(f"/v1/jobs/{job_id}").json()
    assert len(events) > 1
    assert events[-1] == job
    assert (job["state"], job["name"], job["trials_done"], job["error"]) == (
        "done",
        "my conv",
        6,
        None,
    )
    assert job["tasks"][0]["best_ms"] == job["best_ms"] > 0

    page = client.get(f"/v1/jobs/{job_id}/trials", params={"limit": 2, "offset": 3})
    assert [(t["number"], t["status"]) for t in page.json()] == [(3, "ok"), (4, "ok")]
    assert page.headers["X-Total-Count"] == "6"
    log = client.get(f"/v1/jobs/{job_id}/log").text
    assert client.get("/v1/records", params={"op": "conv2d", "target": "cpu"}).json() == [
        json.loads(log) | {"id": ANY}
    ]

    Path("conv.jsonl").write_text(log)
    run_tuner("compile", json.dumps(CONV), "--log", "conv.jsonl", "--strict", "-o", "built")
    module = tuner.load("built")
    inputs = random_inputs(module.inputs.values())
    expected = convolve(inputs["x"].astype(float), inputs["weight"], [1, 1], [1] * 4, [1, 1], 1)
    assert_close(module.run(inputs), {"out": expected})


def test_the_commands_work_through_the_server(client):
    server, words = str(client.base_url), ["softmax", "rows=30", "cols=70"]
    done = run_tuner("tune", *words, "--trials", 2, "--server", server, "-o", "log.jsonl", "--json")
    job = json.loads(done.stdout)
    assert job == client.get(f"/v1/jobs/{job['id']}").json()
    assert job["id"] in run_tuner("jobs", TUNER_SERVER=server).stdout
    assert (
        run_tuner("jobs", "log", job["id"], "--server", server).stdout
        == Path("log.jsonl").read_text()
    )
    assert (
        "tuned"
        in run_tuner("compile", *words, "--server", server, "--strict", "-o", "built").stdout
    )
    assert "did you mean" in run_tuner("tune", "softmx", "--server", server, status=2).stderr


def test_cancel_keeps_the_trials_and_resume_adds_to_them(client):
    job_id = submit(client, MATMUL | {"n": 70}, time_s=3600)
    assert client.post(f"/v1/jobs/{job_id}/resume", json={"trials": 1}).status_code == 409
    wait_until(lambda: trials_of(client, job_id))
    assert client.post(f"/v1/jobs/{job_id}/cancel").json()["state"] == "cancelled"
    assert json.loads(client.get(f"/v1/jobs/{job_id}/log").text)["op"] == "matmul"
    before = trials_of(client, job_id)
    resumed = client.post(f"/v1/jobs/{job_id}/resume", json={"trials": 3}).json()
    job = wait_for_end(client, job_id)
    assert (job["state"], job["trials_done"]) == ("done", resumed["trials_done"] + 3)
    assert trials_of(client, job_id)[: len(before)] == before
    assert client.post(f"/v1/jobs/{job_id}/cancel").status_code == 409


def test_an_idempotency_key_makes_one_job(client):
    def post(**fields):
        body = {"workload": MATMUL, "trials": 1, **fields}
        return client.post("/v1/jobs", json=body, headers={"Idempotency-Key": "once"})

    assert post().json()["id"] == post().json()["id"]
    assert post(seed=5).status_code == 409


def test_an_import_keeps_the_better_record_and_skips_what_does_not_apply(client):
    def post(*records):
        return client.post("/v1/records", content=format_log(records)).json()

    target = "cpu:aarch64:board"
    good, slower = record_for(target=target), record_for(target=target, seed=1, ms=2.0)
    result = post(slower, good, record_for(target=target, ms=0.1, steps=[["jump"]]))
    assert "line 3 is skipped" in result["warnings"][0]
    assert post(slower)["imported"] == 0
    assert client.get("/v1/records", params={"target": "cpu:aarch64"}).json() == [
        good.model_dump() | {"id": good.id}
    ]
    assert client.get("/v1/records", params={"target": "cpu:aarch"}).json() == []


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/jobs", {"workload": {"op": "conv2"}}, 422, "did you mean 'conv2d'"),
        ("/v1/jobs", {"workload": MATMUL, "trails": 3}, 422, "did you mean 'trials'"),
        (
            "/v1/jobs",
            {"workload": MATMUL, "time_s": -1},
            422,
            "time_s: Input should be greater than 0",
        ),
        ("/v1/jobs", {"workload": MATMUL, "device": "p i"}, 422, "device: String should match"),
        ("/v1/jobs", {"workload": MATMUL, "target": "cpu:aarch64:b"}, 422, "the keys are local"),
        ("/v1/jobs", {"workload": MATMUL, "priority": 101}, 422, "priority: Input should be less"),
        ("/v1/jobs", {"workload": MATMUL, "name": "\ud800"}, 422, "name"),
        ("/v1/jobs", {"workload": {"\ud800": MATMUL}}, 422, "printable"),
        ("/v1/jobs", {"workload": "op.json"}, 422, "workload: Input should be a valid dict"),
        ("/v1/jobs", {}, 422, "missing field: workload"),
        ("/v1/jobs", b"{", 422, "not valid JSON"),
        pytest.param("/v1/jobs", b"[" * 100_000, 422, "nested too deeply", id="deep"),
        pytest.param("/v1/jobs", b" " * (2**20 + 1), 413, "limit of 1,048,576", id="large"),
        ("/v1/jobs/nope/cancel", {}, 404, "no job 'nope'"),
        ("/v1/records", b"hello", 422, "not a tuning log"),
    ],
)
def test_bad_requests_get_a_4xx_that_names_the_cause(client, path, body, status, message):
    before = client.get("/v1/jobs").headers["X-Total-Count"]
    response = client.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status
    assert message in response.json()["detail"]
    assert client.get("/v1/jobs").headers["X-Total-Count"] == before


def test_pages_are_bounded_and_other_sites_are_refused(client):
    assert "limit: Input should be less" in client.get("/v1/jobs?limit=5000").json()["detail"]
    assert client.get("/v1/jobs", headers={"Host": "other.example"}).status_code == 403
    assert client.post("/v1/jobs", headers={"Origin": "http://other.example"}).status_code == 403
    assert client.get("/healthz").json()["status"] == "ok"
    assert "/v1/jobs/{job_id}/resume" in client.get("/openapi.json").json()["paths"]


def test_a_model_is_uploaded_tuned_and_compiled_through_the_server(client):
    server = str(client.base_url)
    onnx.save(network(), "net.onnx", save_as_external_data=True, location="net.data")
    job = tuner.tune("net.onnx", input_shapes=NETWORK_SHAPES, trials=2, server=server)
    assert (job.name, job.trials_done, len(job.tasks)) == ("net.onnx", 2, 4)
    module = tuner.compile("net.onnx", input_shapes=NETWORK_SHAPES, server=server, strict=True)
    assert_module_matches(module, network())

    assert client.post(f"/v1/jobs/{job.id}/resume", json={"trials": 2}).status_code == 202
    resumed = wait_for_end(client, job.id)
    assert (resumed["state"], resumed["trials_done"]) == ("done", 4)
    assert resumed["best_ms"] <= resumed["default_ms"]


def test_a_tolerance_is_met_through_the_server_which_gets_no_samples(client):
    server, [(name, shape)] = str(client.base_url), NETWORK_SHAPES.items()
    arrays = np.random.default_rng(0).uniform(-1, 1, (6, *shape)).astype(np.float32)
    given = {"input_shapes": NETWORK_SHAPES, "samples": [{name: x} for x in arrays]}
    job = tuner.tune(network(), tolerance=0.05, trials=2, server=server, **given)
    stored = client.get(f"/v1/jobs/{job.id}").json()["precision"]
    assert stored == job.precision.model_dump(mode="json")
    assert stored["error"] <= 0.05
    assert stored["layers"][0]["layer"] in client.get(f"/jobs/{job.id}").text
    module = tuner.compile(network(), tolerance=0.05, server=server, strict=True, **given)
    assert tuple(own for _, own in module.precision.layers) == job.precision.precisions


def test_bad_models_and_ids_are_refused(client):
    def refusal(route, **body):
        response = client.post(route, **body)
        assert response.status_code == 422
        return response.json()["detail"]

    data = network().SerializeToString()
    assert "cut short" in refusal("/v1/models", content=data[:999])
    unsupported = model("(float[2] x) => (float[2] y) { y = com.example.Odd(x) }")
    assert "operator com.example.Odd" in refusal(
        "/v1/models", content=unsupported.SerializeToString()
    )
    stored = client.post("/v1/models", content=data).json()
    assert stored == {"id": hashlib.sha256(data).hexdigest()}
    unfit = {"model": stored["id"], "input_shapes": {"x": [2]}}
    assert "declared as" in refusal("/v1/jobs", json={"workload": unfit})
    for unknown in ("0" * 64, f"../models/{stored['id']}"):
        assert "there is no model" in refusal("/v1/jobs", json={"workload": {"model": unknown}})


def test_a_listed_operator_of_several_tasks_is_tuned_and_compiled(client):
    listed = {operator["op"]: operator for operator in client.get("/v1/ops").json()}
    required = [
        field["name"] for field in listed["conv_transpose1d"]["fields"] if field["required"]
    ]
    assert required == ["n", "c", "w", "k", "kernel"]
    spec = {"op": "conv_transpose1d", "stride": 2, **dict.fromkeys(required, 8)}
    job = wait_for_end(client, submit(client, spec, trials=2))
    assert (job["state"], job["error"]) == ("done", None)
    module = tuner.compile(spec, server=str(client.base_url), strict=True)
    # The first rearranges the weights, which are not fixed here as they were for tuning.
    assert [kernel.status == "tuned" for kernel in module.kernels] == [False, True, True]


def test_an_autotvm_log_is_a_workload(client):
    dense = ["llvm", "dense.x86", [["TENSOR", [2, 3], "float32"], ["TENSOR", [4, 3], "float32"]]]
    text = json.dumps({"input": dense}) + "\ncut off"
    job = wait_for_end(client, submit(client, {"autotvm": text}, trials=1))
    assert [task["name"] for task in job["tasks"]] == ["dense m=2 k=3 n=4"]
    assert "1 of line 2 (unreadable)" in job["note"]
