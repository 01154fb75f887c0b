"""Times the detectors' operators, and the sparse and bit-serial layers, beside the libraries.

python benchmarks/vision.py [--time 30] [--keep FOLDER] [NAME ...]

It needs torchvision, with the build of PyTorch that it asks for.
"""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from commands import print_header, print_row, run_tuner
from contest import run_contest
from peers import Arrays, Call, Spec
from vision_rows import ROWS, as_dense

import tuner
from tuner.frontends.catalogue.workload import operator_tasks

_COLUMNS = ("Row", "Workload", "ms", "Fastest library", "Its ms", "Ratio", "To our dense layer")


def build(spec: Spec, arrays: Arrays, folder: Path, seconds: float) -> Path:
    """A folder that is there already is used as it is."""
    if not folder.exists():
        options: dict[str, Any] = {}
        if seconds:
            options["log"] = log = folder.with_suffix(".tuning") / "log.jsonl"
            run_tuner(log.parent, "tune", json.dumps(spec), "--time", seconds, "-o", log)
        constants = {name: arrays[name] for name in operator_tasks(spec).constant}
        tuner.compile(spec, constants=constants, **options).save(folder)
    return folder


def ours(folder: Path, _: Spec, arrays: Arrays, threads: int) -> Call:
    module = tuner.load(folder, threads)
    feeds = {name: arrays[name] for name in module.inputs}
    return lambda: module.run(feeds)


def flattened(spec: Spec, result: Any) -> np.ndarray:
    """All of a contestant's outputs, for the comparison."""
    if isinstance(result, list):
        from vision_forms import as_outputs

        result = as_outputs(spec, result)
    parts = result.values() if isinstance(result, dict) else [result]
    return np.concatenate([np.asarray(part, float).ravel() for part in parts])


def folders_of(name: str, home: Path, seconds: float) -> dict[str, Path]:
    spec, arrays = ROWS[name].spec, ROWS[name].arrays()
    folders = {"ours": build(spec, arrays, home / name, seconds)}
    if spec["op"] == "sparse_dense":
        folders["dense"] = build(*as_dense(spec, arrays), home / f"{name}-dense", seconds)
    return folders


def measure(name: str, folders: dict[str, Path], rounds: int) -> tuple[float, list[object]]:
    row, threads = ROWS[name], tuner.load(folders["ours"]).threads
    contestants = {**row.peers, **{who: partial(ours, own) for who, own in folders.items()}}
    given = row.spec, threads, rounds, row.arrays(), row.tolerance
    results = run_contest(contestants, *given, as_array=partial(flattened, row.spec))
    fastest = results.fastest(row.peers, beside="ours")
    ratio = results.speed_up("ours", fastest)
    to_dense = f"{results.speed_up('ours', 'dense'):.2f}" if "dense" in folders else "-"
    times = f"{results.ms('ours'):.3g}", fastest, f"{results.ms(fastest):.3g}"
    return ratio, [name, f"`{row.words}`", *times, f"{ratio:.2f}", to_dense]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all by default: {' '.join(ROWS)}")
    parser.add_argument("--time", type=float, default=0, help="seconds of tuning a row")
    parser.add_argument("--rounds", type=int, default=11, help="with 0, it only compiles")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the modules between runs")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]}; the rows are {', '.join(ROWS)}")
    with tempfile.TemporaryDirectory() as scratch:
        home, ratios = options.keep or Path(scratch), []
        built = {name: folders_of(name, home, options.time) for name in options.names or ROWS}
        if options.rounds:
            print_header(*_COLUMNS)
            for name, folders in built.items():
                ratio, cells = measure(name, folders, options.rounds)
                ratios.append(ratio)
                print_row(*cells)
            print(
                f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
            )


if __name__ == "__main__":
    main()
