"""Tunes each workload on a fresh database, then times it beside the libraries.

python benchmarks/operators.py [--suite FILE] [--known FILE] [--time 60] [NAME ...]
"""

import argparse
import json
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

import peak
import peers
from commands import print_header, print_row, run_tuner
from contest import Contestant, ours, run_contest, speed_up

SUITE = Path(__file__).with_name("suite.json")
LIBRARIES: dict[str, Contestant] = {
    "ONNX Runtime": peers.onnx_runtime,
    "PyTorch": peers.pytorch,
    "NumPy": peers.numpy,
}
_FEW_TRIALS = 16
_FEW = f"{_FEW_TRIALS} trials"
_KNOWN_SHARE = 1 / 6
"""Of `--time`, for each of the workloads that fill the database."""
_PEAK_FLOPS = 5e7
"""With less work, starting the threads would lower the measured peak."""


def measure(
    name: str, spec: peers.Spec, folder: Path, options: argparse.Namespace
) -> dict[str, float]:
    """Prints a workload's row, and returns its ratios."""

    def tune(home: Path, *budget: object) -> tuple[dict, Contestant]:
        log = home / "log.jsonl"
        flags = *budget, "--target", options.target, "-o", log
        job = run_tuner(home, "tune", json.dumps(spec), *flags).output
        return job, partial(ours, job["target"], log)

    job, tuned = tune(folder / name, "--time", options.time)
    contestants = LIBRARIES | {"tuned": tuned, "default": partial(ours, job["target"], None)}
    if options.known:
        home = shutil.copytree(folder / "known", folder / f"{name}-after-known")
        _, contestants[_FEW] = tune(home, "--trials", _FEW_TRIALS)
    [task] = job["tasks"]
    if (flops := task["best_gflops"] * task["best_ms"] * 1e6) >= _PEAK_FLOPS:
        contestants["peak"] = partial(peak.multiply_adds, job["target"], flops)
    samples = run_contest(contestants, spec, job["threads"], options.rounds)

    ratios = {
        who: min(speed_up(samples, who, over) for over in LIBRARIES if over in samples)
        for who in ("tuned", "default")
    }
    if options.known:
        ratios[_FEW] = speed_up(samples, _FEW, "tuned")
    medians = {who: f"{statistics.median(times):.3g}" for who, times in samples.items()}
    print_row(
        name,
        *(medians.get(who, "-") for who in ("tuned", *LIBRARIES)),
        f"{speed_up(samples, 'tuned', 'peak'):.0%}" if "peak" in samples else "-",
        job["trials_done"],
        *(f"{ratio:.2f}" for ratio in ratios.values()),
    )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads to run; all by default")
    parser.add_argument("--suite", type=Path, default=SUITE)
    parser.add_argument(
        "--known", type=Path, help=f"also tune for {_FEW}, on a database that holds this suite"
    )
    parser.add_argument("--time", type=float, default=60, help="seconds of tuning a workload")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--keep", type=Path, help="a new folder for the databases and logs")
    options = parser.parse_args()
    suite = json.loads(options.suite.read_text())
    facts = ("Tuned ms", *LIBRARIES, "Of peak", "Trials")
    print_header("Workload", *facts, "Tuned ratio", "Default ratio", *[_FEW] * bool(options.known))
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if options.known:
            seconds = options.time * _KNOWN_SHARE * len(json.loads(options.known.read_text()))
            flags = "--time", seconds, "--target", options.target
            run_tuner(folder / "known", "tune", options.known, *flags)
        rows = [measure(name, suite[name], folder, options) for name in options.names or suite]
    means = (statistics.geometric_mean(row[column] for row in rows) for column in rows[0])
    print_row("Geometric mean", *[""] * len(facts), *(f"{mean:.2f}" for mean in means))


if __name__ == "__main__":
    main()
