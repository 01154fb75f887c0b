"""Chooses what to measure next. It keeps no state: the trials so far and a seed decide."""

import itertools
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tuner.costmodel.learned import CostModel
from tuner.schema.trial import Decisions, Example, Trial, ranked
from tuner.search.space import Candidate, Key, Space

_RANDOM_CANDIDATES = 120
_GENERATIONS = 3
_PARENTS = 16
_CHILDREN = 90
_ELITE = 6
_DOUBT = 0.03
"""Predictions are shaken by about this share, so that near-ties do not always go one way."""
_NOVELTY_BONUS = 0.45
_TURNS = ("best", "rare", "best", "nearby")
"""Half trust the model. The others try choices that it cannot know, and refine the best trial."""


@dataclass(frozen=True)
class Knowledge:
    trials: Sequence[Trial]
    """Of this task, from any job."""
    other_tasks: Sequence[Sequence[Example]] = ()
    hints: Sequence[Decisions] = ()
    """What won for the most similar tasks."""


class Proposals:
    """Untried candidates, most promising first. They end only when the space is exhausted."""

    def __init__(self, space: Space, knowledge: Knowledge, seed: int, skip: Collection[Key] = ()):
        self._space, self._knowledge = space, knowledge
        self._rng = random.Random(f"{seed} {len(knowledge.trials)} {len(skip)}")
        self._model = CostModel(knowledge.trials, knowledge.other_tasks, seed)
        self._tried = {*skip, *(frozenset(trial.decisions.items()) for trial in knowledge.trials)}
        self._uses = Counter(decision for key in self._tried for decision in key)
        self._pool: dict[Key, Candidate] = {}
        self._scores: dict[Key, float] = {}
        self._chosen: list[Key] = []
        self._met: dict[Key, tuple[int, bool]] = {}

    def __iter__(self) -> Iterator[Candidate]:
        space, measured = self._space, ranked(self._knowledge.trials)
        elite = [space.candidate(trial.decisions) for trial in measured[:_ELITE]]
        yield from self._untried(map(space.candidate, self._knowledge.hints))
        yield from self._untried(space.defaults if len(space.defaults) > 1 else ())
        nearby = self._add(space.neighbours(elite[0])) if elite else []
        self._evolve(elite)
        for turn in itertools.cycle(_TURNS):
            if not (left := [key for key in self._pool if key not in self._tried]):
                break
            if turn == "rare":
                key = min(left, key=self._score_with_novelty)
            elif turn == "nearby" and (steps := [key for key in nearby if key not in self._tried]):
                key = min(steps, key=self._scores.__getitem__)
            else:
                key = min(left, key=lambda key: (self._repeats_batch(key), self._scores[key]))
            yield from self._untried([self._pool[key]])
        yield from self._untried(space.everything())

    def _evolve(self, elite: list[Candidate]) -> None:
        space, rng = self._space, self._rng
        self._add([*space.defaults, *elite])
        self._add(space.candidate({}, rng) for _ in range(_RANDOM_CANDIDATES))
        for _ in range(_GENERATIONS):
            fittest = sorted(self._pool, key=self._scores.__getitem__)[:_PARENTS]
            unusual = sorted(self._pool, key=self._score_with_novelty)[: _PARENTS // 2]
            parents = [*elite, *(self._pool[key] for key in (*fittest, *unusual))]
            self._add(self._child(*rng.choices(parents, k=2)) for _ in range(_CHILDREN))

    def _child(self, parent: Candidate, mate: Candidate) -> Candidate:
        """Mostly the parent's decisions, a few of the mate's, and one or two made afresh."""
        rng, wanted = self._rng, dict(parent.decisions)
        wanted |= {name: made for name, made in mate.decisions.items() if rng.random() < 0.15}
        open_names = [name for name, options in parent.options.items() if len(options) > 1]
        for name in rng.sample(open_names, min(rng.randint(1, 2), len(open_names))):
            wanted[name] = rng.choice(parent.options[name])
        return self._space.candidate(wanted, rng)

    def _add(self, candidates: Iterable[Candidate]) -> list[Key]:
        new = {c.key: c for c in candidates if c.key not in self._pool}
        predictions = self._model.predict([candidate.features for candidate in new.values()])
        for key, prediction in zip(new, predictions, strict=True):
            self._scores[key] = float(prediction) + self._rng.gauss(0, _DOUBT)
        self._pool |= new
        return list(new)

    def _score_with_novelty(self, key: Key) -> float:
        """Favours choices that few trials have made, since the model cannot know them yet."""
        novelty = max(
            (1 if isinstance(made, str) else 0.3) / (1 + self._uses[name, made] / 2)
            for name, made in key
        )
        return self._scores[key] - _NOVELTY_BONUS * novelty

    def _repeats_batch(self, key: Key) -> bool:
        """Each key meets each chosen one once, or a large batch would take cubic time."""
        met, repeats = self._met.get(key, (0, False))
        repeats = repeats or any(len(key - chosen) < 2 for chosen in self._chosen[met:])
        self._met[key] = len(self._chosen), repeats
        return repeats

    def _untried(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        for candidate in candidates:
            if candidate.key not in self._tried:
                self._tried.add(candidate.key)
                self._chosen.append(candidate.key)
                self._uses.update(candidate.key)
                yield candidate

    def predicted_log_ratios(self, candidates: Sequence[Candidate]) -> list[float]:
        """The logarithms of their predicted times over the default's."""
        default, *ours = self._model.predict(
            [c.features for c in (self._space.default, *candidates)]
        )
        return [float(own - default) for own in ours]
