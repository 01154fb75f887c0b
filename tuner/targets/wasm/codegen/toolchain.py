"""Runs the Clang, the linker and the C library that the `ziglang` package brings."""

from collections.abc import Mapping, Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tuner.base.errors import BuildError, InputError
from tuner.codegen.compilers import MAX_MESSAGE, run_compiler
from tuner.system.scratch import scratch_folder, write_scratch
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.wasm.description import FIRST_PAGES, MOST_PAGES, PAGE_BYTES

_STACK_BYTES = 1 << 20
_FLAGS = ("-target", "wasm32-wasi", "-O2", "-g0")
_OBJECT_FLAGS = (
    *("-c", "-std=gnu11", "-fvisibility=hidden", "-fomit-frame-pointer"),
    *("-fno-math-errno", "-fno-trapping-math"),
    # Schedules say what to unroll. More only adds to the download, and to the engines' spills.
    "-fno-unroll-loops",
)
_LINKER_FLAGS = (
    *("--import-memory", "--shared-memory", "--export-dynamic", "--export=__stack_pointer"),
    f"--initial-memory={FIRST_PAGES * PAGE_BYTES}",
    f"--max-memory={MOST_PAGES * PAGE_BYTES}",
    *("-z", f"stack-size={_STACK_BYTES}"),
)


def _zig() -> Path:
    if not ((package := find_spec("ziglang")) and package.origin):
        raise InputError(
            "building for wasm needs the `wasm` extra: in Tensor Tuner's folder, "
            'pip install ".[wasm]"'
        )
    return Path(package.origin).with_name("zig")


def compiler_name() -> str:
    return f"{_zig()} {metadata.version('ziglang')}"


def build_object(source: str, arch: Architecture) -> bytes:
    return _build({"module.c": source.encode()}, arch, _OBJECT_FLAGS)


def link(objects: Sequence[bytes], arch: Architecture) -> bytes:
    flags = "-s", "-mexec-model=reactor", ",".join(("-Wl", *_LINKER_FLAGS))
    return _build({f"{n}.o": data for n, data in enumerate(objects)}, arch, flags)


def build_c_library(arch: Architecture) -> None:
    """Zig does that at its first link on a machine, and keeps it in its own cache."""
    link([build_object("", arch)], arch)


def _build(files: Mapping[str, bytes], arch: Architecture, flags: Sequence[str]) -> bytes:
    command = [str(_zig()), "cc", *_FLAGS, *arch.compiler_flags, *flags]
    with scratch_folder("build") as folder:
        for name, data in files.items():
            write_scratch(folder / name, data)
        result = folder / ("result.o" if "-c" in flags else "result.wasm")
        command += [*(str(folder / name) for name in files), "-o", str(result)]
        # Or Zig would keep a copy of every candidate.
        status, output = run_compiler(command, result, ZIG_LOCAL_CACHE_DIR=str(folder / "cache"))
        if status or not result.is_file():
            details = output.replace(f"{folder}/", "").strip()[:MAX_MESSAGE] or "no message"
            raise BuildError(f"the C compiler, zig cc, exited with status {status}: {details}")
        return result.read_bytes()
