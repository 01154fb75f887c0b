"""Runs a schedule's kernel: as a library, or as a program with every buffer on its own."""

import ctypes
import io
import mmap
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from tuner.base.addresses import address_of, aligned_bytes, pointer_array
from tuner.codegen.c_printer import symbol_name
from tuner.codegen.kernel_source import join_kernels, stage_name
from tuner.codegen.module_plan import ModulePlan
from tuner.ir.loops import Scope
from tuner.ir.sizes import value_of
from tuner.runtime.weights import write_weights
from tuner.targets.backend import backend_for
from tuner.targets.cpu.codegen.kernel import print_kernel
from tuner.targets.cpu.codegen.kernel_memory import stage_parameters
from tuner.targets.cpu.codegen.printer import CpuPrinter
from tuner.targets.cpu.codegen.stage_cost import parallel_loops
from tuner.targets.cpu.codegen.toolchain import CODE_FLAGS, compiler_command
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.bundle import write_bundle
from tuner.targets.gpu.codegen.cuda import CUDA
from tuner.targets.gpu.codegen.launch_plan import launch_plan
from tuner.targets.gpu.codegen.opencl import OPENCL
from tuner.targets.registry import kind_of
from tuner.tasks.task_graph import tensor_infos

DIALECTS = {"cuda": CUDA, "opencl": OPENCL}
SANITIZERS = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def input_infos(task):
    return tensor_infos(task.program.inputs)


def _output_infos(task):
    return tensor_infos(map(task.program.statement, task.program.outputs))


def load_plan(plan: ModulePlan, arch, constants, threads=2):
    """As one translation unit, which is quickest."""
    backend = backend_for(arch)
    with tempfile.NamedTemporaryFile() as weights:
        write_weights(weights, plan.fingerprint, constants)
        weights.flush()
        distinct = list({kernel.built_text: kernel for kernel in plan.kernels}.values())
        if not isinstance(arch, Gpu):
            binary = backend.link(plan, [backend.build_together(distinct)], "k")
            return kind_of(arch.kind).load(binary, "k", Path(weights.name), threads)
        code = DIALECTS[arch.kind].build(join_kernels(distinct), arch)
        launches = launch_plan(plan, arch)
        parts = ("preparing", "running")
        shared = {n: [own._replace(code=0) for own in getattr(launches, n)] for n in parts}
        binary = write_bundle(replace(launches, **shared), [code])
        return kind_of(arch.kind).load(binary, "k", Path(weights.name), 1)


def run_library(task, tree, arch, inputs, threads=2, fixed=frozenset()):
    constants = [inputs[t.label] for t in task.program.inputs if t.name in fixed]
    library = load_plan(backend_for(arch).plan_alone(task, tree, fixed), arch, constants, threads)
    passed = [inputs[t.label] for t in task.program.inputs if t.name not in fixed]
    if arch.kind != "cpu":
        return run_loaded(task, library, passed)
    run_loaded(task, library, [fenced(array, at_end=False) for array in passed])
    return run_loaded(task, library, [fenced(array, at_end=True) for array in passed])


def fenced(array, at_end):
    """A copy beside a page that faults. No sanitizer sees what assembly reads."""
    page = mmap.PAGESIZE
    inside = array.nbytes + -array.nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for fence in (0, page + inside):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(address_of(memory) + fence), page, 0)
    copy = np.ndarray(array.shape, array.dtype, memory, page + (inside - array.nbytes) * at_end)
    copy[...] = array
    return copy


def run_loaded(task, library, inputs):
    outputs = {t.name: np.full(t.shape, np.nan, t.dtype) for t in _output_infos(task)}
    workspace, address = aligned_bytes(library.workspace_bytes)
    workspace.fill(0xFF)
    sources = list(map(address_of, inputs))
    library.run(
        pointer_array(sources), pointer_array([*map(address_of, outputs.values())]), address
    )
    return outputs


def run_program(task, tree, arch, inputs, flags=SANITIZERS, emulator=()):
    given = [inputs[tensor.label] for tensor in task.program.inputs]
    [outputs] = run_sized_program(tree, arch, [({}, given)], flags, emulator)
    return {
        t.name: own.reshape(t.shape) for t, own in zip(_output_infos(task), outputs, strict=True)
    }


def run_sized_program(tree, arch, cases, flags=SANITIZERS, emulator=()):
    """Gives flat outputs for each case, which is the free sizes' values and the inputs.

    A sanitizer sees an overrun only between allocations, so the workspace is not used.
    """
    kernel = backend_for(arch).lower(tree, frozenset())
    used = (buffer for stage in kernel.stages for buffer in stage_parameters(stage))
    buffers = {b: f"b{n}" for n, b in enumerate(dict.fromkeys((*kernel.inputs, *used)))}
    lines = []
    for sizes, _ in cases:
        size = {buffer: value_of(buffer.bytes, sizes) for buffer in buffers}
        lines += [
            "{",
            *(
                f"void *{n} = memset(malloc({size[b]}), 255, {size[b]});"
                for b, n in buffers.items()
            ),
        ]
        lines += [
            f"if (fread({buffers[b]}, 1, {size[b]}, stdin) < {size[b]}) return 9;"
            for b in kernel.inputs
        ]
        for stage in kernel.stages:
            arguments = [
                *map(buffers.get, stage_parameters(stage)),
                *(sizes[n] for n in kernel.symbols if stage.writes.scope != Scope.PREPARED),
            ]
            named = "".join(f"int64_t {symbol_name(name)} = {n};" for name, n in sizes.items())
            piece = f"0, {CpuPrinter(arch).items(parallel_loops(stage.body))}, calloc(1, 4)"
            call = f"{stage_name('tt_k', stage)}({piece}, {', '.join(map(str, arguments))});"
            lines.append(f"{{ {named} {call} }}")
        lines += [*(f"fwrite({buffers[b]}, 1, {size[b]}, stdout);" for b in kernel.outputs), "}"]
    headers = [f"#include <{name}.h>" for name in ("stdio", "stdlib", "string")]
    source = join_kernels([print_kernel(kernel, arch, "tt_k")])
    Path("main.c").write_text("\n".join([source, *headers, "int main(void) {", *lines, "}"]))
    build = [*compiler_command(arch), *CODE_FLAGS, *arch.compiler_flags, *flags]
    subprocess.run([*build, "main.c", "-o", "main", "-lm"], check=True)
    data = b"".join(array.tobytes() for _, inputs in cases for array in inputs)
    environment = {"ASAN_OPTIONS": "detect_leaks=0", "PATH": "/usr/bin:/bin"}
    done = subprocess.run([*emulator, "./main"], input=data, capture_output=True, env=environment)
    assert done.returncode == 0, done.stderr.decode()
    read = io.BytesIO(done.stdout).read
    return [
        [np.frombuffer(read(value_of(b.bytes, sizes)), b.dtype.value) for b in kernel.outputs]
        for sizes, _ in cases
    ]
