"""From a task and a schedule to a module's source."""

from collections.abc import Iterable
from dataclasses import dataclass

from tuner.base.abi import TensorInfo
from tuner.base.target import Architecture
from tuner.codegen.c_kernel import print_kernel
from tuner.codegen.c_module import print_module
from tuner.ir.loops import Kernel
from tuner.lower.pipeline import lower
from tuner.ops.program import Tensor
from tuner.ops.task import Task, digest
from tuner.schedule.tree import Domain


@dataclass(frozen=True)
class Generated:
    kernel: Kernel
    source: str


def generate(
    task: Task, tree: Domain, arch: Architecture, fixed: frozenset[str], prefix: str
) -> Generated:
    """`fixed` names the inputs that the module's weights file will hold."""
    kernel = lower(tree, fixed)
    pairs = zip(task.program.inputs, kernel.inputs, strict=True)
    buffers = [buffer for tensor, buffer in pairs if tensor.name in fixed]
    source = print_module(
        print_kernel(kernel, arch), arch, prefix, buffers, fingerprint(task, fixed)
    )
    return Generated(kernel, source)


def fingerprint(task: Task, fixed: frozenset[str]) -> str:
    """Ties a weights file to the modules that can read it, whatever their schedules."""
    return digest([task.key, sorted(fixed)])


def tensor_infos(tensors: Iterable[Tensor]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(tensor.label, tensor.shape, tensor.dtype.value) for tensor in tensors)
