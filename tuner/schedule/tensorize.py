"""The steps that write a sum of products in the words that a target's intrinsics take."""

from dataclasses import dataclass, replace
from functools import partial, reduce

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.ir.index import ZERO, Index, variable, within
from tuner.ir.narrow import converted, halved, widened
from tuner.ir.program import Axis, Input, Program, Statement
from tuner.ir.sizes import ceil_div
from tuner.ir.value import (
    DOTS,
    Call,
    Const,
    Holds,
    Load,
    Op,
    Value,
    all_of,
    call,
    reads,
    substitute,
    variables,
)
from tuner.schedule.operands import Operand, operands
from tuner.schedule.program_steps import check_prefix, editable, finish
from tuner.schedule.tree import Domain

_WORD = DType.INT32
_NOTHING = Const(0, _WORD)
_MOST_WORDS = 64


@dataclass(frozen=True)
class _Factor:
    """`operand - zero_point`, where the zero point is the same for all terms of a sum."""

    operand: Operand
    zero_point: Value
    is_halved: bool = False
    """Then it is half of a signed byte, with no zero point."""

    @property
    def whole(self) -> Value:
        return call(Op.SUB, widened(self.part(self.operand.expression)), self.zero_point)

    def part(self, element: Value) -> Value:
        """What a word holds for that element of the operand."""
        return converted(halved(element), element.dtype) if self.is_halved else element

    def shift(self, part: DType) -> int | None:
        """What to add to the operand so that it fits that type, and if it can, is centred."""
        if part.is_float:
            return 0 if self.operand.load.dtype == part else None
        (least, greatest), (low, high) = self.operand.load.dtype.extremes, part.extremes
        wanted = -self.zero_point.value if isinstance(self.zero_point, Const) else 0
        shifts = (int(s) for s in (wanted, 0, low - least))
        return next((s for s in shifts if low <= least + s and greatest + s <= high), None)

    def excess(self, part: DType) -> Value:
        """By how much the shifted operand exceeds the factor."""
        if isinstance(self.zero_point, Const):
            return Const(self.zero_point.value + (self.shift(part) or 0), _WORD)
        return _plus(self.zero_point, self.shift(part) or 0)


def tensorize(
    tree: Domain, statement: str, axis: str, product: str, words: int, name: str
) -> Domain:
    """Sums products several at a time, from words that hold a run of each factor.

    With `dot_i16`, `s[i,j] += x[i,r] * w[j,r]` becomes `s[i,j] += dot(xw[i,r], ww[j,r])` over half
    as many terms, and zeros make their number a multiple of `words`. An input whose memory already
    holds such words is read in place. Zero points that the words cannot absorb are made up for
    after the sum, since `sum((a - p) * (b - q))` is `sum(a * b) - p * sum(b - q) - q * sum(a)`.
    """
    if not 1 <= words <= _MOST_WORDS:
        raise ScheduleError(f"no intrinsic takes {words} words at a time")
    return _by_words(tree, statement, axis, product, name, words, may_regroup=True)


def pack_terms(tree: Domain, statement: str, axis: str, product: str, name: str) -> Domain:
    """As `tensorize`, but the steps after it count on a copy of each factor."""
    return _by_words(tree, statement, axis, product, name, 1, may_regroup=False)


def multiply_halves(tree: Domain, statement: str, name: str) -> Domain:
    """Takes one product of bytes at a time by `dot_i16`, with no copy of the data.

    A widened byte is a word already. Its upper half meets zeros in the constant factor's words.
    """
    program, old = editable(tree, statement, name)
    check_prefix(program, name)
    constants = program.derived_from(program.constant_inputs)
    factors = _assigned(program, old, Op.DOT_I16)
    data, weight = sorted(factors, key=lambda own: own.operand.load.tensor in constants)
    shift = weight.shift(DType.INT16) or 0
    is_plain = weight.excess(DType.INT16) == _NOTHING and data.operand.load.dtype.size == 1
    if (
        not is_plain
        or data.is_halved
        or weight.is_halved
        or weight.operand.fill
        or any(a.bound for a in old.reduce_axes)
    ):
        raise ScheduleError(f"{statement} is no sum of bytes times centred weights")
    source = program.tensor((load := weight.operand.load).tensor)
    axes = tuple(Axis(f"a{d}", size, f"p{d}") for d, size in enumerate(source.shape))
    element = replace(load, subscripts=tuple(axis.index for axis in axes))
    low = call(Op.MOD, _plus(widened(element), shift), Const(1 << 16, _WORD))
    words = Statement(f"{name}_words", axes, low, label=f"{source.label}_words")
    term = call(
        Op.DOT_I16, widened(data.operand.expression), Load(words.name, load.subscripts, _WORD)
    )
    dots = replace(old, name=f"{name}_dots", body=term, label=f"{old.label}_dots")
    sums, result = _less_excess(old, dots.element(), data.zero_point, weight.whole, f"{name}_sum0")
    total = Statement(statement, old.axes, result, label=old.label)
    return finish(program.replacing(statement, words, *sums, dots, total))


def _by_words(
    tree: Domain, statement: str, axis: str, product: str, name: str, words: int, may_regroup: bool
) -> Domain:
    program, old = editable(tree, statement, name)
    check_prefix(program, name)
    packed = {a.name: a for a in old.reduce_axes}.get(axis)
    if product not in DOTS or not packed or any(a.bound for a in old.reduce_axes):
        raise ScheduleError(f"{statement} has no sum over {axis} to take by {product!s:.40}")
    parts = DOTS[op := Op(product)]
    factors = _assigned(program, old, op)
    is_own = [packed.index in factor.operand.load.subscripts for factor in factors]
    # A zero that fills the last word does not cancel an infinity in the other operand.
    needs_both = parts.first.is_float and packed.size % parts.terms != 0
    if not (all if needs_both else any)(is_own):
        raise ScheduleError(f"the operands of {statement} do not have {axis} as a subscript")
    count = ceil_div(packed.size, parts.terms)
    steps = replace(packed, size=ceil_div(count, words) * words)
    dots_element = Load(f"{name}_dots", old.element().subscripts, old.dtype)
    sums, result = _with_zero_points(old, factors, op, dots_element, name)
    total = Statement(statement, old.axes, result, label=old.label)
    others = program.replacing(statement, *sums, total)

    copies, sides = [], []
    for number, (factor, part) in enumerate(zip(factors, parts, strict=True)):
        tensor = factor.operand.load.tensor
        is_sole = not others.consumers(tensor) and len(_reads_of(old, tensor)) == 1
        if may_regroup and is_sole and (found := _in_place(program, factor, part, packed)):
            regrouped, read = found
            inputs = (regrouped if own.name == tensor else own for own in program.inputs)
            program = replace(program, inputs=tuple(inputs))
        else:
            copy, read = _copied(program, factor, part, packed, f"{name}_words{number}")
            copies.append(copy)
        if steps.size != count:
            read = call(Op.SELECT, Holds(variable(axis) * -1 + (count - 1)), read, _NOTHING)
        sides.append(read)
    kept = tuple(a for a in (steps if a is packed else a for a in old.reduce_axes) if a.extent > 1)
    body = substitute(call(op, *sides), {axis: steps.index})
    label = f"{old.label}_dots"
    dots = Statement(dots_element.tensor, old.axes, body, Op.ADD if kept else None, kept, label)
    return finish(program.replacing(statement, *copies, *sums, dots, total))


def _reads_of(statement: Statement, tensor: str) -> list[Value]:
    return [read for read in reads(statement.body) if read.tensor == tensor]


def _with_zero_points(
    old: Statement, factors: tuple[_Factor, _Factor], op: Op, result: Value, name: str
) -> tuple[list[Statement], Value]:
    """The sums that make up for them, and the result less those."""
    sums: list[Statement] = []
    if old.dtype.is_float:
        return sums, result
    (a, b), (p, q) = factors, (f.excess(part) for f, part in zip(factors, DOTS[op], strict=True))
    shifted_a = _plus(widened(a.part(a.operand.expression)), a.shift(DOTS[op].first) or 0)
    for number, (excess, term) in enumerate(((p, b.whole), (q, shifted_a))):
        own, result = _less_excess(old, result, excess, term, f"{name}_sum{number}")
        sums += own
    return sums, result


def _less_excess(
    old: Statement, result: Value, excess: Value, term: Value, name: str
) -> tuple[list[Statement], Value]:
    """The sum of the other factor's terms if it is needed, and the result less its multiple."""
    if excess == _NOTHING:
        return [], result
    axes = tuple(x if x.name in variables(term) else replace(x, size=1) for x in old.axes)
    sums = Statement(name, axes, term, Op.ADD, old.reduce_axes, f"{old.label}_offset")
    return [sums], call(Op.SUB, result, call(Op.MUL, excess, sums.element()))


def _assigned(program: Program, statement: Statement, op: Op) -> tuple[_Factor, _Factor]:
    """In the order that leaves least to make up for when the kernel runs."""

    def cost(pair: tuple[_Factor, _Factor]) -> int:
        return sum(
            factor.excess(part) != _NOTHING and other.operand.load.tensor not in constants
            for factor, other, part in zip(pair, pair[::-1], parts, strict=True)
        )

    constants, parts = program.derived_from(program.constant_inputs), DOTS[op]
    match statement.combine, statement.body:
        case Op.ADD, Call(Op.MUL, (left, right), dtype) if dtype == parts.first.wide:
            a, b = _factor(program, statement, left), _factor(program, statement, right)
            if a and b and None not in (a.shift(parts.first), b.shift(parts.second)):
                orders = [o for o in ((a, b), (b, a)) if op != Op.DOT_U8_I7 or o[1].is_halved]
                if orders:
                    return min(orders, key=cost)
    raise ScheduleError(f"{statement.name} is no sum of products that {op} can take")


def _factor(program: Program, statement: Statement, value: Value) -> _Factor | None:
    for own in operands(program, statement):
        if own.load.dtype == DType.INT8 and halved(own.expression) == value:
            return _Factor(own, _NOTHING, is_halved=True)
    zero_point: Value = _NOTHING
    if isinstance(value, Call) and value.op == Op.SUB and value.dtype.is_integer:
        value, zero_point = value.args
    if variables(zero_point) & {axis.name for axis in statement.reduce_axes}:
        return None
    narrow = (o for o in operands(program, statement) if o.load.dtype.is_narrow)
    return next((_Factor(o, zero_point) for o in narrow if widened(o.expression) == value), None)


def _in_place(
    program: Program, factor: _Factor, part: DType, axis: Axis
) -> tuple[Input, Value] | None:
    """An input as a tensor of words, if the axis walks its rows word by word; and its read."""
    operand, count = factor.operand, _WORD.size // part.size
    source, fill = program.tensor(operand.load.tensor), operand.fill.value if operand.fill else 0
    if not (isinstance(source, Input) and source.shape and source.dtype == part):
        return None
    *leading, last = operand.load.subscripts
    whole, rest = (last - variable(axis.name)).split(count)
    load = Load(source.name, (*leading, whole), _WORD)
    filler = int(fill).to_bytes(part.size, signed=fill < 0) * count if part.is_integer else b""
    padding = Const(int.from_bytes(filler, signed=True), _WORD)

    def read_by(word: Load) -> Value:
        match operand.expression:
            case Call(Op.SELECT, (guard, _, _)):
                return call(Op.SELECT, guard, word, padding)
        return word

    is_aligned = rest == ZERO and axis.size % count == 0 and source.shape[-1] % count == 0
    is_unchanged = not (factor.shift(part) or factor.is_halved) and (part.is_integer or not fill)
    if not (is_aligned and is_unchanged) or axis.name in variables(read_by(load)):
        return None
    read = read_by(replace(load, subscripts=(*leading, whole + variable(axis.name))))
    return replace(source, is_regrouped=True), read


def _copied(
    program: Program, factor: _Factor, part: DType, axis: Axis, name: str
) -> tuple[Statement, Value]:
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
        value: Value = call(Op.SELECT, inside, load, operand.fill or fill)
        if part.is_integer:
            value = _as_field(factor.part(value), factor.shift(part) or 0, part, number)
        if operand.load.subscripts[dimension] != axis.index:
            return value
        # The zeros that fill the last word cancel whatever the other operand has there.
        return call(Op.SELECT, Holds(position * -1 + (axis.size - 1)), value, Const(0, value.dtype))

    elements = tuple(map(element, range(count)))
    is_float = part.is_float
    body = Call(Op.WORD, elements, _WORD) if is_float else reduce(partial(call, Op.ADD), elements)
    copy = Statement(name, axes, body, label=f"{source.label}_words")
    return copy, Load(name, tuple(relative), _WORD)


def _as_field(narrow: Value, shift: int, part: DType, number: int) -> Value:
    """A word that is zero but for that part of it."""
    value, bits = _plus(widened(narrow), shift), 8 * part.size
    if bits * (number + 1) < 8 * _WORD.size and narrow.dtype.extremes[0] + shift < 0:
        value = call(Op.MOD, value, Const(1 << bits, _WORD))
    return call(Op.MUL, value, Const(1 << bits * number, _WORD)) if number else value


def _plus(value: Value, number: int) -> Value:
    return call(Op.ADD, value, Const(number, _WORD)) if number else value
