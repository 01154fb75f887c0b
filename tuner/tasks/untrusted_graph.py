"""Decodes a graph of tasks that a client made.

Its names and numbers end up in generated code, so it must keep every rule that the importer does.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping

from tuner.base.dtypes import DType
from tuner.base.errors import InputError
from tuner.ir.index import Index
from tuner.ir.limits import MAX_ELEMENTS, MAX_MODEL_RANK, check_memory, check_size
from tuner.ir.program import Program, Statement, Tensor
from tuner.ir.sized import at_sizes
from tuner.ir.sizes import (
    Excess,
    Factor,
    Quotient,
    Size,
    Symbolic,
    Values,
    factors_in,
    of_factor,
    shape_at,
    terms_of,
    value_of,
)
from tuner.ir.subscripts import find_stray_read
from tuner.ir.value import (
    COMPARISONS,
    WORD_OPS,
    Call,
    Const,
    Local,
    Op,
    Pick,
    Read,
    Take,
    Value,
    indices,
    walk,
)
from tuner.tasks.task import Case, Json, Task
from tuner.tasks.task_graph import Role, Slot, TaskCall, TaskGraph, decode_graph
from tuner.tasks.timed_graph import spans

MAX_GRAPH_BYTES = 32 << 20
_MAX_LABEL = 200
_MAX_NUMBER = 2**62
_MOST_CASES = 4
_BINARY = {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FLOOR_DIV, Op.MOD, Op.POW, Op.MIN, Op.MAX, Op.GATE}
_OPERANDS = dict.fromkeys(_BINARY | COMPARISONS | {Op.AND, Op.OR, Op.BIT_AND, Op.BIT_XOR}, 2) | {
    Op.SELECT: 3
}


def decode_untrusted_graph(data: Json) -> TaskGraph:
    try:
        graph = decode_graph(data)
        _require(graph.calls, "it is empty")
        # With free sizes, timing may keep all outputs in the workspace.
        _require(graph.outputs or any(call.sizes for call in graph.calls), "it is empty")
        for call in graph.distinct.values():
            _check_task(call.task)
        for key, case in dict.fromkeys((call.task.key, call.sizes) for call in graph.calls):
            if case != (task := graph.distinct[key].task).typical:
                _check_case(task, shape_at(case))
        _check_calls(graph)
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise InputError("the task graph is malformed") from None
    return graph


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise InputError(f"the task graph is malformed: {problem}")


def _are_whole(numbers: Iterable[object], least: int, most: int) -> bool:
    return all(type(number) is int and least <= number <= most for number in numbers)


def _check_shape(shape: tuple[int, ...]) -> None:
    is_right = len(shape) <= MAX_MODEL_RANK and _are_whole(shape, 0, MAX_ELEMENTS)
    _require(is_right and math.prod(shape) <= MAX_ELEMENTS, "a shape is beyond the limits")


def _check_task(task: Task) -> None:
    program = task.program
    for text in (task.op, task.label):
        _require(text.isprintable() and len(text) <= _MAX_LABEL, "a label is not short text")
    for stem, tensors in (("in", program.inputs), ("s", program.statements)):
        names = [tensor.name for tensor in tensors]
        _require(names == [f"{stem}{n}" for n in range(len(names))], "a tensor is misnamed")
    for own in program.symbols:
        _require(re.fullmatch("n[0-9]{1,3}", own.name), "a size is misnamed")
    _require(all(type(t.constant) is bool for t in program.inputs), "`constant` is no boolean")
    earlier: dict[str, Tensor] = {tensor.name: tensor for tensor in program.inputs}
    for statement in program.statements:
        _check_statement(statement, earlier)
        earlier[statement.name] = statement
    results = tuple(s.name for s in program.statements if s.name in program.outputs)
    _require(results and results == program.outputs, "a task's outputs are not its statements")
    _require(len(task.other_cases) <= _MOST_CASES, "a task has too many cases")
    for case in (task.typical, *task.other_cases):
        _check_case(task, case)
        _require(task.fits_typical_tensors(case), "a tensor lies outside its memory")
    _require(task.flops <= _MAX_NUMBER, "a task has too many operations")


def _check_case(task: Task, case: Case) -> None:
    """Its kernel runs at no sizes but those that are checked here."""
    is_whole = len(case) == len(task.typical) and _are_whole(case, 0, _MAX_NUMBER)
    _require(is_whole, "a call's sizes are not its task's")
    values = task.values(case)
    for size in _sizes(task.program) if case else ():
        _require(_is_computable(size, values), "a size is beyond the limits")
    program = at_sizes(task.program, values)
    for tensor in program.tensors():
        _check_shape(tensor.extents)
    tensors = {tensor.name: tensor for tensor in program.tensors()}
    for statement in program.statements:
        _require(all(map(_is_bounded, indices(statement.body))), "a subscript is not one")
        _require(not find_stray_read(statement, tensors), "a task reads outside a tensor")
    for statement in task.program.statements:
        for take in statement.takes:
            room = tensors[take.tensor].extents[take.dimension]
            _require(1 <= value_of(take.extent, values) <= room, "a Take does not fit its place")
        candidates = value_of(statement.pick.extent, values) if statement.pick else 1
        _require(1 <= candidates <= MAX_ELEMENTS, "a Pick does not fit its place")
    _require(task.can_be_timed_at(case), "a call has no work")
    check_size(program)


def _sizes(program: Program) -> Iterator[Size]:
    yield from (size for tensor in program.inputs for size in tensor.shape)
    for statement in program.statements:
        yield from (axis.size for axis in statement.all_axes)
        yield from (take.extent for take in statement.takes)
        yield from [statement.pick.extent] if statement.pick else ()
        yield from (size for index in indices(statement.body) for size in index.sizes())


def _is_computable(size: Size, values: Values) -> bool:
    """Whether C gets the same value: no step overflows, and no divisor is negative."""
    parts = [size]
    for factor in factors_in(size):
        if isinstance(factor, Quotient):
            if value_of(factor.divisor, values) < 0:
                return False
            parts += factor.dividend, factor.divisor
        elif isinstance(factor, Excess):
            parts.append(factor.of)

    def magnitude(factor: Factor) -> int:
        return max(abs(value_of(of_factor(factor), values)), 1)

    return all(
        sum(abs(c) * math.prod(map(magnitude, own)) for own, c in terms_of(part)) <= _MAX_NUMBER
        for part in parts
    )


def _check_statement(statement: Statement, earlier: Mapping[str, Tensor]) -> None:
    axes = {axis.name for axis in statement.all_axes}
    are_named = all(re.fullmatch("[ar][0-9]{1,2}", name) for name in axes)
    _require(are_named and len(axes) == len(statement.all_axes), "an axis is misnamed")
    combines = (Op.ADD, Op.MUL, Op.MIN, Op.MAX) if statement.reduce_axes else (None,)
    _require(statement.combine in combines, "a reduction is not one")
    for index in indices(statement.body):
        _require(index.variables() <= axes and _is_bounded(index), "a subscript is not one")
    for node in walk(statement.body):
        _require(_fits(node, statement, earlier), f"a {type(node).__name__} does not fit its place")


def _is_bounded(index: Index) -> bool:
    divisions = [atom for atom, _ in index.terms if not isinstance(atom, str)]
    numbers = index.const, *(coefficient for _, coefficient in index.terms)
    return _are_whole(numbers, -_MAX_NUMBER, _MAX_NUMBER) and all(
        (isinstance(atom.by, Symbolic) or _are_whole([atom.by], 1, _MAX_NUMBER))
        and _is_bounded(atom.arg)
        for atom in divisions
    )


def _fits(node: Value, statement: Statement, earlier: Mapping[str, Tensor]) -> bool:
    if isinstance(node, Read):
        source = earlier.get(node.tensor)
        if not source or (source.dtype, len(source.shape)) != (node.dtype, len(node.subscripts)):
            return False
    match node:
        case Take(tensor, subscripts, dimension, _, (position,)):
            shape = earlier[tensor].shape
            return (
                _are_whole([dimension], 0, len(shape) - 1)
                and subscripts[dimension] == Index()
                and position.dtype.is_integer
            )
        case Call(op, args):
            operands = {arg.dtype for arg in (args[1:] if op == Op.SELECT else args)}
            result = {DType.BOOL} if op in COMPARISONS else operands
            return (
                op not in WORD_OPS
                and (len(args), len(operands)) == (_OPERANDS.get(op, 1), 1)
                and (op == Op.CAST or result == {node.dtype})
            )
        case Pick(count, _, _, args):
            return (
                node is statement.body
                and not statement.combine
                and len(args) == 4
                and count in (1, *statement.shape[-1:])
            )
        case Local():
            return bool(statement.pick)
        case Const(value, dtype) if dtype.is_integer:
            return dtype.extremes[0] <= value <= dtype.extremes[1]
    return True


def _check_calls(graph: TaskGraph) -> None:
    given = {Role.INPUT: graph.inputs, Role.OUTPUT: graph.outputs, Role.CONSTANT: graph.constants}
    sizes: dict[Slot, int] = {}
    for role, tensors in given.items():
        for number, tensor in enumerate(tensors):
            _check_shape(tensor.shape)
            sizes[Slot(role, number)] = tensor.bytes
    check_memory(sum(sizes.values()))
    largest = 0
    for call in graph.calls:
        _require(call.fixed == graph.distinct[call.task.key].fixed, "equal tasks' weights differ")
        largest = max(largest, _check_call(call, sizes))
    check_memory(largest)


def _check_call(call: TaskCall, sizes: Mapping[Slot, int]) -> int:
    """Returns how far into any slot it reaches."""
    reach = 0
    _require(isinstance(call.node, str), "a node's name is not text")
    _require(_are_whole([*(call.repetition or ())], 0, MAX_ELEMENTS) and call.steps, "a bad scan")
    _require(
        all(slot.role in (Role.OUTPUT, Role.TEMPORARY) for slot in call.outputs),
        "a task writes to an input",
    )
    _require(len(call.offsets) <= len(call.tensors), "a call has too many offsets")
    for position, (slot, _) in enumerate(call.tensors):
        numbers = slot.number, *call.offset(position)
        _require(_are_whole(numbers, -_MAX_NUMBER, _MAX_NUMBER), "a bad offset")
    for position, (slot, first, end) in enumerate(spans(call)):
        offset, (_, tensor) = call.offset(position), call.tensors[position]
        is_inside = slot.role == Role.TEMPORARY or end <= sizes.get(slot, -1)
        is_aligned = not any(part % tensor.dtype.size for part in offset)
        _require(first >= 0 and is_inside and is_aligned, "a tensor lies outside its memory")
        reach = max(reach, end)
    return reach
