"""Loop IR as text, for people."""

from collections.abc import Iterator
from typing import assert_never

from tuner.ir import loops as ir
from tuner.ir import value as v
from tuner.ir.size_bounds import is_endless
from tuner.ir.sizes import Size
from tuner.ir.value import Op

_INFIX = {
    **{Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.AND: "and", Op.OR: "or"},
    **{Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!="},
}


def show_value(value: v.Value) -> str:
    args = [show_value(child) for child in v.children(value)]
    match value:
        case v.Const(number):
            return f"{number:g}"
        case v.Load(tensor, subscripts):
            return f"{tensor}[{', '.join(map(str, subscripts))}]"
        case v.Take(tensor, subscripts, dimension, stride=stride):
            places = list(map(str, subscripts))
            at = args[0] if value.is_in_range else f"checked({args[0]})"
            places[dimension] += f" + {stride}*{at}"
            return f"{tensor}[{', '.join(places)}{_lanes(value.active, 1) * (value.lanes > 1)}]"
        case v.Position():
            return f"checked({args[0]})"
        case v.Pick(count, extent, descending):
            best = "greatest" if descending else "least"
            return f"pick({count} {best} of {extent}, {', '.join(args)})"
        case v.Holds(index):
            return f"({index} >= 0)"
        case v.FromIndex(index, dtype):
            return f"{dtype}({index})"
        case v.Call(op) if op in _INFIX:
            return f"({f' {_INFIX[op]} '.join(args)})"
        case v.Call(op):
            return f"{value.dtype if op == Op.CAST else op}({', '.join(args)})"
        case v.Local(name, element=element):
            return name if element is None else f"{name}[{element}]"
        case v.VectorLoad(tensor, offset, active=active, skipped=int(skipped)):
            return f"padded({skipped}, {tensor}[{offset + skipped} :{active - skipped}])"
        case v.VectorLoad(tensor, offset, stride, active):
            return f"{tensor}[{offset}{_lanes(active, stride)}]"
        case v.Broadcast():
            return f"x{value.lanes}({args[0]})"
        case v.Pack():
            return f"<{', '.join(args)}>"
        case v.Horizontal(op):
            return f"{op}_lanes({args[0]})"
    assert_never(value)


def show_mark(mark: ir.LoopMark) -> str:
    match mark:
        case ir.Parallel(dynamic):
            return "parallel dynamic" if dynamic else "parallel"
        case ir.Unroll(factor):
            return f"unroll {factor}"
        case ir.Vectorize(lanes, count):
            return f"vectorize {count}x{lanes}"
        case ir.Threads(count, reduces):
            return f"{'reduce across' if reduces else 'threads'} {count}"
        case ir.DoubleBuffer():
            return "double buffer"


def show_kernel(kernel: ir.Kernel) -> str:
    lines = []
    for stage in kernel.stages:
        lines.append(f"stage {_show_buffer(stage.writes)}:")
        lines.extend(_indented(stage.body))
    return "\n".join(lines)


def _lanes(active: int, stride: Size) -> str:
    return f" :{active}" + (f" by {stride}" if stride != 1 else "")


def _show_buffer(buffer: ir.Buffer) -> str:
    return f"{buffer.name}: {buffer.scope} {buffer.dtype}[{buffer.size}]"


def _indented(statement: ir.Stmt) -> Iterator[str]:
    return (f"  {line}" for line in _lines(statement))


def _lines(statement: ir.Stmt) -> Iterator[str]:
    match statement:
        case ir.Block(body):
            for inner in body:
                yield from _lines(inner)
        case ir.For(var, extent, limits, body, mark):
            ends = [*[str(extent)] * (not is_endless(extent)), *map(str, limits)]
            end = f"min({', '.join(ends)})" if ends[1:] else ends[0]
            yield f"for {var} < {end}:" + (f"  # {show_mark(mark)}" if mark else "")
            yield from _indented(body)
        case ir.If(condition, then, otherwise):
            yield f"if {show_value(condition)}:"
            yield from _indented(then)
            if otherwise != ir.NOTHING:
                yield "else:"
                yield from _indented(otherwise)
        case ir.Allocate(buffer, body):
            yield f"allocate {_show_buffer(buffer)}"
            yield from _lines(body)
        case ir.Let(name, index, body):
            yield f"{name} = {index}"
            yield from _lines(body)
        case ir.Declare(_, body) | ir.EachThread(body):
            yield from _lines(body)
        case ir.Store(tensor, offset, value, combine, stride, active):
            lanes = _lanes(active, stride) if v.lanes_of(value) > 1 else ""
            yield f"{tensor}[{offset}{lanes}] {combine or ''}= {show_value(value)}"
        case ir.Prefetch(tensor, offset):
            yield f"prefetch {tensor}[{offset}]"
        case ir.Assign(target, value):
            yield f"{target.name} = {show_value(value)}"
        case ir.Transpose(name, rows):
            yield f"{name} = transpose({', '.join(map(show_value, rows))})"
        case ir.Interleave(tensor, offset, channels, active):
            place = f"{tensor}[{offset}{_lanes(active * len(channels), 1)}]"
            yield f"{place} = interleave({', '.join(map(show_value, channels))})"
        case ir.GatherPair(first, second, value):
            yield f"{first.name}, {second.name} = with_next({show_value(value)})"
        case ir.SumTile(intrinsic, tensor, _, panels, steps):
            yield f"{tensor} = {intrinsic}({', '.join(map(show_value, panels))}, {steps} steps)"
        case ir.SumFragments(intrinsic, sums, words):
            names = (", ".join(own.name for own in group) for group in (sums, words))
            yield "{1} add= {0}({2})".format(intrinsic, *names)
        case ir.Barrier():
            yield "barrier"
        case ir.CombineLanes(variable, combine, lanes):
            yield f"{variable.name} = {combine}_across({lanes}, {variable.name})"
