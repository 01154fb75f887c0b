"""`tuner.tune`, and what the command shares with it."""

import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.base.errors import InputError, TunerError
from tuner.compiling.given import Carry, Constants, Given, GivenSamples, InputShapes, Workload
from tuner.compiling.workloads import Operators, read_tunable
from tuner.schema.fields import validate
from tuner.schema.job import Job, JobState
from tuner.schema.request import JobRequest, ModelWorkload
from tuner.schema.words import SIZE_NAME
from tuner.store.log import Warn, check_mergeable, merge_into_log
from tuner.system.files import PathLike, as_path
from tuner.system.settings import Settings
from tuner.targets.registry import DEFAULT_KIND
from tuner.targets.target import spelled_out
from tuner.tasks.task_graph import TaskGraph

if TYPE_CHECKING:
    from tuner.frontends.onnx.model import Model


def tune(
    workload: Workload,
    *,
    target: str = DEFAULT_KIND,
    trials: int | None = None,
    time_s: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    log: PathLike | None = None,
    server: str | None = None,
    device: str | None = None,
    priority: int = 0,
    input_shapes: InputShapes | None = None,
    samples: GivenSamples | None = None,
    constants: Constants | None = None,
    carry: Carry | None = None,
    tolerance: float | None = None,
    winograd: bool = True,
) -> Job:
    """Tunes until `trials` or `time_s` is reached (60 s with neither), and returns the job.

    The best schedules are merged into `log`. `input_shapes`, `carry`, `winograd` and a model's
    `constants` should be what `compile` will get. Free sizes are timed at those of `samples`,
    which are real inputs. With `tolerance`, it first chooses each layer's precision, and `log`
    gets that choice too. Raises `TunerError` if the job fails.
    """
    options = {"target": target, "trials": trials, "time_s": time_s, "threads": threads}
    job = run_job(
        Given(workload, input_shapes, constants, winograd, samples, carry, tolerance),
        {"seed": seed, "device": device, "priority": priority, **options},
        None if log is None else as_path(log, "log"),
        server,
        lambda _: None,
        warnings.warn,
    )
    check_succeeded(job)
    return job


def run_job(
    given: Given,
    options: Mapping[str, object],
    log: Path | None,
    server: str | None,
    on_progress: Callable[[Job], None],
    warn: Warn,
    detach: bool = False,
) -> Job:
    """The workload is read last, since a model takes a while, and its weights are not kept."""
    request = validate(JobRequest, {"workload": {}, **options})
    if request.target:
        request = request.model_copy(update={"target": spelled_out(request.target)})
    server = server or Settings().server
    if detach and not server:
        raise InputError("--detach needs a service to leave the job with; give --server")
    if detach and log:
        raise InputError("--detach cannot write -o; fetch the log later with `tuner jobs log ID`")
    if log:
        check_mergeable(log)
    run = partial(_run, server=server, warn=warn)
    if given.tolerance is None:
        return run(partial(read_tunable, given), request, log, on_progress, detach)
    from tuner.tuning.precisions import choose_precisions

    def on_service(model: "Model", survey: JobRequest) -> Job:
        check_succeeded(job := run(lambda: model, survey, None, on_progress, False))
        return job

    model, plan, request = choose_precisions(given, request, log, on_service if server else None)
    if log:
        merge_into_log(log, [], plan)
    request = request.model_copy(update={"workload": {"precision": plan.model_dump(mode="json")}})
    return run(lambda: model, request, log, on_progress, detach)


def _run(
    read: Callable[[], "Operators | Model"],
    request: JobRequest,
    log: Path | None,
    on_progress: Callable[[Job], None],
    detach: bool,
    server: str | None,
    warn: Warn,
) -> Job:
    if not server:
        from tuner.tuning.local import tune_locally

        return tune_locally(*_for_this_machine(read(), request, warn), log, on_progress)
    from tuner.client.rest import Client

    with closing(Client(server)) as client:

        def upload(model: "Model") -> str:
            return client.upload(model.as_timed(request.target))

        job = client.submit(_completed(request, read(), upload, warn))
        return job if detach else client.wait(job, log, on_progress, warn)


def _for_this_machine(
    source: "Operators | Model", request: JobRequest, warn: Warn
) -> tuple[JobRequest, TaskGraph | None]:
    graph = None if isinstance(source, Operators) else source.as_timed(request.target)
    return _completed(request, source, lambda model: model.name, warn), graph


def _completed(
    request: JobRequest, source: "Operators | Model", identify: Callable[["Model"], str], warn: Warn
) -> JobRequest:
    if isinstance(source, Operators):
        if source.skipped:
            warn(source.skipped)
        return request.model_copy(update={"workload": source.spec})
    # A model's own names for its sizes may be any text, which a request cannot hold.
    shapes = {
        name: shape
        for name, shape in source.input_shapes.items()
        if all(isinstance(size, int) or re.fullmatch(SIZE_NAME, size) for size in shape)
    }
    workload = ModelWorkload(model=identify(source), input_shapes=shapes, winograd=source.winograd)
    # The tasks have the samples' sizes already.
    fields = (
        workload.model_dump(exclude={"sample_shapes", "carry", "precision", "file"})
        | request.workload
    )
    if source.carry:
        fields["carry"] = dict(source.carry)
    return request.model_copy(update={"workload": fields, "name": source.name})


def check_succeeded(job: Job) -> None:
    if job.state in (JobState.FAILED, JobState.CANCELLED):
        raise TunerError(
            f"job {job.id} failed: {job.error}" if job.error else f"job {job.id} was cancelled"
        )
