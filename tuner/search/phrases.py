"""Says a schedule's decisions in words, with the user's own names for indices and tensors."""

import re
from typing import NamedTuple

from tuner.ir.program import Program, Statement
from tuner.schedule.operands import operands
from tuner.schema.trial import Decision, Decisions
from tuner.search.algorithms import DIRECT
from tuner.search.rule import Rulebook
from tuner.search.space import ALGORITHM

_PHRASES = {
    "vector_axis": "vectors along {}",
    "row_axis": "a tile's rows along {}",
    "lanes": "{} lanes a vector",
    "vectors": "{} vector(s) at a time",
    "rows": "{} row(s) at a time",
    "columns": "{} column(s) at a time",
    "accumulators": "{} running sum(s)",
    "column_blocks": "columns in {} block(s)",
    "row_blocks": "rows in {} block(s)",
    "chained_rows": "{} row(s) passed on at a time",
    "tiles": "{} tile(s) a block",
    "filter_blocks": "filters in {} block(s)",
    "block_rows": "{} row(s) a block",
    "reduction_block": "summed {} term(s) at a time",
    "outer": "{} outermost among the blocks",
    "inner": "{} innermost among a block's tiles",
    "unroll": "{} term(s) unrolled",
    "pieces": "work in {} piece(s)",
    "row_threads": "{} thread(s) along the rows",
    "column_threads": "{} thread(s) along the columns",
    "threads static": "fixed shares for the threads",
    "threads dynamic": "threads balance their shares",
    "threads": "{} thread(s) a block",
    "pack none": "{tensor} read in place",
    "pack plain": "{tensor} copied",
    "pack panel": "{tensor} packed in panels",
    "pack inner": "{tensor} packed with its channels innermost",
    "when once": "{tensor} packed once a run",
    "when": "{tensor} packed for each {}",
    "type": "{tensor} packed in its {} type",
    "algorithm direct": "the direct algorithm",
    "algorithm paired": "products summed in pairs",
    "algorithm singles": "each product of bytes by one dot instruction",
    "algorithm split": "the last columns summed apart",
    "algorithm winograd2": "Winograd's algorithm, in tiles of 2",
    "algorithm winograd4": "Winograd's algorithm, in tiles of 4",
    "algorithm": "the algorithm {}",
}
"""By a decision's name and value, or else by its name."""


class Phrase(NamedTuple):
    subject: str
    """The tensor whose loops it decides. Empty for the whole task."""
    text: str


def in_words(
    program: Program, target: Rulebook, threads: int, decisions: Decisions
) -> dict[str, Phrase]:
    """By the decisions' names. One that no rule makes any more is shown as it is."""
    start = target.algorithms(program, threads).get(str(decisions.get(ALGORITHM, DIRECT)))
    program = start.program if start else program
    return {name: _phrase(program, name, value) for name, value in decisions.items()}


def _phrase(program: Program, decision: str, value: Decision) -> Phrase:
    scope, _, full = decision.rpartition(".")
    own = next((s for s in program.statements if s.name == scope), None)
    name, tensor = full, "an operand"
    if numbered := re.fullmatch(r"([a-z]+)(\d{1,3})", full):
        name, tensor = numbered[1], _operand(program, own, int(numbered[2])) or tensor
    axes = {axis.name: axis for axis in own.all_axes} if own else {}
    axis = axes.get(str(value))
    shown = _given(axis.label) or f"the axis of {axis.size}" if axis else value
    if template := _PHRASES.get(f"{name} {value}") or _PHRASES.get(name):
        text = template.replace("(s)", "s" * (value != 1)).format(shown, tensor=tensor)
    else:
        text = f"{full.replace('_', ' ')}: {shown}"
    return Phrase(_given(own.label) or ("sums" if own.combine else "values") if own else "", text)


def _operand(program: Program, statement: Statement | None, number: int) -> str | None:
    found = operands(program, statement) if statement else []
    if number >= len(found):
        return None
    tensor = program.tensor(found[number].load.tensor)
    is_weight = tensor.name in program.derived_from(program.constant_inputs)
    return _given(tensor.label) or ("weights" if is_weight else "data")


def _given(label: str) -> str:
    """A stored task has only the names that the compiler makes up."""
    return "" if re.fullmatch(r"(in|s|a|r|p)\d\w*", label) else label
