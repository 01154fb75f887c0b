"""Instructions on values that are each assigned once, in loops and branches.

The builder emits each computation once, in the outermost loop that knows its operands.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import NamedTuple

INTEGER, VECTOR, MASK = BANKS = range(3)
NO_RESULT = NOWHERE = -1
_EVERYWHERE = -1
"""The level of constants."""


class UnsupportedError(Exception):
    """The kernel is left to the C compiler."""


class Spelling(NamedTuple):
    """In AT&T's syntax, with `{0}` for an argument, `{r}` for the result and `{m}` for an address.

    A register's name needs a view: `{0.x}`, `.y` or `.z` for vectors, else `.q`, `.d` or `.b`.
    `%rdx` and the flags are free for any instruction's own use.
    """

    text: str
    overwrites: int = NOWHERE
    """The argument whose register gets the result."""
    from_memory: int = NOWHERE
    """The argument that may be in memory."""


@dataclass(frozen=True, eq=False, slots=True)
class Form:
    """An instruction, in spellings that compute the same."""

    spellings: tuple[Spelling, ...]
    bank: int
    bytes: int
    """Of its result's register."""
    memory_bytes: int = 0
    """That it reads of an argument in memory; for a plain load, that it copies."""
    broadcast: str = ""
    """For a load of one number into all lanes: the suffix of an operand that does the same."""
    takes_broadcast: bool = False
    writes_early: bool = False
    """It writes its result before it has read all arguments."""


@cache
def simple_form(text: str, bank: int = NO_RESULT, size: int = 0, overwrites: int = NOWHERE) -> Form:
    """One whose arguments are all in registers."""
    return Form((Spelling(text, overwrites),), bank, size)


class Address(NamedTuple):
    base: Node
    offset: int = 0
    step: Node | None = None
    scale: int = 1

    def moved(self, by: int) -> Address:
        return Address(self.base, self.offset + by, self.step, self.scale)


class Node:
    """An instruction and its result."""

    __slots__ = (
        *("form", "bank", "args", "address", "level", "epoch", "readers", "home"),
        *("folded", "reads", "dying", "uses", "register", "origin"),
    )
    reads: Sequence[Node]
    dying: Sequence[Node]
    origin: tuple[int, int]
    """The line that computes it, and the register in which that leaves it."""

    def __init__(
        self, form: Form, level: int, args: Sequence[Node] = (), address: Address | None = None
    ) -> None:
        self.form, self.bank, self.level = form, form.bank, level
        self.args, self.address = args, address
        self.epoch = self.readers = 0
        """How many stores came before it, and how many instructions read it."""
        self.home = ""
        """The operand that gives it when it is in no register."""
        self.folded = self.register = NOWHERE
        """The argument whose load has become a memory operand; the register that holds it now."""
        self.uses: list[int] = []


@dataclass(eq=False)
class Scope:
    level: int
    is_loop: bool
    floor: int
    """The level of the innermost branch around it, which what may fault must not leave."""
    body: list[Node | Loop | Branch] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)
    """What it hands to the next iteration, or to what follows the branch."""
    keys: list[Hashable] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """It runs at least once, and again while its last instruction's comparison is `less`."""

    scope: Scope
    starts: list[Node] = field(default_factory=list)
    carried: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Branch:
    """Takes its second arm if the instruction before it has set the sign flag."""

    arms: Sequence[Scope]
    results: list[Node]


class Builder:
    def __init__(self, name: str) -> None:
        self.name, self.scopes = name, [Scope(0, False, 0)]
        self.constants: list[str] = []
        """The lines of its data, which follow its instructions."""
        self._known: dict[Hashable, Node] = {}
        self._versions: dict[str, tuple[int, int]] = {}
        self._epoch = 0

    @property
    def level(self) -> int:
        return len(self.scopes) - 1

    def compute(self, form: Form, *args: Node) -> Node:
        """Only integers' instructions, which are cheap and cannot fault, may leave a branch."""
        if (node := self._known.get(key := (form, *args))) is None:
            level = 0 if form.bank == INTEGER else self.scopes[-1].floor
            node = self._place(key, Node(form, level, args), args)
        return node

    def load(self, form: Form, tensor: str, address: Address, *args: Node) -> Node:
        version, level = self._versions.get(tensor, (-1, 0))
        if (node := self._known.get(key := (form, address, version, *args))) is None:
            node = Node(form, max(level, self.scopes[-1].floor), args, address)
            self._place(key, node, (*args, address.base, address.step or address.base))
            if version < 0:
                node.epoch = version  # Nothing writes it, so it may be read at any later time.
        return node

    def effect(self, form: Form, address: Address | None, *args: Node) -> None:
        node = Node(form, self.level, args, address)
        node.epoch = self._epoch
        for arg in args:
            arg.readers += 1
        self.scopes[-1].body.append(node)

    def changes(self, tensor: str) -> None:
        """Says that loads from here on may differ from earlier ones."""
        self._epoch += 1
        self._versions[tensor] = self._epoch, self.level

    def constant(self, form: Form, operand: str) -> Node:
        """`form` reads it from `{m}`."""
        if (node := self._known.get(key := (form, operand))) is None:
            node = self._known[key] = Node(form, _EVERYWHERE)
            node.home = operand
        return node

    def stored_constant(self, form: Form, data: str) -> Node:
        if (node := self._known.get(key := (form, data))) is None:
            label = f".L{self.name}_c{len(self.constants)}"
            self.constants.append(f".balign {form.bytes}\n{label}: {data}")
            node = self._known[key] = self.constant(form, f"{label}(%rip)")
        return node

    def interleave(self, starts: Sequence[int]) -> None:
        """Lets the chains of instructions that start there in the current scope take turns.

        A processor looks too few instructions ahead to overlap long chains by itself.
        """
        body = self.scopes[-1].body
        turns: dict[Node, tuple[int, int]] = {}
        for start, end in pairwise([*starts, len(body)]):
            turn = 0
            for at, node in enumerate(body[start:end], start):
                if not isinstance(node, Node):
                    return
                address = node.address
                reads = (*node.args, *((address.base, address.step) if address else ()))
                turn = max([turn + 1, *(turns[own][0] for own in reads if own in turns)])
                turns[node] = turn, at
        body[starts[0] :] = sorted(turns, key=turns.__getitem__)

    def enter(self, is_loop: bool) -> Scope:
        floor = self.scopes[-1].floor if is_loop else self.level + 1
        self.scopes.append(scope := Scope(self.level + 1, is_loop, floor))
        return scope

    def leave(self, results: Sequence[Node]) -> None:
        scope = self.scopes.pop()
        scope.results += results
        for node in results:
            node.readers += 2  # It needs a register.
        for key in scope.keys:
            del self._known[key]

    def carry(self, loop: Loop, start: Node) -> Node:
        """A value that begins as `start`. The loop's results give its next."""
        start.readers += 2
        loop.starts.append(start)
        loop.carried.append(node := Node(_like(start), loop.scope.level))
        return node

    def add_loop(self, loop: Loop) -> list[Node]:
        loop.results = [Node(own.form, self.level) for own in loop.carried]
        self.scopes[-1].body.append(loop)
        return loop.results

    def add_branch(self, arms: Sequence[Scope]) -> list[Node]:
        results = [Node(_like(own), self.level) for own in arms[0].results]
        self.scopes[-1].body.append(Branch(arms, results))
        return results

    def _place(self, key: Hashable, node: Node, operands: Sequence[Node]) -> Node:
        scopes, level = self.scopes, node.level
        for operand in operands:
            operand.readers += 1
            if operand.level > level:
                level = operand.level
        # Leaving a branch gains nothing unless it also leaves a loop.
        while level + 1 < len(scopes) and not scopes[level + 1].is_loop:
            level += 1
        node.level, node.epoch = level, self._epoch
        scopes[level].body.append(node)
        scopes[level].keys.append(key)
        self._known[key] = node
        return node


def _like(node: Node) -> Form:
    return simple_form("", node.bank, node.form.bytes)
