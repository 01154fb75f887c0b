"""Steps that change the types that operands are held in. No result changes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.ir.index import ZERO, Index, variable, within
from tuner.ir.narrow import widened
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.sizes import ceil_div
from tuner.ir.value import (
    Call,
    Const,
    Holds,
    Load,
    Op,
    Value,
    all_of,
    call,
    cast,
    rewrite,
    substitute,
    variables,
)
from tuner.schedule.operands import Operand, operands
from tuner.schedule.program_steps import check_prefix, editable, finish
from tuner.schedule.tree import Domain

PARTS = {
    Op.DOT_I16: (DType.INT16, DType.INT16),
    Op.DOT_I8: (DType.INT8, DType.INT8),
    Op.DOT_U8_I8: (DType.UINT8, DType.INT8),
}
"""What each dot product takes its two words to hold."""
_WORD = DType.INT32
_NOTHING = Const(0, _WORD)


def widen(tree: Domain, statement: str) -> Domain:
    """Stores an intermediate of a narrow type in its wide one, so that it is converted once."""
    program, old = editable(tree, statement)
    if not old.dtype.is_narrow or old.combine or statement in program.outputs:
        raise ScheduleError(f"{statement} is no element-wise intermediate of a narrow type")

    def read_wide(node: Value) -> Value | None:
        load = node.args[0] if isinstance(node, Call) and node.op == Op.CAST else node
        if isinstance(load, Load) and load.tensor == statement:
            return cast(replace(load, dtype=old.dtype.wide), node.dtype)
        return None

    program = program.replacing(statement, replace(old, body=widened(old.body)))
    statements = (replace(s, body=rewrite(s.body, read_wide)) for s in program.statements)
    return finish(replace(program, statements=tuple(statements)))


@dataclass(frozen=True)
class _Factor:
    """`operand - zero_point`, where the zero point is the same for all terms of a sum."""

    operand: Operand
    zero_point: Value

    def shift(self, part: DType) -> int | None:
        """What to add to the operand so that it fits that type, and if it can, is centred."""
        (least, greatest), (low, high) = self.operand.load.dtype.extremes, part.extremes
        wanted = -self.zero_point.value if isinstance(self.zero_point, Const) else 0
        shifts = (int(s) for s in (wanted, 0, low - least))
        return next((s for s in shifts if low <= least + s and greatest + s <= high), None)

    def excess(self, part: DType) -> Value:
        """By how much the shifted operand exceeds the factor."""
        if isinstance(self.zero_point, Const):
            return Const(self.zero_point.value + (self.shift(part) or 0), _WORD)
        return _plus(self.zero_point, self.shift(part) or 0)


def terms_per_word(op: Op) -> int:
    return _WORD.size // PARTS[op][0].size


def pack_terms(tree: Domain, statement: str, axis: str, product: str, name: str) -> Domain:
    """Sums products of small integers several at a time, from words that hold a run of each.

    With `dot_i16`, `s[i,j] += x[i,r] * w[j,r]` becomes `s[i,j] += dot(xw[i,r], ww[j,r])` over half
    as many terms. Zero points that the words cannot absorb are made up for after the sum, since
    `sum((a - p) * (b - q))` is `sum(a * b) - p * sum(b - q) - q * sum(a)`.
    """
    program, old = editable(tree, statement, name)
    check_prefix(program, name)
    packed = {a.name: a for a in old.reduce_axes}.get(axis)
    if product not in PARTS or not packed or any(a.bound for a in old.reduce_axes):
        raise ScheduleError(f"{statement} has no sum over {axis} to take by {product!s:.40}")
    op = Op(product)
    factors = _assigned(program, old, op)
    if not any(packed.index in factor.operand.load.subscripts for factor in factors):
        raise ScheduleError(f"no operand of {statement} has {axis} as a subscript of its own")
    new: list[Statement] = []
    words = []
    for number, (factor, part) in enumerate(zip(factors, PARTS[op], strict=True)):
        copy, read = _words(program, factor, part, packed, f"{name}_words{number}")
        new.append(copy)
        words.append(read)
    steps = replace(packed, size=ceil_div(packed.size, terms_per_word(op)))
    kept = tuple(a for a in (steps if a is packed else a for a in old.reduce_axes) if a.extent > 1)
    body = substitute(call(op, *words), {axis: steps.index})
    dots = Statement(f"{name}_dots", old.axes, body, Op.ADD if kept else None, kept, old.label)

    (a, b), (p, q) = factors, (f.excess(part) for f, part in zip(factors, PARTS[op], strict=True))
    shifted_a = _plus(widened(a.operand.expression), a.shift(PARTS[op][0]) or 0)
    whole_b = call(Op.SUB, widened(b.operand.expression), b.zero_point)
    result: Value = dots.element()
    for number, (excess, term) in enumerate(((p, whole_b), (q, shifted_a))):
        if excess != _NOTHING:
            axes = tuple(x if x.name in variables(term) else replace(x, size=1) for x in old.axes)
            label = f"{old.label}_offset"
            new.append(Statement(f"{name}_sum{number}", axes, term, Op.ADD, old.reduce_axes, label))
            result = call(Op.SUB, result, call(Op.MUL, excess, new[-1].element()))
    total = Statement(statement, old.axes, result, label=old.label)
    return finish(
        program.replacing(statement, *new, replace(dots, label=f"{old.label}_dots"), total)
    )


def _assigned(program: Program, statement: Statement, op: Op) -> tuple[_Factor, _Factor]:
    """In the order that leaves least to make up for when the kernel runs."""

    def cost(pair: tuple[_Factor, _Factor]) -> int:
        return sum(
            factor.excess(part) != _NOTHING and other.operand.load.tensor not in constants
            for factor, other, part in zip(pair, pair[::-1], PARTS[op], strict=True)
        )

    constants = program.derived_from(program.constant_inputs)
    match statement.body:
        case Call(Op.MUL, (left, right), DType.INT32) if statement.combine == Op.ADD:
            a, b = _factor(program, statement, left), _factor(program, statement, right)
            if a and b and None not in (a.shift(PARTS[op][0]), b.shift(PARTS[op][1])):
                return min((a, b), (b, a), key=cost)
    raise ScheduleError(f"{statement.name} is no sum of products that {op} can take")


def _factor(program: Program, statement: Statement, value: Value) -> _Factor | None:
    zero_point: Value = _NOTHING
    if isinstance(value, Call) and value.op == Op.SUB:
        value, zero_point = value.args
    if variables(zero_point) & {axis.name for axis in statement.reduce_axes}:
        return None
    narrow = (o for o in operands(program, statement) if o.load.dtype.is_narrow)
    return next((_Factor(o, zero_point) for o in narrow if widened(o.expression) == value), None)


def _words(
    program: Program, factor: _Factor, part: DType, axis: Axis, name: str
) -> tuple[Statement, Load]:
    """The operand, padding included, with a run along the axis in each word; and its read.

    Runs overlap unless each read starts a new one, as it does not where a window slides.
    """
    operand, count = factor.operand, _WORD.size // part.size
    source = program.tensor(operand.load.tensor)
    relative = [s - low for s, low in zip(operand.load.subscripts, operand.origin, strict=True)]
    along = [d for d, subscript in enumerate(relative) if axis.name in subscript.variables()]
    if len(along) != 1 or relative[along[0]].stride(axis.name) != 1:
        raise ScheduleError(f"{source.name} is not read element by element along {axis.name}")
    [dimension] = along
    whole, rest = (start := relative[dimension] - variable(axis.name)).split(count)
    step = count if rest == ZERO else 1
    relative[dimension] = whole + axis.index if step > 1 else start + axis.index * count
    axes = tuple(
        Axis(f"a{d}", ceil_div(extent, step) if d == dimension else extent, f"p{d}")
        for d, extent in enumerate(operand.shape)
    )

    def element(number: int) -> Value:
        point: list[Index] = [a.index + low for a, low in zip(axes, operand.origin, strict=True)]
        position = axes[dimension].index * step + number
        point[dimension] = position + operand.origin[dimension]
        inside = all_of([Holds(index) for index in within(tuple(point), source.shape)])
        load, fill = Load(source.name, tuple(point), source.dtype), Const(0, source.dtype)
        shift = factor.shift(part) or 0
        value = _plus(widened(call(Op.SELECT, inside, load, operand.fill or fill)), shift)
        if number < count - 1 and source.dtype.extremes[0] + shift < 0:
            value = call(Op.MOD, value, Const(1 << 8 * part.size, _WORD))
        if number:
            value = call(Op.MUL, value, Const(1 << 8 * part.size * number, _WORD))
        if operand.load.subscripts[dimension] != axis.index:
            return value
        # The zeros that fill the last word cancel whatever the other operand has there.
        return call(Op.SELECT, Holds(position * -1 + (axis.size - 1)), value, _NOTHING)

    body = reduce(partial(call, Op.ADD), map(element, range(count)))
    copy = Statement(name, axes, body, label=f"{source.label}_words")
    return copy, Load(name, tuple(relative), _WORD)


def _plus(value: Value, number: int) -> Value:
    return call(Op.ADD, value, Const(number, _WORD)) if number else value


STEPS: dict[str, Callable[..., Domain]] = {"widen": widen, "pack_terms": pack_terms}
