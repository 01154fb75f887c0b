"""Times one untuned module of each model at many sizes, beside static modules and the runtimes.

python benchmarks/sizes.py [--rounds 11] [--no-static] [NAME ...]
"""

import argparse
import multiprocessing
import statistics
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import peers
from commands import figure, print_header, print_row, run_tuner
from contest import Contestant, compiled, run_contest
from models import RUNTIMES, relative_error, runtime
from sized_models import MODELS, path_of
from zoo import Arrays

from tuner.system import host


def in_fresh_process(function: Callable[..., object], *arguments: object) -> object:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_mib(is_ours: bool, path: Path, cases: Sequence[Arrays], threads: int) -> float:
    """What loading the model and running every size adds to a process that has the library."""

    def mib(field: str) -> float:
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    import onnxruntime  # noqa: F401

    import tuner

    load = tuner.load
    Path("/proc/self/clear_refs").write_text("5")
    before = mib("VmRSS")
    run = load(path, threads).run if is_ours else partial(peers.session(path, threads).run, None)
    for feeds in cases:
        run(feeds)
    return mib("VmHWM") - before


def measure(name: str, folder: Path, options: argparse.Namespace) -> tuple[list[object], bool]:
    """Prints a row for each size. Returns the model's summary, and whether its values are right."""
    model, path, threads = MODELS[name], path_of(name), host.usable_cores()
    _, seconds, _ = run_tuner(folder / "home", "compile", path, "-o", folder / "free")
    contestants: dict[str, Contestant] = {"Free": partial(compiled, folder / "free")}
    runtimes = {who: load for who, load in RUNTIMES.items() if who not in model.refused_by}
    contestants |= {who: partial(runtime, load, path) for who, load in runtimes.items()}
    to_static, to_peer, is_right = [], [], True
    for size in model.sizes:
        feeds, own = model.inputs(*size), dict(contestants)
        if model.has_static_twin and not options.no_static:
            shapes = [f"--input-shape={n}={'x'.join(map(str, a.shape))}" for n, a in feeds.items()]
            run_tuner(folder / "home", "compile", path, *shapes, "-o", folder / "static")
            own["Static"] = partial(compiled, folder / "static")
        results = run_contest(own, {}, threads, options.rounds, feeds, tolerance=None)
        expected = {"first": results.outputs["ONNX Runtime"]}
        error = relative_error({"first": results.outputs["Free"]}, expected)
        is_right &= error <= model.largest_error
        to_static += [results.speed_up("Free", "Static")] if "Static" in own else []
        to_peer.append(results.speed_up("Free", results.fastest(RUNTIMES, "Free")))
        times = (
            f"{results.ms(who):.3g}" if who in own else "-" for who in ("Free", "Static", *RUNTIMES)
        )
        ratios = figure(to_static[-1]) if "Static" in own else "-", figure(to_peer[-1])
        print_row(name, "x".join(map(str, size)), *times, *ratios, f"{error:.0e}")
    cases = [model.inputs(*size) for size in model.sizes]
    ours = in_fresh_process(peak_mib, True, folder / "free", cases, threads)
    peer = in_fresh_process(peak_mib, False, path, cases, threads)
    means = (figure(statistics.geometric_mean(own)) if own else "-" for own in (to_static, to_peer))
    return [
        name,
        *means,
        figure(min(to_peer)),
        f"{ours:.0f}",
        f"{peer:.0f}",
        f"{seconds:.0f}",
    ], is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"among {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--no-static", action="store_true", help="skip the module for each size")
    options, summaries = parser.parse_args(), {}
    print_header(
        "Model", "Size", "Our ms", "Static ms", *RUNTIMES, "To static", "To the faster", "Error"
    )
    for name in options.names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            summaries[name] = measure(name, Path(folder), options)
    print()
    print_header(
        "Model",
        "To static",
        "To the faster",
        "Its lowest",
        "Our MiB",
        "ONNX Runtime MiB",
        "Compile s",
    )
    for cells, _ in summaries.values():
        print_row(*cells)
    if wrong := [name for name, (_, is_right) in summaries.items() if not is_right]:
        raise SystemExit(f"wrong values: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
