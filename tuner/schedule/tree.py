"""The schedule tree: each statement's loops from the outside in, with the producers inside them.

`isl_notation` prints it with isl's node kinds.
"""

from __future__ import annotations

from collections.abc import Iterator

from tuner.base.immutable import immutable
from tuner.ir.loops import LoopMark
from tuner.ir.program import Program, Statement


@immutable
class Loop:
    """Walks, `step` elements at a time, the part of an axis that its outer levels leave it."""

    axis: str
    level: int = 0
    step: int = 1

    @property
    def name(self) -> str:
        return f"{self.axis}.{self.level}"


@immutable
class Level:
    loop: Loop
    mark: LoopMark | None = None
    producers: tuple[Nest, ...] = ()


@immutable
class Nest:
    statement: str
    levels: tuple[Level, ...]

    def walk(self) -> Iterator[Nest]:
        yield self
        for level in self.levels:
            for producer in level.producers:
                yield from producer.walk()

    def split_band(self) -> tuple[tuple[Level, ...], Nest]:
        """The outermost loops that have one mark and no producer between them, and the rest."""
        end, levels = 1, self.levels
        while levels[end:] and not levels[end - 1].producers and levels[end].mark == levels[0].mark:
            end += 1
        return levels[:end], Nest(self.statement, levels[end:])


@immutable
class Domain:
    program: Program
    nests: tuple[Nest, ...]


def unscheduled(program: Program) -> Domain:
    def plain(statement: Statement) -> Nest:
        return Nest(statement.name, tuple(Level(Loop(axis.name)) for axis in statement.all_axes))

    return Domain(program, tuple(map(plain, program.statements)))
