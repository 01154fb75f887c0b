"""`tuner bench`."""

import json
import math
import os
import statistics
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tuner.base.errors import InputError, TunerError
from tuner.cli.differences import Difference, compare_outputs, rounding_types
from tuner.cli.modules import input_arrays
from tuner.cli.text import interval, milliseconds
from tuner.cli.turns import take_turns
from tuner.measure import host_lock
from tuner.measure.folder_run import Arrays
from tuner.runtime.module import load, manifest_of, profile
from tuner.search.verdict import FEWEST_ROUNDS, speed_up

_ROUNDS = 15
_Turns = list[list[float]]


def bench_module(
    folder: Path,
    against: Path | None,
    max_error: float | None,
    inputs: Path | None,
    threads: int | None,
    as_json: bool,
) -> None:
    _check_max_error(max_error, against)
    module = load(folder, threads)
    session = _onnx_runtime(against, module.threads) if against else None
    fixed = [i.name for i in session.get_inputs() if i.name not in module.inputs] if session else []
    arrays = input_arrays(module, inputs, fixed)
    own = {name: array for name, array in arrays.items() if name not in fixed}
    calls: list[Callable[[], Arrays]] = [partial(module.run, own)]
    on_processor = [manifest_of(module).kind.uses_host_threads]
    ours, differences = calls[0](), []
    if against:
        if missing := [name for name in fixed if name not in arrays]:
            raise InputError(
                f"{against} takes {', '.join(missing)}, which this module does not. If they were "
                "fixed by --constants, add them to the file given to -i"
            )
        calls.append(partial(_run_session, session, list(ours), arrays))
        on_processor.append(True)
        differences = compare_outputs(ours, calls[1](), max_error, rounding_types(against))
    with host_lock.timing():
        turns = take_turns(calls, _ROUNDS if against else _ROUNDS // 3, on_processor)
    # A single round is all that a machine leaves on which each was stalled.
    is_disturbed = len(turns[0]) < (FEWEST_ROUNDS if against else 2)
    result = _summary(turns[0]) | {"threads": module.threads, "disturbed": is_disturbed}
    if manifest_of(module).kind.is_simulated:
        turns[0] = [[sum(profile(module, own, 1)[0])]] * len(turns[0])
        result |= _summary(turns[0]) | {"simulated": True}
    if against:
        result |= {"onnxruntime": _summary(turns[1])} | _speed(*turns) | _errors(differences)
    print(_as_json(result) if as_json else _as_text(result))
    if is_disturbed:
        print("the machine was too busy for these times to be trusted", file=sys.stderr)
    if complaints := [own.complaint for own in differences if own.complaint]:
        raise TunerError(f"the outputs differ from ONNX Runtime's: {'; '.join(complaints)}")


def _check_max_error(max_error: float | None, against: Path | None) -> None:
    if max_error is None:
        return
    if not against:
        raise InputError("--max-error needs a model to compare with; give --against")
    if not max_error >= 0:
        raise InputError(f"--max-error: give a number from 0 up, such as 1e-3, not {max_error}")


def _onnx_runtime(model: Path, threads: int) -> Any:
    """With all its optimisations. Its exceptions have no common base."""
    try:
        import onnxruntime
    except ImportError:
        raise TunerError("--against needs ONNX Runtime: pip install onnxruntime") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    try:
        return onnxruntime.InferenceSession(os.fspath(model), options, ["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(f"ONNX Runtime cannot load {model}: {error}") from None


def _run_session(session: Any, outputs: list[str], arrays: Arrays) -> Arrays:
    try:
        return dict(zip(outputs, session.run(outputs, arrays), strict=True))
    except Exception as error:
        raise InputError(
            f"ONNX Runtime cannot run the model as this module runs: {error}"
        ) from None


def _speed(ours: _Turns, theirs: _Turns) -> dict[str, Any]:
    if len(ours) < FEWEST_ROUNDS:
        return {"speed_up": None, "speed_up_interval": None}
    found = speed_up(*(list(map(statistics.median, turns)) for turns in (ours, theirs)))
    return {"speed_up": found.value, "speed_up_interval": found.interval}


def _errors(differences: list[Difference]) -> dict[str, float]:
    return {
        "largest_difference": max(own.largest for own in differences),
        "relative_error": max(own.relative for own in differences),
    }


def _as_json(result: Mapping[str, Any]) -> str:
    # JSON has no infinity, which is the difference where only one result is NaN.
    finite = {name: None if value == math.inf else value for name, value in result.items()}
    return json.dumps(finite, indent=2)


def _as_text(result: Mapping[str, Any]) -> str:
    ours = f"{_describe(result)}, threads={result['threads']}" + ", simulated" * (
        "simulated" in result
    )
    if "onnxruntime" not in result:
        return ours
    speed = "not compared"
    if result["speed_up"]:
        speed = f"{result['speed_up']:.2f}x ONNX Runtime's {interval(result['speed_up_interval'])}"
    return (
        f"Tensor Tuner  {ours}\n"
        f"ONNX Runtime  {_describe(result['onnxruntime'])}\n"
        f"speed {speed}; largest difference {result['largest_difference']:.3g}, "
        f"relative L2 error {result['relative_error']:.3g}"
    )


def _summary(turns: _Turns) -> dict[str, Any]:
    samples = [sample for turn in turns for sample in turn]
    median, p95 = map(float, np.percentile(samples, [50, 95]))
    return {"median_ms": median, "p95_ms": p95, "runs": len(samples)}


def _describe(summary: Mapping[str, Any]) -> str:
    median, p95 = (milliseconds(summary[name]) for name in ("median_ms", "p95_ms"))
    return f"median {median}, 95th percentile {p95}, {summary['runs']} runs"
