"""Shares a task's statements between the accelerator and its host."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tuner.ir.program import Input, Program
from tuner.schedule.trace import Trace
from tuner.schedule.tree import unscheduled
from tuner.search.algorithms import DIRECT
from tuner.search.chooser import Chooser
from tuner.search.descent import QUICK, Descent
from tuner.search.rule import Apply, Rule, Rulebook
from tuner.search.space import Space
from tuner.targets.npu.architectures import Config
from tuner.targets.npu.rules.estimate import Outline, outline
from tuner.targets.npu.rules.layer import find_layer, tensorized
from tuner.targets.npu.rules.plan import Planner
from tuner.targets.npu.rules.steps import Staged


def npu_algorithms(program: Program, host: Rulebook, config: Config) -> dict[str, Trace]:
    """The accelerator takes whatever layer it can. Of the host's algorithms there is just one."""

    def fits(trace: Trace) -> bool:
        planner = (layer := find_layer(trace)) and Planner(layer, config)
        return bool(planner and planner.fits(planner.least))

    found = {name: own for name, own in tensorized(program, config).items() if fits(own)}
    if DIRECT in found:
        return found
    own = host.algorithms(program, 1)
    return {DIRECT: own[Space(program, host, 1).default.algorithm if len(own) > 1 else DIRECT]}


def npu_rules(start: Trace, host: Rulebook, config: Config) -> dict[str, Rule[Outline]]:
    def of_host(trace: Trace) -> dict[str, Rule[Outline]]:
        return {name: _settled(rule, host, config) for name, rule in host.rules(trace, 1).items()}

    def decide(chooser: Chooser) -> tuple[Sequence[Outline], Apply]:
        plan = planner.plan(chooser)
        return [outline(planner, plan)], lambda trace: staged.apply(plan, trace)

    if not (layer := find_layer(start)):
        return of_host(start)
    planner, staged = Planner(layer, config), Staged(start, layer, config)
    rest = _host_program(start.program, staged)
    return {layer.sums.name: decide} | (
        of_host(Trace(unscheduled(rest))) if rest.statements else {}
    )


def _host_program(program: Program, staged: Staged) -> Program:
    """To the host, what the accelerator reads is an output, and what it writes is an input."""
    statements = {own.name: own for own in program.statements if own.name not in staged.names}
    read = [program.statement(copy).sources[0] for copy in staged.copies.values()]
    constants, root = program.derived_from(program.constant_inputs), program.statement(staged.root)
    outputs = (n for n in (*program.outputs, *read) if n in statements and n not in constants)
    return replace(
        program,
        inputs=(*program.inputs, Input(root.name, root.shape, root.dtype, root.name in constants)),
        statements=tuple(statements.values()),
        outputs=tuple(outputs),
    )


def _settled(rule: Rule[Any], host: Rulebook, config: Config) -> Rule[Outline]:
    """Always the host's default. The simulator does not time the host, so it cannot tune it."""

    @cache
    def default() -> tuple[Sequence[Outline], Apply]:
        best = Descent(lambda chooser: host.features(rule(chooser)[0])[0], QUICK).best
        return [Outline(math.exp(best.cost) * config.megahertz * 1e3)], rule(Chooser(best.made))[1]

    return lambda _: default()
