"""Which trial a job's log holds, and the one time that every page gives for a trial."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tuner.store import progress
from tuner.store.database import Database
from tuner.store.jobs import Phase
from tuner.store.tables import JobRow, JobTaskRow, TrialRow
from tuner.tasks.task import Task
from tuner.tuning.submission import logged_record


@dataclass(frozen=True)
class Standing:
    task: JobTaskRow
    winner: TrialRow | None
    """None if the log holds nothing, or the schedule of an earlier job or a pruned trial."""
    has_record: bool

    def is_winner(self, trial: TrialRow) -> bool:
        return self.winner is not None and trial.id == self.winner.id

    def relative(self, trial: TrialRow) -> float | None:
        """The last round timed the winner again, and for longer."""
        is_final = self.is_winner(trial) and self.task.phase == Phase.ENDED
        return self.task.best_relative if is_final else trial.relative

    def ms(self, trial: TrialRow) -> float | None:
        """Corrected for the machine's drift."""
        relative, default_ms = self.relative(trial), self.task.default_ms
        return relative and default_ms and relative * default_ms


def standing_of(
    db: Database, job: JobRow, task: JobTaskRow, tasks: Callable[[], Mapping[str, Task]]
) -> Standing:
    record = logged_record(db, job, task, tasks)
    return Standing(
        task, progress.trial_with(db, task, record.steps) if record else None, bool(record)
    )
