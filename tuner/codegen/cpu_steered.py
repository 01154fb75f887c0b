"""The part of the processors' dialect for loops that data steers: picks, and bounded loops."""

from collections.abc import Iterator

from tuner.codegen.c_picks import print_picks
from tuner.codegen.c_printer import indented, type_of
from tuner.codegen.cpu_printer import CpuPrinter
from tuner.ir import loops as ir
from tuner.ir.guards import Bound, as_bound
from tuner.ir.value import Pick


class SteeredPrinter(CpuPrinter):
    def statement(self, statement: ir.Stmt) -> Iterator[str]:
        match statement:
            case ir.Store(value=Pick() as pick):
                yield from print_picks(statement, self.value, type_of(pick.args[1]).name)
            case ir.For(var, body=ir.If(condition, then, ir.NOTHING), mark=None) if (
                bound := as_bound(condition)
            ) and bound.bounds(var):
                yield from self._narrowed(statement, bound, then)
            case _:
                yield from super().statement(statement)

    def _narrowed(self, loop: ir.For, bound: Bound, body: ir.Stmt) -> Iterator[str]:
        var, (first, end) = loop.var, map(self.value, bound.range(loop.var, loop.extent))
        for limit in loop.limits:
            end = f"tt_least({end}, {self.index(limit)})"
        yield f"for (int64_t {var} = {first}, {var}_End = {end}; {var} < {var}_End; {var}++) {{"
        yield from (*indented(self.statement(body)), "}")
