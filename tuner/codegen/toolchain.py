"""Finds and runs the system's C compiler."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tuner.base import host
from tuner.base.cpus import Architecture
from tuner.base.errors import BuildError, InputError
from tuner.base.gpus import KINDS, Gpu
from tuner.base.target import Arch

CODE_FLAGS = (
    *("-std=gnu11", "-O2", "-fopenmp", "-Wno-psabi"),
    # These change no result but for fusing multiplies with adds; -ffast-math would.
    *("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"),
)
_SHARING_FLAGS = ("-fPIC", "-fvisibility=hidden", "-pipe")
# In sections, so that a module whose weights are packed already loses the code that packs.
_OBJECT_FLAGS = ("-c", "-ffunction-sections")
# OpenMP's idle threads outlive a module, so its library must stay mapped.
_LIBRARY_FLAGS = ("-shared", "-Wl,-z,nodelete,--gc-sections", "-lm")
_TIME_LIMIT_S = 120
MAX_MESSAGE = 2000


def compiler_command(arch: Architecture) -> list[str]:
    if arch.machine == host.machine():
        setting, usual = "CC", ["cc", "gcc", "clang"]
    else:
        setting, usual = f"TUNER_CC_{arch.machine.upper()}", [f"{arch.machine}-linux-gnu-gcc"]
    if not (command := command_in(setting, "the C compiler") or [*filter(shutil.which, usual)][:1]):
        raise InputError(
            f"no C compiler was found; install {' or '.join(usual[-2:])}, or set {setting}"
        )
    return command


def command_in(setting: str, role: str) -> list[str]:
    """Empty if the setting is."""
    try:
        command = shlex.split(os.environ.get(setting, ""))
    except ValueError as error:
        raise InputError(f"{setting} is not a command: {error}") from None
    if command and not shutil.which(command[0]):
        raise InputError(f"{role} {command[0]!r}, named by {setting}, was not found")
    return command


def check_toolchain(arch: Arch) -> None:
    """Raises `InputError`, with what to install, if this machine cannot build for it."""
    if isinstance(arch, Gpu):
        KINDS[arch.kind].dialect().compiler()
    else:
        compiler_command(arch)


def compiler_identity(arch: Architecture) -> str:
    """Changes when the compiler that would be used does."""
    command = compiler_command(arch)
    program = os.stat(shutil.which(command[0]) or command[0])
    return repr(
        [command, program.st_size, program.st_mtime_ns, run_compiler([*command, "--version"])]
    )


def build_object(source: str, arch: Architecture) -> bytes:
    return _build(source, arch, (), "object", _OBJECT_FLAGS)


def build_library(source: str, arch: Architecture, objects: Sequence[bytes] = ()) -> bytes:
    return _build(source, arch, objects, "library", _LIBRARY_FLAGS)


def _build(
    source: str, arch: Architecture, objects: Sequence[bytes], kind: str, flags: Sequence[str]
) -> bytes:
    command = [*compiler_command(arch), *CODE_FLAGS, *_SHARING_FLAGS, *arch.compiler_flags]
    with tempfile.TemporaryDirectory(prefix="tuner-build-") as folder:
        files = {"module.c": source.encode()} | {f"{n}.o": data for n, data in enumerate(objects)}
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        result, paths = Path(folder, kind), (f"{folder}/{name}" for name in files)
        status, output = run_compiler([*command, *paths, "-o", str(result), *flags])
        if status or not result.is_file():
            outcome = f"exited with status {status}" if status else f"wrote no {kind}"
            details = output.replace(f"{folder}/", "").strip()[:MAX_MESSAGE]
            raise BuildError(f"the C compiler, {command[0]}, {outcome}: {details or 'no message'}")
        return result.read_bytes()


def run_compiler(command: list[str]) -> tuple[int, str]:
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise BuildError(f"the compiler, {command[0]}, cannot start: {error}") from None
    with process:
        try:
            output, _ = process.communicate(timeout=_TIME_LIMIT_S)
        except subprocess.TimeoutExpired:
            raise BuildError(f"the compiler took more than {_TIME_LIMIT_S} s") from None
        finally:
            # The driver's own children would carry on if only it were killed.
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output
