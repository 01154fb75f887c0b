"""Compiles each model untuned, tunes it on a fresh database, and times both beside the runtimes.

python benchmarks/models.py [--time 600] [--values-only] [NAME ...]
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import peers
import zoo
from commands import figure, print_header, print_row, run_tuner
from contest import compiled, run_contest

import tuner
from tuner.frontends.onnx.model import open_model
from tuner.ir.program import byte_size
from tuner.targets.cpu.runtime.library import Library
from tuner.tasks.task_graph import Role, TaskGraph

Cells = dict[str, object]

HEADLINE = ("resnet50", "minilm-1x128", "torch-mobilenet_v2")
RUNTIMES = {"ONNX Runtime": peers.on_onnx_runtime, "OpenVINO": peers.on_openvino}
_OURS = ("Untuned", "Tuned")
_LARGEST_ERROR = 1e-4
_LEAST_MOVE = 0.01


def relative_error(got: zoo.Arrays, expected: zoo.Arrays) -> float:
    return max(float(np.linalg.norm(got[n] - e) / np.linalg.norm(e)) for n, e in expected.items())


def expected_outputs(model: Path, case: zoo.Case) -> list[zoo.Arrays]:
    session = onnxruntime.InferenceSession(model)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, case.inputs(s)), strict=True)) for s in (0, 1)]


def largest_error(folder: Path, case: zoo.Case, expected: list[zoo.Arrays]) -> float:
    module = tuner.load(folder)
    return max(relative_error(module.run(case.inputs(s)), e) for s, e in enumerate(expected))


def workspace_share(folder: Path, graph: TaskGraph, threads: int) -> float:
    """Of the sum of the tensors that kernels hand to each other. Fused ones do not count."""
    intermediates = sum(
        byte_size(call.task.program.statement(output))
        for call in graph.calls
        for output, slot in zip(call.task.program.outputs, call.outputs, strict=True)
        if slot.role == Role.TEMPORARY
    )
    binary = (folder / "libmodel.so").read_bytes()
    return Library(binary, "model", folder / "weights.bin", threads).workspace_bytes / intermediates


def runtime(
    load: Callable[..., peers.Call], model: Path, _: peers.Spec, feeds: zoo.Arrays, threads: int
) -> peers.Call:
    return load(model, feeds, threads)


def save_with_shapes(model: Path, feeds: zoo.Arrays, folder: Path | None = None) -> Path:
    """The runtimes get to know the shapes in advance, as we do."""
    fixed, path = onnx.load(model.resolve()), (folder or model.parent) / "fixed.onnx"
    for value in (value for value in fixed.graph.input if value.name in feeds):
        for axis, size in zip(
            value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True
        ):
            axis.dim_value = size
    onnx.save(fixed, path)
    return path


def timings(folder: Path, feeds: zoo.Arrays, threads: int, rounds: int) -> tuple[Cells, Cells]:
    """The cells of the table of speed, and those of the table of time to be ready."""
    model = save_with_shapes(folder / "model.onnx", feeds)
    contestants = {who: partial(compiled, folder / who.lower()) for who in _OURS}
    contestants |= {who: partial(runtime, load, model) for who, load in RUNTIMES.items()}
    results = run_contest(contestants, {}, threads, rounds, feeds)
    speed = {f"{who} ms": f"{results.ms(who):.3g}" for who in contestants}
    for over in RUNTIMES:
        speed |= {f"{who} to {over}": figure(results.speed_up(who, over)) for who in _OURS}
    speed["Tuned to untuned"] = figure(results.speed_up("Tuned", "Untuned"))
    ready = {"Our load s": figure(results.ready_s["Untuned"])}
    return speed, ready | {f"{who} ready s": figure(results.ready_s[who]) for who in RUNTIMES}


def measure(name: str, folder: Path, options: argparse.Namespace) -> tuple[list[Cells], bool]:
    """A model's cells for each table, and whether its values are right."""
    case, model, log = zoo.MODELS[name](), folder / "model.onnx", folder / "log.jsonl"
    onnx.save(case.model, model)
    shapes = {name: array.shape for name, array in case.inputs(0).items()}
    workload = [model, *(f"--input-shape={n}={'x'.join(map(str, s))}" for n, s in shapes.items())]
    untuned, tuned = folder / "untuned", folder / "tuned"
    _, seconds, mebibytes = run_tuner(folder / "home", "compile", *workload, "-o", untuned)
    # Tuning pays for its own default kernels, unless only values are wanted.
    home = folder / ("home" if options.values_only else "tuning")
    job, *_ = run_tuner(home, "tune", *workload, "--time", options.time, "-o", log)
    run_tuner(home, "compile", *workload, "--log", log, "--strict", "-o", tuned)

    graph, _ = open_model(case.model, shapes, None).extract()
    expected = expected_outputs(model, case)
    move = relative_error(*expected)
    errors = [largest_error(built, case, expected) for built in (untuned, tuned)]
    is_right = move >= _LEAST_MOVE and all(error <= _LARGEST_ERROR for error in errors)
    values = {"Kernels": len(graph.calls), "Tasks": len(graph.distinct)}
    values["Inputs move it"] = f"{move:.0%}"
    values |= {f"{who} error": f"{error:.1e}" for who, error in zip(_OURS, errors, strict=True)}
    if options.values_only:
        return [values], is_right
    speed, ready = timings(folder, case.inputs(0), job["threads"], options.rounds)
    memory = {
        "Compile MiB": f"{mebibytes:.0f}",
        "Workspace": f"{workspace_share(untuned, graph, job['threads']):.0%}",
    }
    costs = {"Our compile s": f"{seconds:.0f}"} | ready | memory
    return [speed | {"Trials": job["trials_done"]}, costs, values], is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"among {', '.join(zoo.MODELS)}")
    parser.add_argument("--time", type=float, default=600, help="seconds of tuning a model")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--values-only", action="store_true", help="all models, and no timings")
    parser.add_argument("--keep", type=Path, help="a new folder for the models, logs and modules")
    options = parser.parse_args()
    rows, wrong = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or (zoo.MODELS if options.values_only else HEADLINE):
            (folder := (options.keep or Path(scratch)) / name).mkdir(parents=True)
            rows[name], is_right = measure(name, folder, options)
            wrong += [name] * (not is_right)
            facts = (f"{key} {cell}" for cells in rows[name] for key, cell in cells.items())
            print(f"{name}:", "; ".join(facts), flush=True)
    for table in zip(*rows.values(), strict=True):
        print()
        print_header("Model", *table[0])
        for name, cells in zip(rows, table, strict=True):
            print_row(name, *cells.values())
    if wrong:
        raise SystemExit(f"wrong values, or a check that is blind: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
