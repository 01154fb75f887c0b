"""`tuner tune`."""

import sys
import warnings
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from tuner.cli.precision import print_plan
from tuner.cli.progress import ProgressDisplay
from tuner.cli.sources import open_source
from tuner.cli.text import gain, interval, milliseconds, speed_up, table
from tuner.compiling.given import Given
from tuner.schema.job import Job, Outlook
from tuner.system.settings import Settings
from tuner.tuning.tune import check_succeeded, run_job


def run_tune(
    given: Given,
    options: Mapping[str, object],
    log: Path | None,
    server: str | None,
    detach: bool,
    as_json: bool,
) -> None:
    display = ProgressDisplay()
    try:
        with closing(display):
            job = run_job(given, options, log, server, display.show, warnings.warn, detach)
    except KeyboardInterrupt:
        if display.job and (server or Settings().server):
            ways = f"`tuner jobs log {display.job.id}` prints its log, and `cancel` ends it"
            print(f"the job carries on at the server; {ways}", file=sys.stderr)
        elif display.job:
            print("interrupted; the trials are kept, and the same command resumes", file=sys.stderr)
        sys.exit(1)
    if as_json:
        print(job.model_dump_json(indent=2))
    elif detach:
        print(job.id)
        if job.waiting_for:
            print(f"job {job.id} waits for {job.waiting_for}", file=sys.stderr)
    elif job.best_ms:
        _print_results(job, log)
        with closing(open_source(server)) as source:
            _print_verdict(job, source.outlook(job.id))
    check_succeeded(job)


def _print_results(job: Job, log: Path | None) -> None:
    if job.precision:
        print_plan(job.precision)
    rows: list[tuple[object, ...]] = [
        ("task", "count", "trials", "default", "best", "spread", "speed-up (95%)", "GFLOP/s")
    ]
    rows += [
        (
            task.name,
            task.count,
            task.trials_done,
            milliseconds(task.default_ms),
            milliseconds(task.best_ms),
            "-" if task.spread is None else f"{task.spread:.1%}",
            gain(task),
            "-" if task.best_gflops is None else f"{task.best_gflops:.1f}",
        )
        for task in job.tasks
    ]
    if sum(task.count for task in job.tasks) > 1:
        times = map(milliseconds, (job.default_ms, job.best_ms))
        rows.append(("all", "", job.trials_done, *times, "", gain(job), ""))
    print(table(rows))
    if job.note:
        print(job.note)
    for note in dict.fromkeys(task.note for task in job.tasks if task.note):
        print(f"{', '.join(task.name for task in job.tasks if task.note == note)}: {note}")
    where = f"the records are in {log}" if log else f"`tuner jobs log {job.id}` prints its log"
    print(f"job {job.id} took {job.elapsed_s:.1f} s on {job.target}; {where}")


def _print_verdict(job: Job, outlook: Outlook) -> None:
    if job.speed_up_interval:
        ends = interval(job.speed_up_interval).strip("()")
        figure = speed_up(job.default_ms, job.best_ms)
        print(f"Did it pay? It runs at {figure} the default's speed; the 95% interval is {ends}.")
    else:
        print("Did it pay? No gain over the default was confirmed.")
    print(f"Would more time pay? {outlook.answer}. {outlook.reason}")
