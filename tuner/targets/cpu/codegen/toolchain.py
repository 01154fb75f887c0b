"""Finds and runs the system's C compiler."""

import os
import re
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tuner.base.errors import BuildError, InputError
from tuner.codegen.compilers import MAX_MESSAGE, command_in, run_compiler
from tuner.system import host
from tuner.system.scratch import scratch_folder, write_scratch
from tuner.targets.cpu.architectures import Architecture

# Fewer of gcc's passes would save a sixth of its time, but some kernels then run at half the speed.
CODE_FLAGS = (
    *("-std=gnu11", "-O2", "-pthread", "-Wno-psabi"),
    # These change no result but for fusing multiplies with adds; -ffast-math would.
    *("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"),
)
# That pass keeps a sliding window's loads for later steps, in registers that a tile's sums need.
_GCC_FLAGS = ("-fno-predictive-commoning",)
_SHARING_FLAGS = ("-fPIC", "-fvisibility=hidden", "-pipe")
# In sections, so that a module whose weights are packed already loses the code that packs.
_OBJECT_FLAGS = ("-c", "-ffunction-sections")
_LIBRARY_FLAGS = ("-shared", "-pthread", "-Wl,--gc-sections", "-lm")

_STACK_IS_NO_CODE = '.section .note.GNU-stack, "", %progbits'

_OLDEST = {"gcc": 9, "clang": 12}
_FIRST_GCC_WITH_LEVELS = 11
_V2 = ("-march=x86-64", "-mcx16", "-msahf", "-mpopcnt", "-msse4.2")
_V3 = (*_V2, "-mavx2", "-mbmi", "-mbmi2", "-mf16c", "-mfma", "-mlzcnt", "-mmovbe", "-mxsave")
_V4 = (*_V3, *(f"-mavx512{part}" for part in ("f", "bw", "cd", "dq", "vl")))
_SPELLED_OUT = {"-march=x86-64-v2": _V2, "-march=x86-64-v3": _V3, "-march=x86-64-v4": _V4}
# Without one, the intrinsic's portable form is compiled.
_FIRST_GCC_WITH = {"-mavx512bf16": 10, "-mavxvnni": 11}


def compiler_command(arch: Architecture) -> list[str]:
    if arch.machine == host.machine():
        setting, usual = "CC", ["cc", "gcc", "clang"]
    else:
        setting, usual = f"TUNER_CC_{arch.machine.upper()}", [f"{arch.machine}-linux-gnu-gcc"]
    if not (command := command_in(setting, "the C compiler") or [*filter(shutil.which, usual)][:1]):
        raise InputError(
            f"no C compiler was found; install {' or '.join(usual[-2:])}, or set {setting}"
        )
    name, version = _release(command)
    if version and version[0] < _OLDEST[name]:
        raise InputError(
            f"the C compiler, {command[0]}, is {name} {'.'.join(map(str, version))}; install "
            f"gcc {_OLDEST['gcc']} or clang {_OLDEST['clang']} or later, and name it in {setting}"
        )
    return command


def architecture_flags(arch: Architecture) -> list[str]:
    name, version = _release(compiler_command(arch))
    if name == "gcc" and version and version[0] < _FIRST_GCC_WITH_LEVELS:
        known = (flag for flag in arch.compiler_flags if _FIRST_GCC_WITH.get(flag, 0) <= version[0])
        return [part for flag in known for part in _SPELLED_OUT.get(flag, [flag])]
    return list(arch.compiler_flags)


def _release(command: list[str]) -> tuple[str, tuple[int, ...]]:
    """No version if the compiler does not tell it. A build then shows what is wrong."""
    banner = _banner(tuple(command), _stamp(command))
    if found := re.search(r"clang version (\d+(\.\d+)+)", banner):
        return "clang", tuple(map(int, found[1].split(".")))
    found = re.match(r"\S+ \(.*\) (\d+(\.\d+)+).*\nCopyright .* Free Software", banner)
    return "gcc", tuple(map(int, found[1].split("."))) if found else ()


def _stamp(command: list[str]) -> tuple[int, int]:
    program = os.stat(shutil.which(command[0]) or command[0])
    return program.st_size, program.st_mtime_ns


@cache
def _banner(command: tuple[str, ...], stamp: tuple[int, int]) -> str:
    return run_compiler([*command, "--version"])[1]


def compiler_identity(arch: Architecture) -> str:
    """Changes when the compiler that would be used does."""
    command = compiler_command(arch)
    return repr([command, _stamp(command), run_compiler([*command, "--version"])])


class Assembly(str):
    """A source that is not C."""

    __slots__ = ()


def build_object(source: str, arch: Architecture) -> bytes:
    return _build(source, arch, (), "object", _OBJECT_FLAGS)


def build_library(source: str, arch: Architecture, objects: Sequence[bytes] = ()) -> bytes:
    return _build(source, arch, objects, "library", _LIBRARY_FLAGS)


def _build(
    source: str, arch: Architecture, objects: Sequence[bytes], kind: str, flags: Sequence[str]
) -> bytes:
    name, version = _release(compiler := compiler_command(arch))
    command = list(compiler)
    if not isinstance(source, Assembly):
        command += [*CODE_FLAGS, *_SHARING_FLAGS, *architecture_flags(arch)]
        command += _GCC_FLAGS if name == "gcc" and version else ()
    with scratch_folder("build") as folder:
        if isinstance(source, Assembly):
            files = {"module.s": f"{source}\n{_STACK_IS_NO_CODE}\n".encode()}
        else:
            files = {"module.c": source.encode()}
        files |= {f"{n}.o": data for n, data in enumerate(objects)}
        for name, data in files.items():
            write_scratch(folder / name, data)
        result, paths = Path(folder, kind), (f"{folder}/{name}" for name in files)
        status, output = run_compiler([*command, *paths, "-o", str(result), *flags], result)
        if status or not result.is_file():
            outcome = f"exited with status {status}" if status else f"wrote no {kind}"
            details = output.replace(f"{folder}/", "").strip()[:MAX_MESSAGE]
            raise BuildError(f"the C compiler, {command[0]}, {outcome}: {details or 'no message'}")
        return result.read_bytes()
