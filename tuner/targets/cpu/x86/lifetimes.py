"""Walks the code backwards: drops what is unused, folds loads, and finds where each value ends.

Positions count from the end, so a later use has a smaller one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tuner.targets.cpu.x86.code import BANKS, NO_RESULT, Branch, Loop, Node, Scope

_LOOP_WEIGHT = 8


@dataclass
class LoopLives:
    level: int
    end: int
    is_innermost: bool = True
    outer: dict[Node, int] = field(default_factory=dict)
    """What it reads of the values around it, and about how often."""
    peaks: list[int] = field(default_factory=lambda: [0 for _ in BANKS])
    """The most registers of each bank that its own values need."""
    alive_at_start: set[Node] = field(default_factory=set)
    alive_after: set[Node] = field(default_factory=set)


class Lifetimes:
    """Sets of living values hold only those made in the innermost loop. The others outlive it."""

    def __init__(self, top: Scope) -> None:
        self.loops: dict[Loop, LoopLives] = {}
        self.alive: dict[Scope | Branch, set[Node]] = {}
        """At the start of an arm, and after a branch."""
        self.whole = self._loop = LoopLives(0, 0)
        self._position, self._living, self._counts = 0, set[Node](), [0 for _ in BANKS]
        self._scan(top)

    def _scan(self, scope: Scope) -> None:
        self._use(scope.results)
        kept: list[Node | Loop | Branch] = []
        for item in reversed(scope.body):
            self._position += 1
            if isinstance(item, Node):
                if item.bank != NO_RESULT:
                    if item not in self._living:
                        continue
                    self._living.remove(item)
                    self._counts[item.bank] -= 1
                item.reads = _operands(item)
                item.dying = self._use(item.reads)
                item.epoch = self._position
            elif isinstance(item, Loop):
                self._scan_loop(item)
            else:
                self._scan_branch(item)
            kept.append(item)
        scope.body = kept[::-1]

    def _use(self, nodes: Iterable[Node], weight: int = 1) -> list[Node]:
        """Returns those that nothing reads afterwards."""
        dying, loop, living, counts = [], self._loop, self._living, self._counts
        for node in nodes:
            node.uses.append(self._position)
            if node.level < loop.level:
                loop.outer[node] = loop.outer.get(node, 0) + weight
            elif node not in living:
                living.add(node)
                dying.append(node)
                counts[node.bank] += 1
                if counts[node.bank] > loop.peaks[node.bank]:
                    loop.peaks[node.bank] = counts[node.bank]
        return dying

    def _scan_loop(self, loop: Loop) -> None:
        around, after = self._loop, self._living
        around.is_innermost = False
        own = self._loop = self.loops[loop] = LoopLives(loop.scope.level, self._position)
        self._resume(())
        self._scan(loop.scope)
        own.alive_at_start, own.alive_after, self._loop = self._living, after, around
        self._resume(after.difference(loop.results))
        for node, weight in own.outer.items():
            self._use([node], _LOOP_WEIGHT * weight)
        for bank in BANKS:
            around.peaks[bank] = max(around.peaks[bank], self._counts[bank] + own.peaks[bank])
        self._use(loop.starts)

    def _scan_branch(self, branch: Branch) -> None:
        after = self.alive[branch] = self._living
        for arm in reversed(branch.arms):
            self._resume(after.difference(branch.results))
            self._scan(arm)
            self.alive[arm] = self._living
        self._resume(set().union(*(self.alive[arm] for arm in branch.arms)))

    def _resume(self, living: Iterable[Node]) -> None:
        self._living, self._counts = set(living), [0 for _ in BANKS]
        for node in self._living:
            self._counts[node.bank] += 1


def _operands(node: Node) -> Sequence[Node]:
    """Those that it reads, once a load that only it reads has become its memory operand."""
    args, form, address = node.args, node.form, node.address
    if form.memory_bytes and not address:
        for spelling in form.spellings:
            load = args[at := spelling.from_memory]
            if load.address and load.readers == 1 and _can_fold(load, node):
                node.folded, args, address = at, (*args[:at], *args[at + 1 :]), load.address
                break
    if not address:
        return args
    return (*args, address.base, address.step) if address.step else (*args, address.base)


def _can_fold(load: Node, reader: Node) -> bool:
    ours, theirs = load.form, reader.form
    is_unchanged = load.level == reader.level and load.epoch in (-1, reader.epoch)
    is_whole = ours.memory_bytes == theirs.memory_bytes
    return is_unchanged and is_whole and (theirs.takes_broadcast or not ours.broadcast)
