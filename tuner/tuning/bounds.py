"""The least time that a device's measured rates allow a task, and which of them sets it."""

from collections.abc import Mapping
from dataclasses import dataclass

from tuner.base.dtypes import DType
from tuner.ir.layers import find_dense_layer
from tuner.search.algorithms import DIRECT, algorithms
from tuner.store.tables import RooflineRow
from tuner.targets.kind import Arch
from tuner.tasks.task import Task
from tuner.tasks.task_graph import tensor_infos

_WINOGRAD_SAVING = 4
"""F(4,3) multiplies 36 times where the direct sums do 144 times."""
_PAIRED_SAVING = 1.5
_BYTES_A_LANE = 4
_BFLOAT16S_A_LANE = 2


@dataclass(frozen=True)
class Bound:
    arithmetic_ms: float
    memory_ms: float
    is_sound: bool
    """False while every probe of the device has been disturbed."""

    @property
    def ms(self) -> float:
        return max(self.arithmetic_ms, self.memory_ms)

    @property
    def cause(self) -> str:
        return "arithmetic" if self.arithmetic_ms > self.memory_ms else "memory"

    def reached(self, ms: float | None) -> float | None:
        """The share of its speed. None if it says nothing, as when a kernel has beaten it."""
        return self.ms / ms if ms and self.is_sound and self.ms <= ms else None


def bounds_of(
    roofline: RooflineRow, arch: Arch, tasks: Mapping[str, Task], weight_bytes: int = 0
) -> dict[str, Bound]:
    return {key: bound_of(roofline, arch, task, weight_bytes) for key, task in tasks.items()}


def bound_of(roofline: RooflineRow, arch: Arch, task: Task, weight_bytes: int = 0) -> Bound:
    """Its weights come at the rate for all of the model's, and the rest at that for its own."""

    def rate(size: int) -> float:
        rates = [own for footprint, own in roofline.bytes_per_ms if footprint <= size]
        return float(rates[-1] if rates else roofline.bytes_per_ms[0][1])

    program = task.program
    iterations = sum(statement.iterations for statement in program.statements)
    tensors = tensor_infos([*program.inputs, *map(program.statement, program.outputs)])
    # A look-up reads only a part of its table.
    sizes = [min(t.bytes, iterations * DType(t.dtype).size) for t in tensors]
    weights = sum(size for size, t in zip(sizes, program.inputs, strict=False) if t.constant)
    moved = sum(sizes)
    memory_ms = weights / rate(max(moved, weight_bytes)) + (moved - weights) / rate(moved)
    arithmetic_ms = task.flops * _least_cost(task, arch) / roofline.flops_per_ms
    return Bound(arithmetic_ms, memory_ms, bool(roofline.measured_at))


def _least_cost(task: Task, arch: Arch) -> float:
    """Of one operation under the task's best algorithm, as a multiple of one in float32."""
    program, main = task.program, task.main
    width, found = max(main.dtype.size / DType.FLOAT32.size, 1), algorithms(program, 1)
    if len(found) > 1:
        return width / _WINOGRAD_SAVING
    direct = found[DIRECT].program
    layers = (find_dense_layer(direct, statement) for statement in direct.statements)
    if arch.has_own_adders and program.may_use_winograd and any(layers):
        return width / _PAIRED_SAVING
    if sum(tensor.dtype == DType.BFLOAT16 for tensor in program.inputs) > 1:
        return width / _BFLOAT16S_A_LANE
    has_bytes = any(tensor.dtype.is_integer and tensor.dtype.is_narrow for tensor in program.inputs)
    return width / _BYTES_A_LANE if main.dtype.is_integer and has_bytes else width
