import subprocess
import sys
from contextlib import closing
from pathlib import Path

from servers import Fleet

from tests.support.jobs import submit


def test_schemathesis_finds_no_server_error(tmp_path, postgres, needs):
    """On PostgreSQL, which refuses more text than SQLite does."""
    needs("redis-server")
    with closing(Fleet(tmp_path, postgres.new_database())) as fleet:
        fleet.wait_until_ready()
        # An ended job, whose events end too; the other routes find it through the list of jobs.
        fleet.client.post(f"/v1/jobs/{submit(fleet.client)}/cancel")
        command = [Path(sys.executable).with_name("schemathesis"), "run", "--seed=1"]
        command += [f"{fleet.url}/openapi.json", f"--header=Authorization: Bearer {fleet.token}"]
        command += ["--checks=not_a_server_error", "--max-examples=25"]
        command += ["--exclude-path-regex=/events$"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout
        for hostile in ("%00", "%ED%A0%80", "x" * 5000):
            for path in (f"/v1/jobs/{hostile}", f"/v1/jobs/{hostile}/events"):
                assert fleet.client.get(path).status_code == 404
            assert fleet.client.get(f"/v1/records?op={hostile}&target={hostile}").json() == []
    assert '"level": "error"' not in fleet.parts["api"].log.read_text()
