"""Generates and builds a local job's trials on all cores. Most of that is Python's work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tuner.compiling.workbench import Workbench
from tuner.schema.trial import Decisions, TrialStatus
from tuner.search.space import Candidate
from tuner.system.process_pool import Crew
from tuner.targets.kind import Arch
from tuner.tasks.task import Task
from tuner.tuning.proposing import Traced, Tracer, traced

_CACHED_WORKBENCHES = 32


class _Order(NamedTuple):
    task: Task
    arch: Arch
    threads: int
    fixed: frozenset[str]
    decisions: Decisions


_Built = tuple[Traced, bytes | None]
"""With no binary if building failed. The trial's own turn builds it again, and reports why."""


class Builders:
    def __init__(self) -> None:
        self._crew = Crew(_builder)

    def tracing(self, bench: Workbench) -> Tracer:
        """It leaves the binaries with `bench`."""

        def trace(candidates: Sequence[Candidate]) -> list[Traced]:
            about = bench.task, bench.arch, bench.threads, bench.fixed
            results = self._crew.map([_Order(*about, own.decisions) for own in candidates])
            self._crew.come_to_rest()
            for found, binary in results:
                if binary:
                    bench.keep(found.steps, binary)
            return [found for found, _ in results]

        return trace

    def close(self) -> None:
        self._crew.close()


@contextmanager
def _builder() -> Iterator[Callable[[_Order], _Built]]:
    def build(order: _Order) -> _Built:
        bench = benches.pop(order.task.key, None) or Workbench(*order[:-1])
        benches[order.task.key] = bench
        if len(benches) > _CACHED_WORKBENCHES:
            del benches[next(iter(benches))]
        found = traced(bench, bench.space.candidate(order.decisions))
        binary = found.outcome.status == TrialStatus.PENDING and bench.build_one(found.steps)
        return found, binary if isinstance(binary, bytes) else None

    benches: dict[str, Workbench] = {}
    yield build
