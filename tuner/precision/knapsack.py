"""Finds the fastest mix of precisions within a tolerance.

Layers' errors are taken to add up in squares, which only orders the mixes. Whether one is within
the tolerance is always measured.
"""

import itertools
import math
import statistics
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tuner.base.precision import Precision
from tuner.schema.precision import Mix
from tuner.system.activity import counting

Choices = tuple[Precision, ...]
Costs = Sequence[Mapping[Precision, float]]
"""For each layer, the milliseconds of each of its options."""
Errors = Sequence[float]
_Squares = dict[tuple[int, Precision], float]

_MARGIN = 0.85
"""Of the tolerance, on the samples that the search sees. Others may be a little worse."""
_DEVIATIONS = 4
_QUARTILES_A_DEVIATION = 1 / statistics.NormalDist().inv_cdf(0.75)
_MOST_SURPRISE = 3
"""How many times the worst sample's error an unseen input's is ever taken to be."""
_SMALLEST_GAIN = 0.97
_MOST_FOR_FAINT = 1.1
"""Of a mix's time. Faint inputs are a guess, so only this much is paid for them."""
_FEWEST_GROUPS = 4
_TRIES = 3
_RETREAT = 8
"""After a mix fails, one in so many of the slower ones are passed over."""
_HUGE = 1e3
"""Stands for an error that is not finite."""


@dataclass(frozen=True)
class Judges:
    """Each runs a mix, and gives its error on each of those samples."""

    on_one: Callable[[int, Choices], Errors]
    """The one at that position among those that are seen, and then the faint ones."""
    on_seen: Callable[[Choices], Errors]
    on_kept_aside: Callable[[Choices], Errors]
    on_faint: Callable[[Choices], Errors]


def feared_error(errors: Errors) -> float:
    """On another input. The more the samples' errors differ, the more that one's may."""
    worst, usual = max(errors), statistics.median(errors)
    if not 0 < usual <= worst < math.inf:
        return _MOST_SURPRISE * worst
    # On a logarithmic scale. A few very easy samples tell nothing about hard ones, so those below
    # the usual error count only through a median.
    logs = [math.log(max(error / usual, 1 / _HUGE)) for error in errors]
    upwards = math.sqrt(statistics.fmean(own**2 for own in logs if own >= 0))
    either_way = statistics.median(map(abs, logs)) * _QUARTILES_A_DEVIATION
    likely = usual * math.exp(_DEVIATIONS * max(upwards, either_way))
    return min(max(likely, worst / _MARGIN), _MOST_SURPRISE * worst)


@dataclass
class Search:
    costs: Costs
    kinds: Sequence[str]
    """Layers of one kind tend to be equally sensitive."""
    judges: Judges
    tolerance: float
    most_runs: int
    """For the errors of single layers. With more layers than that, groups are measured."""
    errors: dict[Choices, Errors] = field(default_factory=dict)

    @property
    def tried(self) -> list[Mix]:
        return [Mix(ms=self.ms(mix), error=min(max(e), _HUGE)) for mix, e in self.errors.items()]

    def ms(self, mix: Choices) -> float:
        return sum(own[precision] for own, precision in zip(self.costs, mix, strict=True))

    def mixes(self) -> Iterator[Choices]:
        """Ever slower ones that pass on all samples, for as long as the caller rejects them."""
        passing = self._passing()
        if sturdier := self._for_faint_inputs(first := next(passing)):
            yield sturdier
        yield first
        yield from passing

    def _for_faint_inputs(self, mix: Choices) -> Choices | None:
        """A mix that is little slower and passes on them too, if this one does not."""

        def suits(own: Choices) -> bool:
            return max(self.judges.on_faint(own), default=0) <= _MARGIN * self.tolerance

        if all(precision == Precision.FLOAT32 for precision in mix) or suits(mix):
            return None
        errors = self.judges.on_faint(mix)
        hardest = len(self.errors[mix]) + errors.index(max(errors))
        path = self._path(self._squares(hardest), mix)
        cheap = [own for own in path if self.ms(own) <= _MOST_FOR_FAINT * self.ms(mix)]
        found = cheap[bisect_left(cheap, True, key=suits) :][:_TRIES]
        return next((own for own in found if suits(own) and self._passes(own)), None)

    def _passing(self) -> Iterator[Choices]:
        fastest = min(self._fastest(), key=self._feared)
        if self._passes(fastest):
            yield fastest
        hardest = self.errors[fastest].index(max(self.errors[fastest]))
        *path, in_float32 = self._path(self._squares(hardest), next(self._fastest()))
        while path := path[bisect_left(path, True, key=self._is_close) :]:
            if self._passes(path[0]):
                yield path[0]
            path = path[1 + len(path) // _RETREAT :]
        yield in_float32

    def _feared(self, mix: Choices) -> float:
        if mix not in self.errors:
            self.errors[mix] = self.judges.on_seen(mix)
        return feared_error(self.errors[mix])

    def _is_close(self, mix: Choices) -> bool:
        return self._feared(mix) <= self.tolerance

    def _passes(self, mix: Choices) -> bool:
        return self._is_close(mix) and max(self.judges.on_kept_aside(mix)) <= self.tolerance

    def _gainful(self, layer: int) -> list[Precision]:
        own = self.costs[layer]
        return [p for p, ms in own.items() if ms < _SMALLEST_GAIN * own[Precision.FLOAT32]]

    def _fastest(self) -> Iterator[Choices]:
        """Without smoothing and with it, which costs no time."""
        layers = range(len(self.costs))
        mix = [
            min(self._gainful(n) or [Precision.FLOAT32], key=self.costs[n].__getitem__)
            for n in layers
        ]
        twins = Precision.INT8, Precision.INT8_SMOOTH
        for twin in twins:
            yield tuple(
                twin if p in twins and twin in self._gainful(n) else p for n, p in enumerate(mix)
            )

    def _squares(self, sample: int) -> _Squares:
        """Of the error that each layer causes in each precision, with all others in float32."""
        order = sorted(range(len(self.costs)), key=self.kinds.__getitem__)
        takers = {p: [n for n in order if p in self._gainful(n)] for p in Precision}
        pairs = sum(map(len, takers.values()))
        size = math.ceil(pairs / max(self.most_runs, _FEWEST_GROUPS * len(takers))) or 1
        groups = [
            (precision, alike[at : at + size])
            for precision, own in takers.items()
            for alike in _runs(own, self.kinds, size)
            for at in range(0, len(alike), size)
        ]
        squares: _Squares = {(n, Precision.FLOAT32): 0.0 for n in order}
        for precision, group in counting("measuring each layer's error", groups, len(groups)):
            mix = tuple(precision if n in group else Precision.FLOAT32 for n in range(len(order)))
            error = min(*self.judges.on_one(sample, mix), _HUGE)
            squares |= {(n, precision): error**2 / len(group) for n in group}
        return squares

    def _path(self, squares: _Squares, start: Choices) -> list[Choices]:
        """From that mix to float32, giving up first what saves least for its error."""

        def price(layer: int, old: Precision, new: Precision) -> float:
            lost = self.costs[layer][new] - self.costs[layer][old]
            return lost / max(squares[layer, old] - squares[layer, new], 1e-30)

        def next_step(layer: int) -> tuple[float, int, Precision]:
            old = mix[layer]
            finer = [p for p in self._gainful(layer) if squares[layer, p] < squares[layer, old]]
            return min((price(layer, old, p), layer, p) for p in (*finer, Precision.FLOAT32))

        mix = list(start)
        path = [tuple(mix)]
        while lowered := [n for n, precision in enumerate(mix) if precision != Precision.FLOAT32]:
            _, layer, mix[layer] = min(map(next_step, lowered))
            path.append(tuple(mix))
        return path


def _runs(layers: list[int], kinds: Sequence[str], size: int) -> list[list[int]]:
    """Each kind by itself, unless the kinds are so many that this would take too many groups."""
    alike = [list(own) for _, own in itertools.groupby(layers, kinds.__getitem__)]
    return alike if len(alike) * size <= len(layers) else [layers]
