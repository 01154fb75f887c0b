"""A kernel as source, in any target's dialect."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tuner.ir.loops import Stage
from tuner.ir.sizes import Size

_SHORT_SOURCE = 25_000
"""Characters. gcc takes about a tenth of a second for so many."""


class StageCost(NamedTuple):
    """With free sizes at their typical values."""

    items: int
    """The pieces that threads can share."""
    operations: int


@dataclass(frozen=True)
class KernelSource:
    """Its tensors are the task's inputs, its outputs, and those that `prepare` computes.

    If the task has free sizes, their values follow as one more, in int64.
    """

    helpers: dict[str, str]
    """The definitions that it uses, by name."""
    prepare: str
    run: str
    prepared: dict[str, int]
    """Sizes in bytes, by the statement that defines each."""
    read_when_running: list[int]
    """Positions among the tensors."""
    shared_bytes: Size
    """Of the scratch memory that its threads share."""
    stages: tuple[StageCost, ...] = field(default=(), kw_only=True)
    """Those of a run, where the host's threads compute them."""

    @property
    def built_text(self) -> str:
        """Kernels with the same are the same."""
        return join_kernels([self])

    @property
    def listings(self) -> dict[str, str]:
        """For people to read, by their titles."""
        return {"Source": join_kernels([self])}

    @property
    def is_quick_to_build(self) -> bool:
        return len(self.run) <= _SHORT_SOURCE

    def without_prepare(self) -> "KernelSource":
        return replace(self, prepare="")


def join_kernels(kernels: Sequence[KernelSource], with_prepare: bool = True) -> str:
    """One translation unit."""
    helpers = {name: text for kernel in kernels for name, text in kernel.helpers.items()}
    parts = (part for k in kernels for part in (k.prepare * with_prepare, k.run) if part)
    return "\n\n".join([*helpers.values(), *parts])


def stage_name(symbol: str, stage: Stage) -> str:
    return f"{symbol}_stage_{stage.writes.name}"
