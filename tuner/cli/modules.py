"""The commands that take a compiled folder."""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.files import check_writable
from tuner.cli.text import milliseconds, table
from tuner.measure.host_lock import HostLock
from tuner.runtime.manifest import read_manifest
from tuner.runtime.module import Module, load
from tuner.runtime.npz import read_npz, write_npz

_WARM_UP_S = 0.2
_BENCH_S = 1.0
_FEWEST_RUNS = 5


def print_compiled(folder: Path, as_json: bool) -> None:
    manifest = read_manifest(folder)
    if as_json:
        fields = ("name", "target", "threads", "inputs", "outputs", "constants", "kernels")
        document = {field: value for field, value in asdict(manifest).items() if field in fields}
        print(json.dumps({"folder": str(folder), **document}, indent=2))
        return
    print(
        table([(kernel.status, kernel.name, f"({kernel.reason})") for kernel in manifest.kernels])
    )
    print(f"wrote {folder} for {manifest.target}, threads={manifest.threads}")


def run_module(folder: Path, inputs: Path | None, output: Path | None, threads: int | None) -> None:
    if output:
        check_writable(output)
    module = load(folder, threads)
    if inputs is None and module.inputs:
        print("no -i was given, so the inputs are random", file=sys.stderr)
    results = module.run(_input_arrays(module, inputs))
    if output:
        write_npz(output, results)
    with np.errstate(all="ignore"):
        for name, array in results.items():
            summary = (
                f"min {array.min():.6g}, mean {array.mean(dtype=float):.6g}, max {array.max():.6g}"
            )
            print(f"{name}: {array.dtype}{list(array.shape)}, {summary}")


def bench_module(folder: Path, inputs: Path | None, threads: int | None, as_json: bool) -> None:
    module = load(folder, threads)
    arrays = _input_arrays(module, inputs)
    with HostLock().timing():
        _time_runs(module, arrays, _WARM_UP_S, 1)
        samples = _time_runs(module, arrays, _BENCH_S, _FEWEST_RUNS)
    median, p95 = map(float, np.percentile(samples, [50, 95]))
    if as_json:
        result = {
            "median_ms": median,
            "p95_ms": p95,
            "runs": len(samples),
            "threads": module.threads,
        }
        print(json.dumps(result, indent=2))
    else:
        times = f"median {milliseconds(median)}, 95th percentile {milliseconds(p95)}"
        print(f"{times} ({len(samples)} runs, threads={module.threads})")


def _time_runs(
    module: Module, arrays: dict[str, NDArray[Any]], seconds: float, fewest: int
) -> list[float]:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(samples) < fewest:
        module.run(arrays)
        samples.append((time.perf_counter() - start) * 1e3)
    return samples


def _input_arrays(module: Module, path: Path | None) -> dict[str, NDArray[Any]]:
    if path:
        return read_npz(path, module.inputs, "input")
    rng = np.random.default_rng(0)
    return {n: rng.uniform(-1, 1, t.shape).astype(t.dtype) for n, t in module.inputs.items()}
