"""How a job's trials grow with its devices, and what limits them. Needs PostgreSQL and Redis.

python benchmarks/fleet.py [--devices 1 8 64 512] [--real-builds]
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from commands import print_header, print_row, resident_mib
from servers import Fleet, Postgres, wait_until
from simulated_runners import WAIT_S

HERE = Path(__file__).absolute().parent
SUITE = json.loads((HERE / "suite.json").read_text())
_PARTS = ("worker", "api", "postgres", "runners")


def measure(folder: Path, postgres: Postgres, count: int, options: argparse.Namespace) -> list:
    """The trials a second once the job is under way, and each part's share of a core meanwhile."""
    with closing(Fleet(folder, postgres.new_database())) as fleet:
        script = ["-m", "tuner"] if options.real_builds else [HERE / "simulated_builds.py"]
        for number in range(options.workers):
            command = [sys.executable, *script, "worker", "--server", fleet.url]
            fleet.add(f"worker{number}", command, **fleet.stores)
        fleet.add(
            "runners", [sys.executable, HERE / "simulated_runners.py", fleet.url, "rack", count]
        )
        fleet.wait_until_ready(count)
        connected = fleet.devices()
        body = {"workload": SUITE[options.workload], "time_s": 3600}
        path = fleet.client.post("/v1/jobs", json=body).headers["Location"]

        def state() -> tuple[float, int, list[float]]:
            job = fleet.client.get(path).json()
            assert job["state"] in ("queued", "running"), job
            return time.perf_counter(), job["trials_done"], _core_seconds(fleet, postgres)

        wait_until(lambda: time.sleep(0.5) or state()[1] > min(count, 64))
        time.sleep(options.warm_up)
        start, first, before = state()
        time.sleep(options.seconds)
        end, last, after = state()
        assert [d["connected_at"] for d in fleet.devices()] == [
            d["connected_at"] for d in connected
        ]
        shares = [(new - old) / (end - start) for old, new in zip(before, after, strict=True)]
        return [
            (last - first) / (end - start),
            shares,
            resident_mib(fleet.parts["api"].process.pid),
        ]


def _core_seconds(fleet: Fleet, postgres: Postgres) -> list[float]:
    """For each of `_PARTS`, with its children."""
    owners = {own.process.pid: name.rstrip("0123456789") for name, own in fleet.parts.items()}
    owners[postgres.pid] = "postgres"
    ticks = dict.fromkeys(_PARTS, 0)
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if (name := owners.get(int(path.parent.name)) or owners.get(int(fields[1]))) in ticks:
            ticks[name] += sum(map(int, fields[11:15]))
    return [own / os.sysconf("SC_CLK_TCK") for own in ticks.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 8, 64, 512])
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--workload", choices=SUITE, default="matmul-prime")
    parser.add_argument("--real-builds", action="store_true")
    parser.add_argument("--warm-up", type=float, default=10)
    parser.add_argument("--seconds", type=float, default=40)
    options = parser.parse_args()
    cores = (f"Cores: {part}" for part in _PARTS)
    print_header("Devices", "Trials a second", "Devices kept busy", *cores, "API MiB")
    with tempfile.TemporaryDirectory() as folder, closing(Postgres()) as postgres:
        for count in options.devices:
            rate, shares, memory = measure(Path(folder, str(count)), postgres, count, options)
            used = (f"{share:.2f}" for share in shares)
            print_row(count, f"{rate:.2f}", f"{rate * WAIT_S:.1f}", *used, f"{memory:.0f}")


if __name__ == "__main__":
    main()
