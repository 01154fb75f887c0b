"""A binary, loaded and bound to a problem's tensors."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tuner.measure.guarded import Guarded
from tuner.measure.problem import Launch
from tuner.measure.stalls import StallJudge
from tuner.targets.kind import Kind, Tensors


class Candidate:
    def __init__(
        self,
        kind: Kind,
        binary: bytes,
        launch: Launch,
        weights: Path,
        inputs: Sequence[Guarded],
        outputs: Sequence[Guarded],
    ) -> None:
        tensors = Tensors(inputs, outputs, self._new_workspace)
        self._bound = kind.bind(binary, launch.prefix, weights, launch.threads, tensors)
        self.profile, self.judge = self._bound.profile, StallJudge()
        self.runs_on_our_threads = kind.uses_host_threads
        self.is_exact = kind.is_simulated
        if self.is_exact:
            self.profile = cache(self.profile)
        self.seconds = math.inf
        """Its quickest run so far."""

    def run(self, repeats: int) -> float:
        """Returns the seconds of one run."""
        seconds = self._bound.time(repeats)
        self.seconds = min(self.seconds, seconds)
        return seconds

    def _new_workspace(self, size: int) -> Guarded:
        self.workspace = Guarded(size)
        return self.workspace
