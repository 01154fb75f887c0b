"""`tuner explain`."""

import warnings
from collections.abc import Mapping
from pathlib import Path

from tuner.base.errors import InputError, ScheduleError
from tuner.cli.kernel_table import print_kernel_table
from tuner.cli.text import printable
from tuner.codegen.kernel_source import KernelSource
from tuner.codegen.module_plan import plan_module
from tuner.codegen.run_order import run_order
from tuner.codegen.show_order import show_order
from tuner.compiling.building import Build, plan_build
from tuner.compiling.given import Given, read_options
from tuner.compiling.lookup import Choice
from tuner.compiling.workbench import Workbench
from tuner.compiling.workloads import read_compilable
from tuner.ir.show import show_kernel, show_value
from tuner.schedule.isl_notation import show_tree
from tuner.schedule.trace import replay
from tuner.schedule.tree import Domain
from tuner.schedule.winograd_repair import arrange_repairs
from tuner.schema.trial import Steps
from tuner.targets.backend import backend_for
from tuner.tasks.flow import Run, walk
from tuner.tasks.task import Task


def print_explanation(
    given: Given, logs: list[Path] | None, target: str | None, kernel: str | None = None
) -> None:
    """Shows a kernel with the workload's constants fixed, as it was tuned."""
    options = read_options(logs, target=target)
    build = plan_build(read_compilable(given), options, warnings.warn)
    calls = list(build.graph.distinct.values())
    if kernel is None and len(calls) > 1:
        print_kernel_table(build, given, options)
    elif kernel in (None, "all"):
        _print_all(build)
    elif kernel in map(str, range(1, len(calls) + 1)):
        print(_titled(_about_kernel(build, calls[int(kernel or 0) - 1].task)[0]))
    else:
        raise InputError(
            f"--kernel: give a number from 1 to {len(calls)} or all, not {kernel!r:.80}"
        )


def _print_all(build: Build) -> None:
    kernels: dict[str, KernelSource] = {}
    for key, call in build.graph.distinct.items():
        sections, kernels[key] = _about_kernel(build, call.task)
        print("\n" * (len(kernels) > 1) + _titled(sections))
    if len(build.graph.calls) > 1:
        print("\n" + _titled(_about_calls(build, kernels)))


def _titled(sections: Mapping[str, str]) -> str:
    return "\n\n".join(f"# {title}\n{text}" for title, text in sections.items())


def _about_calls(build: Build, kernels: Mapping[str, KernelSource]) -> dict[str, str]:
    plan = plan_module(build.graph, kernels, is_packed=True, threads=build.threads)
    graph = plan.graph
    steps = walk(graph.flow.steps) if graph.flow else [Run(range(len(graph.calls)))]
    blocks = [step.block for step in steps if isinstance(step, Run)]
    sections = {"Calls": "\n".join(f"call{n}: {c.task.label}" for n, c in enumerate(graph.calls))}
    for block in blocks:
        title = f"Order of calls {block[0]} to {block[-1]}"
        sections[title] = show_order(graph, run_order(graph, plan.kernels, block, plan.threads))
    return sections


def _about_kernel(build: Build, task: Task) -> tuple[dict[str, str], KernelSource]:
    choice, steps, tree = _first_that_applies(build, task)
    fixed, backend = task.program.constant_inputs, backend_for(build.target.arch)
    statements = [f"{t.name}: {t.dtype}{list(t.shape)}  # {t.label}" for t in tree.program.inputs]
    statements += [
        f"{show_value(s.element())} {s.combine or ''}= {show_value(s.body)}  # {s.label}"
        for s in tree.program.statements
    ]
    origin = f"{choice.status} ({choice.reason})"
    source, nodes = backend.generate(task, tree, fixed), build.graph.nodes[task.key]
    sections = {
        task.label: f"{origin} for {build.target.name}, threads={build.threads}",
        **({"Nodes": "\n".join(map(printable, nodes))} if nodes else {}),
        "Steps": "\n".join(" ".join(map(str, step)) for step in steps),
        "Statements": "\n".join(statements),
        "Schedule tree": show_tree(
            arrange_repairs(tree, backend.repair_steps), backend.conventions.whole_boxes
        ),
        "Loop IR": show_kernel(backend.lower(tree, fixed)),
        **source.listings,
    }
    return sections, source


def _first_that_applies(build: Build, task: Task) -> tuple[Choice, Steps, Domain]:
    for choice in build.choices[task.key]:
        if choice.entry is None or choice.steps is None:
            break
        try:
            return choice, choice.steps, replay(task.program, choice.steps)
        except ScheduleError as error:
            warnings.warn(f"{choice.entry.origin} is skipped: {error}", stacklevel=1)
    steps = Workbench(
        task, build.target.arch, build.threads, task.program.constant_inputs
    ).default_steps
    return choice, steps, replay(task.program, steps)
