"""What every target needs to know of a pick: its contenders, and the parts of its conflict."""

from dataclasses import replace

from tuner.ir.index import variable
from tuner.ir.size_bounds import greatest, least
from tuner.ir.sizes import Size
from tuner.ir.value import (
    CANDIDATE,
    EARLIER,
    FALSE,
    Load,
    Local,
    Pick,
    Take,
    Value,
    reads,
    rewrite,
    walk,
)

_FEWEST_CONTENDERS = 128
"""Where picks exclude others, a pass over the candidates keeps more than are wanted."""


def contenders(pick: Pick) -> Size:
    """How many candidates a pass keeps. At least one, or no pass would be the last."""
    is_plain = pick.args[3] == FALSE
    wanted = pick.count if is_plain else greatest(2 * pick.count, _FEWEST_CONTENDERS)
    return greatest(least(wanted, pick.extent), 1)


def split_conflict(pick: Pick) -> Pick:
    """Takes out of its conflict each trait that depends on one candidate alone, as an area does.

    A trait can then be computed once for each candidate. The traits follow the pick's four
    arguments, in terms of `CANDIDATE`, and the conflict reads variables instead.
    """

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
