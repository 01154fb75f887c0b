"""Tunes each workload on a fresh database, then times it beside the libraries.

python benchmarks/operators.py [--suite FILE] [--time 60] [NAME ...]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from contest import LIBRARIES, run_contest
from peers import Spec

COLUMNS = (
    "Workload",
    "Tuned",
    *LIBRARIES,
    "Tuned ratio",
    "Default ratio",
    "Trials",
    "s a trial",
    "MiB",
)


def tune(spec: Spec, folder: Path, options: argparse.Namespace) -> tuple[dict[str, Any], float]:
    """The job, and the largest resident size of the command or any of its children, in MiB."""
    command = [sys.executable, "-m", "tuner", "tune", json.dumps(spec), "--json"]
    command += [
        "--time",
        f"{options.time}s",
        "--target",
        options.target,
        "-o",
        str(folder / "log.jsonl"),
    ]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TUNER_")}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            command, stdout=output, stderr=errors, env=environment | {"TUNER_HOME": str(folder)}
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(errors.read())
        return json.load(output), usage.ru_maxrss / 1024


def ratio(samples: dict[str, list[float]], ours: str) -> float:
    """The fastest library's time over ours, as the median of the rounds' ratios."""
    return min(
        statistics.median(a / b for a, b in zip(samples[name], samples[ours], strict=True))
        for name in LIBRARIES
        if name in samples
    )


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads to run; all by default")
    parser.add_argument("--suite", type=Path, default=Path(__file__).with_name("suite.json"))
    parser.add_argument("--time", type=float, default=60, help="seconds of tuning a workload")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--keep", type=Path, help="a new folder for the databases and logs")
    options = parser.parse_args()
    suite = json.loads(options.suite.read_text())
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    tuned, untuned = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or suite:
            folder = (options.keep or Path(scratch)) / name
            folder.mkdir(parents=True)
            job, mebibytes = tune(suite[name], folder, options)
            log = str(folder / "log.jsonl")
            samples = run_contest(suite[name], job["threads"], log, job["target"], options.rounds)
            tuned.append(ratio(samples, "tuned"))
            untuned.append(ratio(samples, "default"))
            medians = {who: f"{statistics.median(times):.3g}" for who, times in samples.items()}
            print_row(
                name,
                *(medians.get(who, "-") for who in ("tuned", *LIBRARIES)),
                f"{tuned[-1]:.2f}",
                f"{untuned[-1]:.2f}",
                job["trials_done"],
                f"{job['elapsed_s'] / job['trials_done']:.2f}",
                f"{mebibytes:.0f}",
            )
    means = (f"{statistics.geometric_mean(ratios):.2f}" for ratios in (tuned, untuned))
    print_row("Geometric mean", *[""] * (1 + len(LIBRARIES)), *means, "", "", "")
    print(f"\nTimes are in ms, on {job['target']} with {job['threads']} threads.")


if __name__ == "__main__":
    main()
