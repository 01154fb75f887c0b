"""Finds sums that are weighted by the softmax of a product, as attention's are."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tuner.base.dtypes import DType
from tuner.ir.index import Index, variable
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.value import (
    Call,
    Const,
    Load,
    Op,
    Read,
    Value,
    call,
    loads,
    map_reads,
    substitute,
    variables,
    walk,
)

KEY = "key"
DEPTH = "depth"
"""The variables of a `SoftSum`, besides its statement's axes."""
_MOST_NODES = 400
_MOST_SLOPE = 1e6


@dataclass(frozen=True)
class SoftSum:
    """`statement[rows, column] += softmax(score)[KEY] * value`."""

    statement: Statement
    score: Value
    product: Load
    """The part of the score that sums `query * key` along `DEPTH`."""
    query: Value
    key: Value
    value: Value
    depth: Axis
    column: Axis
    drops_nan: bool
    """Whether weights that are NaN count as zero."""
    zeroing: tuple[Value, ...]
    """Conditions under which all of a row's weights count as zero."""

    @property
    def keys(self) -> Axis:
        return self.statement.reduce_axes[0]

    @property
    def rows(self) -> tuple[Axis, ...]:
        return tuple(a for a in self.statement.axes if a != self.column and a.extent > 1)

    @property
    def queries(self) -> Axis | None:
        """The longest axis along which rows share all their keys and values."""
        shared = variables(self.key) | variables(self.value)
        sharing = (axis for axis in reversed(self.rows) if axis.name not in shared)
        return max(sharing, key=lambda axis: axis.extent, default=None)

    @property
    def bias(self) -> Value:
        """What is added to the score whatever the product is."""
        return _without(self.score, self.product)

    @property
    def slope(self) -> float:
        """The number that the score is of the product. Zero if it is no such multiple."""
        slope = _slope(self.score, self.product)
        return slope if 1 / _MOST_SLOPE < abs(slope) < _MOST_SLOPE else 0


def soft_sums(program: Program) -> Iterator[SoftSum]:
    """Those that read their keys and values as they are stored."""
    statements = {own.name: own for own in program.statements}
    for found in filter(None, (find_soft_sum(own, statements) for own in program.statements)):
        if isinstance(found.key, Load) and isinstance(found.value, Load):
            yield found


def find_soft_sum(statement: Statement, statements: Mapping[str, Statement]) -> SoftSum | None:
    for weight, value in _factor_pairs(statement, (), KEY):
        if isinstance(weight, Load) and weight.tensor in statements:
            columns = [
                a for a in statement.axes if a.extent > 1 and a.name not in variables(weight)
            ]
            if len(columns) == 1 and not columns[0].is_free:
                finder = _Finder(statements, variables(weight))
                if found := finder.soft_sum(statement, weight, value, columns[0]):
                    return found
    return None


def _factor_pairs(statement: Statement, point: tuple[Index, ...], along: str) -> list[list[Value]]:
    """Of a sum of products, in both orders."""
    match statement.combine, _term(statement, point, along):
        case Op.ADD, Call(Op.MUL, (a, b), DType.FLOAT32):
            return [[a, b], [b, a]]
    return []


def _term(reduction: Statement, point: tuple[Index, ...], along: str) -> Value | None:
    """At a point, with its one reduction axis renamed."""
    if len(reduction.reduce_axes) != 1 or reduction.reduce_axes[0].bound or reduction.start:
        return None
    values = dict(zip((axis.name for axis in reduction.axes), point, strict=False))
    return substitute(reduction.body, values | {reduction.reduce_axes[0].name: variable(along)})


@dataclass(frozen=True)
class _Finder:
    statements: Mapping[str, Statement]
    weight_axes: set[str]

    def soft_sum(self, whole: Statement, load: Load, value: Value, column: Axis) -> SoftSum | None:
        weight, drops_nan, zeroing = self._expanded(load), False, []
        while True:
            match weight:
                case Call(Op.SELECT, (Call(Op.NE, (a, b)), Const(0), weight)) if a == b == weight:
                    drops_nan = True
                case Call(Op.SELECT, (condition, Const(0), weight)) if KEY not in variables(
                    condition
                ):
                    zeroing.append(condition)
                case Call(Op.SELECT):
                    return None
                case _:
                    break
        if not (score := self._score(weight, whole.reduce_axes[0])):
            return None
        sums = {
            own for own in loads(score) if self._is_whole(own) and own.tensor in self.statements
        }
        for product in sums if len(sums) == 1 else ():
            summing = self.statements[product.tensor]
            for query, key in _factor_pairs(summing, product.subscripts, DEPTH):
                if KEY not in variables(query) and not (depth := summing.reduce_axes[0]).is_free:
                    parts = score, product, query, key, value, depth, column
                    return SoftSum(whole, *parts, drops_nan, tuple(zeroing))
        return None

    def _score(self, weight: Value, keys: Axis) -> Value | None:
        """In `exp(score - peak) / total`."""
        match weight:
            case Call(Op.DIV, (power, total)):
                pass
            case Call(Op.MUL, (Call(Op.EXP) as power, scale) | (scale, Call(Op.EXP) as power)):
                match self._definition(scale):
                    case Call(Op.DIV, (Const(1), total)):
                        pass
                    case _:
                        return None
            case _:
                return None
        match power:
            case Call(Op.EXP, (Call(Op.SUB, (score, peak)),)) if (
                self._reduced(peak, Op.MAX, keys) == score
                and self._reduced(total, Op.ADD, keys) == power
            ):
                return score
        return None

    def _reduced(self, value: Value, combine: Op, keys: Axis) -> Value | None:
        """The term of a reduction along the keys."""
        if not isinstance(value, Load) or not (source := self.statements.get(value.tensor)):
            return None
        term = _term(source, value.subscripts, KEY)
        if not term or (source.combine, source.reduce_axes[0].size) != (combine, keys.size):
            return None
        return None if KEY in variables(value) else self._expanded(term)

    def _expanded(self, value: Value) -> Value:
        """Through the element-wise statements that are as large as the weights."""

        def through(read: Read) -> Value:
            return self._definition(read) if self._is_whole(read) else read

        while (longer := map_reads(value, through)) != value:
            if len(list(walk(value := longer))) > _MOST_NODES:
                break
        return value

    def _is_whole(self, read: Read) -> bool:
        return variables(read) == self.weight_axes

    def _definition(self, value: Value) -> Value:
        source = self.statements.get(value.tensor) if isinstance(value, Load) else None
        if not source or source.combine or source.pick:
            return value
        assert isinstance(value, Load)
        return source.body_at(value.subscripts)


def _without(score: Value, product: Load) -> Value:
    zero = Const(0.0, score.dtype)
    if product not in walk(score):
        return score
    match score:
        case Call(Op.ADD, sides):
            left, right = (_without(side, product) for side in sides)
            return right if left == zero else left if right == zero else call(Op.ADD, left, right)
        case Call(Op.SELECT, (condition, *sides)) if product not in walk(condition):
            return call(Op.SELECT, condition, *(_without(side, product) for side in sides))
    return zero


def _slope(score: Value, product: Load) -> float:
    match score:
        case Call(Op.MUL, (rest, Const(factor)) | (Const(factor), rest)):
            return _slope(rest, product) * factor
        case Call(Op.DIV, (rest, Const(divisor))) if divisor:
            return _slope(rest, product) / divisor
    return float(score == product)
