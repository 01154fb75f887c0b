"""`tuner jobs`, on a server or on the local database."""

import json
from contextlib import closing

from tuner.base.errors import InputError, suggest
from tuner.cli.sources import open_source
from tuner.cli.text import gain, milliseconds, table
from tuner.schema.job import Job
from tuner.schema.words import parse_duration

_LISTED = 50
_ACTIONS = ("log", "cancel", "delete", "prune")


def run_jobs(
    action: str | None, job_id: str | None, age: str | None, server: str | None, as_json: bool
) -> None:
    if action is not None and action not in _ACTIONS:
        raise InputError(f"unknown action {action!r}; {suggest(action, _ACTIONS)}")
    if (action == "prune") != bool(age) or (age and job_id):
        raise InputError("to prune old trials, write: tuner jobs prune --older-than 30d")
    if action and not (job_id or age):
        raise InputError(f"give a job's id: tuner jobs {action} ID")
    with closing(open_source(server)) as source:
        if age:
            count = source.prune(parse_duration(age, "--older-than"))
            print(json.dumps({"pruned": count}) if as_json else f"{count:,} trials are pruned")
        elif not job_id:
            _print_jobs(source.jobs(_LISTED), as_json)
        elif action == "log":
            print(source.log(job_id), end="")
        elif action == "delete":
            source.delete(job_id)
            said = f"job {job_id} is deleted; its best records are kept"
            print(json.dumps({"deleted": job_id}) if as_json else said)
        else:
            job = source.cancel(job_id)
            print(job.model_dump_json(indent=2) if as_json else f"job {job.id} is cancelled")


def _print_jobs(listed: list[Job], as_json: bool) -> None:
    if as_json:
        print(json.dumps([job.model_dump(mode="json") for job in listed], indent=2))
        return
    rows: list[tuple[object, ...]] = [
        ("id", "created", "state", "trials", "best", "speed-up", "name")
    ]
    for job in listed:
        created = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
        times = milliseconds(job.best_ms), gain(job)
        rows.append((job.id, created, job.state, job.trials_done, *times, job.name))
    print(table(rows) if listed else "no jobs yet; `tuner tune` starts one")
    for job in listed:
        if job.waiting_for:
            print(f"job {job.id} waits for {job.waiting_for}")
