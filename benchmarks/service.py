"""What the service costs. Needs PostgreSQL's and Redis's programs."""

import json
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from commands import print_header, print_row, run_tuner
from servers import TUNER, Fleet, Postgres, Process, free_port, is_listening

SUITE = json.loads(Path(__file__).with_name("suite.json").read_text())
_START_UP_S = 8
"""For a worker's imports, which a running service has behind it."""
_TRIALS = 40
_ROUNDS = 3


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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, closing(Postgres()) as postgres:
        overhead(Path(folder), postgres)


if __name__ == "__main__":
    main()
