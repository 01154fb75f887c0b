"""Which part of each statement is computed at a point in the tree.

Entering a loop narrows one axis of its statement. At an extension, each producer below is
narrowed to a box around what its consumers read. A box only ever shrinks on the way down.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce

from tuner.base.immutable import immutable
from tuner.ir.bounds import Facts, as_limits
from tuner.ir.index import ZERO, Atom, Div, Index, Scaled, constant, rebuilt, variable
from tuner.ir.names import fresh_name
from tuner.ir.program import Program, Statement
from tuner.ir.simplify import simplify_index, simplify_limits
from tuner.ir.size_bounds import ENDLESS, is_endless
from tuner.ir.sizes import Symbolic, ceil_div
from tuner.ir.value import is_dot
from tuner.schedule.tree import Loop

_MAX_ENDS = 8


@immutable
class Span:
    """A range of an axis. Its length is the least of `extent` and the limits."""

    start: Index
    extent: int
    limits: tuple[Index, ...] = ()

    @property
    def ends(self) -> list[Index]:
        return [self.start + length for length in (constant(self.extent), *self.limits)]


@immutable
class Counter:
    """A loop's variable. It has no name where the loop runs exactly once."""

    name: str | None
    extent: int
    limits: tuple[Index, ...]


@immutable
class Place:
    program: Program
    spans: Mapping[str, Mapping[str, Span]]
    """By statement and axis."""
    facts: Facts
    reserved: frozenset[str]
    """Names that loop variables must avoid."""
    whole_boxes: bool = False
    """A producer's box ends with its tensor, not with its consumers' tails, as suits a GPU."""

    @staticmethod
    def root(program: Program, reserved: Collection[str] = (), whole_boxes: bool = False) -> Place:
        spans = {
            s.name: {axis.name: Span(ZERO, *as_limits(axis.size)) for axis in s.all_axes}
            for s in program.statements
        }
        return Place(program, spans, Facts(), frozenset(reserved), whole_boxes)

    def enter(self, statement: Statement, loop: Loop) -> tuple[Counter, Place]:
        axis = next(axis for axis in statement.all_axes if axis.name == loop.axis)
        spans = self.spans[statement.name]
        span, step = spans[axis.name], loop.step
        limits = span.limits
        if axis.bound and all(spans[name].extent == 1 for name in axis.bound.variables()):
            limits += (axis.bound.substitute(self.point(statement)) - span.start,)
        counts = [(limit + step - 1) // step for limit in limits]
        extent, counts_kept = simplify_limits(ceil_div(span.extent, step), counts, self.facts)
        name, offset, facts = None, ZERO, self.facts
        if extent != 1 or counts_kept:
            label = axis.label if step == 1 else f"{axis.label}{loop.level}"
            name = fresh_name(label, {*self.reserved, *facts.ranges})
            offset, facts = variable(name) * step, facts.within(name, max(extent, 1), counts_kept)
        left = [length - offset for length in (constant(span.extent), *limits) if step > 1]
        inner = Span(span.start + offset, *_length(step, left, facts))
        if self.whole_boxes and inner.extent < step:
            inner = Span(inner.start, step, (*inner.limits, constant(inner.extent)))
        narrowed = {**self.spans, statement.name: {**spans, axis.name: inner}}
        return Counter(name, extent, counts_kept), replace(self, spans=narrowed, facts=facts)

    def point(self, statement: Statement) -> dict[str, Index]:
        """Where each of the statement's axes starts: inside all its loops, the axis's value."""
        return {axis: span.start for axis, span in self.spans[statement.name].items()}

    def narrow(self, host: str, producers: Collection[str]) -> Place:
        """Shrinks the producers below an extension to what the host's iteration needs."""
        spans = dict(self.spans)
        for producer in reversed(self.program.statements):
            if producer.name not in producers:
                continue
            reads = [
                (load.subscripts, spans[consumer.name])
                for consumer in self.program.statements
                if consumer.name == host or consumer.name in producers
                for load in consumer.reads(producer.name)
            ]
            if producer.name in self.program.outputs:
                # It must be whole in the end, so it keeps pace with the host.
                reads = [(self.program.statement(host).element().subscripts, spans[host])]
            if self.whole_boxes and is_dot(producer.body):
                # A warp sums whole tiles, even of a consumer that is smaller than one.
                reads = [(read, _without_limits(axes)) for read, axes in reads]
            region = dict(spans[producer.name])
            for position, axis in enumerate(producer.axes if reads else ()):
                images = [_image(read[position], axes, self.facts) for read, axes in reads]
                if self.whole_boxes:
                    images = [replace(image, limits=()) for image in images]
                region[axis.name] = _cover(images, region[axis.name], self.facts)
            spans[producer.name] = region
        return replace(self, spans=spans)


def _without_limits(axes: Mapping[str, Span]) -> dict[str, Span]:
    return {name: replace(span, limits=()) for name, span in axes.items()}


def _length(extent: int, limits: list[Index], facts: Facts) -> tuple[int, tuple[Index, ...]]:
    extent, kept = simplify_limits(extent, limits, facts)
    # A span that is never reached still needs a size; the limit keeps it empty.
    return (extent, kept) if extent > 0 else (1, (ZERO,))


def _image(index: Index, axes: Mapping[str, Span], facts: Facts) -> Span:
    """A span that holds every value of the index as its variables cover their spans."""
    start, extent = constant(index.const), 1
    slack: list[list[Index]] = []
    for atom, scale in index.terms:
        span = _atom_image(atom, axes, facts)
        reach = (span.extent - 1) * abs(scale)
        start += span.start * scale - (reach if scale < 0 else 0)
        extent += reach
        shortfalls = [(limit - span.extent) * scale for limit in span.limits if scale > 0]
        slack.append(shortfalls if shortfalls and is_endless(reach) else [ZERO, *shortfalls])
    choices = itertools.islice(itertools.product(*slack), _MAX_ENDS)
    limits = [sum(choice, constant(extent)) for choice in choices]
    return Span(simplify_index(start, facts), *_length(extent, limits, facts))


def _atom_image(atom: Atom, axes: Mapping[str, Span], facts: Facts) -> Span:
    if isinstance(atom, str):
        return axes[atom]
    arg = _image(atom.arg, axes, facts)
    if isinstance(atom, Scaled) or isinstance(atom.by, Symbolic):
        if arg.extent == 1:
            return Span(simplify_index(rebuilt(atom, arg.start, atom.by), facts), 1)
        # Any value at all, which leaves a producer whole along that axis.
        return Span(constant(-ENDLESS), 2 * ENDLESS)
    first = simplify_index(arg.start // atom.by, facts)
    counts = [(end - 1) // atom.by - first + 1 for end in arg.ends]
    quotient = Span(first, *_length((arg.extent + atom.by - 2) // atom.by + 1, counts, facts))
    if isinstance(atom, Div):
        return quotient
    if quotient.extent == 1:
        return replace(arg, start=simplify_index(arg.start % atom.by, facts))
    return Span(ZERO, atom.by)


def _cover(images: list[Span], outer: Span, facts: Facts) -> Span:
    """A part of `outer` that holds all that the images have in common with it."""

    def union(a: list[Index], b: list[Index]) -> list[Index]:
        pairs = ((a, b), (b, a))
        return [
            e for ours, theirs in pairs for e in ours if any(facts.proves(e - t) for t in theirs)
        ]

    starts = [image.start for image in images]
    if any(is_endless(start.const) for start in starts):
        return outer
    start = next((s for s in starts if all(facts.proves(other - s) for other in starts)), None)
    if start is None or not facts.proves(simplify_index(start - outer.start, facts)):
        return outer
    ends = [*reduce(union, (image.ends for image in images)), *outer.ends]
    return Span(start, *_length(outer.extent, [end - start for end in ends], facts))
