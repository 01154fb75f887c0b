"""What is known about index variables at a point, and the bounds that follow.

The reasoning is sound but not complete: a bound may be loose, never wrong.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tuner.ir.index import Atom, Div, Index, ceil_div, variable


@dataclass(frozen=True, slots=True)
class Facts:
    ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Each variable's least and greatest value."""
    nonnegative: tuple[Index, ...] = ()

    def within(self, name: str, extent: int, limits: Iterable[Index] = ()) -> Facts:
        """Adds a variable that counts from zero and stays below `extent` and every limit."""
        facts = Facts({**self.ranges, name: (0, extent - 1)}, self.nonnegative)
        return facts.assume(*(limit - 1 - variable(name) for limit in limits))

    def assume(self, *nonnegative: Index) -> Facts:
        ranges, known = dict(self.ranges), list(self.nonnegative)
        for fact in map(lowest_terms, nonnegative):
            match fact.terms:
                case ():
                    pass
                case ((str(name), 1),):
                    ranges[name] = (max(ranges[name][0], -fact.const), ranges[name][1])
                case ((str(name), -1),):
                    ranges[name] = (ranges[name][0], min(ranges[name][1], fact.const))
                case _ if fact not in known:
                    known.append(fact)
        return Facts(ranges, tuple(known))

    def proves(self, nonnegative: Index) -> bool:
        return self._interval_low(nonnegative) >= 0 or self.lower(nonnegative) >= 0

    def bounds(self, index: Index) -> tuple[int, int]:
        return self.lower(index), self.upper(index)

    def upper(self, index: Index) -> int:
        return -self.lower(index * -1)

    def lower(self, index: Index) -> int:
        """The best of interval arithmetic and of cancelling a term against one fact."""
        best = self._interval_low(index)
        coefficients = dict(index.terms) if self.nonnegative else {}
        for fact in self.nonnegative:
            ratios = {
                (abs(coefficients[atom]), abs(c))
                for atom, c in fact.terms
                if coefficients.get(atom, 0) * c > 0
            }
            for ours, theirs in ratios:
                rest = self._interval_low(index * theirs - fact * ours)
                best = max(best, ceil_div(rest, theirs))
        return best

    def _interval_low(self, index: Index) -> int:
        low = index.const
        for atom, coefficient in index.terms:
            low += coefficient * self._atom_bounds(atom)[coefficient < 0]
        return low

    def _atom_bounds(self, atom: Atom) -> tuple[int, int]:
        if isinstance(atom, str):
            return self.ranges[atom]
        # Facts that divide are left out here, or bounding one would recurse for ever.
        affine = tuple(f for f in self.nonnegative if all(isinstance(a, str) for a, _ in f.terms))
        low, high = Facts(self.ranges, affine).bounds(atom.arg)
        if isinstance(atom, Div):
            return low // atom.by, high // atom.by
        if low // atom.by == high // atom.by:
            return low % atom.by, high % atom.by
        common = math.gcd(atom.by, *(c for _, c in atom.arg.terms))
        return atom.arg.const % common, atom.by - common + atom.arg.const % common


def lowest_terms(nonnegative: Index) -> Index:
    """The same condition on integers, with the coefficients' common factor divided out."""
    common = math.gcd(*(c for _, c in nonnegative.terms))
    return nonnegative // common if common > 1 else nonnegative


def negated(nonnegative: Index) -> Index:
    """An index that is non-negative exactly where the given one is not."""
    return nonnegative * -1 - 1
