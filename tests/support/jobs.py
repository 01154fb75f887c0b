"""Submits jobs to a running service, and judges how they end."""

import json

from tests.support.processes import wait_for_end, wait_until
from tests.support.records import MATMUL


def submit(client, workload=MATMUL, **fields):
    response = client.post("/v1/jobs", json={"workload": workload, **fields})
    assert response.status_code == 202, response.text
    return response.json()["id"]


def job_of(client, job_id):
    return client.get(f"/v1/jobs/{job_id}").json()


def trials_of(client, job_id):
    response = client.get(f"/v1/jobs/{job_id}/trials")
    return response.json() if response.is_success else []


def holders(client):
    return [device["holder"] for device in client.get("/v1/devices").json() if device["holder"]]


def assert_ends_whole(client, job_id, budget, earlier=()):
    job, trials = wait_for_end(client, job_id), trials_of(client, job_id)
    assert (job["state"], job["error"], job["trials_done"]) == ("done", None, budget)
    assert [(t["number"], t["status"]) for t in trials] == [(n, "ok") for n in range(budget)]
    assert len({json.dumps(trial["decisions"]) for trial in trials}) == budget
    assert trials[: len(earlier)] == list(earlier)
    assert json.loads(client.get(f"/v1/jobs/{job_id}/log").text)["target"] == job["target"]
    wait_until(lambda: not holders(client), 5)
