"""Runs the real commands."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
from servers import wait_until

ROOT = Path(__file__).parents[2]
TUNER = [str(Path(sys.executable).with_name("tuner"))]


def run_tuner(*arguments, status=0, **environment):
    done = subprocess.run(
        [*TUNER, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@contextmanager
def serving(home, port=0, **environment):
    """A real `tuner serve`, by default on a free port: its process and a client for it."""
    home.mkdir(parents=True, exist_ok=True)
    log = home / "serve.log"
    with log.open("w") as errors:
        settings = os.environ | {"TUNER_HOME": str(home)} | environment
        process = subprocess.Popen(
            [*TUNER, "serve", "--port", str(port)], stderr=errors, env=settings
        )
    try:
        url = wait_until(lambda: process.poll() or re.search(r"http://\S+", log.read_text()))
        assert process.poll() is None, log.read_text()
        with httpx.Client(base_url=url[0], timeout=120, trust_env=False) as client:
            yield process, client
    finally:
        process.terminate()
        process.wait(60)


def wait_for_end(client, job_id):
    def ended():
        job = client.get(f"/v1/jobs/{job_id}").json()
        return job["state"] not in ("queued", "running") and job

    return wait_until(ended)


def children_of(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True
