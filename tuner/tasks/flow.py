"""What a module does beyond a fixed list of calls: it takes sizes, finds more, branches and loops.

A flow works on size symbols, and on variables: numbered tensors that are held between blocks. A
block is straight-line work whose sizes are all known when it starts. It is a graph of statements
until tasks are extracted, and then a range of calls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from tuner.ir.sizes import Shape, Size

Block = TypeVar("Block")
Other = TypeVar("Other")

LARGEST_READ = 1 << 61
"""What `ReadSizes` clamps to. A slice's end is often the greatest integer."""
DRAWN_BITS = 31


@dataclass(frozen=True)
class Run(Generic[Block]):
    block: Block


@dataclass(frozen=True)
class Check:
    """Fails the run if the size is negative."""

    size: Size
    problem: str


@dataclass(frozen=True)
class ReadSizes:
    """Gives each int64 element two symbols: its excess over zero, and its shortfall below."""

    variable: int
    names: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Assign:
    """All sizes are evaluated before any symbol changes."""

    names: tuple[str, ...]
    sizes: tuple[Size, ...]


@dataclass(frozen=True)
class Draw:
    """Gives a symbol the next number of the caller's random sequence."""

    name: str
    is_seeded: bool = False
    """By the model. Then each caller's sequence starts from zero, and not from a random number."""


@dataclass(frozen=True)
class Copy:
    """Without a source, it empties the target."""

    target: int
    source: int | None
    appends: bool = False


@dataclass(frozen=True)
class Branch(Generic[Block]):
    condition: Size
    then: Steps[Block]
    """If the condition is not zero."""
    otherwise: Steps[Block] = ()


@dataclass(frozen=True)
class Repeat(Generic[Block]):
    """While the condition is not zero."""

    condition: Size
    body: Steps[Block]


Plain: TypeAlias = Check | ReadSizes | Assign | Draw | Copy
Step: TypeAlias = Run[Block] | Branch[Block] | Repeat[Block] | Plain
Steps: TypeAlias = tuple[Step[Block], ...]


class InputAxis(NamedTuple):
    input: int
    axis: int


class Growth(NamedTuple):
    """Calls find such a state in a variable, with that axis outermost, and never in its ports."""

    axis: int
    variable: int


class Carried(NamedTuple):
    """An output that is an input of a stream's next run. Both are given by their numbers."""

    output: int
    input: int
    starts: tuple[int | InputAxis, ...]
    """Its sizes in the first run: numbers, or those of inputs that are not carried."""
    growth: Growth | None


@dataclass(frozen=True)
class Flow:
    inputs: tuple[Shape, ...]
    """Each size is a number or a symbol."""
    outputs: tuple[Shape, ...]
    steps: Steps[range]
    carried: tuple[Carried, ...] = ()


def walk(steps: Steps[Block]) -> Iterator[Step[Block]]:
    """Parents first."""
    for step in steps:
        yield step
        match step:
            case Branch():
                yield from walk((*step.then, *step.otherwise))
            case Repeat():
                yield from walk(step.body)


def map_blocks(
    steps: Steps[Block], change: Callable[[Block], Sequence[Step[Other]]]
) -> Steps[Other]:
    changed: list[Step[Other]] = []
    for step in steps:
        match step:
            case Run():
                changed += change(step.block)
            case Branch():
                sides = map_blocks(step.then, change), map_blocks(step.otherwise, change)
                changed.append(Branch(step.condition, *sides))
            case Repeat():
                changed.append(Repeat(step.condition, map_blocks(step.body, change)))
            case _:
                changed.append(step)
    return tuple(changed)


def own_sizes(step: Step[Block]) -> tuple[Size, ...]:
    match step:
        case Check():
            return (step.size,)
        case Assign():
            return step.sizes
        case Branch() | Repeat():
            return (step.condition,)
    return ()


def defined_symbols(steps: Steps[Block]) -> Iterator[str]:
    """Without those that blocks define within themselves."""
    for step in walk(steps):
        match step:
            case ReadSizes():
                yield from (name for pair in step.names for name in pair)
            case Assign():
                yield from step.names
            case Draw():
                yield step.name


def next_draw(state: int) -> tuple[int, int]:
    """The generator's next state and its number: SplitMix64, as generated modules have it."""
    mask = (1 << 64) - 1
    state = mixed = (state + 0x9E3779B97F4A7C15) & mask
    mixed = ((mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9) & mask
    mixed = ((mixed ^ mixed >> 27) * 0x94D049BB133111EB) & mask
    return state, (mixed ^ mixed >> 31) >> (64 - DRAWN_BITS)
