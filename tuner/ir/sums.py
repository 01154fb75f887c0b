"""What a program's reductions mean for its check: how long they are, and what they cost."""

import math
from collections import Counter

from tuner.ir.program import Input, Program, Statement
from tuner.ir.value import Call, Const, Load, Op, Value, loads, variables

_LONG_SUM = 8192
"""From so many terms on, the bound on a sum's rounding nears the size of one term."""


def long_sums(program: Program) -> dict[str, int]:
    """The float sums that could hide a lost term, with their lengths. A sum of sums counts all."""
    lengths: Counter[str] = Counter()
    for statement in program.statements:
        reduced = {axis.name for axis in statement.reduce_axes}
        moving = (
            read for read in loads(statement.body) if not reduced or variables(read) & reduced
        )
        inner = max((lengths[read.tensor] for read in moving), default=0)
        is_sum = statement.combine == Op.ADD and statement.dtype.is_float
        lengths[statement.name] = (
            max(inner, 1) * statement.work // _size(statement) if is_sum else inner
        )
    sums = (s for s in program.statements if s.combine == Op.ADD and not is_filter(program, s))
    return {s.name: lengths[s.name] for s in sums if lengths[s.name] > _LONG_SUM}


def has_random_signs(program: Program, statement: Statement) -> bool:
    """Whether inputs of random signs give its terms such signs too, as in a random walk."""
    factors = _factors(statement.body)
    reads = Counter(read.tensor for read in loads(statement.body))
    signed = [
        factor
        for factor in factors
        if isinstance(factor, Load)
        and reads[factor.tensor] == 1
        and (
            isinstance(source := program.tensor(factor.tensor), Input)
            or (source.combine in (None, Op.ADD) and has_random_signs(program, source))
        )
    ]
    walked = {index.as_variable() for factor in signed for index in factor.subscripts}
    axes = (axis.name for axis in statement.all_axes if axis.extent > 1)
    return bool(signed) and walked.issuperset(axes)


def terms_needed(program: Program, output: Statement, elements: int) -> int:
    """At most how many terms it takes to compute so many of an output's elements."""
    needed, terms = Counter({output.name: elements}), 0
    for statement in reversed(program.statements):
        count = min(needed[statement.name], _size(statement))
        terms += count * statement.terms
        for read in set(loads(statement.body)):
            used = variables(read)
            reach = math.prod(a.extent for a in statement.reduce_axes if a.name in used)
            needed[read.tensor] += count * reach
    return terms


def is_filter(program: Program, statement: Statement) -> bool:
    """Winograd's algorithm is exact on no inputs. A filter's many results show a lost term."""
    is_sum = statement.combine == Op.ADD and statement.dtype.is_float
    windows = [axis.extent for axis in statement.reduce_axes].count(3)
    return program.may_use_winograd and is_sum and windows >= 2


def _factors(value: Value) -> list[Value]:
    match value:
        case Call(Op.MUL, sides):
            return [factor for side in sides for factor in _factors(side)]
        case Call(Op.CAST, (inner,)) | Call(Op.SELECT, (_, inner, Const(0))):
            return _factors(inner)
    return [value]


def _size(statement: Statement) -> int:
    return math.prod(statement.extents)
