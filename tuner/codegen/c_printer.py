"""Prints loop IR as C."""

import math
from collections.abc import Iterable, Iterator
from typing import assert_never

from tuner.base.dtypes import DType
from tuner.codegen import c_math
from tuner.codegen.c_helpers import CType, Helpers
from tuner.ir import loops as ir
from tuner.ir import value as v
from tuner.ir.index import Div, Index, Mod
from tuner.ir.value import Op, Value

_INFIX = {
    **{Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/"},
    **{Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!="},
}
_LOGIC = {Op.AND: ("&&", "&"), Op.OR: ("||", "|"), Op.NOT: ("!", "~")}
"""For scalars, and for vectors of masks."""


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def print_index(index: Index) -> str:
    def division(atom: Div | Mod) -> str:
        arg, by, is_quotient = print_index(atom.arg), atom.by, isinstance(atom, Div)
        if by & (by - 1):
            return f"{'tt_div' if is_quotient else 'tt_mod'}({arg}, {by})"
        return f"(({arg}) >> {by.bit_length() - 1})" if is_quotient else f"(({arg}) & {by - 1})"

    return index.render(division)


def print_statement(statement: ir.Stmt, helpers: Helpers) -> Iterator[str]:
    def inner(body: ir.Stmt) -> Iterator[str]:
        return indented(print_statement(body, helpers))

    match statement:
        case ir.Block(body):
            for child in body:
                yield from print_statement(child, helpers)
        case ir.For():
            yield from _loop(statement, helpers)
        case ir.If(condition, then, otherwise):
            yield from (f"if ({print_value(condition, helpers)}) {{", *inner(then))
            if otherwise != ir.NOTHING:
                yield from ("} else {", *inner(otherwise))
            yield "}"
        case ir.Allocate(buffer, body) if buffer.scope == ir.Scope.REGISTER:
            array = f"_Alignas(64) {CType(buffer.dtype).stored} {buffer.name}[{buffer.size}];"
            yield from ("{", f"  {array}", *inner(body), "}")
        case ir.Allocate(_, body):
            # The stage receives its part of the workspace as a parameter.
            yield from print_statement(body, helpers)
        case ir.Declare(names, body):
            by_type: dict[str, list[str]] = {}
            for local in names:
                by_type.setdefault(helpers.type(_type_of(local)), []).append(local.name)
            declarations = (f"  {ctype} {', '.join(group)};" for ctype, group in by_type.items())
            yield from ("{", *declarations, *inner(body), "}")
        case ir.Let(name, index, body):
            yield f"const int64_t {name} = {print_index(index)};"
            yield from print_statement(body, helpers)
        case ir.Assign(target, value):
            yield f"{target.name} = {print_value(value, helpers)};"
        case ir.Prefetch(tensor, offset):
            yield f"TT_PREFETCH({tensor}, {print_index(offset)});"
        case ir.Store():
            yield _store(statement, helpers)
        case ir.Transpose(name, rows):
            ctype = _type_of(rows[0])
            yield f"{helpers.type(ctype)} {name}[{ctype.lanes}] = {{"
            yield from (f"  {print_value(row, helpers)}," for row in rows)
            yield from ("};", f"{helpers.function('transpose', ctype)}({name});")
        case _:
            assert_never(statement)


def _loop(loop: ir.For, helpers: Helpers) -> Iterator[str]:
    if isinstance(loop.mark, ir.Parallel):
        yield from _shared_loops(loop, loop.mark, helpers)
        return
    if isinstance(loop.mark, ir.Unroll):
        yield f"#pragma GCC unroll {loop.mark.factor}"
    end = str(loop.extent)
    for limit in loop.limits:
        end = f"tt_least({end}, {print_index(limit)})"
    yield f"for (int64_t {loop.var} = 0; {loop.var} < {end}; {loop.var}++) {{"
    yield from (*indented(print_statement(loop.body, helpers)), "}")


def _shared_loops(outermost: ir.For, mark: ir.Parallel, helpers: Helpers) -> Iterator[str]:
    """The parallel loops as one range of items, of which this thread runs its part."""
    nest = [outermost]
    while isinstance(inner := nest[-1].body, ir.For) and isinstance(inner.mark, ir.Parallel):
        nest.append(inner)
    items = math.prod(loop.extent for loop in nest)
    if mark.dynamic:
        take = f"tt_take(tt_me, tt_counter, {items}, &tt_emptied)"
        yield from ("int tt_emptied = 0;", f"for (int64_t item; (item = {take}) >= 0;) {{")
    else:
        start, end = (f"tt_share_start(tt_me, tt_me.thread{n}, {items})" for n in ("", " + 1"))
        yield f"for (int64_t item = {start}, tt_end = {end}; item < tt_end; item++) {{"
    for loop in nest:
        items //= loop.extent
        yield f"  const int64_t {loop.var} = (uint64_t)item / {items} % {loop.extent};"
    yield from (*indented(print_statement(nest[-1].body, helpers)), "}")


def _store(store: ir.Store, helpers: Helpers) -> str:
    element = f"{store.tensor}[{print_index(store.offset)}]"
    ctype, value = _type_of(store.value), print_value(store.value, helpers)
    if ctype.lanes == 1:
        return f"{element} = {value};"
    kind, extra = _access(store, ctype, "store", "scatter")
    return f"{helpers.function(kind, ctype)}(&{element}, {value}{extra});"


def _access(
    access: ir.Store | v.VectorLoad, ctype: CType, plain: str, strided: str
) -> tuple[str, str]:
    """The helper for a vector access, and its further arguments."""
    if access.stride != 1:
        return strided, f", {access.stride}, {access.active}"
    return _contiguous(access.active, ctype, plain)


def _contiguous(active: int, ctype: CType, kind: str) -> tuple[str, str]:
    return (kind, "") if active == ctype.lanes else (f"{kind}_first", f", {active}")


def _as_value(element: str, ctype: CType) -> str:
    """A caller's `true` may be any byte but zero."""
    return f"({element} != 0)" if ctype.dtype == DType.BOOL else element


def _type_of(value: Value) -> CType:
    return CType(value.dtype, v.lanes_of(value))


def print_value(value: Value, helpers: Helpers) -> str:
    args = [print_value(child, helpers) for child in v.children(value)]
    ctype = _type_of(value)
    name = helpers.type(ctype)
    match value:
        case v.Const(number, dtype):
            return _literal(number, dtype)
        case v.Load(tensor, subscripts):
            return _as_value(f"{tensor}[{print_index(subscripts[0])}]", ctype)
        case v.Take(tensor, subscripts, extent=extent, stride=stride):
            position = f"{stride}*tt_position(tt_me, {args[0]}, {extent})"
            element = f"{tensor}[{print_index(subscripts[0])} + {position}]"
            if ctype.lanes == 1:
                return _as_value(element, ctype)
            kind, extra = _contiguous(value.active, ctype, "load")
            return f"{helpers.function(kind, ctype)}(&{element}{extra})"
        case v.Holds(index):
            return f"({print_index(index)} >= 0)"
        case v.FromIndex(index):
            return f"({name})({print_index(index)})"
        case v.Local(local, element=row):
            return local if row is None else f"{local}[{row}]"
        case v.VectorLoad(tensor, offset, 2, active):
            element = f"{tensor}[{print_index(offset)}]"
            return f"{helpers.function('load_even', ctype)}(&{element}, {active})"
        case v.VectorLoad(tensor, offset, active=active, skipped=int(skipped)) if skipped:
            element = f"{tensor}[{print_index(offset + skipped)}]"
            return f"{helpers.function('load_part', ctype)}(&{element}, {skipped}, {active})"
        case v.VectorLoad(tensor, offset):
            kind, extra = _access(value, ctype, "load", "gather")
            return f"{helpers.function(kind, ctype)}(&{tensor}[{print_index(offset)}]{extra})"
        case v.Broadcast(dtype=DType.BOOL):
            return f"(({name}){{0}} - {args[0]})"
        case v.Broadcast():
            return f"{helpers.function('splat', ctype)}({args[0]})"
        case v.Pack(dtype=dtype):
            return f"({'-' if dtype == DType.BOOL else ''}({name}){{{', '.join(args)}}})"
        case v.Horizontal(op, (vector,)):
            return f"{helpers.function(f'lanes_{op}', _type_of(vector))}({args[0]})"
        case v.Call():
            return _call(value, args, helpers)
    assert_never(value)


def _call(value: v.Call, args: list[str], helpers: Helpers) -> str:
    ctype, first, op = _type_of(value), _type_of(value.args[0]), value.op
    is_vector = ctype.lanes > 1
    if value.dtype.is_integer and op in c_math.INTEGER:
        return f"{helpers.function(op, ctype)}({', '.join(args)})"
    if op in _INFIX:
        text = f"({args[0]} {_INFIX[op]} {args[1]})"
        is_mask = is_vector and op in v.COMPARISONS
        return _convert(text, first.mask, ctype.name) if is_mask else text
    if op in _LOGIC:
        symbol = _LOGIC[op][is_vector]
        return f"({symbol}{args[0]})" if op == Op.NOT else f"({args[0]} {symbol} {args[1]})"
    if op == Op.NEG:
        return f"(-{args[0]})"
    if op == Op.CAST:
        return (
            _convert(args[0], first.name, ctype.name) if is_vector else f"({ctype.name}){args[0]}"
        )
    if op == Op.SELECT and first.lanes == 1:
        return f"({args[0]} ? {args[1]} : {args[2]})"
    if op == Op.SELECT:
        mask = _convert(args[0], first.name, ctype.mask)
        return f"{helpers.function('blend', ctype)}({mask}, {args[1]}, {args[2]})"
    if op in (Op.MAX, Op.MIN) and _is_number(value.args[1]):
        one_step = helpers.function("above" if op == Op.MAX else "below", ctype)
        return f"{one_step}({args[1]}, {args[0]})"
    return f"{helpers.function(op, ctype)}({', '.join(args)})"


def _is_number(value: Value) -> bool:
    """Whether it is a constant other than NaN, as ReLU's zero is."""
    scalar = value.args[0] if isinstance(value, v.Broadcast) else value
    return isinstance(scalar, v.Const) and not math.isnan(scalar.value)


def _convert(vector: str, source: str, target: str) -> str:
    return vector if source == target else f"__builtin_convertvector({vector}, {target})"


def _literal(number: float, dtype: DType) -> str:
    if dtype == DType.BOOL:
        return str(int(number))
    if dtype.is_integer:
        # C has no literal for the least integer.
        return f"({int(number) + 1}LL - 1)" if number < 0 else f"{int(number)}LL"
    suffix = "f" if dtype == DType.FLOAT32 else ""
    if math.isnan(number):
        return f'__builtin_nan{suffix}("")'
    if math.isinf(number):
        text = f"__builtin_inf{suffix}()"
    else:
        digits = f"{abs(number):.9g}" if suffix else repr(abs(number))
        text = (f"{digits}.0" if digits.isdigit() else digits) + suffix
    return f"(-{text})" if math.copysign(1, number) < 0 else text
