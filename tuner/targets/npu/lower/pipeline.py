"""Lowers the accelerator's nests to loops over its scratchpads, and leaves the host the rest."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tuner.base.errors import ScheduleError
from tuner.ir import loops
from tuner.ir.bounds import Facts
from tuner.ir.loops import (
    Allocate,
    DoubleBuffer,
    Kernel,
    Parallel,
    Scope,
    Stage,
    Stmt,
    Threads,
    Unroll,
    Vectorize,
)
from tuner.ir.program import Program
from tuner.ir.simplify import simplify
from tuner.ir.value import Call, Load, Op
from tuner.ir.verify import verify
from tuner.lower.build_loops import Conventions, build_loops
from tuner.schedule.tree import Domain, Nest
from tuner.targets.backend import Backend
from tuner.targets.npu.architectures import Config

_CONVENTIONS = Conventions(foreign_marks=(Parallel, Threads, Unroll, Vectorize))


def lower(tree: Domain, fixed: frozenset[str], host: Backend[Any], config: Config) -> Kernel:
    offloaded = {nest: own for nest in tree.nests if (own := _entries(tree.program, nest, config))}
    rest = tuple(nest for nest in tree.nests if nest not in offloaded)
    kernel = host.lower_tree(Domain(tree.program, rest), fixed)
    stages = {stage.statement: stage for stage in kernel.stages}
    for nest, entries in offloaded.items():
        conventions = replace(_CONVENTIONS, granules=entries)
        [stage] = build_loops(Domain(tree.program, (nest,)), fixed, conventions).stages
        stages[nest.statement] = _in_scratchpads(stage, nest)
    return replace(kernel, stages=tuple(stages[nest.statement] for nest in tree.nests))


def _entries(program: Program, root: Nest, config: Config) -> Mapping[str, tuple[int, ...]]:
    """The shape of an entry of each statement that a scratchpad holds. None for the host's nest.

    The accelerator's sums words of bytes from two copies, in loops that are no vectors.
    """
    _, *inside = root.walk()
    marks = (level.mark for nest in root.walk() for level in nest.levels)
    if len(inside) != 3 or any(isinstance(mark, Vectorize) for mark in marks):
        return {}
    for nest in inside:
        match program.statement(nest.statement).body:
            case Call(Op.DOT_I8 | Op.DOT_U8_I8, (Load() as a, Load() as b)) if len(nest.levels) > 1:
                column = nest.levels[-2].loop.axis
                if any(column in index.variables() for index in a.subscripts):
                    a, b = b, a
                shapes = (config.block,), (config.words,), (config.block, config.words)
                return dict(zip((nest.statement, a.tensor, b.tensor), shapes, strict=True))
    return {}


def _in_scratchpads(stage: Stage, root: Nest) -> Stage:
    """A buffer in a loop that `double_buffer` has marked takes its scratchpad's halves in turn."""

    def scopes_in(nest: Nest) -> list[Scope]:
        """In the order in which the loops allocate them."""
        return [
            scope
            for level in nest.levels
            for producer in level.producers
            for scope in (
                Scope.HALVED if isinstance(level.mark, DoubleBuffer) else Scope.BLOCK,
                *scopes_in(producer),
            )
        ]

    def place(statement: Stmt) -> Stmt:
        if isinstance(statement, Allocate):
            statement = replace(statement, buffer=replace(statement.buffer, scope=next(scopes)))
        return loops.map_children(statement, place)

    if stage.also_writes:
        raise ScheduleError(f"the accelerator cannot write two results in {stage.statement}")
    scopes = iter(scopes_in(root))
    stage = replace(stage, body=simplify(place(stage.body), Facts()))
    verify(stage)
    return stage


def is_offloaded(body: Stmt) -> bool:
    own = (inner.buffer.scope for inner in loops.walk(body) if isinstance(inner, Allocate))
    return any(scope in (Scope.BLOCK, Scope.HALVED) for scope in own)
