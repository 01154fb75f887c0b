"""Times random schedules, for the tests that judge the search without a device.

python benchmarks/record_timings.py tests/search/timings [NAME ...]
"""

import argparse
import json
import random
from contextlib import closing
from pathlib import Path

from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.workload import operator_task
from tuner.measure.device import LocalDevice
from tuner.search.verdict import ratio
from tuner.targets.target import host_target

WORKLOADS = {
    "matmul": {"op": "matmul", "m": 200, "k": 512, "n": 256},
    "conv": {"op": "conv2d", "n": 1, "c": 48, "h": 21, "w": 21, "k": 96, "kernel": 3, "pad": 1}
    | {"winograd": False},
    # Chosen because its default was not the best. For most workloads it is, or nearly.
    "grouped": {"op": "conv2d", "n": 1, "c": 256, "h": 19, "w": 19, "k": 256, "kernel": 3, "pad": 1}
    | {"groups": 8, "bias": True, "activation": "relu", "winograd": False},
}
THREADS = 2


def record(spec: dict[str, object], count: int, path: Path) -> None:
    task, target, rng = operator_task(spec), host_target(), random.Random(0)
    bench = Workbench(task, target.arch, THREADS, task.program.constant_inputs)
    drawn = (bench.space.candidate({}, rng) for _ in range(count))
    candidates = list({c.key: c for c in (bench.space.default, *drawn)}.values())
    binaries = bench.build([bench.space.trace(candidate).steps for candidate in candidates])
    lines = [{"workload": spec, "target": target.name, "threads": THREADS}]
    with closing(LocalDevice()) as device:
        for candidate, binary in zip(candidates, binaries, strict=True):
            samples = device.time(bench.problem, [binary, binaries[0]], 60, 11, 0.2)
            lines.append([round(ratio(*samples), 3), candidate.decisions])
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--count", type=int, default=300)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names:
        record(WORKLOADS[name], options.count, options.folder / f"{name}.jsonl")


if __name__ == "__main__":
    main()
