"""`tuner.compile`: applies records to a workload, checks the kernel and writes its folder."""

import hashlib
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tuner.base.errors import InputError, TunerError
from tuner.base.files import PathLike, as_path, checksum
from tuner.base.target import Target
from tuner.base.trial import TrialStatus
from tuner.base.version import VERSION
from tuner.codegen.c_module import check_prefix, print_header
from tuner.codegen.generate import fingerprint, tensor_infos
from tuner.codegen.toolchain import compiler_command
from tuner.driver import lookup
from tuner.driver.lookup import Choice
from tuner.driver.request import Workload, read_workload
from tuner.driver.workbench import Workbench
from tuner.measure.device import CandidateError, LocalDevice
from tuner.measure.host_lock import HostLock
from tuner.ops.task import Task
from tuner.ops.workload import operator_task
from tuner.runtime import arrays
from tuner.runtime.library import write_weights
from tuner.runtime.manifest import MANIFEST_FILE, RECORDS_FILE, WEIGHTS_FILE, KernelInfo, Manifest
from tuner.runtime.module import Module, thread_count
from tuner.runtime.npz import read_npz
from tuner.store.log import Entry, Warn, format_log, read_log

Constants = Mapping[str, Any] | PathLike


@dataclass(frozen=True)
class Build:
    """A task, with all that decides which schedule it gets."""

    bench: Workbench
    target: Target
    threads: int
    prefix: str
    choices: Iterator[Choice]


def compile(
    workload: Workload,
    *,
    log: PathLike | Iterable[PathLike] | None = None,
    server: str | None = None,
    target: str | None = None,
    threads: int | None = None,
    strict: bool = False,
    constants: Constants | None = None,
    name: str | None = None,
) -> Module:
    """Compiles a workload with the records in `log` and on `server`, and no others.

    `constants` fixes inputs now, so that they are packed once. With `strict`, a kernel that has
    no record of its own is an error.
    """
    task = operator_task(read_workload(workload))
    values = _constant_values(task, {} if constants is None else constants)
    entries = gather_entries(log, server, warnings.warn)
    build = plan_build(task, entries, frozenset(values), target, threads, name, warnings.warn)
    compiler_command(build.target.arch)
    choice, binary = _first_that_works(build, strict)
    folder = Path(tempfile.mkdtemp(prefix="tuner-module-"))
    try:
        _write_folder(folder, build, choice, binary, values)
        module = Module(folder, threads)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(module, _remove_if_creator, folder, os.getpid())
    return module


def gather_entries(
    log: PathLike | Iterable[PathLike] | None, server: str | None, warn: Warn
) -> list[Entry]:
    paths = log if isinstance(log, Iterable) and not isinstance(log, str) else [log] if log else []
    entries = [entry for path in paths for entry in read_log(as_path(path, "log"), warn)]
    if server:
        from tuner.driver.client import Client

        with closing(Client(server)) as client:
            entries += client.entries()
    return entries


def plan_build(
    task: Task,
    entries: Sequence[Entry],
    fixed: frozenset[str],
    target_name: str | None,
    threads: int | None,
    name: str | None,
    warn: Warn,
) -> Build:
    prefix = task.op if name is None else name
    check_prefix(prefix)
    target = lookup.resolve_target(target_name, entries, warn)
    with_fixed = task.with_constants(fixed)
    keys = list(dict.fromkeys([with_fixed.key, task.key]))
    if threads is None:
        threads = lookup.resolve_threads(keys, target, entries)
    threads = thread_count(threads)
    bench = Workbench(with_fixed, target.arch, threads, fixed, prefix)
    return Build(
        bench, target, threads, prefix, lookup.choices(bench, keys, target, threads, entries, warn)
    )


def _constant_values(task: Task, constants: Constants) -> dict[str, NDArray[Any]]:
    """By canonical name, in the order of the inputs."""
    infos = {info.name: info for info in tensor_infos(task.program.inputs)}
    if isinstance(constants, str | os.PathLike):
        constants = read_npz(Path(constants), infos, "constant")
    arrays.check_names("constant", constants, infos, required=False)
    given = (tensor for tensor in task.program.inputs if tensor.label in constants)
    return {t.name: arrays.readable(constants[t.label], infos[t.label]) for t in given}


def _first_that_works(build: Build, strict: bool) -> tuple[Choice, bytes]:
    """Where this machine can run a kernel, it is used only after its results are checked."""
    bench = build.bench
    with closing(LocalDevice()) as device, HostLock().working():
        for choice in build.choices:
            if strict and choice.status != "tuned":
                raise InputError(
                    f"strict: {bench.task.label} is not tuned ({choice.status}: {choice.reason})"
                )
            try:
                [binary] = bench.build([choice.steps])
                if isinstance(binary, CandidateError):
                    raise binary
                if not bench.arch.missing_features():
                    device.check(bench.problem, [binary], bench.first_run_limit_s)
                return choice, binary
            except CandidateError as error:
                if choice.entry is None or error.status == TrialStatus.COMPILE_ERROR:
                    raise TunerError(f"{bench.task.label}: {error}") from None
                warnings.warn(f"{choice.entry.origin} is skipped: {error}", stacklevel=3)
    raise AssertionError("the default is always the last choice")


def _write_folder(
    folder: Path, build: Build, choice: Choice, binary: bytes, values: Mapping[str, NDArray[Any]]
) -> None:
    bench, arch, program = build.bench, build.target.arch, build.bench.task.program
    with (folder / WEIGHTS_FILE).open("wb") as file:
        write_weights(file, fingerprint(bench.task, bench.fixed), values.values())
    manifest = Manifest(
        version=VERSION,
        name=build.prefix,
        target=build.target.name,
        threads=build.threads,
        machine=arch.machine,
        cpu_features=tuple(sorted(arch.features)),
        inputs=tensor_infos(t for t in program.inputs if t.name not in values),
        outputs=tensor_infos(map(program.statement, program.outputs)),
        constants=tensor_infos(t for t in program.inputs if t.name in values),
        kernels=(KernelInfo(bench.task.label, choice.status, choice.reason),),
        library_sha256=hashlib.sha256(binary).hexdigest(),
        weights_sha256=checksum(folder / WEIGHTS_FILE),
    )
    header = print_header(build.prefix, manifest.inputs, manifest.outputs, build.threads)
    (folder / manifest.library_file).write_bytes(binary)
    (folder / f"{build.prefix}.h").write_text(header)
    (folder / f"{build.prefix}.c").write_text(bench.source(choice.steps))
    (folder / RECORDS_FILE).write_text(format_log([choice.entry.record] if choice.entry else []))
    (folder / MANIFEST_FILE).write_text(manifest.to_json() + "\n")


def _remove_if_creator(folder: Path, creator: int) -> None:
    """A forked child that exits must leave the folder to its parent."""
    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)
