"""One trial's page. Its tree and code are generated again from its steps."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from api.dashboard.decisions import phrases_of
from api.dashboard.rendering import Context, render
from api.dashboard.units import time_unit
from api.dashboard.winners import standing_of
from api.inputs import TheService
from tuner.base.errors import CompilerBugError, ScheduleError
from tuner.codegen.kernel_source import join_kernels
from tuner.ir.program import Program
from tuner.ir.show import show_kernel, show_mark
from tuner.schedule.trace import replay
from tuner.schedule.tree import Nest
from tuner.schema.trial import Steps
from tuner.store import jobs, progress
from tuner.targets.backend import backend_for
from tuner.targets.target import parse_target
from tuner.tasks.task import Task
from tuner.tuning.submission import job_tasks

router = APIRouter()


@dataclass(frozen=True)
class Box:
    """A node of the schedule tree, as it is drawn."""

    kind: str
    lines: Sequence[str] = ()
    children: Sequence["Box"] = ()


@router.get("/jobs/{job_id}/trials/{number}")
def trial_page(request: Request, service: TheService, job_id: str, number: int) -> Response:
    db = service.db
    job = jobs.load(db, job_id)
    trial = progress.trial_at(db, job, number - 1)
    task = job.task(trial.job_task_id)
    tasks = job_tasks(db, job)
    standing, own = standing_of(db, job, task, lambda: tasks), tasks[task.task_key]
    ms, rival = standing.ms(trial), None if standing.is_winner(trial) else standing.winner
    unit, scale = time_unit(ms or 1)
    drift = ms / statistics.median(trial.samples_ms) if ms else 1
    samples_ms = [sample * drift for sample in trial.samples_ms]
    ours, theirs = (
        phrases_of(own, job.target, job.threads, t.decisions) for t in (trial, rival or trial)
    )
    context = {
        "job": job,
        "task": task,
        "trial": trial,
        "number": number,
        "neighbours": progress.neighbours(db, job, number - 1),
        "ms": ms,
        "standing": standing,
        "rival": rival,
        "decisions": [(ours.get(name), theirs.get(name)) for name in {**ours, **theirs}],
        "samples_ms": samples_ms,
        "samples": {"unit": unit, "y": [sample * scale for sample in samples_ms]},
        **_generated(own, trial.steps, job.target),
    }
    return render(request, "trial.html", context)


def _generated(task: Task, steps: Steps, target: str) -> Context:
    """As far as the schedule gets."""
    found: dict[str, object] = dict.fromkeys(("tree", "loops", "source", "stopped"))
    if not steps:
        return found | {"stopped": "its decisions gave no schedule"}
    try:
        schedule, fixed = replay(task.program, steps), task.program.constant_inputs
        found["tree"] = Box("domain", [task.label], [_sequence(schedule.nests, schedule.program)])
        backend = backend_for(parse_target(target).arch)
        found["loops"] = _highlighted(show_kernel(backend.lower(schedule, fixed)), "python")
        kernel = backend.generate(task, schedule, fixed)
        found["source"] = _highlighted(join_kernels([kernel]), "c")
    except (ScheduleError, CompilerBugError) as error:
        found["stopped"] = str(error)
    return found


def _highlighted(text: str, language: str) -> Markup:
    """Pygments escapes the text."""
    return Markup(highlight(text, get_lexer_by_name(language), HtmlFormatter(nowrap=True)))


def _sequence(nests: Sequence[Nest], program: Program) -> Box:
    return Box("sequence", [], [_filter(nest, program) for nest in nests])


def _filter(nest: Nest, program: Program) -> Box:
    statement = program.statement(nest.statement)
    return Box("filter", [statement.label or statement.name], _loops(nest, program))


def _loops(nest: Nest, program: Program) -> list[Box]:
    if not nest.levels:
        return []
    band, rest = nest.split_band()
    if producers := band[-1].producers:
        below = [Box("extension", [], [_sequence([*producers, rest], program)])]
    else:
        below = _loops(rest, program)
    axes = {axis.name: axis for axis in program.statement(nest.statement).all_axes}
    loops = (level.loop for level in band if axes[level.loop.axis].extent > 1)
    lines = [f"{axes[n.axis].label or n.axis}.{n.level} by {n.step}" for n in loops]
    box = Box("band", lines, below)
    return [Box("mark", [show_mark(mark)], [box]) if (mark := band[0].mark) else box]
