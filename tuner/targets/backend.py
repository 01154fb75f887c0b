"""The half of a target's interface that compiles: from a task to a module's binary."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from tuner.base.errors import InputError
from tuner.codegen.kernel_source import KernelSource
from tuner.codegen.module_plan import ModulePlan, plan_module
from tuner.ir.loops import Kernel
from tuner.ir.names import fresh_name
from tuner.lower.build_loops import Conventions
from tuner.schedule.tree import Domain
from tuner.schedule.winograd_repair import Parts, RepairStep, arrange_repairs
from tuner.search.rule import Rulebook
from tuner.targets.kind import Ability, Arch
from tuner.targets.registry import kind_of, kinds_with
from tuner.tasks import flow
from tuner.tasks.task import Task
from tuner.tasks.task_graph import TaskGraph

Source = TypeVar("Source", bound=KernelSource)
_FLOW: Mapping[type, str] = {
    flow.Branch: "branches (If)",
    flow.Repeat: "loops (Loop and Scan)",
    flow.Draw: "random numbers",
    flow.ReadSizes: "sizes that depend on data",
    flow.Copy: "tensors that are handed on at run time",
}


class Use(Enum):
    TIMING = auto()
    """Nobody reads its source."""
    CHECKING = auto()
    """By itself, before it goes into a module."""
    PACKED = auto()
    """In a module whose weights file holds what the kernel would prepare."""


@dataclass(frozen=True, kw_only=True)
class Backend(Rulebook, Generic[Source]):
    """For one architecture. `fixed` names the inputs whose values are known before any run."""

    compiler: Callable[[], str]
    """As `doctor` names it. Raises `InputError`, with what to install, if there is none."""
    compiler_identity: Callable[[], str]
    """Changes when the compiler does."""
    conventions: Conventions
    repair_steps: Callable[[Domain, Parts], list[RepairStep]]
    lower_tree: Callable[[Domain, frozenset[str]], Kernel]
    """Raises `ScheduleError` if the schedule exceeds the device's limits."""
    print_kernel: Callable[[Kernel, str], Source]
    source_type: type[Source]
    build_object: Callable[[Source], bytes]
    link: Callable[[ModulePlan[Source], Sequence[bytes], str], bytes]
    """Takes an object for each of the graph's distinct tasks, and the module's name."""
    build_alone: Callable[[ModulePlan[Source], str], bytes]
    """Builds and links a module of one task, as quickly as it can."""
    source_files: Callable[[ModulePlan[Source], str, int], Mapping[str, str]]
    """A compiled folder's, by their names, for the module's name and number of threads."""
    generate_only: Callable[[Use, Domain, frozenset[str], str], Source] | None = None
    """Lowers and prints no more than that use needs."""
    build_together: Callable[[Sequence[Source]], bytes] | None = None
    """One object for several kernels, which `link` then takes in place of theirs."""
    prepare_to_link: Callable[[str], object] = lambda _: None
    """Builds ahead of time what most modules of that name are linked with."""
    build_probe: Callable[[float, int, int], bytes] | None = None
    """For the roofline: so many operations in registers, or bytes read within a footprint."""

    def lower(self, tree: Domain, fixed: frozenset[str]) -> Kernel:
        return self.lower_tree(arrange_repairs(tree, self.repair_steps), fixed)

    def generate(
        self, task: Task, tree: Domain, fixed: frozenset[str], use: Use | None = None
    ) -> Source:
        symbol = f"tt_{fresh_name(task.op, ())}_{task.key[:12]}"
        if use and self.generate_only:
            return self.generate_only(use, arrange_repairs(tree, self.repair_steps), fixed, symbol)
        return self.print_kernel(self.lower(tree, fixed), symbol)

    def plan_alone(self, task: Task, tree: Domain, fixed: frozenset[str]) -> ModulePlan[Source]:
        """A module of one task that packs its constants when it is created, as candidates do."""
        kernels = {task.key: self.generate(task, tree, fixed, Use.TIMING)}
        return plan_module(TaskGraph.of_candidate(task, fixed), kernels, is_packed=False)


def backend_for(arch: Arch) -> Backend[Any]:
    backend: Backend[Any] = pkgutil.resolve_name(kind_of(arch.kind).backend)(arch)
    return backend


def check_flow(graph: TaskGraph, target: str) -> None:
    """Refuses by name what the target cannot run."""
    kind, steps = kind_of(target), flow.walk(graph.flow.steps) if graph.flow else ()
    if graph.carried and Ability.STATE not in kind.abilities:
        others = ", ".join(kinds_with(Ability.STATE))
        raise InputError(f"target: --carry does not run on {kind.name}; only on {others}")
    needs = [(Ability.FREE_SIZES, "free sizes")] * bool(graph.flow)
    needs += [(Ability.FLOW, _FLOW[type(step)]) for step in steps if type(step) in _FLOW]
    for ability, what in sorted(needs, key=lambda need: need[1]):
        if ability not in kind.abilities:
            others = ", ".join(kinds_with(ability))
            raise InputError(f"target: {what} do not run on {kind.name}; only on {others}")


def check_tasks(tasks: Iterable[Task], target: str) -> None:
    """Refuses by name what the target cannot run."""
    for task in () if Ability.PICKS in (kind := kind_of(target)).abilities else tasks:
        if any(statement.pick for statement in task.program.statements):
            others = ", ".join(kinds_with(Ability.PICKS))
            raise InputError(f"target: {task.label} does not run on {kind.name}; only on {others}")
