"""Compiled models against onnxruntime-web, under Node, on one thread each.

python benchmarks/web.py [--time SECONDS] [MODEL ...]

It installs onnxruntime-web with npm, in build/web-peer. With --time it also tunes each model.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from commands import figure, print_header, print_row
from zoo import MODELS

import tuner

PEER, PEER_VERSION = "onnxruntime-web", "1.31.1"
PEER_FILES = "ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"
"""The least that a page can download of it."""
OUR_FILES = "model.mjs", "model.wasm"
_ROUNDS = 15
_TOLERANCE = 1e-4


def installed_peer(folder: Path) -> Path:
    if not (files := folder / "node_modules" / PEER / "dist").exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(folder)]
        subprocess.run([*install, f"{PEER}@{PEER_VERSION}"], check=True)
    return files


def download_kb(folder: Path, names: tuple[str, ...]) -> str:
    contents = [(folder / name).read_bytes() for name in names]
    plain, packed = (sum(map(len, own)) for own in (contents, map(gzip.compress, contents)))
    return f"{plain / 1e3:,.0f} ({packed / 1e3:,.0f})"


def compete(name: str, seconds: float, peer: Path, work: Path) -> None:
    case, path = MODELS[name](), work / "model.onnx"
    onnx.save(case.model, path)
    feeds = case.inputs(0)
    options = {"target": "wasm", "threads": 1}
    fixed = {"input_shapes": {key: array.shape for key, array in feeds.items()}}
    variants = {"untuned": fixed}
    if any(size.dim_param for x in case.model.graph.input for size in x.type.tensor_type.shape.dim):
        variants["free sizes"] = {}
    if seconds:
        tuner.tune(path, time_s=seconds, log=work / "log", **options, **fixed)
        variants["tuned"] = fixed | {"log": work / "log"}
    for variant, own in variants.items():
        tuner.compile(path, name="model", **options, **own).save(work / "folders" / variant)

    inputs = []
    for number, (key, array) in enumerate(feeds.items()):
        array.tofile(file := work / f"input{number}")
        inputs.append({"name": key, "dtype": array.dtype.name, "shape": array.shape, "file": file})
    folders = {variant: work / "folders" / variant for variant in variants}
    orders = {"peer": peer, "model": path, "folders": folders, "inputs": inputs}
    orders |= {"rounds": _ROUNDS, "results": work}
    script = Path(__file__).with_name("web_contest.mjs")
    report = json.loads(subprocess.check_output(["node", script, json.dumps(orders, default=str)]))

    wanted = onnxruntime.InferenceSession(path).run(None, feeds)[0].ravel()
    for contestant, own in report.items():
        error = np.abs(np.fromfile(work / contestant, np.float32) - wanted).max()
        assert error <= _TOLERANCE * np.abs(wanted).max(), f"{contestant} is off by {error}"
        pairs = zip(report[PEER]["samples"], own["samples"], strict=True)
        ratio = statistics.median(theirs / ours for theirs, ours in pairs)
        files = (folders[contestant], OUR_FILES) if contestant in folders else None
        size = download_kb(*files or (installed_peer(peer), PEER_FILES))
        times = figure(statistics.median(own["samples"])), f"{ratio:.2f}", figure(own["ready_ms"])
        print_row(name, contestant, *times, size, f"{error:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["minilm-1x128", "torch-mobilenet_v2"])
    parser.add_argument("--time", type=float, default=0, help="seconds of tuning for each model")
    options = parser.parse_args()
    installed_peer(peer := Path("build/web-peer").absolute())
    print_header("Model", "Module", "Time", "Ratio", "First result", "kB (gzip)", "Largest error")
    for name in options.models:
        with tempfile.TemporaryDirectory() as work:
            compete(name, options.time, peer, Path(work))


if __name__ == "__main__":
    main()
