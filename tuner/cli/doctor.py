"""`tuner doctor`: tries each thing that tuning needs, and names the one that fails."""

import importlib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing

from tuner.base import host
from tuner.base.cpus import ARCHITECTURES, Architecture
from tuner.base.errors import InputError, TunerError
from tuner.base.settings import Settings
from tuner.base.target import host_target
from tuner.base.version import VERSION
from tuner.catalogue.workload import operator_task
from tuner.codegen.toolchain import compiler_command
from tuner.driver.client import Client
from tuner.driver.workbench import Workbench
from tuner.measure.device import CandidateError, LocalDevice
from tuner.store.database import Database


def run_doctor(server: str | None) -> None:
    checks: dict[str, Callable[[], str]] = {
        "version": lambda: VERSION,
        "target": lambda: f"{host_target().name}, {host.usable_cores()} usable cores",
        "also runs": _runnable_architectures,
        "compiler": lambda: shlex.join(compiler_command(host_target().arch)),
        "kernel": _check_kernel,
        "cost model": _check_cost_model,
        "database": _check_database,
    }
    if address := server or Settings().server:
        checks["server"] = lambda: _check_server(address)
    _report(checks, keep_going=True)


def report_steps(names: Sequence[str], findings: Iterator[str]) -> None:
    """For checks that each need the one before."""
    _report(dict.fromkeys(names, lambda: next(findings)), keep_going=False)


def sample_kernel(arch: Architecture, threads: int) -> tuple[Workbench, bytes]:
    """Not through `compile`, whose cache would answer for the compiler."""
    task = operator_task({"op": "matmul", "m": 67, "k": 45, "n": 83})
    bench = Workbench(task, arch, threads, frozenset())
    [binary] = bench.build([bench.default_steps])
    if isinstance(binary, CandidateError):
        raise binary
    return bench, binary


def _report(checks: Mapping[str, Callable[[], str]], keep_going: bool) -> None:
    failures = {}
    for name, check in checks.items():
        try:
            print(f"ok      {name}: {check()}", flush=True)
        except TunerError as error:
            failures[name] = error
            print(f"FAILED  {name}: {error}")
            if not keep_going:
                break
    for name, failure in failures.items():
        kind = InputError if isinstance(failure, InputError) else TunerError
        raise kind(f"the first check that failed is {name}: {failure}")


def _runnable_architectures() -> str:
    return ", ".join(f"cpu:{a.name}" for a in ARCHITECTURES.values() if not a.missing_features())


def _check_kernel() -> str:
    bench, binary = sample_kernel(host_target().arch, host.usable_cores())
    with closing(LocalDevice()) as device:
        device.check(bench.problem, [binary], bench.first_run_limit_s)
    return "a matrix product builds with OpenMP, loads and gives right values"


def _check_cost_model() -> str:
    try:
        return f"XGBoost {importlib.import_module('xgboost').__version__}"
    except (ImportError, ValueError) as error:
        raise TunerError(f"XGBoost does not load ({error}); reinstall xgboost-cpu") from None


def _check_database() -> str:
    with closing(Database(Settings())) as db:
        return str(db.name)


def _check_server(address: str) -> str:
    with closing(Client(address)) as client:
        client.jobs(limit=1)
    return "it answers"
