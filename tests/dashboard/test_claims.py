"""The job page's gain and roofline."""

import re
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest

from api.dashboard.job_page import _View
from api.dashboard.units import interval
from tests.support.records import MATMUL
from tests.support.stored import add_job, complete_trials
from tuner.frontends.catalogue.workload import operator_task
from tuner.store import jobs, rooflines
from tuner.store.database import Database
from tuner.store.progress import Listing
from tuner.store.tables import RooflineRow
from tuner.system.settings import Settings
from tuner.targets.target import parse_target
from tuner.tuning import roofline
from tuner.tuning.bounds import bound_of
from tuner.tuning.outlook import job_outlook


@pytest.fixture
def db():
    with closing(Database(Settings())) as opened:
        yield opened


def share_shown(db, job):
    return _View(db, job.id, None, Listing.ALL, 1).read()["of_roofline"]


def test_a_roofline_that_was_disturbed_or_has_been_passed_gives_no_share(db):
    job = complete_trials(db, add_job(db, is_local=True), [1])
    at_2_ms, reads = job.tasks[0].flops / 2, {1: 1e12}
    rooflines.offer(db, job.target, job.threads, at_2_ms / 1.11, reads)
    assert share_shown(db, job) is None
    rooflines.offer(db, job.target, job.threads, at_2_ms * 2, reads)
    assert share_shown(db, job) == pytest.approx(0.5)


def test_a_stalled_probe_is_not_believed_and_is_taken_again(db):
    job, rounds = complete_trials(db, add_job(db, is_local=True), [1]), iter([[90.0], [2.0] * 5])
    device = SimpleNamespace(time=lambda _, binaries, *__: [next(rounds)] * len(binaries))
    resources = SimpleNamespace(job=job, building=nullcontext, device=lambda: nullcontext(device))
    roofline.measure_for_job(db, resources)
    assert share_shown(db, job) is None
    for _ in range(2):
        roofline.measure_for_job(db, resources)
    assert rooflines.of_target(db, job.target, job.threads).flops_per_ms == 1e8 * job.threads
    assert share_shown(db, job) > 0


def test_the_roofline_allows_for_winograd_and_for_dot_products():
    peak = RooflineRow(flops_per_ms=1e8, bytes_per_ms=[[1, 1e12]])
    conv = {"op": "conv2d", "n": 1, "c": 64, "h": 28, "w": 28, "k": 64, "kernel": 3}
    dense = {"op": "dense", "m": 64, "k": 64, "n": 64, "dtype": "uint8"}
    for spec, saving in ((conv, 4), (conv | {"stride": 2}, 1), (dense, 4)):
        task = operator_task(spec)
        assert bound_of(peak, parse_target("cpu:x86-64-v3").arch, task).ms == pytest.approx(
            task.flops / 1e8 / saving
        )


def test_an_interval_is_rounded_outwards():
    assert re.findall(r"[\d.]+", interval([1.009, 1.091])) == ["1.00", "1.10"]


def test_more_time_is_not_ruled_out_while_a_large_task_is_unsearched(db):
    job = add_job(db, is_local=True, workload={"a": MATMUL, "b": MATMUL | {"m": 9}})
    job = complete_trials(db, job, [1] + [1.1] * 30)
    assert job_outlook(db, job).answer == "Unlikely"
    jobs.update_task(db, job.tasks[1], default_ms=2)
    assert "50% of the time have not been" in job_outlook(db, jobs.load(db, job.id)).reason
