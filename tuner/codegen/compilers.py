"""Runs any target's compiler, so that it ends with us and leaves no files."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from tuner.base.errors import BuildError, InputError
from tuner.system.interruption import supervised
from tuner.system.scratch import NO_ROOM, ScratchError

_TIME_LIMIT_S = 120
MAX_MESSAGE = 2000


def command_in(setting: str, role: str) -> list[str]:
    """Empty if the setting is."""
    try:
        command = shlex.split(os.environ.get(setting, ""))
    except ValueError as error:
        raise InputError(f"{setting} is not a command: {error}") from None
    if command and not shutil.which(command[0]):
        raise InputError(f"{role} {command[0]!r}, named by {setting}, was not found")
    return command


def run_compiler(
    command: list[str], result: Path | None = None, **settings: str
) -> tuple[int, str]:
    """Its own temporary files go beside its `result`, and so are removed even if it is killed."""
    settings |= {"LC_ALL": "C"} | ({"TMPDIR": str(result.parent)} if result else {})
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=os.environ | settings,
            start_new_session=True,
        )
    except OSError as error:
        raise BuildError(f"the compiler, {command[0]}, cannot start: {error}") from None
    with supervised(process):
        try:
            output, _ = process.communicate(timeout=_TIME_LIMIT_S)
        except subprocess.TimeoutExpired:
            raise BuildError(f"the compiler took more than {_TIME_LIMIT_S} s") from None
    if result and process.returncode:
        _check_room(result, process.returncode, output)
    return process.returncode, output


def _check_room(result: Path, status: int, output: str) -> None:
    """A full disk is no fault of the code, so it must not count as a failed trial."""
    if status == -signal.SIGXFSZ or "File size limit exceeded" in output:
        raise ScratchError(result, os.strerror(errno.EFBIG))
    for why in map(os.strerror, NO_ROOM):
        if why in output:
            raise ScratchError(result, why)
