"""Measures a device's peak arithmetic and read rates, which bound a task's time from below."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tuner.base.dtypes import DType
from tuner.base.errors import TunerError
from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.workload import operator_task
from tuner.search.algorithms import DIRECT, algorithms
from tuner.store import rooflines
from tuner.store.database import Database
from tuner.store.tables import RooflineRow
from tuner.targets.backend import backend_for
from tuner.targets.target import parse_target
from tuner.tasks.task import Task
from tuner.tasks.task_graph import tensor_infos
from tuner.tuning.resources import Resources

_FOOTPRINTS = [48 * 1024 << shift for shift in (0, 3, 6, 9)]
_READ_BYTES = 4 * _FOOTPRINTS[-1]
_FLOPS_PER_THREAD = 2e8
_ROUNDS = 15
_FEWEST_ROUNDS = 3
_SECONDS = 0.3
_LIMIT_S = 30
_WINOGRAD_SAVING = 4
"""F(4,3) multiplies 36 times where the direct sums do 144 times."""
_BYTES_A_LANE = 4
_BFLOAT16S_A_LANE = 2


def measure_if_due(db: Database, resources: Resources) -> None:
    """No job depends on it, so a failure only leaves it to the next."""
    job, arch = resources.job, parse_target(resources.job.target).arch
    if not (build := backend_for(arch).build_probe) or rooflines.is_fresh(db, job):
        return
    loads = [(_FLOPS_PER_THREAD * job.threads, 0, 0), *((0, _READ_BYTES, n) for n in _FOOTPRINTS)]
    first = {"op": "expr", "source": "out[i] = x[i]", "ranges": {"i": 1}}
    task = operator_task(first | {"shapes": {"x": [_FOOTPRINTS[-1] // DType.FLOAT32.size]}})
    with suppress(TunerError):
        with resources.building(len(loads)), ThreadPoolExecutor() as pool:
            binaries = list(pool.map(lambda load: build(*load), loads))
            problem = Workbench(task, arch, job.threads, frozenset()).problem
        with resources.device() as device:
            samples = device.time(problem, binaries, _LIMIT_S, _ROUNDS, _SECONDS)
        spin_ms, *reads_ms = map(min, samples)
        rates = {size: _READ_BYTES / ms for size, ms in zip(_FOOTPRINTS, reads_ms, strict=True)}
        peak = _FLOPS_PER_THREAD * job.threads / spin_ms
        rooflines.offer(db, job, peak, rates, is_disturbed=len(samples[0]) < _FEWEST_ROUNDS)


def least_ms(roofline: RooflineRow, task: Task) -> float:
    """Its operations at the peak, or its tensors at the rate for their size, if that is longer."""
    program = task.program
    iterations = sum(statement.iterations for statement in program.statements)
    tensors = tensor_infos([*program.inputs, *map(program.statement, program.outputs)])
    # A look-up reads only a part of its table.
    moved = sum(min(t.bytes, iterations * DType(t.dtype).size) for t in tensors)
    rates: list[float] = [rate for size, rate in roofline.bytes_per_ms if size <= moved]
    rate = rates[-1] if rates else roofline.bytes_per_ms[0][1]
    return float(max(task.flops * _least_cost(task) / roofline.flops_per_ms, moved / rate))


def _least_cost(task: Task) -> float:
    """Of one operation under the task's best algorithm, as a multiple of one in float32."""
    program, main = task.program, task.main
    width = max(main.dtype.size / DType.FLOAT32.size, 1)
    if any(name != DIRECT for name in algorithms(program, 1)):
        return width / _WINOGRAD_SAVING
    if sum(tensor.dtype == DType.BFLOAT16 for tensor in program.inputs) > 1:
        return width / _BFLOAT16S_A_LANE
    has_bytes = any(tensor.dtype.is_integer and tensor.dtype.is_narrow for tensor in program.inputs)
    return width / _BYTES_A_LANE if main.dtype.is_integer and has_bytes else width
