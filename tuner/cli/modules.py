"""`tuner run`, and what `tuner compile` prints."""

import json
import sys
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.dtypes import DType
from tuner.base.errors import InputError
from tuner.cli.precision import print_precisions
from tuner.cli.text import milliseconds, printable, table
from tuner.measure import host_lock
from tuner.runtime.module import Module, load, manifest_of, profile
from tuner.runtime.npz import read_npz, write_npz
from tuner.system.files import check_writable

_PROFILE_MS = 1000


def print_compiled(module: Module, folder: Path, as_json: bool) -> None:
    manifest = manifest_of(module)
    if manifest.unchecked:
        print(f"the module's results are not checked: {manifest.unchecked}", file=sys.stderr)
    if as_json:
        fields = (
            "name",
            "target",
            "threads",
            "inputs",
            "outputs",
            "constants",
            "kernels",
            "precision",
        )
        document = {field: value for field, value in asdict(manifest).items() if field in fields}
        document = {"folder": str(folder), **document, "unchecked": manifest.unchecked}
        print(json.dumps(document, indent=2))
        return
    print(
        table([(kernel.status, kernel.name, f"({kernel.reason})") for kernel in manifest.kernels])
    )
    if manifest.precision:
        print_precisions(manifest.precision)
    print(f"wrote {folder} for {manifest.target}, threads={manifest.threads}")


def run_module(
    folder: Path, inputs: Path | None, output: Path | None, threads: int | None, with_profile: bool
) -> None:
    if output:
        check_writable(output)
    module = load(folder, threads)
    if inputs is None and module.inputs:
        print("no -i was given, so the inputs are random", file=sys.stderr)
    results = module.run(arrays := input_arrays(module, inputs))
    if output:
        write_npz(output, results)
    with np.errstate(all="ignore"):
        for name, array in results.items():
            print(f"{printable(name)}: {array.dtype}{list(array.shape)}, {_summary(array)}")
    if with_profile:
        _print_profile(module, arrays)


def _summary(array: NDArray[Any]) -> str:
    if not array.size:
        return "empty"
    return f"min {array.min():.6g}, mean {array.mean(dtype=float):.6g}, max {array.max():.6g}"


def input_arrays(
    module: Module, path: Path | None, others: Collection[str] = ()
) -> dict[str, NDArray[Any]]:
    """Without a file: random floats, valid indices, and ones for the rest, which masks accept."""
    if path:
        return read_npz(path, module.inputs, "input", others)
    rng, limits, arrays = np.random.default_rng(0), manifest_of(module).index_limits, {}
    for name, tensor in ((own.name, own) for own in manifest_of(module).usual_inputs):
        if DType(tensor.dtype).is_float:
            values: Any = rng.uniform(-1, 1, tensor.shape)
        else:
            values = rng.integers(limits[name], size=tensor.shape) if name in limits else 1
        arrays[name] = np.full(tensor.shape, values, tensor.dtype)
    try:
        module.run(arrays)
    except InputError as error:
        raise InputError(f"random inputs do not suit this module ({error}); give -i") from None
    return arrays


def median_call_times(module: Module, arrays: dict[str, NDArray[Any]]) -> NDArray[np.float64]:
    with host_lock.timing():
        [first] = profile(module, arrays, 1)
        runs = min(max(int(_PROFILE_MS / max(sum(first), 1e-3)), 5), 1000)
        is_exact = manifest_of(module).kind.is_simulated
        return np.asarray(np.median([first] if is_exact else profile(module, arrays, runs), axis=0))


def _print_profile(module: Module, arrays: dict[str, NDArray[Any]]) -> None:
    manifest, times = manifest_of(module), median_call_times(module, arrays)
    owners = np.array([call.kernel for call in manifest.calls])
    totals = np.bincount(owners, times, len(manifest.kernels))
    rows: list[tuple[object, ...]] = [("time", "share", "calls", "status", "kernel", "first node")]
    for number in np.argsort(-totals):
        kernel, nodes = (
            manifest.kernels[number],
            [c.node for c in manifest.calls if c.kernel == number],
        )
        spent = milliseconds(totals[number]), f"{totals[number] / max(totals.sum(), 1e-9):.1%}"
        rows.append((*spent, len(nodes), kernel.status, kernel.name, printable("".join(nodes[:1]))))
    print(table(rows))
    how = "simulated" if manifest.kind.is_simulated else f"medians, threads={module.threads}"
    print(f"{milliseconds(totals.sum())} in all: {how}")
