"""The dialect for processors: C with GNU vectors, run by a team of threads."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.base.dtypes import DType
from tuner.codegen.c_helpers import CType
from tuner.codegen.c_printer import Printer, type_of, unrounded
from tuner.ir import loops as ir
from tuner.ir import value as v
from tuner.ir.value import Op, Value
from tuner.lower.share_offsets import share_offsets
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen.helpers import VectorHelpers
from tuner.targets.cpu.codegen.stage_cost import parallel_loops
from tuner.targets.cpu.lower.hoist_divisions import hoist_divisions
from tuner.targets.cpu.lower.share_loads import share_loads


class CpuPrinter(Printer):
    unroll_pragma = "#pragma GCC unroll"
    array_qualifier = "_Alignas(64) "

    def __init__(self, arch: Architecture, eases_compiling: bool = True) -> None:
        """Naming what repeats saves the C compiler time, and leaves the code's speed as it is."""
        self._arch, self._vector_helpers = arch, VectorHelpers(arch)
        self._eases_compiling = eases_compiling
        super().__init__(self._vector_helpers)

    def element_type(self, buffer: ir.Buffer) -> str:
        is_plain = not buffer.is_regrouped
        return CType(buffer.dtype).stored if is_plain else self._vector_helpers.unaligned_word()

    def stage_body(self, body: ir.Stmt, has_sizes: bool) -> Iterator[str]:
        used = {inner.intrinsic for inner in ir.walk(body) if isinstance(inner, ir.SumTile)}
        around = {own.around: 0 for own in self._arch.intrinsics if own.name in used and own.around}
        yield from (line for before, _ in around for line in before.splitlines())
        body = share_loads(body) if self._eases_compiling else body
        body = hoist_divisions(body) if has_sizes else body
        yield from self.statement(share_offsets(body) if self._eases_compiling else body)
        yield from (after for _, after in around)

    def statement(self, statement: ir.Stmt) -> Iterator[str]:
        match statement:
            case ir.For(mark=ir.Parallel()):
                yield from self._shared_loops(parallel_loops(statement))
            case ir.Prefetch(tensor, offset):
                yield f"TT_PREFETCH({tensor}, {self.index(offset)});"
            case ir.Store(value=value) if v.lanes_of(value) > 1:
                yield self._vector_store(statement)
            case ir.SumTile(intrinsic, tensor, dtype, panels, steps):
                function = self.helpers.function(intrinsic, CType(dtype, self._arch.lanes(dtype)))
                starts = ", ".join(f"&{self.value(panel)}" for panel in panels)
                yield f"{function}({tensor}, {starts}, {steps});"
            case ir.Transpose(name, rows):
                ctype = type_of(rows[0])
                yield f"{self.helpers.type(ctype)} {name}[{ctype.lanes}] = {{"
                yield from (f"  {self.value(row)}," for row in rows)
                yield from ("};", f"{self.helpers.function('transpose', ctype)}({name});")
            case _:
                yield from super().statement(statement)

    def _vector_store(self, store: ir.Store) -> str:
        value, place = store.value, f"&{self.element(store.tensor, store.offset)}"
        ctype = _in_memory(type_of(value))
        match value:
            case v.VectorLoad(tensor, offset, 1, store.active, dtype, skipped=None, left=()) if (
                dtype.is_narrow and store.stride == 1 and not store.left
            ):
                source, size = self.element(tensor, offset), store.active * dtype.size
                return f"__builtin_memcpy({place}, &{source}, {size});"
        kind, extra = self._access(store, ctype, "store", "scatter")
        lanes = "-" * (value.dtype == DType.BOOL) + self.value(unrounded(value))
        return f"{self.helpers.function(kind, ctype)}({place}, {lanes}{extra});"

    def items(self, nest: Sequence[ir.For]) -> str:
        """How many iterations the parallel loops have together."""
        return _times([self._count(loop) if loop.limits else loop.extent for loop in nest])

    def _count(self, loop: ir.For) -> str:
        return f"tt_excess({self.least(loop.extent, loop.limits)})"

    def _shared_loops(self, nest: Sequence[ir.For]) -> Iterator[str]:
        """The parallel loops as one range of items, of which this thread runs a piece."""
        counts = [f"tt_{loop.var}_count" if loop.limits else loop.extent for loop in nest]
        for loop, count in zip(nest, counts, strict=True):
            if loop.limits:
                yield f"const int64_t {count} = {self._count(loop)};"
        yield "for (int64_t item = tt_first; item < tt_end; item++) {"
        # No tensor has 2^32 elements, and dividing 64 bits by a variable is slow.
        item = "(uint32_t)item" if any(loop.limits for loop in nest) else "(uint64_t)item"
        for at, loop in enumerate(nest):
            within, own = _times(counts[at + 1 :]), _times(counts[at : at + 1])
            yield f"  const int64_t {loop.var} = {item} / {within} % {own};"
        yield from (*self.inside(nest[-1].body), "}")

    def _access(
        self, access: ir.Store | v.VectorLoad, ctype: CType, plain: str, strided: str
    ) -> tuple[str, str]:
        """The helper for a vector access, and its further arguments."""
        active = self.least(access.active, access.left)
        active = f"tt_excess({active})" if access.left else active
        if access.stride != 1:
            return strided, f", {self.size(access.stride)}, {active}"
        if access.left:
            return f"{plain}_{'some' if plain == 'store' else 'first'}", f", {active}"
        return _contiguous(access.active, ctype, plain)

    def value(self, value: Value) -> str:
        def apply(kind: str, arguments: str) -> str:
            return f"{self.helpers.function(kind, ctype)}({arguments})"

        ctype = type_of(value)
        name = self.helpers.type(ctype)
        match value:
            case v.Take(dtype=DType.BOOL) | v.VectorLoad(dtype=DType.BOOL) if ctype.lanes > 1:
                return f"({self.value(replace(value, dtype=DType.UINT8))} != 0)"
            case v.Take() if ctype.lanes > 1:
                kind, extra = _contiguous(value.active, ctype, "load")
                return apply(kind, f"&{self.taken(value)}{extra}")
            case v.VectorLoad(tensor, offset, 2, active, left=()):
                return apply("load_even", f"&{self.element(tensor, offset)}, {active}")
            case v.VectorLoad(tensor, offset, active=active, skipped=int(skipped)) if skipped:
                first = self.element(tensor, offset + skipped)
                return apply("load_part", f"&{first}, {skipped}, {active}")
            case v.VectorLoad(tensor, offset):
                kind, extra = self._access(value, ctype, "load", "gather")
                return apply(kind, f"&{self.element(tensor, offset)}{extra}")
            case v.Call(Op.WORD, (v.Load(tensor, (offset,), dtype), *rest)) if rest == [
                v.Load(tensor, (offset + at,), dtype) for at in (1, 2, 3)
            ]:
                return apply("read_word", f"&{self.element(tensor, offset)}")
            case v.Broadcast((scalar,), DType.BOOL):
                return f"(({name}){{0}} - {self.value(scalar)})"
            case v.Broadcast((scalar,)):
                return apply("splat", self.value(scalar))
            case v.Pack(scalars, dtype):
                lanes = ", ".join(map(self.value, scalars))
                return f"({'-' if dtype == DType.BOOL else ''}({name}){{{lanes}}})"
            case v.Horizontal(op, (vector,)):
                text = self.value(vector)
                return f"{self.helpers.function(f'lanes_{op}', type_of(vector))}({text})"
        return super().value(value)

    def call(self, value: v.Call, args: list[str]) -> str:
        ctype, first = type_of(value), type_of(value.args[0])
        match value.op:
            case _ if first.lanes == 1:
                pass
            case op if op in v.COMPARISONS:
                return _convert(super().call(value, args), first.mask, ctype.name)
            case Op.AND | Op.OR:
                return f"({args[0]} {'&' if value.op == Op.AND else '|'} {args[1]})"
            case Op.NOT:
                return f"(~{args[0]})"
            case Op.CAST:
                return _convert(args[0], first.name, ctype.name)
            case Op.SELECT:
                mask = _convert(args[0], first.name, ctype.mask)
                return f"{self.helpers.function('blend', ctype)}({mask}, {args[1]}, {args[2]})"
        return super().call(value, args)


def _in_memory(ctype: CType) -> CType:
    return CType(DType.UINT8, ctype.lanes) if ctype.dtype == DType.BOOL else ctype


def _times(counts: Sequence[int | str]) -> str:
    fixed = math.prod(count for count in counts if isinstance(count, int))
    names = [count for count in counts if isinstance(count, str)]
    return f"(uint32_t)({' * '.join([*names, str(fixed)])})" if names else str(fixed)


def _contiguous(active: int, ctype: CType, kind: str) -> tuple[str, str]:
    return (kind, "") if active == ctype.lanes else (f"{kind}_first", f", {active}")


def _convert(vector: str, source: str, target: str) -> str:
    return vector if source == target else f"__builtin_convertvector({vector}, {target})"
