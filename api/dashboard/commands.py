"""The commands that pages offer to be copied."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from tuner.schema.request import is_model
from tuner.schema.words import show_shape
from tuner.store.tables import JobRow, JobTaskRow


def compile_command(job: JobRow, task: JobTaskRow | None) -> str:
    """Named operators compile one by one: this is for `task`, or the first."""
    workload = job.workload
    if is_model(workload):
        words = model_words(workload, job.name)
        if plan := workload.get("precision"):
            words += [f"--tolerance={plan['tolerance']}", "--sample=samples"]
    else:
        own = (task or job.tasks[0]).name
        # The tasks of an operator that has several are called `NAME: TASK`.
        named = (spec for name, spec in workload.items() if f"{own}: ".startswith(f"{name}: "))
        is_single = isinstance(workload.get("op"), str)
        words = [json.dumps(workload if is_single else next(named, next(iter(workload.values()))))]
    words += ["--target", job.target, "--log", f"{job.id}.jsonl", "-o", "build"]
    return shlex.join(["tuner", "compile", *words])


def model_words(workload: Mapping[str, Any], job_name: str = "") -> list[str]:
    names = workload.get("file"), workload.get("model"), job_name
    file = next((name for name in names if name and name.endswith(".onnx")), "model.onnx")
    words = [f"./{file}" if file.startswith("-") else file]
    for name, shape in workload.get("input_shapes", {}).items():
        words.append(f"--input-shape={name}={show_shape(shape)}")
    words += (f"--carry={output}={own}" for output, own in workload.get("carry", {}).items())
    return words + ([] if workload.get("winograd", True) else ["--no-winograd"])
