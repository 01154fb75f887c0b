"""Orders the three queues by the fewest tokens that keep each from another's unfinished data."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from tuner.targets.npu.isa import Instruction, Opcode, Queue, Token


class Use(NamedTuple):
    """An instruction, with the parts of scratchpads that it reads and writes."""

    instruction: Instruction
    reads: tuple[Hashable, ...] = ()
    writes: tuple[Hashable, ...] = ()


def with_tokens(uses: Iterable[Use]) -> list[Instruction]:
    """Ends with a FINISH that waits for all. Tokens are taken in the order that they are given."""

    def wait(queue: Queue, other: Queue, giver: int) -> None:
        if giver > awaited.get((queue, other), -1):
            awaited[queue, other], is_before = giver, other < queue
            tokens[giver] |= Token.GIVE_NEXT if is_before else Token.GIVE_PREVIOUS
            tokens[-1] |= Token.TAKE_PREVIOUS if is_before else Token.TAKE_NEXT

    stream, tokens = list[Instruction](), list[Token]()
    awaited: dict[tuple[Queue, Queue], int] = {}
    last: dict[Queue, int] = {}
    last_read, last_written = dict[Hashable, int](), dict[Hashable, int]()
    for at, (instruction, reads, writes) in enumerate(uses):
        stream.append(instruction)
        tokens.append(Token(0))
        queue = instruction.queue
        for other in _NEIGHBOURS[queue]:
            conflicts = [last_written.get((other, part), -1) for part in (*reads, *writes)]
            conflicts += (last_read.get((other, part), -1) for part in writes)
            wait(queue, other, max(conflicts, default=-1))
        last_read |= {(queue, part): at for part in reads}
        last_written |= {(queue, part): at for part in writes}
        last[queue] = at
    stream.append(Instruction(Opcode.FINISH, {}))
    tokens.append(Token(0))
    for other in _NEIGHBOURS[Queue.COMPUTE]:
        wait(Queue.COMPUTE, other, last.get(other, -1))
    return [replace(own, tokens=given) for own, given in zip(stream, tokens, strict=True)]


_NEIGHBOURS = {queue: [other for other in Queue if abs(other - queue) == 1] for queue in Queue}
