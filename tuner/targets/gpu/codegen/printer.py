"""Prints one stage as a GPU kernel, in the macros that every dialect's prelude defines."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.codegen.c_helpers import CType, Helpers
from tuner.codegen.c_printer import Printer, indented, symbol_name
from tuner.ir import loops as ir
from tuner.ir import value as v
from tuner.ir.index import Div, Index, Mod
from tuner.targets.gpu.codegen.dialect import Dialect
from tuner.targets.gpu.codegen.picks import print_picks
from tuner.targets.gpu.lower.block import iterations
from tuner.targets.gpu.lower.name_divisions import has_no_minus, is_guard
from tuner.targets.gpu.lower.pipeline import block_buffers, grid_of

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_FLOATS = {2: "ushort", 4: "float", 8: "double"}
_COMPONENTS = "xyzw"


class StagePrinter(Printer):
    def __init__(
        self, helpers: Helpers, dialect: Dialect, stage: ir.Stage, sizes: Sequence[str]
    ) -> None:
        super().__init__(helpers)
        self._dialect, self._sizes = dialect, sizes
        self._stage, self._shared = stage, block_buffers(stage.body)
        self.index_type = "int" if not sizes and _reach(stage) < 2**31 else "int64_t"

    def kernel(self, name: str) -> Iterator[str]:
        stage, (blocks, threads) = self._stage, grid_of(self._stage)
        # With `restrict`, a compiler may assume that no other thread wrote before a barrier.
        picks = any(isinstance(node, v.Pick) for node in ir.value_nodes(stage.body))
        is_shared = picks or ir.Barrier(global_memory=True) in ir.walk(stage.body)
        tensors = {b.name: f"const {CType(b.dtype).stored}, TT_RESTRICT" for b in stage.reads}
        for own in (stage.writes, *stage.also_writes):
            tensors[own.name] = f"{CType(own.dtype).stored}, {'' if is_shared else 'TT_RESTRICT'}"
        if self._sizes:
            tensors["tt_sizes"] = "const i64, TT_RESTRICT"
        tensors["tt_me"] = "i32, TT_RESTRICT"
        yield f"/* {self.size(iterations(blocks))} blocks */"
        yield f"TT_KERNEL({threads.extent}) {name}("
        yield f"    {', '.join(f'TT_TENSOR({kind}, {key})' for key, kind in tensors.items())}) {{"
        yield f"  {' '.join(f'TT_START({key})' for key in tensors)}"
        for at, size in enumerate(self._sizes):
            yield f"  const int64_t {symbol_name(size)} = tt_sizes[{at}];"
        for buffer in self._shared:
            yield f"  TT_SHARED {CType(buffer.dtype).stored} {buffer.name}[{buffer.size}];"
        yield f"  const {self.index_type} {blocks.var} = TT_BLOCK, {threads.var} = TT_THREAD;"
        yield from (*self.inside(threads.body), "}")

    def division(self, atom: Div | Mod) -> str:
        """Unsigned where that is safe: it takes half the instructions."""
        is_uneven = isinstance(atom.by, int) and atom.by & (atom.by - 1)
        if is_uneven and self.index_type == "int" and has_no_minus(atom.arg):
            sign = "/" if isinstance(atom, Div) else "%"
            return f"(int)((uint32_t)({self.index(atom.arg)}) {sign} {atom.by}u)"
        return super().division(atom)

    def statement(self, statement: ir.Stmt) -> Iterator[str]:
        match statement:
            case ir.For(mark=ir.Unroll(), body=body) if not self._dialect.unrolls_branches:
                branches = any(isinstance(inner, ir.If) for inner in ir.walk(body))
                yield from self._loop(replace(statement, mark=None) if branches else statement)
            case ir.Store(value=v.Pick()):
                threads, is_in_scratch = (
                    grid_of(self._stage)[1].extent,
                    bool(self._stage.also_writes),
                )
                yield from print_picks(statement, self, threads, is_in_scratch)
            case ir.Barrier(global_memory):
                yield "TT_GLOBAL_BARRIER;" if global_memory else "TT_BARRIER;"
            case ir.CombineLanes(variable, combine, lanes):
                other = v.Local("tt_other", variable.dtype)
                yield f"for (int tt_apart = {lanes // 2}; tt_apart; tt_apart >>= 1) {{"
                exchange = f"TT_EXCHANGE({variable.name}, tt_apart)"
                yield f"  const {CType(variable.dtype).name} {other.name} = {exchange};"
                yield from (
                    *self.inside(ir.Assign(variable, v.call(combine, variable, other))),
                    "}",
                )
            case ir.SumFragments(intrinsic, sums, words):
                yield f"tt_{intrinsic}({', '.join(own.name for own in (*sums, *words))});"
            case ir.Declare(names, body) if vectors := [n for n in names if n.lanes > 1]:
                scalars = tuple(name for name in names if name.lanes == 1)
                yield from ("{", *indented(f"{_vector_type(n)} {n.name};" for n in vectors))
                yield from (*self.inside(ir.Declare(scalars, body) if scalars else body), "}")
            case ir.Store(tensor, offset, v.Pack() as vector):
                yield f"{self._wide(tensor, offset, _vector_type(vector))} = {self.value(vector)};"
            case _:
                yield from super().statement(statement)

    def value(self, value: v.Value) -> str:
        match value:
            case v.VectorLoad(tensor, offset):
                return self._wide(tensor, offset, f"const {_vector_type(value)}")
            case v.Pack(parts):
                return f"TT_VECTOR({_vector_type(value)})({', '.join(map(self.stored, parts))})"
            case v.Local(name, dtype, element=int(lane)):
                return self._loaded(f"{name}.{_COMPONENTS[lane]}", dtype)
            case v.Call(v.Op.SELECT, (condition, first, second), lanes=lanes) if lanes > 1:
                return f"{self.value(condition)} ? {self.value(first)} : {self.value(second)}"
            case v.Call(v.Op.AND, (first, second)) if is_guard(value):
                # Without a short circuit, which would become a branch.
                return f"({self.value(first)} & {self.value(second)})"
        return super().value(value)

    def _wide(self, tensor: str, offset: Index, vector_type: str) -> str:
        space = "TT_LOCAL" if any(b.name == tensor for b in self._shared) else "TT_GLOBAL"
        return f"*({space} {vector_type} *)&{self.element(tensor, offset)}"


def _vector_type(vector: v.Value) -> str:
    """As memory holds it."""
    dtype = vector.dtype
    if dtype.is_float:
        return f"{_FLOATS[dtype.size]}{v.lanes_of(vector)}"
    return f"{'u' * dtype.is_unsigned}{_INTEGERS[dtype.size]}{v.lanes_of(vector)}"


def _reach(stage: ir.Stage) -> int:
    """A bound on every integer that computing its indices meets."""
    ends: dict[str, int] = {}
    greatest = 0

    def bound(index: Index) -> int:
        nonlocal greatest
        total = abs(index.const)
        for atom, scale in index.terms:
            if isinstance(atom, str):
                total += abs(scale) * ends[atom]
            else:
                assert isinstance(atom.by, int)
                quotient = bound(atom.arg) // atom.by + 1
                greatest = max(greatest, atom.by)
                total += abs(scale) * (quotient if isinstance(atom, Div) else atom.by)
        greatest = max(greatest, total)
        return total

    for statement in ir.walk(stage.body):
        used = [index for value in ir.own_values(statement) for index in v.indices(value)]
        if isinstance(statement, ir.For):
            ends[statement.var] = statement.extent
            used += statement.limits
        elif isinstance(statement, ir.Let):
            ends[statement.name] = bound(statement.index)
        elif isinstance(statement, ir.Store):
            used.append(statement.offset)
        for index in used:
            bound(index)
    return max(greatest, *ends.values())
