"""Takes out of a pick's conflict what depends on one of its two candidates alone.

Such a trait, as a box's area is, can then be computed once for each candidate and kept beside
each pick. The conflict is left with arithmetic on traits.
"""

from dataclasses import replace

from tuner.ir.index import variable
from tuner.ir.value import (
    CANDIDATE,
    EARLIER,
    Load,
    Local,
    Pick,
    Take,
    Value,
    reads,
    rewrite,
    walk,
)


def split_conflict(pick: Pick) -> Pick:
    """Its traits, in terms of `CANDIDATE`, follow its four arguments."""

    def named(node: Value) -> Value | None:
        sides = {part for part in walk(node) if part in (CANDIDATE, EARLIER)}
        if len(sides) != 1 or node.dtype.is_narrow or any(read.guarded for read in reads(node)):
            return None
        trait = rewrite(node, lambda part: CANDIDATE if part == EARLIER else None)
        number = traits.setdefault(trait, len(traits))
        return Local(trait_name(number, EARLIER in sides), node.dtype)

    traits: dict[Value, int] = {}
    conflict = rewrite(pick.args[3], named)
    return replace(pick, args=(*pick.args[:3], conflict, *traits))


def traits_of(pick: Pick) -> tuple[Value, ...]:
    return pick.args[4:]


def trait_name(number: int, is_earlier: bool = False) -> str:
    return f"tt_{'theirs' if is_earlier else 'ours'}{number}"


def unchecked(value: Value) -> Value:
    """A candidate's position is in range, so a read at it needs no check."""

    def as_load(node: Value) -> Value | None:
        match node:
            case Take(args=(position,)) if position == CANDIDATE:
                offset = node.subscripts[0] + variable(CANDIDATE.name) * node.stride
                return Load(node.tensor, (offset,), node.dtype)
        return None

    return rewrite(value, as_load)
