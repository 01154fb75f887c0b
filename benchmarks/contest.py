"""Times contestants in turns, each in its own process.

Every library keeps threads spinning after a call, so all but the one being timed are stopped.
"""

import importlib
import multiprocessing
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from peers import CONSTANTS, Arrays, Call, Spec

import tuner

Contestant = Callable[[Spec, Arrays, int], Call | None]
"""Takes a workload, its inputs and a thread count. None means that it lacks the operator."""
Turn = Callable[[Call], list[float]]
"""Times a contestant for one round."""

_WARM_UP_S = 0.03
_TURN_S = 0.06
_IMPORTS = {"ONNX Runtime": ("onnx", "onnxruntime"), "OpenVINO": ("onnx", "openvino")}
"""These do not count towards a contestant's time to be ready."""


@dataclass(frozen=True)
class Results:
    samples: dict[str, list[float]]
    """Each contestant's milliseconds a call, round by round."""
    ready_s: dict[str, float]
    """Each one's seconds until its first result, with nothing cached."""
    outputs: dict[str, np.ndarray]

    def ms(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def speed_up(self, name: str, over: str) -> float:
        """The median of the rounds' ratios."""
        pairs = zip(self.samples[over], self.samples[name], strict=True)
        return statistics.median(theirs / own for theirs, own in pairs)

    def fastest(self, among: Iterable[str], beside: str) -> str:
        """Of those that took part."""
        return min((n for n in among if n in self.samples), key=partial(self.speed_up, beside))


def ours(target: str, log: Path | None, spec: Spec, arrays: Arrays, threads: int) -> Call:
    constants = {key: array for key, array in arrays.items() if key in CONSTANTS}
    feeds = {key: array for key, array in arrays.items() if key not in constants}
    options = {"log": log, "strict": True} if log else {}
    module = tuner.compile(spec, constants=constants, threads=threads, target=target, **options)
    return lambda: module.run(feeds)["out"]


def compiled(folder: Path, _: Spec, arrays: Arrays, threads: int) -> Call:
    module = tuner.load(folder, threads)
    return lambda: next(iter(module.run(arrays).values()))


def _median_ms(call: Call, seconds: float) -> float:
    samples, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(samples) < 3:
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e3


def _warm_median(call: Call) -> list[float]:
    _median_ms(call, _WARM_UP_S)
    return [_median_ms(call, _TURN_S)]


def _as_floats(result: Any) -> np.ndarray:
    """NumPy cannot take PyTorch's bfloat16 as it is."""
    return np.asarray(result.double() if hasattr(result, "double") else result).astype(float)


def _compete(
    pipe: Connection,
    name: str,
    home: str,
    prepare: Callable[[], Call | None],
    turn: Turn,
    as_array: Callable[[Any], np.ndarray],
) -> None:
    os.environ["TUNER_HOME"] = home
    for module in _IMPORTS.get(name, ()):
        importlib.import_module(module)
    start = time.perf_counter()
    call = prepare()
    result = call() if call else None
    seconds = time.perf_counter() - start
    pipe.send((bool(call), seconds, None if result is None else as_array(result)))
    while call and pipe.recv():
        pipe.send(turn(call))


def run_contest(
    contestants: Mapping[str, Contestant],
    spec: Spec,
    threads: int,
    rounds: int,
    arrays: Arrays | None = None,
    tolerance: float | None = 1e-4,
    turn: Turn = _warm_median,
    as_array: Callable[[Any], np.ndarray] = _as_floats,
) -> Results:
    """The contestants' results must agree, to a share `tolerance` of the largest, or None."""
    rng = np.random.default_rng(0)
    if arrays is None:
        tensors = tuner.compile(spec).inputs.values()
        arrays = {t.name: rng.uniform(-1, 1, t.shape).astype(t.dtype) for t in tensors}
    os.environ |= dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
    context, processes, pipes, results = multiprocessing.get_context("spawn"), {}, {}, {}
    homes, ready_s = tempfile.TemporaryDirectory(), {}
    try:
        for name, contestant in contestants.items():
            pipe, theirs = context.Pipe()
            prepare = partial(contestant, spec, arrays, threads)
            home = tempfile.mkdtemp(dir=homes.name)
            given = theirs, name, home, prepare, turn, as_array
            process = context.Process(target=_compete, args=given)
            process.start()
            theirs.close()
            processes[name] = process
            takes_part, ready_s[name], result = pipe.recv()
            if takes_part:
                pipes[name] = pipe
                os.kill(process.pid, signal.SIGSTOP)
            if result is not None:
                results[name] = result
        expected = next(iter(results.values()))
        for name, result in results.items() if tolerance else ():
            np.testing.assert_allclose(
                result, expected, atol=tolerance * np.abs(expected).max(), err_msg=name
            )
        samples: dict[str, list[float]] = {name: [] for name in pipes}
        for _ in range(rounds):
            for name in rng.permutation(list(pipes)).tolist():
                os.kill(processes[name].pid, signal.SIGCONT)
                pipes[name].send(True)
                samples[name] += pipes[name].recv()
                os.kill(processes[name].pid, signal.SIGSTOP)
        return Results(samples, ready_s, results)
    finally:
        for process in processes.values():
            process.kill()
            process.join()
        homes.cleanup()
