"""Translates one parsed expression of index notation into a typed value expression."""

import ast
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tuner.base.dtypes import DType
from tuner.base.errors import InputError, suggest
from tuner.frontends.notation.syntax import line_error, subscripts_of
from tuner.frontends.notation.type_rules import CASTS, NAMED_NUMBERS, TypeRules
from tuner.ir.index import ZERO, Index, constant, variable
from tuner.ir.limits import MAX_DIVISION_NESTING, MAX_ELEMENTS, MAX_EXPRESSION_NODES
from tuner.ir.narrow import converted
from tuner.ir.positions import take_at
from tuner.ir.program import Tensor
from tuner.ir.quotients import floor_quotient
from tuner.ir.value import Const, FromIndex, Holds, Op, Value, all_of, call, cast, walk

_UNARY = (
    *(Op.ABS, Op.SQRT, Op.FLOOR, Op.CEIL, Op.RINT, Op.EXP, Op.LOG, Op.SIN, Op.COS),
    *(Op.TANH, Op.ERF, Op.SIGMOID, Op.GELU, Op.SILU, Op.MISH),
)
_ARITIES = dict.fromkeys(map(str, _UNARY), 1) | {
    **{"relu": 1, "rsqrt": 1, "pow": 2, "min": 2, "max": 2, "where": 3},
    **dict.fromkeys(CASTS, 1),
}
_ARITHMETIC: dict[type[ast.operator], Op] = {
    **{ast.Add: Op.ADD, ast.Sub: Op.SUB, ast.Mult: Op.MUL, ast.Div: Op.DIV, ast.Mod: Op.MOD},
    ast.FloorDiv: Op.FLOOR_DIV,
}
# Each comparison as an operator, and whether it swaps its operands.
_COMPARISONS: dict[type[ast.cmpop], tuple[Op, bool]] = {
    **{ast.Lt: (Op.LT, False), ast.LtE: (Op.LE, False), ast.Eq: (Op.EQ, False)},
    **{ast.Gt: (Op.LT, True), ast.GtE: (Op.LE, True), ast.NotEq: (Op.NE, False)},
}


@dataclass(frozen=True)
class Translator:
    line: int
    tensors: Mapping[str, Tensor]
    """By label."""
    axes: Mapping[str, str]
    """Canonical names by label."""
    types: TypeRules
    dtype: DType
    """What the node at hand is computed in, unless it has a type of its own."""

    def number(self, node: ast.expr) -> Value:
        return self._as_number(self._value(node))

    def _as_number(self, value: Value) -> Value:
        if value.dtype == DType.BOOL:
            return call(Op.SELECT, value, self._const(1), self._const(0))
        return value

    def _error(self, message: str) -> InputError:
        return line_error(self.line, message)

    def _const(self, number: float) -> Const:
        try:
            with np.errstate(over="ignore"):
                return Const(np.dtype(self.dtype).type(number).item(), self.dtype)
        except OverflowError:
            raise self._error(f"a number is too large for {self.dtype}") from None

    def condition(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):
            return self._checked(self._logic(node.op, [*map(self.condition, node.values)]))
        own = self._for(node)
        return own._as_condition(own._value(node))

    def _for(self, *nodes: ast.expr) -> "Translator":
        """For operands whose type does not depend on where their result is used."""
        types = self.types.for_values(*nodes)
        return replace(self, types=types, dtype=types.common(nodes) or types.real)

    def _as_condition(self, value: Value) -> Value:
        return value if value.dtype == DType.BOOL else call(Op.NE, value, self._const(0))

    def _logic(self, op: ast.boolop, operands: list[Value]) -> Value:
        """As in Python, the result is the operand that decides it."""
        is_and = isinstance(op, ast.And)
        if all(operand.dtype == DType.BOOL for operand in operands):
            return _fold(Op.AND if is_and else Op.OR, operands)
        if len(operands) == 1:
            return operands[0]
        half = len(operands) // 2
        first, rest = self._logic(op, operands[:half]), self._logic(op, operands[half:])
        sides = (rest, first) if is_and else (first, rest)
        chosen = call(Op.SELECT, self._as_condition(first), *map(self._as_number, sides))
        return self._checked(chosen)

    def _is_whole(self, node: ast.expr) -> bool:
        """Whether it is arithmetic on indices and whole numbers alone."""
        match node:
            case ast.BinOp(left, op, right):
                return not isinstance(op, ast.Div) and all(map(self._is_whole, (left, right)))
            case ast.UnaryOp(ast.USub(), operand):
                return self._is_whole(operand)
            case ast.Name(name):
                return name in self.axes
        return isinstance(node, ast.Constant) and type(node.value) is int

    def _value(self, node: ast.expr) -> Value:
        own = self.types.of(node) or self.dtype
        value = self._checked(replace(self, dtype=own)._unchecked_value(node))
        return value if value.dtype == DType.BOOL else cast(value, self.dtype)

    def _checked(self, value: Value) -> Value:
        # Powers and chained comparisons repeat operands, so short text can grow exponentially.
        if next(itertools.islice(walk(value), MAX_EXPRESSION_NODES, None), None):
            raise self._error(
                f"more than {MAX_EXPRESSION_NODES:,} operations; split it into statements"
            )
        return value

    def _unchecked_value(self, node: ast.expr) -> Value:
        if (index := self._index(node)) is not None:
            return self._const(index.const) if index.is_const else FromIndex(index, self.dtype)
        match node:
            case ast.BinOp() if self.dtype == DType.FLOAT32 and self._is_whole(node):
                # Such as (i * j) % n: float32 would lose whole numbers from 2**24 on.
                return cast(replace(self, dtype=DType.FLOAT64).number(node), self.dtype)
            case ast.Constant(int(number) | float(number)):
                return self._const(number)
            case ast.Name(name) if name in self.tensors:
                return self._load(name, [])
            case ast.Name(name) if name in NAMED_NUMBERS:
                return self._const(NAMED_NUMBERS[name])
            case ast.Subscript(ast.Name(name)):
                return self._load(name, subscripts_of(node))
            case ast.UnaryOp(ast.USub(), operand):
                value = self.number(operand)
                return (
                    self._const(-value.value) if isinstance(value, Const) else call(Op.NEG, value)
                )
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.number(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return call(Op.NOT, self.condition(operand))
            case ast.BinOp(left, ast.Pow(), right):
                return self._power(self.number(left), self.number(right))
            case ast.BinOp(left, ast.FloorDiv(), right) if self.dtype.is_integer:
                return floor_quotient(self.number(left), self.number(right))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return call(_ARITHMETIC[type(op)], self.number(left), self.number(right))
            case ast.BoolOp(op, operands):
                return self._logic(op, [*map(self._value, operands)])
            case ast.Compare(left, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
                return _fold(Op.AND, [*map(self._compare, [left, *rest], ops, rest)])
            case ast.IfExp(test, then, otherwise):
                return self._call("where", [test, then, otherwise])
            case ast.Call(ast.Name(name), args, []):
                return self._call(name, args)
        raise self._error(f"{ast.unparse(node)[:80]!r} is not index notation")

    def _power(self, base: Value, exponent: Value) -> Value:
        if isinstance(exponent, Const) and exponent.value in (1, 2, 3, 4):
            return _fold(Op.MUL, [base] * int(exponent.value))
        return call(Op.POW, base, exponent)

    def _compare(self, left: ast.expr, comparison: ast.cmpop, right: ast.expr) -> Value:
        op, swapped = _COMPARISONS[type(comparison)]
        if swapped:
            left, right = right, left
        a, b = self._index(left), self._index(right)
        if a is None or b is None:
            return call(op, *map(self._for(left, right).number, (left, right)))
        if op in (Op.LT, Op.LE):
            return Holds(b - a - int(op == Op.LT))
        if op == Op.EQ:
            return all_of([Holds(a - b), Holds(b - a)])
        return call(Op.OR, Holds(a - b - 1), Holds(b - a - 1))

    def _call(self, name: str, args: list[ast.expr]) -> Value:
        if name not in _ARITIES:
            raise self._error(f"unknown function {name!r}; {suggest(name, _ARITIES)}")
        if name in ("min", "max") and len(args) >= 2:
            return _fold(Op(name), [*map(self.number, args)])
        if len(args) != _ARITIES[name]:
            raise self._error(f"{name} takes {_ARITIES[name]} argument(s), not {len(args)}")
        if name in CASTS:
            return self._cast(args[0], CASTS[name])
        if name == "where":
            return call(Op.SELECT, self.condition(args[0]), *map(self.number, args[1:]))
        operands = [*map(self.number, args)]
        match name:
            case "relu":
                return call(Op.MAX, operands[0], self._const(0))
            case "rsqrt":
                return call(Op.DIV, self._const(1), call(Op.SQRT, *operands))
            case "pow":
                return self._power(*operands)
        return call(Op(name), *operands)

    def _cast(self, node: ast.expr, dtype: DType) -> Value:
        if dtype == DType.BOOL:
            return self.condition(node)
        types = self.types.for_values(node, as_float=dtype.is_float)
        operand = replace(self, types=types, dtype=types.of(node) or dtype.wide).number(node)
        return converted(operand, dtype)

    def _load(self, label: str, nodes: list[ast.expr]) -> Value:
        tensor = self.tensors[label]
        if len(nodes) != len(tensor.shape):
            raise self._error(
                f"{label} has shape {list(tensor.shape)}, so it takes {len(tensor.shape)} "
                f"subscript(s), not {len(nodes)}"
            )
        subscripts = [self._subscript(label, node) for node in nodes]
        return take_at(tensor.name, tensor.shape, tensor.dtype, subscripts)

    def _subscript(self, label: str, node: ast.expr) -> Index | Value:
        if (index := self._index(node)) is not None:
            return index
        if (dtype := self.types.of(node)) and dtype.is_integer:
            return self._for(node).number(node)
        raise self._error(
            f"the subscript {ast.unparse(node)[:80]!r} of {label} is not affine: use "
            "indices, +, -, and *, // and % by whole constants (positive for // and %). "
            "One that is data must be an integer, as int64(...) makes it"
        )

    def _index(self, node: ast.expr) -> Index | None:
        """The expression as an index, if it is one whose constants are small enough."""
        index = self._unchecked_index(node)
        if (
            index is None
            or max(map(abs, [index.const, *dict(index.terms).values()])) > MAX_ELEMENTS
        ):
            return None
        if _division_depth(index) > MAX_DIVISION_NESTING:
            raise self._error(f"// and % nest more than {MAX_DIVISION_NESTING} deep")
        return index

    def _unchecked_index(self, node: ast.expr) -> Index | None:
        match node:
            case ast.Constant(int(number)):
                return constant(int(number))
            case ast.Name(name) if name in self.axes:
                return variable(self.axes[name])
            case ast.UnaryOp(ast.USub(), operand) if (index := self._index(operand)) is not None:
                return ZERO - index
            case ast.BinOp(left, op, right):
                b = self._index(right)
                a = None if b is None else self._index(left)
                return None if a is None or b is None else _index_arithmetic(a, op, b)
        return None


def _index_arithmetic(a: Index, op: ast.operator, b: Index) -> Index | None:
    match op:
        case ast.Add():
            return a + b
        case ast.Sub():
            return a - b
        case ast.Mult() if a.is_const or b.is_const:
            return b * a.const if a.is_const else a * b.const
        case ast.FloorDiv() if b.is_const and b.const > 0:
            return a // b.const
        case ast.Mod() if b.is_const and b.const > 0:
            return a % b.const
    return None


def _division_depth(index: Index) -> int:
    divisions = (atom for atom, _ in index.terms if not isinstance(atom, str))
    return max((1 + _division_depth(atom.arg) for atom in divisions), default=0)


def _fold(op: Op, operands: list[Value]) -> Value:
    """Balanced, so that a long list does not nest deeply."""
    if len(operands) == 1:
        return operands[0]
    half = (len(operands) + 1) // 2
    return call(op, _fold(op, operands[:half]), _fold(op, operands[half:]))
