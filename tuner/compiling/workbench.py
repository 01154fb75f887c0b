"""One task's means of making and checking kernels. All of it is a cache that can be rebuilt."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

from tuner.base.errors import BuildError, CompilerBugError, ScheduleError
from tuner.codegen.module_plan import ModulePlan, unpacked_fingerprint
from tuner.measure.device import CandidateError
from tuner.measure.problem import Launch, Problem
from tuner.measure.reference import make_problem
from tuner.schedule.trace import replay
from tuner.schedule.tree import Domain
from tuner.schema.trial import Decisions, Steps, TrialStatus
from tuner.search.algorithms import DIRECT
from tuner.search.descent import QUICK, THOROUGH
from tuner.search.space import ALGORITHM, Candidate, Key, Space
from tuner.system import host
from tuner.targets.backend import backend_for
from tuner.targets.kind import Arch
from tuner.tasks.task import Task
from tuner.tasks.task_graph import TaskGraph, tensor_infos

CANDIDATE_PREFIX = "k"
BUILD_FAILURES = (ScheduleError, CompilerBugError, BuildError)
Schedule = Callable[[], tuple[Steps, Domain, Decisions | None]]
"""Works out steps and their tree, which may fail, and gives a default's decisions with them."""

_CACHED_SOURCES = 64
_CACHED_BINARIES = 128
_SLOWEST_FLOPS = 2e7


class Workbench:
    def __init__(self, task: Task, arch: Arch, threads: int, fixed: frozenset[str]) -> None:
        self.task, self.arch, self.threads, self.fixed = task, arch, threads, fixed
        self.backend = backend_for(arch)
        self._plans = lru_cache(_CACHED_SOURCES)(self._generate)
        self._binaries: dict[str, bytes] = {}
        self._latest: tuple[str, Domain | None] = "", None
        """The steps that were traced last, which need no replay."""
        self.duplicates: set[Key] = set()
        """Candidates whose source is that of a trial."""

    @property
    def may_use_winograd(self) -> bool:
        """Weights that are passed to each run would be transformed on each."""
        program = self.task.program
        return program.may_use_winograd and program.constant_inputs <= self.fixed

    @cached_property
    def space(self) -> Space:
        effort = QUICK if self.task.is_in_model else THOROUGH
        program = replace(self.task.program, may_use_winograd=self.may_use_winograd)
        return Space(program, self.backend, self.threads, effort)

    @cached_property
    def default_steps(self) -> Steps:
        return self.steps_of(self.space.default)

    def steps_of(self, candidate: Candidate) -> Steps:
        trace = self.space.trace(candidate)
        self._latest = json.dumps(trace.steps), trace.tree
        return plain(trace.steps)

    def defaults(self) -> list[Schedule]:
        """The default, and then ever simpler ones: the direct algorithm's, and plain loops."""

        def traced(choose: Callable[[], Candidate]) -> tuple[Steps, Domain, Decisions]:
            trace = self.space.trace(candidate := choose())
            return plain(trace.steps), trace.tree, candidate.decisions

        def simplest() -> Candidate:
            return self.space.candidate({ALGORITHM: DIRECT})

        def direct() -> Candidate:
            return next(c for c in self.space.defaults if c.algorithm == DIRECT)

        choices = lambda: self.space.default, direct, simplest
        return [*(partial(traced, choose) for choose in choices), partial(self.replayed, [], {})]

    def replayed(
        self, steps: Steps, decisions: Decisions | None = None
    ) -> tuple[Steps, Domain, Decisions | None]:
        return steps, replay(self.task.program, steps), decisions

    @cached_property
    def problem(self) -> Problem:
        program = self.task.as_timed
        limits = program.index_limits({})
        launch = Launch(
            inputs=tensor_infos(program.inputs),
            outputs=tensor_infos(map(program.statement, program.outputs)),
            constants=tuple(t.label for t in program.inputs if t.name in self.fixed),
            prefix=CANDIDATE_PREFIX,
            fingerprint=unpacked_fingerprint(TaskGraph.of_candidate(self.task, self.fixed)),
            threads=self.threads,
            seed=0,
            bounds={t.label: limits[t.name] for t in program.inputs if t.name in limits},
        )
        return make_problem(program, launch)

    @property
    def first_run_limit_s(self) -> float:
        """For a kernel whose speed nothing is known of yet."""
        iterations = sum(statement.iterations for statement in self.task.program.statements)
        return 60 + (self.task.flops + iterations) / _SLOWEST_FLOPS

    def source(self, steps: Steps) -> str:
        text: str = self._plans(json.dumps(steps)).kernels[0].built_text
        return text

    @contextmanager
    def building_ahead(self) -> Iterator[Callable[[Steps], Future[bytes | CandidateError]]]:
        """Yields what starts a build, whose binary `build` will find. They all end with this."""
        pool = ThreadPoolExecutor(host.usable_cores())
        try:
            yield lambda steps: pool.submit(self._build, json.dumps(steps))
            pool.shutdown()
        finally:
            pool.shutdown(cancel_futures=True)

    def build(self, schedules: Sequence[Steps]) -> list[bytes | CandidateError]:
        """Compiles on all cores."""
        distinct = list(dict.fromkeys(map(json.dumps, schedules)))
        with self.building_ahead() as start:
            started = {key: start(json.loads(key)) for key in distinct}
            results = {key: build.result() for key, build in started.items()}
        for stale in list(self._binaries)[:-_CACHED_BINARIES]:
            self._binaries.pop(stale, None)
        return [results[json.dumps(steps)] for steps in schedules]

    def build_one(self, steps: Steps) -> bytes | CandidateError:
        """It keeps no binary."""
        binary = self._build(key := json.dumps(steps))
        self._binaries.pop(key, None)
        return binary

    def keep(self, steps: Steps, binary: bytes) -> None:
        """One that was built elsewhere, for `build` to find."""
        self._binaries[json.dumps(steps)] = binary

    def _generate(self, steps: str) -> ModulePlan[Any]:
        latest, tree = self._latest
        if latest != steps or tree is None:
            tree = replay(self.task.program, json.loads(steps))
        return self.backend.plan_alone(self.task, tree, self.fixed)

    def _build(self, key: str) -> bytes | CandidateError:
        try:
            if not (binary := self._binaries.get(key)):
                binary = self.backend.build_alone(self._plans(key), CANDIDATE_PREFIX)
        except BUILD_FAILURES as error:
            return as_candidate_error(error)
        self._binaries.pop(key, None)
        self._binaries[key] = binary
        return binary


def as_candidate_error(error: Exception) -> CandidateError:
    status = TrialStatus.COMPILE_ERROR if isinstance(error, BuildError) else TrialStatus.INVALID
    return CandidateError(status, str(error))


def plain(steps: Steps) -> Steps:
    """As they read back from JSON."""
    copied: Steps = json.loads(json.dumps(steps))
    return copied
