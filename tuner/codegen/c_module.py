"""Wraps a kernel in a module's four C functions, and writes the header that declares them."""

import json
import re
from collections.abc import Sequence
from importlib import resources
from string import Template

from tuner.base.abi import ABI_VERSION, ALIGNMENT, MAX_THREADS, Status, TensorInfo, weights_header
from tuner.base.errors import InputError
from tuner.base.target import Architecture
from tuner.codegen.c_kernel import KernelSource, lay_out
from tuner.ir.loops import Buffer, Scope

_COMPILER_FEATURE_NAMES = {
    **{"ssse3": "ssse3", "sse4_1": "sse4.1", "sse4_2": "sse4.2", "popcnt": "popcnt"},
    **{"avx": "avx", "avx2": "avx2", "fma": "fma", "bmi1": "bmi", "bmi2": "bmi2"},
    **{f"avx512{part}": f"avx512{part}" for part in ("f", "bw", "cd", "dq", "vl")},
}


def check_prefix(prefix: str) -> None:
    if not isinstance(prefix, str) or not re.fullmatch(
        r"(?!(?i:tt)(_|$))[A-Za-z]\w{0,63}", prefix, re.ASCII
    ):
        raise InputError(
            f"name: {prefix!r:.80} cannot start C names; use up to 64 letters, digits and "
            "underscores, beginning with a letter and not with tt_"
        )


def print_module(
    kernel: KernelSource, arch: Architecture, prefix: str, fixed: Sequence[Buffer], fingerprint: str
) -> str:
    """`fixed` are the inputs that the weights file holds, in its order."""
    held = [*fixed, *(buffer for buffer in kernel.tensors if buffer.scope == Scope.PREPARED)]
    kept, kept_bytes = lay_out(b for b in held if b in kernel.read_when_running)
    dropped, dropped_bytes = lay_out(b for b in held if b not in kept)
    addresses = {buffer: f"module->kept + {offset}" for buffer, offset in kept.items()}
    addresses |= {buffer: f"dropped + {offset}" for buffer, offset in dropped.items()}
    passed: dict[Buffer, str] = {}
    for array, scope in (("inputs", Scope.INPUT), ("outputs", Scope.OUTPUT)):
        buffers = (b for b in kernel.tensors if b.scope == scope and b not in fixed)
        passed |= {buffer: f"{array}[{position}]" for position, buffer in enumerate(buffers)}
    running = {buffer: f"(void *){item}" for buffer, item in passed.items()}
    running |= {buffer: addresses[buffer] for buffer in kept}
    features = (name for key, name in _COMPILER_FEATURE_NAMES.items() if key in arch.features)
    reads = (f"\n      && fread({addresses[b]}, 1, {b.bytes}, file) == {b.bytes}" for b in fixed)
    arrays = dict.fromkeys(item.partition("[")[0] for item in passed.values())
    return _fill(
        "module.c.in",
        prefix,
        kernel=kernel.text,
        baseline='__attribute__((target("arch=x86-64")))\n' * (arch.machine == "x86_64"),
        supported="\n      && ".join(f'__builtin_cpu_supports("{f}")' for f in features) or "1",
        has_weights=int(bool(fixed)),
        header=", ".join(map(str, weights_header(fingerprint))),
        reads="".join(reads),
        kept_bytes=kept_bytes,
        dropped_bytes=dropped_bytes,
        shared_bytes=kernel.shared_bytes,
        thread_bytes=kernel.thread_bytes,
        team="module->threads" if kernel.uses_threads else 1,
        counter_bytes=kernel.counter_bytes,
        creating=", ".join(addresses.get(buffer, "0") for buffer in kernel.tensors),
        running=", ".join(running.get(buffer, "0") for buffer in kernel.tensors),
        missing=" || ".join(f"!{name}" for name in (*arrays, *passed.values())),
    )


def print_header(
    prefix: str, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], threads: int
) -> str:
    def table(array: str, tensors: Sequence[TensorInfo]) -> list[str]:
        # A tensor's name is an identifier; quoting it as JSON keeps the header ASCII.
        return [
            f" *   {array}[{position}]  {json.dumps(t.name)}  {t.dtype}{list(t.shape)}"
            for position, t in enumerate(tensors)
        ]

    def sizes(kind: str, tensors: Sequence[TensorInfo]) -> list[str]:
        lines = [f"#define {prefix.upper()}_{kind}_COUNT {len(tensors)}"]
        return lines + [
            f"#define {prefix.upper()}_{kind}_{position}_BYTES ((size_t){tensor.bytes})"
            for position, tensor in enumerate(tensors)
        ]

    statuses = (f"  {prefix.upper()}_{s.name} = {s.value}, /* {s.meaning} */" for s in Status)
    return _fill(
        "module.h.in",
        prefix,
        tensors="\n".join(table("inputs", inputs) + table("outputs", outputs)),
        sizes="\n".join(sizes("INPUT", inputs) + sizes("OUTPUT", outputs)),
        statuses="\n".join(statuses),
        threads=threads,
    )


def _fill(template: str, prefix: str, **fields: object) -> str:
    return Template(resources.files(__package__).joinpath(template).read_text()).substitute(
        fields,
        **{status.name: status.value for status in Status},
        prefix=prefix,
        PREFIX=prefix.upper(),
        abi=ABI_VERSION,
        alignment=ALIGNMENT,
        max_threads=MAX_THREADS,
    )
