"""Turns a request into a queued job."""

from fastapi.concurrency import run_in_threadpool

from api import importing
from api.inputs import Service
from api.placement import place_new_job
from api.tracker import Hello
from tuner.compiling.workloads import from_autotvm
from tuner.frontends.catalogue.workload import check_targets
from tuner.schema.fields import validate
from tuner.schema.job import Job
from tuner.schema.request import JobRequest, ModelWorkload, is_model
from tuner.store import jobs
from tuner.store.repeats import graph_of_first_request
from tuner.store.tables import JobRow
from tuner.tasks.task_graph import TaskGraph
from tuner.tuning.submission import new_job


async def submit(
    service: Service, request: JobRequest, devices: list[Hello], key: str | None
) -> Job:
    """A request that waits for an import holds no thread, which other routes would then lack."""

    def queue(graph: TaskGraph | None) -> Job:
        fresh = _job_for(request, key, graph)
        place_new_job(fresh, devices, service.has_own_runner, service.is_fleet_closed)
        check_targets(fresh.workload, fresh.target)  # Its device may have decided the target.
        job = jobs.create(service.db, fresh)
        service.wake()
        return jobs.describe(job)

    if not is_model(request.workload):
        return await run_in_threadpool(queue, None)
    given = validate(ModelWorkload, request.workload)
    # The upload may be gone by the time that a request is repeated.
    if known := await run_in_threadpool(graph_of_first_request, service.db, key, request.workload):
        return await run_in_threadpool(queue, known)
    with service.uploads.making_job(given.model) as path:
        graph = await importing.read_graph(path, given, request.target)
        return await run_in_threadpool(queue, graph)


def _job_for(request: JobRequest, key: str | None, graph: TaskGraph | None) -> JobRow:
    workload = request.workload
    if workload.keys() == {"autotvm"} and isinstance(workload["autotvm"], str):
        operators = from_autotvm(workload["autotvm"])
        job = new_job(request.model_copy(update={"workload": operators.spec}), False, key)
        job.note = operators.skipped
        return job
    return new_job(request, False, key, graph)
