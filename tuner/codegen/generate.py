"""From a task and a schedule to source."""

from tuner.base.cpus import Architecture
from tuner.codegen.c_kernel import KernelSource, print_kernel
from tuner.codegen.module_plan import ModulePlan, plan_module
from tuner.ir.names import fresh_name
from tuner.lower.pipeline import lower
from tuner.ops.task import Task
from tuner.ops.task_graph import TaskGraph
from tuner.schedule.tree import Domain


def generate_kernel(
    task: Task, tree: Domain, arch: Architecture, fixed: frozenset[str]
) -> KernelSource:
    """`fixed` names the inputs whose values are known before any run."""
    symbol = f"tt_{fresh_name(task.op, ())}_{task.key[:12]}"
    return print_kernel(lower(tree, fixed), arch, symbol)


def plan_alone(task: Task, tree: Domain, arch: Architecture, fixed: frozenset[str]) -> ModulePlan:
    """A module of one task that packs its constants when it is created, as candidates do."""
    kernels = {task.key: generate_kernel(task, tree, arch, fixed)}
    return plan_module(TaskGraph.of_task(task, fixed), kernels, is_packed=False)
