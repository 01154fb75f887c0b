"""`tuner explain`."""

import warnings
from pathlib import Path
from typing import Any

from tuner.base.errors import ScheduleError
from tuner.codegen.generate import generate
from tuner.driver.compiling import gather_entries, plan_build
from tuner.ir.show import show_kernel, show_value
from tuner.ops.workload import operator_task
from tuner.schedule.isl_notation import show_tree
from tuner.schedule.trace import replay


def print_explanation(
    workload: dict[str, Any], logs: list[Path] | None, target: str | None
) -> None:
    """Shows the kernel with the workload's constants fixed, as it was tuned."""
    task = operator_task(workload)
    entries, fixed = gather_entries(logs, None, warnings.warn), task.program.constant_inputs
    build = plan_build(task, entries, fixed, target, None, None, warnings.warn)
    for choice in build.choices:
        try:
            tree = replay(task.program, choice.steps)
            break
        except ScheduleError as error:
            if choice.entry is None:
                raise
            warnings.warn(f"{choice.entry.origin} is skipped: {error}", stacklevel=1)
    generated = generate(task, tree, build.target.arch, fixed, build.prefix)
    statements = [f"{t.name}: {t.dtype}{list(t.shape)}  # {t.label}" for t in tree.program.inputs]
    statements += [
        f"{show_value(s.element())} {s.combine or ''}= {show_value(s.body)}  # {s.label}"
        for s in tree.program.statements
    ]
    origin = f"{choice.status} ({choice.reason})"
    sections = {
        task.label: f"{origin} for {build.target.name}, threads={build.threads}",
        "Steps": "\n".join(" ".join(map(str, step)) for step in choice.steps),
        "Statements": "\n".join(statements),
        "Schedule tree": show_tree(tree),
        "Loop IR": show_kernel(generated.kernel),
        "Source": generated.source,
    }
    print("\n\n".join(f"# {title}\n{text}" for title, text in sections.items()))
