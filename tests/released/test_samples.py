"""What earlier releases stored still opens. A failure here needs a migration, not a new sample."""

import json
import platform
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

import tuner
from tests.released.write import (
    DENSE,
    SAMPLES,
    TARGET,
    WEIGHT,
    records_with_every_step,
    small_model,
    small_samples,
    task_keys,
)
from tests.support.stored import add_job, copy_rows
from tuner.compiling.workbench import Workbench
from tuner.runtime.module import manifest_of
from tuner.schedule.trace import FORMER_STEPS, STEPS
from tuner.store import jobs, records, removal, trials
from tuner.store.database import Database
from tuner.store.log import read_log
from tuner.system.files import checksum
from tuner.system.settings import Settings
from tuner.targets.target import parse_target
from tuner.tuning.deleting import delete_job

CORRECTED = {"0.1.0": ("grid_sample", "roi_align")}
"""Their expressions gave wrong results then. The changelog says to tune them again."""
RECUT = {"0.1.0": ("encoder_layer",)}
"""Some of their tasks have since been joined into one. The changelog says the same."""
UNRELEASED_STEPS = set()
"""A new step stays here until the next release's sample holds it."""
X = np.arange(24, dtype=np.float32).reshape(3, 8)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the samples are for x86-64")


@pytest.fixture(params=sorted(SAMPLES.iterdir()), ids=lambda folder: folder.name)
def sample(request):
    return request.param


def stored_records(log):
    return [entry.record for entry in read_log(log, pytest.fail)]


def test_each_operator_keeps_the_key_that_its_records_are_found_by(sample):
    for line in (sample / "keys.jsonl").read_text().splitlines():
        spec, keys = json.loads(line)
        now = task_keys(spec)
        if spec["op"] in RECUT.get(sample.name, ()):
            assert len(set(now) - set(keys)) <= 1, spec
        else:
            assert (now == keys) != (spec["op"] in CORRECTED.get(sample.name, ())), spec


def test_every_step_has_a_sample():
    stored = (r for log in SAMPLES.glob("*/steps.jsonl") for r in stored_records(log))
    used = {step[0] for record in stored for step in record.steps}
    assert used == {*STEPS, *FORMER_STEPS} - UNRELEASED_STEPS


def test_the_next_sample_will_have_every_step():
    used = {step[0] for record in records_with_every_step() for step in record.steps}
    assert used == set(STEPS)


@on_x86
def test_stored_steps_still_build(sample):
    for record in stored_records(sample / "steps.jsonl"):
        task, arch = record.decoded_task, parse_target(record.target).arch
        bench = Workbench(task, arch, record.threads, task.program.constant_inputs)
        [binary] = bench.build([record.steps])
        assert isinstance(binary, bytes), (record.label, binary)


@on_x86
@pytest.mark.parametrize("workload", [DENSE, small_model()], ids=["operator", "model"])
def test_a_log_still_tunes_every_kernel(sample, workload):
    log = sample / "tuned.jsonl"
    target = stored_records(log)[0].target
    module = tuner.compile(workload, log=log, target=target, threads=2, strict=True)
    assert {kernel.status for kernel in module.kernels} == {"tuned"}


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_database_opens_whole(sample, kind, request):
    with closing(sqlite3.connect("old.db")) as old:
        old.executescript((sample / "database.sql").read_text())
        ids = [job_id for [job_id] in old.execute("select id from jobs order by number")]
        [[revision]] = old.execute("select version_num from alembic_version")
    url = f"sqlite:///{Path('old.db').absolute()}"
    if kind == "postgresql":
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as source:
            copy_rows(source, url := request.getfixturevalue("postgres").new_database(), revision)
    with closing(Database(Settings(database_url=url))) as db:
        for job in (jobs.load(db, job_id) for job_id in ids):
            assert jobs.describe(job).state == "done"
            assert job.target.startswith(TARGET)
            assert len(trials.page(db, job, 9, 0)) == jobs.describe(job).trials_done == 4
        logged = stored_records(sample / "tuned.jsonl")
        assert [records.best(db, *record.key) for record in logged] == logged
        assert set(jobs.graph(db, ids[1]).distinct) == {record.task_key for record in logged[1:]}
        [dense, layer] = records.page(db, records.Search("dense", text="k=8 n=5"), 9, 0)[0]
        assert (dense, layer.job_id) == ((logged[0], ids[0]), ids[1])
        assert (removal.prune_beyond(db, 0) == 0) or revision >= "0005"
        delete_job(db, ids[1])
        assert add_job(db).number == len(ids) + 1


def rebuilt(stored):
    folder = Path(shutil.copytree(stored, "module"))
    library, manifest = folder / "libdense.so", folder / "manifest.json"
    flags = "-shared", "-fPIC", "-fopenmp", "-w", "-Wl,-z,nodelete", "-lm"
    subprocess.run(["cc", folder / "dense.c", "-o", library, *flags], check=True)
    fields = json.loads(manifest.read_text()) | {"library_sha256": checksum(library)}
    manifest.write_text(json.dumps(fields))
    return folder


@on_x86
def test_a_compiled_folder_runs(sample):
    module = tuner.load(rebuilt(sample / "cpu"))
    np.testing.assert_array_equal(module.run({"x": X})["out"], X @ WEIGHT.T)


@on_x86
def test_a_compiled_folder_runs_in_a_forked_child(sample):
    test_a_compiled_folder_runs(sample)
    code = """
import os, numpy as np, tuner
def total(module):
    return module.run({"x": np.ones((3, 8), "f4")})["out"].sum()
module = tuner.load("module", threads=2)
expected = total(module)
if not os.fork():
    os._exit(int(not total(module) == total(tuner.load("module", threads=2)) == expected))
assert os.wait()[1] == 0
del module
assert "tuner-load" not in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_an_opencl_folder_runs(sample, opencl):
    if opencl.arch.name != "cpu":
        pytest.skip("the sample is for OpenCL on a processor")
    np.testing.assert_array_equal(tuner.load(sample / "opencl").run({"x": X})["out"], X @ WEIGHT.T)


@on_x86
@pytest.mark.parametrize(
    "log", sorted(SAMPLES.glob("*/precision.jsonl")), ids=lambda log: log.parent.name
)
def test_a_mix_of_precisions_still_applies(log):
    read_log(log, pytest.fail, plans := [])
    [plan] = plans
    options = {"log": log, "target": plan.target, "threads": 2, "samples": small_samples()}
    module = tuner.compile(small_model(), tolerance=plan.tolerance, strict=True, **options)
    assert [own for _, own in manifest_of(module).precision.layers] == list(plan.precisions)


@on_x86
@pytest.mark.parametrize(
    "stored", sorted(SAMPLES.glob("*/cpu-free")), ids=lambda own: own.parent.name
)
def test_a_folder_with_free_sizes_runs(stored):
    module = tuner.load(rebuilt(stored))
    for rows in (0, 2, 3):
        np.testing.assert_array_equal(module.run({"x": X[:rows]})["out"], X[:rows] @ WEIGHT.T)
