"""Prints scalar loop IR in the part of C that CUDA and OpenCL share. A dialect adds the rest."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

from tuner.base.dtypes import DType
from tuner.base.errors import CompilerBugError
from tuner.codegen import c_math
from tuner.codegen.c_helpers import CType, Helpers
from tuner.ir import loops as ir
from tuner.ir import value as v
from tuner.ir.guards import Bound, as_bound
from tuner.ir.index import Div, Index, Mod, constant
from tuner.ir.limits import MAX_ELEMENTS
from tuner.ir.size_bounds import is_endless
from tuner.ir.sizes import Excess, Factor, Quotient, Size, Symbolic, render, terms_of
from tuner.ir.value import Op, Value

_INFIX = {
    **{Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/"},
    **{Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!="},
    **{Op.AND: "&&", Op.OR: "||", Op.BIT_AND: "&", Op.BIT_XOR: "^"},
}
_PREFIX = {Op.NOT: "!", Op.NEG: "-"}
_CHOOSING = (Op.SELECT, Op.MAX, Op.MIN)
"""Their result is one of their operands, so it needs no rounding."""


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def symbol_name(name: str) -> str:
    """A task calls its free sizes `n0`, `n1` and so on. No tensor's name has a capital first."""
    return name.upper()


def type_of(value: Value) -> CType:
    return CType(value.dtype, v.lanes_of(value))


class Printer:
    index_type = "int64_t"
    unroll_pragma = "#pragma unroll"
    array_qualifier = ""

    def __init__(self, helpers: Helpers) -> None:
        self.helpers = helpers

    def index(self, index: Index) -> str:
        return index.render(self.division, self.size)

    def size(self, size: Size) -> str:
        def factor(own: Factor) -> str:
            match own:
                case Quotient(dividend, divisor):
                    return self.division(Div(constant(dividend), divisor))
                case Excess(of):
                    return f"tt_excess({self.size(of)})"
            return symbol_name(own.name)

        text = render(size, factor)
        return f"({text})" if len(terms_of(size)) > 1 else text

    def least(self, extent: int, limits: Iterable[Index]) -> str:
        first, *rest = [*[str(extent)] * (not is_endless(extent)), *map(self.index, limits)]
        return reduce(lambda end, limit: f"tt_least({end}, {limit})", rest, first)

    def division(self, atom: Div | Mod) -> str:
        arg, by, is_quotient = self.index(atom.arg), atom.by, isinstance(atom, Div)
        if isinstance(by, Symbolic):
            return f"{'tt_quotient' if is_quotient else 'tt_remainder'}({arg}, {self.size(by)})"
        if by & (by - 1):
            return f"{'tt_div' if is_quotient else 'tt_mod'}({arg}, {by})"
        return f"(({arg}) >> {by.bit_length() - 1})" if is_quotient else f"(({arg}) & {by - 1})"

    def element(self, tensor: str, offset: Index) -> str:
        return f"{tensor}[{self.index(offset)}]"

    def inside(self, body: ir.Stmt) -> Iterator[str]:
        return indented(self.statement(body))

    def statement(self, statement: ir.Stmt) -> Iterator[str]:
        match statement:
            case ir.Block(body):
                for child in body:
                    yield from self.statement(child)
            case ir.For(var, body=ir.If(condition, then, ir.NOTHING), mark=None) if (
                bound := as_bound(condition)
            ) and bound.bounds(var):
                yield from self._narrowed(statement, bound, then)
            case ir.For():
                yield from self._loop(statement)
            case ir.If(condition, then, otherwise):
                yield from (f"if ({self.value(condition)}) {{", *self.inside(then))
                if otherwise != ir.NOTHING:
                    yield from ("} else {", *self.inside(otherwise))
                yield "}"
            case ir.Allocate(buffer, body) if buffer.scope == ir.Scope.REGISTER:
                array = f"{CType(buffer.dtype).stored} {buffer.name}[{buffer.size}];"
                yield from ("{", f"  {self.array_qualifier}{array}", *self.inside(body), "}")
            case ir.Allocate(_, body):
                # The stage's function receives or declares this memory.
                yield from self.statement(body)
            case ir.Declare(names, body):
                by_type: dict[str, list[str]] = {}
                for local in names:
                    by_type.setdefault(self.helpers.type(type_of(local)), []).append(local.name)
                declarations = (f"  {t} {', '.join(group)};" for t, group in by_type.items())
                yield from ("{", *declarations, *self.inside(body), "}")
            case ir.Let(name, index, body):
                yield f"const {self.index_type} {name} = {self.index(index)};"
                yield from self.statement(body)
            case ir.Assign(target, value):
                yield f"{target.name} = {self.value(value)};"
            case ir.Store(tensor, offset, value):
                yield f"{self.element(tensor, offset)} = {self.stored(value)};"
            case _:
                raise CompilerBugError(f"this target has no {type(statement).__name__}")

    def _loop(self, loop: ir.For) -> Iterator[str]:
        if isinstance(loop.mark, ir.Unroll):
            yield f"{self.unroll_pragma} {loop.mark.factor}"
        end = self.least(loop.extent, loop.limits)
        yield f"for ({self.index_type} {loop.var} = 0; {loop.var} < {end}; {loop.var}++) {{"
        yield from (*self.inside(loop.body), "}")

    def _narrowed(self, loop: ir.For, bound: Bound, body: ir.Stmt) -> Iterator[str]:
        most = min(loop.extent, MAX_ELEMENTS)
        var, (first, end) = loop.var, map(self.value, bound.range(loop.var, most))
        for limit in loop.limits:
            end = f"tt_least({end}, {self.index(limit)})"
        yield f"for (int64_t {var} = {first}, {var}_End = {end}; {var} < {var}_End; {var}++) {{"
        yield from (*indented(self.statement(body)), "}")

    def value(self, value: Value) -> str:
        match value:
            case v.Const(number, dtype):
                return _literal(number, dtype.wide)
            case v.Load(tensor, subscripts):
                return self._loaded(self.element(tensor, subscripts[0]), value.dtype)
            case v.Take():
                return self._loaded(self.taken(value), value.dtype)
            case v.Position((at,), extent):
                # `tt_me` is where a position out of range is reported.
                return f"tt_position(tt_me, {self.value(at)}, {self.size(extent)})"
            case v.Holds(index):
                return f"({self.index(index)} >= 0)"
            case v.FromIndex(index, dtype) if dtype.is_narrow:
                return self.value(v.cast(v.FromIndex(index, dtype.wide), dtype))
            case v.FromIndex(index):
                return f"({self.helpers.type(type_of(value))})({self.index(index)})"
            case v.Local(name, element=row):
                return name if row is None else f"{name}[{row}]"
            case v.Call(Op.ADD, (total, v.Call(op, words))) if op in v.DOTS:
                operands = ", ".join(map(self.value, (total, *words)))
                return f"{self.helpers.function(op, type_of(value))}({operands})"
            case v.Call(op, dtype=dtype) if op in v.DOTS:
                return self.value(
                    v.call(Op.ADD, v.broadcast(v.Const(0, dtype), value.lanes), value)
                )
            case v.Call(Op.WORD, (low, high)) if low.dtype == DType.FLOAT16:
                return f"(i32)({self.stored(low)} | (uint32_t){self.stored(high)} << 16)"
            case v.Call(Op.WORD, parts):
                function = self.helpers.function(
                    "pair" if len(parts) == 2 else "word", type_of(value)
                )
                return f"{function}({', '.join(map(self.value, parts))})"
            case v.Call(op, dtype=dtype) if dtype.is_narrow:
                wide = self.value(unrounded(value))
                if op in _CHOOSING:
                    return wide
                return f"{self.helpers.function('rounded', type_of(value))}({wide})"
            case v.Call(Op.SELECT, (v.Call(Op.LT, sides), a, b)) if sides in ((a, b), (b, a)):
                choose = self.helpers.function(
                    "below" if sides[0] == a else "above", type_of(value)
                )
                return f"{choose}({self.value(a)}, {self.value(b)})"
            case v.Call():
                return self.call(value, [self.value(arg) for arg in value.args])
        raise CompilerBugError(f"this target has no {type(value).__name__}")

    def stored(self, value: Value) -> str:
        """A scalar as memory holds it."""
        if not value.dtype.is_narrow:
            return self.value(value)
        if isinstance(value, v.Load):
            return self.element(value.tensor, value.subscripts[0])
        return f"{self.helpers.function('narrow', type_of(value))}({self.value(unrounded(value))})"

    def _loaded(self, element: str, dtype: DType) -> str:
        if dtype.is_narrow:
            return f"{self.helpers.function('widen', CType(dtype))}({element})"
        # A caller's `true` may be any byte but zero.
        return f"({element} != 0)" if dtype == DType.BOOL else element

    def taken(self, take: v.Take) -> str:
        """The element that it reads."""
        at = take.args[0] if take.is_in_range else v.Position(take.args, take.extent)
        position = f"{self.size(take.stride)}*{self.value(at)}"
        return f"{take.tensor}[{self.index(take.subscripts[0])} + {position}]"

    def call(self, value: v.Call, args: list[str]) -> str:
        ctype, op = type_of(value), value.op
        if value.dtype.is_integer and (by := _positive_constant(value.args[-1])):
            if op == Op.DIV:
                return f"({args[0]} / {by})"
            if op == Op.MOD and not by & (by - 1):
                return f"({args[0]} & {by - 1})"
            if op == Op.FLOOR_DIV and not by & (by - 1):
                return f"({args[0]} >> {by.bit_length() - 1})"
        if value.dtype.is_integer and op in c_math.INTEGER:
            return f"{self.helpers.function(op, ctype)}({', '.join(args)})"
        if op in _INFIX:
            return f"({args[0]} {_INFIX[op]} {args[1]})"
        if op in _PREFIX:
            return f"({_PREFIX[op]}{args[0]})"
        if op == Op.CAST:
            is_same = type_of(value.args[0]).name == ctype.name
            return args[0] if is_same else f"({ctype.name}){args[0]}"
        if op == Op.SELECT:
            return f"({args[0]} ? {args[1]} : {args[2]})"
        if op in (Op.MAX, Op.MIN) and v.is_number(value.args[1]):
            one_step = self.helpers.function("above" if op == Op.MAX else "below", ctype)
            return f"{one_step}({args[1]}, {args[0]})"
        return f"{self.helpers.function(op, ctype)}({', '.join(args)})"


def unrounded(value: Value) -> Value:
    """A narrow result before its last rounding, which a store makes anyway."""
    return replace(value, dtype=value.dtype.wide) if isinstance(value, v.Call) else value


def _positive_constant(value: Value) -> int | None:
    scalar = value.args[0] if isinstance(value, v.Broadcast) else value
    is_small = isinstance(scalar, v.Const) and 0 < scalar.value <= DType.INT32.extremes[1]
    return int(scalar.value) if isinstance(scalar, v.Const) and is_small else None


def _literal(number: float, dtype: DType) -> str:
    if dtype == DType.BOOL:
        return str(int(number))
    if dtype.is_unsigned:
        return f"(u64){int(number)}u"
    if dtype.is_integer:
        # C has no literal for the least integer.
        return f"({int(number) + 1} - 1)" if number < 0 else str(int(number))
    suffix = "f" if dtype == DType.FLOAT32 else ""
    if math.isfinite(number):
        digits = f"{abs(number):.9g}" if suffix else repr(abs(number))
        text = (f"{digits}.0" if digits.isdigit() else digits) + suffix
    else:
        text = ("" if suffix else "(f64)") + ("TT_NAN" if math.isnan(number) else "TT_INFINITY")
    return f"(-{text})" if math.copysign(1, number) < 0 else text
