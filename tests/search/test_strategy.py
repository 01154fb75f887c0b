"""The search and the cost model, on timings that benchmarks/record_timings.py took."""

import itertools
import json
import random
import statistics
from pathlib import Path

import numpy as np
import pytest

from tuner.costmodel.learned import CostModel
from tuner.frontends.catalogue.workload import operator_task
from tuner.schema.trial import Outcome, Trial, TrialStatus
from tuner.search.space import Space
from tuner.search.strategy import Knowledge, Proposals
from tuner.targets.backend import backend_for
from tuner.targets.target import parse_target

BUDGET = 32


class RecordedSpace(Space):
    """Every candidate becomes the nearest one that was timed."""

    def __init__(self, name):
        text = Path(__file__).with_name("timings").joinpath(f"{name}.jsonl").read_text()
        header, *rows = map(json.loads, text.splitlines())
        program = operator_task(header["workload"]).program
        super().__init__(
            program, backend_for(parse_target(header["target"]).arch), header["threads"]
        )
        # The first row is the default. It is left out, so that neither side starts from it.
        self.default_time = rows[0][0]
        replayed = [(Space.candidate(self, made), made, time) for time, made in rows[1:]]
        self.recorded = {c.key: c for c, made, _ in replayed if c.decisions == made}
        self.times = {c.key: time for c, made, time in replayed if c.decisions == made}
        assert len(self.recorded) > 0.8 * len(rows), "the rules have changed; record anew"

    def candidate(self, wanted, rng=None):
        key = super().candidate(wanted, rng).key
        return self.recorded[max(self.recorded, key=lambda known: len(known & key))]

    def everything(self):
        return iter(self.recorded.values())

    def trial(self, candidate):
        outcome = Outcome(TrialStatus.OK, "", [1.0], self.times[candidate.key])
        return Trial(candidate.decisions, [], "", candidate.features, 1.0, outcome)


@pytest.fixture(scope="module", params=["matmul", "conv"])
def space(request):
    return RecordedSpace(request.param)


def search(space, seed):
    trials = []
    while len(trials) < BUDGET:
        trials += map(space.trial, itertools.islice(Proposals(space, Knowledge(trials), seed), 8))
    return [trial.outcome.relative for trial in trials]


def test_the_search_beats_random_sampling_at_an_equal_budget(space):
    rng, times = random.Random(0), list(space.times.values())
    by_chance = statistics.mean(min(rng.sample(times, BUDGET)) for _ in range(500))
    assert statistics.mean(min(search(space, seed)) for seed in range(3)) < 0.98 * by_chance


def test_the_search_beats_its_default_where_the_estimate_errs():
    space = RecordedSpace("grouped")
    assert all(min(search(space, seed)) < 0.95 * space.default_time for seed in range(3))


def test_the_search_is_a_function_of_its_seed_and_the_trials(space):
    known = Knowledge([space.trial(c) for c in itertools.islice(space.everything(), 20)])
    first, again = ([c.key for c in itertools.islice(Proposals(space, known, 7), 8)] for _ in "12")
    assert first == again
    assert not set(first) & {frozenset(trial.decisions.items()) for trial in known.trials}


def rank_correlation(a, b):
    return np.corrcoef(np.argsort(np.argsort(a)), np.argsort(np.argsort(b)))[0, 1]


def test_the_learned_model_ranks_unseen_trials_better_than_the_estimate(space):
    trials, gains = list(map(space.trial, space.everything())), []
    for seed in range(5):
        random.Random(seed).shuffle(trials)
        seen, unseen = trials[:100], trials[100:]
        rows, times = [t.features for t in unseen], [t.outcome.relative for t in unseen]
        learned, estimated = (CostModel(known, [], seed).predict(rows) for known in (seen, []))
        gains.append(rank_correlation(learned, times) - rank_correlation(estimated, times))
    assert min(gains) > 0
