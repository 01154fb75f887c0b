"""Turns a plan into ordinary steps: copies that the scratchpads will hold, tiles, and overlap."""

from collections.abc import Callable
from functools import partial

from tuner.ir.program import Statement
from tuner.ir.value import children
from tuner.schedule.loop_steps import compute_at, double_buffer, reorder, tile
from tuner.schedule.program_steps import reorder_storage, stage_read, stage_write
from tuner.schedule.trace import Trace
from tuner.targets.npu.architectures import Config
from tuner.targets.npu.isa import Scratchpad
from tuner.targets.npu.lower.alu import as_alu_steps
from tuner.targets.npu.rules.layer import Layer, as_it_is
from tuner.targets.npu.rules.plan import Plan


class Staged:
    """The statements that the accelerator computes. They are the same for every plan."""

    def __init__(self, trace: Trace, layer: Layer, config: Config) -> None:
        """Adds them to the trace, after those by which the host lays their operands out."""
        self._layer, self._config, name = layer, config, layer.sums.name
        self.copies = {Scratchpad.INPUT: f"{name}_input", Scratchpad.WEIGHT: f"{name}_weight"}
        at = children(layer.sums.body).index(layer.input.operand.expression)
        self._stage_input(trace, at)
        self._stage_weight(trace, 1 - at)
        self.root, self.sums = self._stage_sums(trace)

    @property
    def names(self) -> set[str]:
        return {self.root, self.sums, *self.copies.values()}

    def _stage_input(self, trace: Trace, at: int) -> None:
        """A transfer pads, but its rows must run along the depth."""
        layer, copy = self._layer, self.copies[Scratchpad.INPUT]
        depth, source = layer.input.own_dimension(layer.depth.name), layer.input.operand.load.tensor
        order = sorted(range(len(layer.input.subscripts)), key=lambda d: d == depth)
        words = trace.program.tensor(source)
        if order != sorted(order) and isinstance(words, Statement):
            trace.apply(reorder_storage, source, tuple(words.axes[d].name for d in order))
            order.sort()
        layout = tuple((d, 1) for d in order)
        if order != sorted(order):
            trace.apply(stage_read, layer.sums.name, at, layout, f"{copy}_laid")
        trace.apply(stage_read, layer.sums.name, at, as_it_is(len(order)), copy)

    def _stage_weight(self, trace: Trace, at: int) -> None:
        """Each entry is a block of columns by words."""
        layer, config, copy = self._layer, self._config, self.copies[Scratchpad.WEIGHT]
        column, depth = (
            layer.weight.own_dimension(a.name) or 0 for a in (layer.column, layer.depth)
        )
        others = [(d, 1) for d in range(len(layer.weight.subscripts)) if d not in (column, depth)]
        layout = (column, config.block), (depth, config.words), *others, (column, 1), (depth, 1)
        trace.apply(stage_read, layer.sums.name, at, layout, f"{copy}_laid")
        trace.apply(stage_read, layer.sums.name, at, as_it_is(len(layout)), copy)

    def _stage_sums(self, trace: Trace) -> tuple[str, str]:
        """The statement that is stored, and the accumulators."""
        layer, name = self._layer, self._layer.sums.name
        match trace.program.consumers(name):
            case _ if layer.column != layer.sums.axes[-1]:
                order = tuple(axis.name for axis in (*layer.rows, layer.column))
                trace.apply(reorder_storage, name, order)
            case [reader] if reader.axes == layer.sums.axes and not reader.combine:
                if (found := as_alu_steps(reader.body)) and found.source == layer.sums.element():
                    return reader.name, name
        trace.apply(stage_write, name, f"{name}_sums")
        return name, f"{name}_sums"

    def apply(self, plan: Plan, trace: Trace) -> Callable[[], None]:
        return partial(self._arrange, plan, trace)

    def _arrange(self, plan: Plan, trace: Trace) -> None:
        layer, config, root, sums = self._layer, self._config, self.root, self.sums
        rows, window = ([axis.name for axis in own] for own in (layer.rows, layer.window))
        column, depth = layer.column.name, layer.depth.name

        for axis in (*rows, column):
            trace.apply(tile, root, axis, (plan.sizes[axis],))
        tiles = [f"{a}.0" for a in ((column, *rows) if plan.columns_outside else (*rows, column))]
        trace.apply(reorder, root, (*tiles, *(f"{axis}.1" for axis in (*rows, column))))

        # The last two loops are one step of the matrix unit.
        trace.apply(tile, sums, depth, (plan.sizes[depth], config.words))
        trace.apply(tile, sums, column, (config.block,))
        steps = (f"{axis}.0" for axis in (*rows, column, *window))
        trace.apply(
            reorder, sums, (f"{depth}.0", *steps, f"{depth}.1", f"{column}.1", f"{depth}.2")
        )

        trace.apply(compute_at, sums, root, tiles[-1])
        for scratchpad, copy in self.copies.items():
            if scratchpad != plan.kept:
                trace.apply(compute_at, copy, sums, f"{depth}.0")
            else:
                trace.apply(compute_at, copy, root, tiles[0 if plan.columns_outside else -2])
        if plan.overlaps_loads:
            trace.apply(double_buffer, sums, f"{depth}.0")
        if plan.overlaps_stores:
            trace.apply(double_buffer, root, tiles[-1])
