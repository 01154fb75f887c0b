"""Times contestants in turns, each in its own process.

Every library keeps threads spinning after a call, so all but the one being timed are stopped.
"""

import multiprocessing
import os
import signal
import statistics
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import peers
from peers import Arrays, Call, Spec

import tuner

_WARM_UP_S = 0.03
_TURN_S = 0.06
_PEERS = {"ONNX Runtime": peers.onnx_runtime, "PyTorch": peers.pytorch, "NumPy": peers.numpy}
LIBRARIES = tuple(_PEERS)
OURS = ("tuned", "default")


def _make_call(
    name: str, spec: Spec, arrays: Arrays, threads: int, log: str, target: str
) -> Call | None:
    if name in _PEERS:
        return _PEERS[name](spec, arrays, threads)
    constants = {key: array for key, array in arrays.items() if key in peers.CONSTANTS}
    feeds = {key: array for key, array in arrays.items() if key not in constants}
    options = {"log": log, "strict": True} if name == "tuned" else {}
    module = tuner.compile(spec, constants=constants, threads=threads, target=target, **options)
    return lambda: module.run(feeds)["out"]


def _median_ms(call: Call, seconds: float) -> float:
    samples, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(samples) < 3:
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e3


def _contestant(pipe: Connection, *arguments: Any) -> None:
    call = _make_call(*arguments)
    pipe.send(np.asarray(call()) if call else None)
    while call and pipe.recv():
        _median_ms(call, _WARM_UP_S)
        pipe.send(_median_ms(call, _TURN_S))


def run_contest(
    spec: Spec, threads: int, log: str, target: str, rounds: int
) -> dict[str, list[float]]:
    """Each contestant's milliseconds a call, round by round. Their results must agree."""
    rng = np.random.default_rng(0)
    tensors = tuner.compile(spec, target=target).inputs.values()
    arrays = {t.name: rng.uniform(-1, 1, t.shape).astype(t.dtype) for t in tensors}
    os.environ |= dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
    context, processes, pipes, results = multiprocessing.get_context("spawn"), {}, {}, {}
    try:
        for name in (*OURS, *LIBRARIES):
            pipe, theirs = context.Pipe()
            process = context.Process(
                target=_contestant, args=(theirs, name, spec, arrays, threads, log, target)
            )
            process.start()
            theirs.close()
            processes[name] = process
            if (result := pipe.recv()) is not None:
                pipes[name], results[name] = pipe, result
                os.kill(process.pid, signal.SIGSTOP)
        for name, result in results.items():
            expected = results["PyTorch"]
            np.testing.assert_allclose(
                result, expected, atol=1e-4 * np.abs(expected).max(), err_msg=name
            )
        samples: dict[str, list[float]] = {name: [] for name in pipes}
        for _ in range(rounds):
            for name in rng.permutation(list(pipes)).tolist():
                os.kill(processes[name].pid, signal.SIGCONT)
                pipes[name].send(True)
                samples[name].append(pipes[name].recv())
                os.kill(processes[name].pid, signal.SIGSTOP)
        return samples
    finally:
        for process in processes.values():
            process.kill()
            process.join()
