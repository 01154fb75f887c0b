"""Finds layers that can pass a large intermediate to one another a few rows at a time.

Attention is the model: scores, their softmax and the weighted sum, for each block of queries.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tuner.fusion.groups import Group
from tuner.ir.program import Axis, Program, Statement, Tensor, exact_bytes
from tuner.ir.sizes import Size, scaled_value, terms_of, total, value_of
from tuner.ir.value import Load, Op
from tuner.schedule.soft_sums import SoftSum, find_soft_sum

LARGE_BYTES = 2 << 20
"""A smaller intermediate stays in the cores' own caches anyway."""
LARGE_SCORES_BYTES = 128 << 10
"""Less, since attention's three steps would each share out the scores among the cores anew."""
_FEWEST_ROWS = 64
_GROWTH = 64
"""Free sizes are judged at so many times their typical values: a chain bounds their memory."""


def is_worth_blocks(tensor: Tensor, large_bytes: int = LARGE_BYTES) -> bool:
    """Whether it is, or may grow, too large to be passed on whole."""
    return not isinstance(size := exact_bytes(tensor), int) or size >= large_bytes


def large_attentions(statements: Mapping[str, Statement]) -> Iterator[SoftSum]:
    for statement in [own for own in statements.values() if own.combine == Op.ADD]:
        found = find_soft_sum(statement, statements)
        if found and is_worth_blocks(statements[found.product.tensor], LARGE_SCORES_BYTES):
            yield found


@dataclass(frozen=True)
class Chain:
    groups: tuple[Group, ...]
    """In program order. The last is a layer, and the others run inside its blocks."""
    axes: Mapping[str, tuple[Axis, ...]]
    """For each statement, its own names for the axes that all share. The last counts rows."""


def find_chain(program: Program, groups: Sequence[Group]) -> Chain | None:
    """From a program's first layer to its last statement, if that ends another layer."""
    constants = program.derived_from(program.constant_inputs)
    ordered = sorted(groups, key=lambda g: program.statements.index(g.root))
    members: list[Group] = []
    inside: dict[str, Statement] = {}
    for group in ordered:
        own = group.statements
        starts = not members and group.layer and group.root.name not in constants
        if starts or any(source in inside for s in own for source in s.sources):
            members.append(group)
            inside |= {statement.name: statement for statement in own}
    if len(members) < 2 or not (last := members[-1].layer):
        return None
    *inner, host = inside.values()
    if any(s.name in program.outputs or not program.consumers(s.name) for s in inner):
        return None
    passed = max((exact_bytes(group.root) for group in members[:-1]), key=value_of)
    others = {source for s in inside.values() for source in s.sources} - inside.keys()
    if not _outweighs(passed, total(exact_bytes(program.tensor(n)) for n in (*others, host.name))):
        return None
    first = next(iter(inside))
    traced = filter(None, (_trace(program, inner, host, axis) for axis in host.axes))
    shared = sorted(traced, key=lambda axes: inside[first].axes.index(axes[first]))
    # A layer's last axis is left whole for its vectors.
    layers = [group.layer for group in members if group.layer]
    shared = [axes for axes in shared if all(axes[s.name] != s.axes[-1] for s in layers)]
    if not shared or scaled_value(shared[-1][last.name].size, _GROWTH) < _FEWEST_ROWS:
        return None
    return Chain(tuple(members), {name: tuple(axes[name] for axes in shared) for name in inside})


def _outweighs(passed: Size, others: Size) -> bool:
    """With free sizes it must also outgrow its rows, since few rows leave threads idle."""
    sizes = [
        scaled_value(size, factor) for factor in (_GROWTH, 4 * _GROWTH) for size in (passed, others)
    ]
    ours, theirs, ours_later, theirs_later = sizes
    grows = isinstance(passed, int) or ours_later * theirs > 2 * ours * theirs_later
    is_square = any(len(set(factors)) < len(factors) for factors, _ in terms_of(passed))
    return (grows or is_square) and ours >= max(LARGE_BYTES, theirs)


def _trace(
    program: Program, inner: Sequence[Statement], host: Statement, axis: Axis
) -> dict[str, Axis] | None:
    """Each statement's axis that goes in step with that one of the host, if all have one."""
    axes = {host.name: axis}
    for statement in sorted(inner, key=program.statements.index, reverse=True):
        found = set()
        for consumer in program.consumers(statement.name):
            for read in consumer.reads(statement.name):
                index = axes[consumer.name].index
                if not isinstance(read, Load) or index not in read.subscripts:
                    return None
                found.add(statement.axes[read.subscripts.index(index)])
        axes[statement.name] = found.pop()
        if found or not axes[statement.name].size == axis.size != 1:
            return None
    return axes
