"""`tuner.tune`, and what the command shares with it."""

import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from tuner.base.errors import InputError, TunerError
from tuner.base.fields import validate
from tuner.base.files import PathLike, as_path
from tuner.base.job import Job, JobState
from tuner.base.settings import Settings
from tuner.driver.request import JobRequest, Workload, read_workload
from tuner.store.log import Warn, check_mergeable


def tune(
    workload: Workload,
    *,
    target: str = "cpu",
    trials: int | None = None,
    time_s: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    log: PathLike | None = None,
    server: str | None = None,
) -> Job:
    """Tunes until `trials` or `time_s` is reached (60 s with neither), and returns the job.

    The best schedules are merged into `log`. Raises `TunerError` if the job fails.
    """
    options = {"target": target, "trials": trials, "time_s": time_s, "threads": threads}
    request = validate(JobRequest, {"workload": read_workload(workload), "seed": seed, **options})
    job = run_job(
        request, None if log is None else as_path(log, "log"), server, lambda _: None, warnings.warn
    )
    check_succeeded(job)
    return job


def run_job(
    request: JobRequest,
    log: Path | None,
    server: str | None,
    on_progress: Callable[[Job], None],
    warn: Warn,
    detach: bool = False,
) -> Job:
    server = server or Settings().server
    if detach and not server:
        raise InputError("--detach needs a service to leave the job with; give --server")
    if detach and log:
        raise InputError("--detach cannot write -o; fetch the log later with `tuner jobs log ID`")
    if log:
        check_mergeable(log)
    if not server:
        from tuner.driver.local import tune_locally

        return tune_locally(request, log, on_progress)
    from tuner.driver.client import Client

    with closing(Client(server)) as client:
        job = client.submit(request)
        return job if detach else client.wait(job, log, on_progress, warn)


def check_succeeded(job: Job) -> None:
    if job.state in (JobState.FAILED, JobState.CANCELLED):
        raise TunerError(
            f"job {job.id} failed: {job.error}" if job.error else f"job {job.id} was cancelled"
        )
