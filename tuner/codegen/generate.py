"""From a task and a schedule to source."""

from tuner.base.target import Architecture
from tuner.codegen.c_kernel import KernelSource, print_kernel
from tuner.codegen.c_module import print_module
from tuner.codegen.module_plan import plan_module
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


def generate_module(
    task: Task, tree: Domain, arch: Architecture, fixed: frozenset[str], prefix: str
) -> str:
    """A module of one task that packs its constants when it is created, as candidates do."""
    kernels = {task.key: generate_kernel(task, tree, arch, fixed)}
    plan = plan_module(TaskGraph.of_task(task, fixed), kernels, is_packed=False)
    return print_module(plan, arch, prefix, with_kernels=True)
