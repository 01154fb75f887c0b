"""A schedule as its steps: what logs store, and what compiling replays."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Concatenate, ParamSpec

from pydantic import TypeAdapter, ValidationError

from tuner.base.errors import ScheduleError
from tuner.ir.program import Program
from tuner.schedule import loop_steps, program_steps, type_steps
from tuner.schedule.contraction import stage_contraction
from tuner.schedule.pack_codes import pack_codes
from tuner.schedule.pair_products import pair_products
from tuner.schedule.soften_in_blocks import soften_in_blocks
from tuner.schedule.soften_in_pairs import soften_in_pairs
from tuner.schedule.split_columns import split_columns
from tuner.schedule.tensorize import multiply_halves, pack_terms, tensorize
from tuner.schedule.tree import Domain, unscheduled
from tuner.schedule.unfold import unfold
from tuner.schedule.updates import update_in_place
from tuner.schedule.winograd import winograd

Arguments = ParamSpec("Arguments")
Step = Sequence[Any]
"""A step's name, then its arguments. Both are part of the log format."""

STEPS: dict[str, Callable[..., Domain]] = {
    "winograd": winograd,
    "pair_products": pair_products,
    "inline": program_steps.inline,
    "fuse": program_steps.fuse,
    "stage_read": program_steps.stage_read,
    "stage_write": program_steps.stage_write,
    "split_reduction": program_steps.split_reduction,
    "split_columns": split_columns,
    "reorder_storage": program_steps.reorder_storage,
    "stage_contraction": stage_contraction,
    "unfold": unfold,
    "widen": type_steps.widen,
    "tensorize": tensorize,
    "multiply_halves": multiply_halves,
    "pack_codes": pack_codes,
    "soften_in_blocks": soften_in_blocks,
    "soften_in_pairs": soften_in_pairs,
    "update_in_place": update_in_place,
    "tile": loop_steps.tile,
    "reorder": loop_steps.reorder,
    "compute_at": loop_steps.compute_at,
    "parallel": loop_steps.parallel,
    "unroll": loop_steps.unroll,
    "vectorize": loop_steps.vectorize,
    "bind_threads": loop_steps.bind_threads,
    "double_buffer": loop_steps.double_buffer,
}
FORMER_STEPS: dict[str, Callable[..., Domain]] = {"pack_terms": pack_terms}
"""No rule takes them, but released logs hold them."""
_REPLAYED = STEPS | FORMER_STEPS


class Trace:
    """A tree under construction, and the steps that led to it."""

    def __init__(self, tree: Domain, steps: Iterable[Step] = ()) -> None:
        self.tree = tree
        self.steps = list(steps)

    @property
    def program(self) -> Program:
        return self.tree.program

    def apply(
        self,
        step: Callable[Concatenate[Domain, Arguments], Domain],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        self.tree = step(self.tree, *args, **kwargs)
        self.steps.append((step.__name__, *args, *kwargs.values()))


def replay(program: Program, steps: Iterable[Step]) -> Domain:
    tree = unscheduled(program)
    for number, step in enumerate(steps, 1):
        try:
            if not step or not isinstance(step[0], str) or step[0] not in _REPLAYED:
                raise ScheduleError("no such step")
            arguments = _argument_reader(step[0], len(step) - 1).validate_python(step[1:])
            tree = _REPLAYED[step[0]](tree, *arguments)
        except (ScheduleError, ValidationError) as error:
            reason = error if isinstance(error, ScheduleError) else "wrong arguments"
            raise ScheduleError(f"step {number}, {list(step)!r:.100}: {reason}") from None
    return tree


@lru_cache(4 * len(_REPLAYED))
def _argument_reader(name: str, given: int) -> TypeAdapter[Any]:
    _, *every = inspect.signature(_REPLAYED[name]).parameters.values()
    parameters = (p for at, p in enumerate(every) if at < given or p.default is p.empty)
    arguments: Any = tuple.__class_getitem__(tuple(p.annotation for p in parameters))
    return TypeAdapter(arguments)
