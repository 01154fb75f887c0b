"""A schedule's decisions as the pages show them."""

from tuner.base.errors import TunerError
from tuner.schema.trial import Decisions
from tuner.search.phrases import Phrase, in_words
from tuner.targets.backend import backend_for
from tuner.targets.target import parse_target
from tuner.tasks.task import Task


def phrases_of(task: Task, target: str, threads: int, decisions: Decisions) -> dict[str, Phrase]:
    try:
        return in_words(task.program, backend_for(parse_target(target).arch), threads, decisions)
    except TunerError:
        # An imported record may be for a target that only another version has.
        return {name: Phrase("", f"{name}: {value}") for name, value in decisions.items()}
