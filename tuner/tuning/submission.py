"""Turns a request into a job, and a job into its log."""

from collections.abc import Callable, Mapping
from functools import cache, partial

from tuner.base.errors import InputError
from tuner.base.version import VERSION
from tuner.frontends.catalogue.tasks import OperatorTasks
from tuner.frontends.catalogue.workload import check_targets, workload_operators
from tuner.schema.request import JobRequest, is_model
from tuner.schema.trial import Decisions, Steps, Trial
from tuner.search.verdict import SMALLEST_GAIN, Samples
from tuner.store import jobs, records, trials
from tuner.store.database import Database
from tuner.store.jobs import Phase
from tuner.store.log import format_log, format_plan
from tuner.store.record import LOG_FORMAT, TICK_S, Record
from tuner.store.tables import JobRow, JobTaskRow
from tuner.system import host
from tuner.targets.backend import backend_for, check_flow, check_tasks
from tuner.targets.registry import DEFAULT_KIND
from tuner.targets.target import asked_target, measurable_target
from tuner.tasks.task import Task, digest
from tuner.tasks.task_graph import TaskGraph, encode_graph

_NAMES_SHOWN = 3


def new_job(
    request: JobRequest,
    is_local: bool,
    idempotency_key: str | None = None,
    graph: TaskGraph | None = None,
) -> JobRow:
    """Checks all that can be checked before work starts. Equal tasks are tuned once.

    `graph` is the workload's, if that is a model. A lone operator of several tasks is tuned as a
    model is.
    """
    if graph:
        tasks = [(call.task.label, call.task) for call in graph.calls]
        name = f"model {request.workload['model']:.12}"
    else:
        operators = workload_operators(request.workload)
        for operator in operators.values():
            check_flow(operator.graph, asked_target(request.target or DEFAULT_KIND))
        tasks, names = _named_tasks(operators), list(operators)
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        name = ", ".join(names[:_NAMES_SHOWN]) + more
        if len(operators) == 1 and len(tasks) > 1:
            graph = operators[names[0]].as_timed
    check_targets(request.workload, asked_target(request.target or DEFAULT_KIND))
    target, threads = _on_this_machine(request) if is_local else _as_asked(request)
    check_tasks((task for _, task in tasks), target)
    rows: dict[str, JobTaskRow] = {}
    for label, task in tasks:
        facts = {"task_key": task.key, "family": task.family, "flops": task.flops}
        rows.setdefault(task.key, JobTaskRow(name=label, count=0, phase=Phase.SEARCHING, **facts))
        rows[task.key].count += 1
    settings = {
        "device": request.device,
        "target": target,
        "threads": threads,
        "priority": request.priority or 0,
        "seed": request.seed or 0,
        "trials": request.trials,
        "time_s": request.effective_time_s,
    }
    encoded = graph and encode_graph(graph)
    return JobRow(
        name=request.name or name,
        workload=request.workload,
        graph=encoded,
        survey_s=None if graph else 0,
        fingerprint=digest([encoded or {label: task.key for label, task in tasks}, settings]),
        idempotency_key=idempotency_key,
        is_local=is_local,
        tasks=list(rows.values()),
        **settings,
    )


def _named_tasks(operators: Mapping[str, OperatorTasks]) -> list[tuple[str, Task]]:
    named = []
    for name, operator in operators.items():
        calls = operator.as_timed.calls
        for task in (call.task for call in calls):
            part = task.label if name == operator.label else f"{name}: {task.label}"
            named.append((name if len(calls) == 1 else part, task))
    return named


def _on_this_machine(request: JobRequest) -> tuple[str, int]:
    for field in ("device", "priority"):
        if getattr(request, field):
            raise InputError(f"{field}: it applies to a service's devices; give --server too")
    target = measurable_target(request.target or DEFAULT_KIND)
    backend_for(target.arch).compiler()
    return target.name, target.threads(request.threads, host.usable_cores())


def _as_asked(request: JobRequest) -> tuple[str, int]:
    """The job's device fills in the rest."""
    return asked_target(request.target or DEFAULT_KIND), request.threads or 0


def job_tasks(db: Database, job: JobRow) -> dict[str, Task]:
    """By their keys."""
    if is_model(job.workload):
        return {key: call.task for key, call in jobs.graph(db, job.id).distinct.items()}
    return {task.key: task for _, task in reversed(_named_tasks(workload_operators(job.workload)))}


def job_graph(db: Database, job: JobRow) -> TaskGraph | None:
    """None unless it is tuned as a model is."""
    return jobs.graph(db, job.id) if jobs.has_graph(db, job.id) else None


def make_record(
    job: JobRow,
    task: Task,
    schedule: tuple[Decisions, Steps],
    samples_ms: Samples,
    default_ms: float | None,
    **others: object,
) -> Record:
    return Record.model_validate(
        {
            "format": LOG_FORMAT,
            "label": task.label,
            "op": task.op,
            "target": job.target,
            "threads": job.threads,
            "samples_ms": [float(f"{sample:.5g}") for sample in samples_ms],
            "default_ms": default_ms and float(f"{default_ms:.5g}"),
            "version": VERSION,
            "decisions": schedule[0],
            "steps": schedule[1],
            **others,
            "task": task.canonical,
        }
    )


def job_log(db: Database, job: JobRow) -> str:
    plan = jobs.describe(job).precision
    return format_log(job_records(db, job)) + (format_plan(plan) if plan else "")


def job_records(db: Database, job: JobRow) -> list[Record]:
    tasks = cache(partial(job_tasks, db, job))
    return list(filter(None, (logged_record(db, job, row, tasks) for row in job.tasks)))


def logged_record(
    db: Database, job: JobRow, row: JobTaskRow, tasks: Callable[[], Mapping[str, Task]]
) -> Record | None:
    """A task's best so far: its last round's winner, or a trial that has done better since."""
    record = records.of_job_task(db, row.id)
    is_concluded = record and row.phase == Phase.ENDED and not row.error
    trial = None if is_concluded else trials.best(db, row)
    if trial and _improves_on(trial, record):
        return _interim_record(job, row, tasks()[row.task_key], trial, record)
    return record


def _improves_on(trial: Trial, record: Record | None) -> bool:
    if record is None:
        return True
    return (trial.outcome.relative or 1) * SMALLEST_GAIN * (record.speed_up or 1) < 1


def _interim_record(
    job: JobRow, row: JobTaskRow, task: Task, trial: Trial, earlier: Record | None
) -> Record:
    outcome = trial.outcome
    assert outcome.ms
    assert outcome.relative
    return make_record(
        job,
        task,
        (trial.decisions, trial.steps),
        outcome.samples_ms,
        outcome.ms / outcome.relative,
        outran=[earlier.schedule_id, *earlier.outran] if earlier else [],
        timed_at=earlier and earlier.timed_at and earlier.timed_at + TICK_S,
        trials=row.trials_done,
    )
