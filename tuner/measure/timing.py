"""Times checked candidates in turns."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tuner.measure.candidates import Candidate
from tuner.measure.rounds import Sample, take_rounds
from tuner.measure.stalls import Usage, read_usage

SCREENING_ROUNDS = 4
"""So few decide nothing, so their samples are short too."""
_SAMPLE_S = 0.002
_SCREENING_SAMPLE_S = 0.0005
_SHORTEST_RUN_S = 2e-7
_LONG_RUN_S = 0.008
_LONG_MODEL_RUN_S = 0.03
_BEYOND_NOISE = 2
"""A slow kernel that loses by this factor more needs no second round."""


def time_in_turns(
    candidates: Sequence[Candidate], rounds: int, seconds: float, give_up: float
) -> list[list[float]]:
    """Milliseconds a run, for each candidate and round.

    Stops after `seconds`, or once the first has been over `give_up` times the last in each round.
    """

    def is_lost(samples: list[list[float]]) -> bool:
        least = min(ours / theirs for ours, theirs in zip(samples[0], samples[-1], strict=True))
        if len(samples[0]) > 1:
            return least > give_up
        return candidates[0].seconds > _LONG_RUN_S and least > _BEYOND_NOISE * give_up

    is_screening = rounds <= SCREENING_ROUNDS and math.isfinite(give_up)
    sample_s = _SCREENING_SAMPLE_S if is_screening else _SAMPLE_S
    return take_rounds(
        [partial(_sample, c, sample_s) for c in candidates], rounds, seconds, is_lost
    )


def profile_in_turns(
    candidates: Sequence[Candidate], rounds: int, seconds: float, calls: int
) -> list[list[list[float]]]:
    """Milliseconds for each candidate, round and call of a kernel. Stops after `seconds`."""
    return take_rounds([partial(_profile, c, calls) for c in candidates], rounds, seconds)


def _profile(candidate: Candidate, calls: int) -> Sample[list[float]]:
    if candidate.is_exact:
        return Sample(times := candidate.profile(calls), sum(times), False)
    # The last candidate's weights have pushed this one's out of the caches.
    if candidate.seconds < _LONG_MODEL_RUN_S:
        candidate.run(1)
    start = read_usage()
    runs = [candidate.profile(calls) for _ in range(_repeats(candidate, _SAMPLE_S))]
    is_stalled = _is_stalled(candidate, sum(map(sum, runs)) / len(runs), start)
    times = list(map(float, np.median(runs, axis=0)))
    return Sample(times, sum(times), is_stalled)


def _sample(candidate: Candidate, seconds: float) -> Sample[float]:
    if candidate.is_exact:
        return Sample(ms := candidate.seconds * 1e3, ms, False)
    if candidate.seconds < _LONG_RUN_S:
        candidate.run(1)
    start = read_usage()
    ms = candidate.run(_repeats(candidate, seconds)) * 1e3
    return Sample(ms, ms, _is_stalled(candidate, ms, start))


def _is_stalled(candidate: Candidate, ms: float, start: Usage) -> bool:
    used = read_usage().since(start) if candidate.runs_on_our_threads else None
    return candidate.judge.is_stalled(max(ms, _SHORTEST_RUN_S * 1e3), used)


def _repeats(candidate: Candidate, seconds: float) -> int:
    return math.ceil(seconds / max(candidate.seconds, _SHORTEST_RUN_S))
