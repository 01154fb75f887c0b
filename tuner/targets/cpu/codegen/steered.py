"""The part of the processors' dialect that data steers: picks and gathers."""

from collections.abc import Iterator

from tuner.base.dtypes import DType
from tuner.codegen.c_helpers import CType
from tuner.codegen.c_printer import type_of, unrounded
from tuner.ir import loops as ir
from tuner.ir.value import Pick, Take, Value, lanes_of
from tuner.targets.cpu.codegen.picks import print_picks
from tuner.targets.cpu.codegen.printer import CpuPrinter


class SteeredPrinter(CpuPrinter):
    def statement(self, statement: ir.Stmt) -> Iterator[str]:
        match statement:
            case ir.Store(value=Pick()):
                yield from print_picks(statement, self.value, self.size)
            case ir.Interleave():
                yield self._interleaved(statement)
            case ir.GatherPair(first, second, Take() as take):
                words, own = self.helpers.type(CType(DType.INT32, take.lanes)), type_of(take).name
                yield f"{{ {words} tt_next;"
                yield f"  {first.name} = ({own}){self._words(take, '&tt_next')};"
                yield f"  {second.name} = ({own})tt_next; }}"
            case _:
                yield from super().statement(statement)

    def value(self, value: Value) -> str:
        if not (isinstance(value, Take) and value.is_gather):
            return super().value(value)
        if value.dtype == DType.UINT8:
            return f"({self._words(value)} & 255)"
        return f"({self.helpers.type(type_of(value))}){self._words(value)}"

    def _words(self, take: Take, following: str = "0") -> str:
        size = 1 if take.word_bytes else take.dtype.size
        table, at = self.element(take.tensor, take.subscripts[0]), self.value(take.args[0])
        shape = (
            f"{self.size(take.extent)}, {self.size(take.stride * size)}, {take.word_bytes or size}"
        )
        gather = self.helpers.function("words", CType(DType.INT32, take.lanes))
        return f"{gather}(tt_me, &{table}, {at}, {shape}, {following})"

    def _interleaved(self, store: ir.Interleave) -> str:
        first = store.channels[0]
        ctype = CType(DType.INT32, lanes_of(first))
        weave = self.helpers.function(f"weave_{len(store.channels)}_{first.dtype.size}", ctype)
        channels = ", ".join(f"({ctype.name}){self.value(unrounded(c))}" for c in store.channels)
        return f"{weave}(&{self.element(store.tensor, store.offset)}, {store.active}, {channels});"
