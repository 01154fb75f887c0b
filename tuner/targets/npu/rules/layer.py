"""Finds the sum that the accelerator can take, and writes it in the words of the matrix unit."""

from contextlib import suppress
from dataclasses import dataclass

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.fusion.inlining import simplified
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.value import Load, Op, children, loads
from tuner.schedule.access import Access, accesses
from tuner.schedule.operands import operands
from tuner.schedule.program_steps import Layout, inline, stage_read
from tuner.schedule.tensorize import tensorize
from tuner.schedule.trace import Trace
from tuner.schedule.unfold import unfold
from tuner.search.algorithms import DIRECT, inline_into_epilogue
from tuner.targets.npu.architectures import Config
from tuner.targets.npu.isa import WORD_BYTES

_SUFFIX = "_npu"


@dataclass(frozen=True)
class Layer:
    """A sum of products of words, as in a dense layer or a convolution."""

    sums: Statement
    column: Axis
    """It runs across the matrix unit. Only the weights depend on it."""
    depth: Axis
    """Its words run down the matrix unit."""
    input: Access
    weight: Access

    @property
    def rows(self) -> list[Axis]:
        return [axis for axis in self.sums.axes if axis != self.column]

    @property
    def shares_weights(self) -> bool:
        """Among all its rows."""
        return not any(axis.name in self.weight.strides for axis in self.rows)

    @property
    def window(self) -> list[Axis]:
        return [axis for axis in self.sums.reduce_axes if axis != self.depth]


def tensorized(program: Program, config: Config) -> dict[str, Trace]:
    """By algorithm. Empty if the task's main statement is no such sum, or has a free size."""
    main = max(program.statements, key=lambda statement: statement.iterations)
    if main.dtype != DType.INT32 or any(own.stands_alone for own in program.statements):
        return {}
    direct = simplified(program)
    main = max(direct.program.statements, key=lambda statement: statement.iterations)
    name, found = main.name, {}
    if trace := _in_words(direct, name, config):
        found[DIRECT] = trace
    # As in a network's first layer, whose three channels would leave most of each block idle.
    if all(axis.extent <= config.block // 2 for axis in _depths(direct.program, main)):
        with suppress(ScheduleError):
            direct.apply(unfold, name, f"{name}_unfolded")
            trace = _in_words(direct, name, config)
            # A grouped convolution would be copied several times over, for few products each.
            if trace and (layer := find_layer(trace)) and layer.shares_weights:
                for copy in direct.program.statement(name).sources:
                    if copy.startswith(f"{name}_unfolded"):
                        trace.apply(inline, copy)
                found["unfolded" if found else DIRECT] = trace
    return found


def _in_words(direct: Trace, name: str, config: Config) -> Trace | None:
    program, main = direct.program, direct.program.statement(name)
    is_signed = all(load.dtype != DType.UINT8 for load in loads(main.body))
    product = Op.DOT_I8 if is_signed else Op.DOT_U8_I8
    for depth in _depths(program, main):
        trace, name = Trace(direct.tree, direct.steps), main.name + _SUFFIX
        with suppress(ScheduleError):
            padded = _stage_padding(trace, main, depth, config)
            trace.apply(tensorize, main.name, depth.name, product.value, config.words, name)
            for copy in padded:
                trace.apply(inline, copy)
            is_copy = isinstance(trace.program.statement(main.name).body, Load)
            if is_copy and main.name not in program.outputs:
                trace.apply(inline, main.name)
            else:
                inline_into_epilogue(trace, main)
            if find_layer(trace):
                return trace
    return None


def _depths(program: Program, main: Statement) -> list[Axis]:
    """The axes that both factors have as a subscript, the longest first."""
    sides = [side for side in accesses(program, main) if side.dtype.is_narrow]
    owned = (axis for axis in main.reduce_axes if all(_owns(side, axis) for side in sides))
    return sorted(owned, key=lambda axis: -axis.extent)


def _stage_padding(trace: Trace, main: Statement, depth: Axis, config: Config) -> list[str]:
    """A transfer has one fill. If zeros must fill the last block, the host pads the borders."""
    copies = []
    for at, operand in enumerate(operands(trace.program, main)):
        if operand.fill and depth.size % config.block:
            copies.append(f"{main.name}_padded{at}")
            trace.apply(stage_read, main.name, at, as_it_is(len(operand.shape)), copies[-1])
    return copies


def as_it_is(rank: int) -> Layout:
    return tuple((dimension, 1) for dimension in range(rank))


def find_layer(trace: Trace) -> Layer | None:
    """The one that `tensorized` has written."""
    steps = (step for step in trace.steps if step[0] == tensorize.__name__)
    if not (step := next((own for own in steps if own[-1].endswith(_SUFFIX)), None)):
        return None
    _, _, depth_name, _, words, name = step
    sums = trace.program.statement(f"{name}_dots")
    sides = accesses(trace.program, sums)
    [depth] = (axis for axis in sums.reduce_axes if axis.name == depth_name)
    is_plain = tuple(side.operand.expression for side in sides) == tuple(children(sums.body))
    if not is_plain or sums.symbols or not all(_suits(side, depth) for side in sides):
        return None
    layers = (
        Layer(sums, column, depth, input, weight)
        for input, weight in (sides, sides[::-1])
        for column in reversed(sums.axes)
        if _owns(weight, column) and column.name not in input.strides
    )
    # Of equals the last axis wins, whose results the host need not rearrange.
    return max(
        sorted(layers, key=lambda own: own.column != sums.axes[-1]),
        key=lambda own: (own.weight.constant, min(own.column.extent, words * WORD_BYTES)),
        default=None,
    )


def _owns(side: Access, axis: Axis) -> bool:
    return side.own_dimension(axis.name) is not None


def _suits(side: Access, depth: Axis) -> bool:
    """A transfer and a GEMM move by fixed strides."""
    is_affine = all(isinstance(atom, str) for index in side.subscripts for atom, _ in index.terms)
    return is_affine and _owns(side, depth) and all(isinstance(n, int) for n in side.operand.shape)
