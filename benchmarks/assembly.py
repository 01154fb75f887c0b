"""Builds each kernel of some models as assembly and as C, and times the two in turns.

python benchmarks/assembly.py [--target cpu] [NAME ...]
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from commands import figure, print_header, print_row
from ready import MODELS, workload_of

from tuner.compiling.given import Given
from tuner.compiling.workbench import Workbench
from tuner.compiling.workloads import read_compilable
from tuner.measure.device import LocalDevice
from tuner.schema.words import parse_input_shapes
from tuner.search.verdict import ratio
from tuner.system import host
from tuner.targets.kind import Arch
from tuner.targets.target import parse_target

_ROUNDS, _SECONDS, _LIMIT_S = 15, 0.15, 60


def compare(name: str, arch: Arch, device: LocalDevice, folder: Path) -> None:
    path, *options = map(str, workload_of(name, folder)[0])
    shapes = parse_input_shapes([option.removeprefix("--input-shape=") for option in options])
    graph = read_compilable(Given(path, shapes)).graph
    building_s, running_ms, speeds = [0.0, 0.0], [0.0, 0.0], []
    for key, call in graph.distinct.items():
        steps, binaries = None, []
        for side, only_c in enumerate(("", "1")):
            os.environ["TUNER_ONLY_C"] = only_c
            bench = Workbench(call.task, arch, host.usable_cores(), call.fixed)
            steps, start = steps or bench.default_steps, time.perf_counter()
            binaries += bench.build([steps])
            building_s[side] += time.perf_counter() - start
        assembly, c = device.time(bench.problem, binaries, _LIMIT_S, _ROUNDS, _SECONDS)
        speeds.append(ratio(c, assembly))
        ms = graph.counts[key] * statistics.median(assembly)
        running_ms = [running_ms[0] + ms, running_ms[1] + ms * speeds[-1]]
    ratios = running_ms[1] / running_ms[0], min(speeds), max(speeds)
    print_row(name, len(speeds), *map(figure, building_s), *(f"{own:.2f}" for own in ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS[:3])
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    print_header("Model", "Kernels", "Assembly built in s", "C", "Speed", "Lowest", "Highest")
    with closing(LocalDevice()) as device:
        for name in options.names:
            with tempfile.TemporaryDirectory() as folder:
                compare(name, parse_target(options.target).arch, device, Path(folder))


if __name__ == "__main__":
    main()
