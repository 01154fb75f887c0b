"""Times models within a tolerance, beside the float32 runtimes and ONNX Runtime's own int8.

python benchmarks/tolerance.py [--tolerance 0.05] [--time 300] [--rounds 11] [NAME ...]

With `--time 0` nothing is tuned, and `compile` chooses the precisions by estimate.
"""

import argparse
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import peers
from commands import figure, print_header, print_row, run_tuner
from contest import Contestant, compiled, run_contest
from models import RUNTIMES, runtime, save_with_shapes
from onnxruntime import quantization
from real_inputs import INPUTS
from sized_models import path_of
from zoo import Arrays

import tuner
from tuner.system import host

_INT8 = "ONNX Runtime int8"


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Sequence[Arrays]) -> None:
        self._left = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self._left, None)


def quantized_by_peer(path: Path, samples: Sequence[Arrays], to: Path) -> Path:
    """As its manual advises: static for convolutional networks, and dynamic for transformers."""
    model = onnx.load(path.resolve())
    del model.graph.value_info[:]  # It infers them again, and refuses the exporter's.
    kinds = Counter(node.op_type for node in model.graph.node)
    if kinds["Conv"] > kinds["MatMul"]:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            model, to, _Reader(samples), per_channel=True, activation_type=unsigned
        )
    else:
        quantization.quantize_dynamic(model, to, ["MatMul", "Gemm"], per_channel=True)
    return to


def greatest_error(
    run: Callable[[Arrays], np.ndarray], path: Path, unseen: Sequence[Arrays]
) -> float:
    """Against ONNX Runtime in float32."""
    session = peers.session(path, host.usable_cores())
    pairs = ((run(feeds), session.run(None, feeds)[0]) for feeds in unseen)
    return max(
        float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted)) for got, wanted in pairs
    )


def measure(name: str, folder: Path, options: argparse.Namespace) -> tuple[float, bool]:
    """Prints a row. Returns the ratio to the faster float32 runtime, and whether it is within."""
    path, threads, (samples, unseen) = path_of(name), host.usable_cores(), INPUTS[name]()
    (folder / "samples").mkdir()
    for number, feeds in enumerate(samples):
        np.savez(folder / "samples" / f"{number:02}.npz", **feeds)
    shapes = [f"--input-shape={n}={'x'.join(map(str, a.shape))}" for n, a in samples[0].items()]
    within = [*shapes, "--tolerance", options.tolerance, "--sample", folder / "samples"]
    log = ["--log", folder / "log.jsonl"] if options.time else []
    if log:
        run_tuner(folder / "home", "tune", path, *within, "--time", options.time, "-o", log[1])
    _, seconds, _ = run_tuner(
        folder / "home", "compile", path, *within, *log, "-o", folder / "ours"
    )
    run_tuner(folder / "home", "compile", path, *shapes, "-o", folder / "float32")
    fixed = save_with_shapes(path, samples[0], folder)
    theirs = quantized_by_peer(fixed, samples, folder / "int8.onnx")
    contestants: dict[str, Contestant] = {
        own: partial(compiled, folder / own) for own in ("ours", "float32")
    }
    contestants |= {who: partial(runtime, load, fixed) for who, load in RUNTIMES.items()}
    contestants[_INT8] = partial(runtime, RUNTIMES["ONNX Runtime"], theirs)
    results = run_contest(contestants, {}, threads, options.rounds, unseen[0], tolerance=None)
    module, session = tuner.load(folder / "ours"), peers.session(theirs, threads)
    error = greatest_error(lambda feeds: next(iter(module.run(feeds).values())), path, unseen)
    their_error = greatest_error(lambda feeds: session.run(None, feeds)[0], path, unseen)
    ratio = results.speed_up("ours", results.fastest(RUNTIMES, "ours"))
    others = (figure(results.speed_up("ours", who)) for who in ("float32", _INT8))
    exact = figure(results.speed_up("float32", results.fastest(RUNTIMES, "float32")))
    assert module.precision
    counts = Counter(precision for _, precision in module.precision.layers).most_common()
    layers = ", ".join(f"{count} {precision}" for precision, count in counts)
    errors = (f"{own:.3f}" for own in (error, their_error))
    print_row(
        name,
        f"{results.ms('ours'):.3g}",
        figure(ratio),
        *others,
        *errors,
        exact,
        f"{seconds:.0f}",
        layers,
    )
    return ratio, error <= options.tolerance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(INPUTS))
    parser.add_argument("--tolerance", type=float, default=0.05)
    parser.add_argument("--time", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=11)
    options, outcomes = parser.parse_args(), []
    print_header(
        *("Model", "Our ms", "To the faster float32 runtime", "To our float32", f"To {_INT8}"),
        *("Our error", "Its error", "Our float32 to the faster", "Compile s", "Layers"),
    )
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(measure(name, Path(folder), options))
    ratios, are_within = zip(*outcomes, strict=True)
    mean = statistics.geometric_mean(ratios)
    print(f"\nThe geometric mean against the faster float32 runtime is {mean:.2f}.")
    if not all(are_within):
        raise SystemExit("a model exceeds the tolerance on unseen inputs")


if __name__ == "__main__":
    main()
