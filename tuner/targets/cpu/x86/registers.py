"""Gives values registers and prints the instructions, in one pass.

When registers run out, the value that is needed last gives way (Belady's rule). It is stored once,
where it was computed. A loop keeps in registers as many of the values around it as its own leave
room for.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tuner.targets.cpu.x86.code import (
    BANKS,
    INTEGER,
    MASK,
    NO_RESULT,
    NOWHERE,
    VECTOR,
    Address,
    Branch,
    Loop,
    Node,
    Scope,
    Spelling,
    UnsupportedError,
)
from tuner.targets.cpu.x86.lifetimes import Lifetimes, LoopLives


class _Integer(NamedTuple):
    q: str
    d: str
    b: str


class _Vector(NamedTuple):
    x: str
    y: str
    z: str


class _Memory(str):
    """It is the same in every view."""

    __slots__ = ()
    x = y = z = q = d = b = property(lambda self: self)


_INTEGERS = (
    *(_Integer(f"%r{n}", f"%e{n}", f"%{n.rstrip('x')}l") for n in ("di", "si", "cx", "ax")),
    *(_Integer(f"%r{n}", f"%r{n}d", f"%r{n}b") for n in range(8, 16)),
    *(_Integer(f"%r{n}", f"%e{n}", f"%{n.rstrip('x')}l") for n in ("bx", "bp")),
)
"""The first three bring a function's arguments."""
_VECTORS = tuple(_Vector(f"%xmm{n}", f"%ymm{n}", f"%zmm{n}") for n in range(32))
_MASKS = tuple(_Integer(*[f"%k{n}"] * 3) for n in range(1, 8))
_NAMES = _INTEGERS, _VECTORS, _MASKS
_MOVES = {INTEGER: "mov", VECTOR: "vmovaps", MASK: "kmovw"}
_SPARE_FOR_RELOADS = 2
_State = dict[Node, int]
"""The values that are in registers."""


class Allocation:
    """The stack's frame has `frame_bytes` in use already, and grows by what is spilled."""

    def __init__(
        self, name: str, top: Scope, arguments: Sequence[Node], vectors: int, frame_bytes: int
    ) -> None:
        self.lines, self.frame_bytes, self._name = [""], frame_bytes, name
        self._lives, self._sizes = Lifetimes(top), (len(_INTEGERS), vectors, len(_MASKS))
        self._loop, self._head = self._lives.whole, _State()
        self._holders: list[dict[int, Node]] = [{} for _ in BANKS]
        self._free = [0 for _ in BANKS]
        self._become({node: at for at, node in enumerate(arguments) if node.uses}, arguments)
        self._emit(top)

    def _emit(self, scope: Scope) -> None:
        for item in scope.body:
            if isinstance(item, Node):
                self._instruction(item)
            elif isinstance(item, Loop):
                self._emit_loop(item)
            else:
                self._emit_branch(item)

    def _instruction(self, node: Node) -> None:
        args, spellings = node.args, node.form.spellings
        text, tied, in_memory = spellings[0] if len(spellings) == 1 else _cheapest(node)
        for at, arg in enumerate(node.reads):
            # What is overwritten is read straight into the result's register.
            if arg.register < 0 and (node.folded >= 0 or at not in (tied, in_memory)):
                self._take(arg, self._vacate(arg.bank, node))
                self._move(arg, arg.register, NOWHERE)
        operands = [
            _NAMES[a.bank][a.register] if a.register >= 0 else _Memory(a.home) for a in args
        ]
        if node.folded >= 0:
            load = args[node.folded]
            operands[node.folded] = _Memory(_address(load.address) + load.form.broadcast)
        address = _address(node.address)
        register = NOWHERE if node.bank == NO_RESULT else self._result_register(node, tied)
        if register < 0:
            self._release(node.dying)
            self.lines.append(text.format(*operands, m=address))
            return
        self._take(node, register)
        node.origin = len(self.lines), register
        self.lines.append(text.format(*operands, r=_NAMES[node.bank][register], m=address))

    def _result_register(self, node: Node, tied: int) -> int:
        """Also frees the registers of the arguments that end here."""
        if tied >= 0:
            source = node.args[tied]
            if (register := source.register) < 0 or source not in node.dying:
                register = self._vacate(node.bank, node)
                self._move(source, register, source.register)
        elif node.form.writes_early:
            register = self._vacate(node.bank, node)
        else:
            # The first argument's, so that a sum stays in one register.
            ending = (a.register for a in node.dying if a.bank == node.bank and a.register >= 0)
            if (register := next(ending, NOWHERE)) < 0:
                register = self._vacate(node.bank, node)
        self._release(node.dying)
        return register

    def _vacate(self, bank: int, reader: Node) -> int:
        """A register that is free, or is made so."""
        if free := self._free[bank]:
            return (free & -free).bit_length() - 1
        others = (own for own in self._holders[bank].values() if own not in reader.reads)
        victim = min(others, key=lambda own: self._next_use(own, reader.epoch))
        register = victim.register
        self._spill(victim)
        self._release([victim])
        return register

    def _next_use(self, node: Node, now: int) -> int:
        uses = node.uses
        while uses and uses[-1] > now:
            uses.pop()
        if uses and uses[-1] >= self._loop.end:
            return uses[-1]
        return self._loop.end - (1 if node in self._head else 2)

    def _take(self, node: Node, register: int) -> None:
        node.register, self._holders[node.bank][register] = register, node
        self._free[node.bank] &= ~(1 << register)

    def _release(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.register >= 0:
                del self._holders[node.bank][node.register]
                self._free[node.bank] |= 1 << node.register
                node.register = NOWHERE

    def _spill(self, node: Node) -> None:
        if not node.home:
            size, (line, register) = node.form.bytes, node.origin
            start = self.frame_bytes + -self.frame_bytes % size
            node.home, self.frame_bytes = f"{start}(%rsp)", start + size
            self.lines[line] += f"\n{_MOVES[node.bank]} {_name(node, register)}, {node.home}"

    def _move(self, node: Node, to: int, source: int) -> None:
        """Leaves the flags alone."""
        if source < 0 and node.level < 0:
            text = node.form.spellings[0].text
            self.lines.append(text.format(r=_NAMES[node.bank][to], m=node.home))
        else:
            operand = _name(node, source) if source >= 0 else node.home
            self.lines.append(f"{_MOVES[node.bank]} {operand}, {_name(node, to)}")

    def _emit_loop(self, loop: Loop) -> None:
        lives, around = self._lives.loops[loop], (self._loop, self._head)
        passing = [own for own in self._state() if self._outlives(own, lives.alive_after)]
        kept = self._kept_in(lives, passing)
        head = self._choose(kept, dict(zip(loop.carried, loop.starts, strict=True)))
        for node in (*passing, *lives.outer):
            if node not in head:
                self._spill(node)
        self._hand_over(head, loop.carried, loop.starts)
        label = self._label()
        self.lines.append(".p2align 5,,15\n" * lives.is_innermost + f"{label}:")
        self._become(head, loop.carried)
        self._release(own for own in loop.carried if own not in lives.alive_at_start)
        self._loop, self._head = lives, head
        self._emit(loop.scope)
        self._hand_over(head, loop.carried, loop.scope.results)
        self._loop, self._head = around
        self.lines.append(f"jl {label}")
        results = dict(zip(loop.carried, loop.results, strict=True))
        after = {results.get(own, own): register for own, register in head.items()}
        self._become(self._living(after, lives.alive_after), loop.results)

    def _kept_in(self, lives: LoopLives, passing: Sequence[Node]) -> list[Node]:
        kept: list[Node] = []
        for bank in BANKS:
            room = self._sizes[bank] - lives.peaks[bank]
            # An inner loop loads the constants that it needs by itself.
            wanted = (node for node in lives.outer if lives.is_innermost or node.level >= 0)
            read = [node for node in wanted if node.bank == bank]
            if len(read) > room:
                read.sort(key=lambda node: -lives.outer[node])
                room -= _SPARE_FOR_RELOADS
            unread = (
                n for n in passing if n.bank == bank and n not in lives.outer and n.level >= 0
            )
            kept += [*read, *unread][: max(room, 0)]
        return kept

    def _emit_branch(self, branch: Branch) -> None:
        (first, second), alive = branch.arms, self._lives.alive
        before, other = self._state(), self._label()
        self.lines.append(f"js {other}")
        self._become(self._living(before, alive[first]))
        self._emit(first)
        passing = list(self._living(before, alive[branch]))
        sources = dict(zip(branch.results, first.results, strict=True))
        merged = self._choose([own for own in passing if own.register >= 0], sources)
        for node in passing:
            if node not in merged:
                self._spill(node)
        self._hand_over(merged, branch.results, first.results)
        end, jump = self._label(), len(self.lines)
        self.lines += [f"jmp {end}", f"{other}:"]
        self._become(self._living(before, alive[second]))
        self._emit(second)
        self._hand_over(merged, branch.results, second.results)
        if len(self.lines) == jump + 2:
            self.lines[jump] = ""
        self.lines.append(f"{end}:")
        self._become(self._living(merged, alive[branch]), branch.results)

    def _choose(self, kept: Sequence[Node], sources: dict[Node, Node]) -> _State:
        """Registers for new values and as many others as fit, with the fewest moves."""
        state = _State()
        for bank in BANKS:
            new = [node for node in sources if node.bank == bank]
            if (room := self._sizes[bank] - len(new)) < 0:
                raise UnsupportedError("a tile exceeds the registers")
            nodes = [*[node for node in kept if node.bank == bank][:room], *new]
            free, rest = dict.fromkeys(range(self._sizes[bank])), []
            for node in nodes:
                if (register := sources.get(node, node).register) in free:
                    del free[register]
                    state[node] = register
                else:
                    rest.append(node)
            state |= zip(rest, free, strict=False)
        return state

    def _hand_over(self, state: _State, new: Sequence[Node], sources: Sequence[Node]) -> None:
        """Fills the state's registers as if all at once."""
        source_of = dict(zip(new, sources, strict=True))
        wanted = ((source_of.get(node, node), to) for node, to in state.items())
        pending = [(node, to) for node, to in wanted if node.register != to]
        loads = [move for move in pending if move[0].register < 0]
        pending = [move for move in pending if move[0].register >= 0]
        while pending:
            needed = {(node.bank, node.register) for node, _ in pending}
            if ready := [(node, to) for node, to in pending if (node.bank, to) not in needed]:
                for node, to in ready:
                    self._move(node, to, node.register)
                pending = [move for move in pending if move not in ready]
            else:
                self._spill(pending[-1][0])
                loads.append(pending.pop())
        for node, to in loads:
            self._move(node, to, NOWHERE)

    def _state(self) -> _State:
        return {node: at for holders in self._holders for at, node in holders.items()}

    def _outlives(self, node: Node, alive: Collection[Node]) -> bool:
        return node.level < self._loop.level or node in alive

    def _living(self, state: _State, alive: Collection[Node]) -> _State:
        return {node: at for node, at in state.items() if self._outlives(node, alive)}

    def _become(self, state: _State, new: Iterable[Node] = ()) -> None:
        """The `new` values come into being at the last line."""
        for node in self._state():
            node.register = NOWHERE
        self._holders, self._free = [{} for _ in BANKS], [(1 << n) - 1 for n in self._sizes]
        for node, register in state.items():
            self._take(node, register)
        for node in new:
            node.origin = len(self.lines) - 1, node.register

    def _label(self) -> str:
        self.lines.append("")
        return f".L{self._name}_{len(self.lines)}"


def _cheapest(node: Node) -> Spelling:
    """The spelling that needs the fewest loads and copies."""
    args, best, least = node.args, node.form.spellings[0], len(node.args) + 1
    for spelling in node.form.spellings:
        _, tied, in_memory = spelling
        if node.folded in (NOWHERE, in_memory):
            cost = int(tied >= 0 and args[tied].register >= 0 and args[tied] not in node.dying)
            for at, arg in enumerate(args):
                cost += arg.register < 0 and at != in_memory
            if not cost:
                return spelling
            if cost < least:
                best, least = spelling, cost
    return best


def _name(node: Node, register: int) -> str:
    return _NAMES[node.bank][register][node.form.bytes // 32]


def _address(address: Address | None) -> str:
    if not address:
        return ""
    base, offset, step, scale = address
    scaled = f",{_INTEGERS[step.register].q},{scale}" if step else ""
    return f"{offset}({_INTEGERS[base.register].q}{scaled})"
