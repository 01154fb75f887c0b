"""What the service costs, and how it scales. Needs PostgreSQL's and Redis's programs.

python benchmarks/service.py [overhead] [devices] [runners]
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from commands import print_header, print_row, resident_mib, run_tuner
from servers import TUNER, Fleet, Postgres, Process, free_port, is_listening, wait_until

SUITE = json.loads(Path(__file__).with_name("suite.json").read_text())
_START_UP_S = 8
"""For a worker's imports, which a running service has behind it."""
_TRIALS = 40
_ROUNDS = 3
_SCALING_S = 90
_BY_BUILD_TIME = ("layer-norm", "matmul-prime")
_MANY = 200


def overhead(folder: Path, postgres: Postgres) -> None:
    """Each run has a fresh database. The time is that of the whole `tuner tune` command."""
    print_header("Workload", "Local s", "Embedded s", "Ratio", "PostgreSQL and Redis s", "Ratio")
    for name in ("matmul-prime", "conv-3x3"):
        rounds = []
        for seed in range(_ROUNDS):
            own, port = folder / f"{name}-{seed}", free_port()
            tune = "tune", json.dumps(SUITE[name]), "--trials", _TRIALS, "--seed", seed
            seconds = [run_tuner(own, *tune).seconds]
            server = Process(
                [*TUNER, "serve", "--port", port], own / "log", TUNER_HOME=own / "home"
            )
            server.wait_for(lambda port=port: is_listening(port))
            time.sleep(_START_UP_S)
            seconds.append(run_tuner(own, *tune, "--server", f"127.0.0.1:{port}").seconds)
            server.stop()
            with closing(Fleet(own, postgres.new_database())) as fleet:
                fleet.add_worker()
                fleet.add_runner("runner", "here", TMPDIR=own / "worker")
                fleet.wait_until_ready(1)
                time.sleep(_START_UP_S)
                run = run_tuner(own, *tune, "--server", fleet.url, TUNER_TOKEN=fleet.token)
                rounds.append([*seconds, run.seconds])
        cells = [f"{statistics.median(times[0] for times in rounds):.1f}"]
        for way in (1, 2):
            cells.append(f"{statistics.median(times[way] for times in rounds):.1f}")
            cells.append(f"{statistics.median(times[way] / times[0] for times in rounds):.2f}")
        print_row(name, *cells)


def devices(folder: Path, postgres: Postgres) -> None:
    """The worker builds on this machine's cores, so one workload is quick to build and one slow."""
    print_header("Workload", "Devices", "Trials a second", "Times one device's", "Cores busy")
    for name in _BY_BUILD_TIME:
        rates = []
        for count in (1, 8):
            with _simulated(folder / f"{name}-on-{count}", postgres, count) as fleet:
                idle_before = _idle_s()
                trials, seconds = _run_job(fleet, name, _SCALING_S)
                busy = 1 - (_idle_s() - idle_before) / seconds / os.cpu_count()
            rates.append(rate := trials / seconds)
            print_row(name, count, f"{rate:.2f}", f"{rate / rates[0]:.1f}", f"{busy:.0%}")


def _idle_s() -> float:
    return int(Path("/proc/stat").read_text().split()[4]) / os.sysconf("SC_CLK_TCK")


def runners(folder: Path, postgres: Postgres) -> None:
    print_header("Runners", "Still on their first connection", "Trials", "Listing ms", "API MiB")
    with _simulated(folder / "runners", postgres, _MANY) as fleet:
        before = {(device["name"], device["connected_at"]) for device in fleet.devices()}
        trials, _ = _run_job(fleet, _BY_BUILD_TIME[0], 45)
        listing = fleet.client.get("/v1/devices", params={"limit": _MANY})
        after = {(device["name"], device["connected_at"]) for device in listing.json()}
        memory = resident_mib(fleet.parts["api"].process.pid)
    milliseconds = listing.elapsed.total_seconds() * 1e3
    print_row(_MANY, len(before & after), trials, f"{milliseconds:.0f}", f"{memory:.0f}")


@contextmanager
def _simulated(folder: Path, postgres: Postgres, count: int) -> Iterator[Fleet]:
    script = Path(__file__).absolute().with_name("simulated_runners.py")
    with closing(Fleet(folder, postgres.new_database())) as fleet:
        fleet.add_worker()
        fleet.add("runners", [sys.executable, script, fleet.url, "rack", count])
        fleet.wait_until_ready(count)
        time.sleep(_START_UP_S)
        yield fleet


def _run_job(fleet: Fleet, name: str, time_s: float) -> tuple[int, float]:
    """Its trials, and the seconds from its submission to its end."""
    start, body = time.perf_counter(), {"workload": SUITE[name], "time_s": time_s}
    path = fleet.client.post("/v1/jobs", json=body).headers["Location"]

    def ended() -> dict | None:
        time.sleep(0.45)
        job = fleet.client.get(path).json()
        return None if job["state"] in ("queued", "running") else job

    job = wait_until(ended, 5 * time_s)
    assert job["state"] == "done", job
    return job["trials_done"], time.perf_counter() - start


def main() -> None:
    parts = {part.__name__: part for part in (overhead, devices, runners)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"among {', '.join(parts)}; all by default")
    with tempfile.TemporaryDirectory() as folder, closing(Postgres()) as postgres:
        for name in parser.parse_args().names or parts:
            parts[name](Path(folder), postgres)
            print()


if __name__ == "__main__":
    main()
