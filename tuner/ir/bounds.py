"""What is known about index variables at a point, and the bounds that follow.

The reasoning is sound but not complete: a bound may be loose, never wrong.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import field

from tuner.base.immutable import immutable
from tuner.ir.index import ONE, Compound, Div, Index, Scaled, constant, variable
from tuner.ir.size_bounds import ENDLESS, highest, is_endless, lowest
from tuner.ir.sizes import Size, Symbolic, ceil_div


@immutable
class Facts:
    ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Each variable's least and greatest value."""
    nonnegative: tuple[Index, ...] = ()
    _of_atoms: dict[Compound, tuple[int, int]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def within(self, name: str, extent: int, limits: Iterable[Index] = ()) -> Facts:
        """Adds a variable that counts from zero and stays below `extent` and every limit."""
        facts = Facts({**self.ranges, name: (0, extent - 1)}, self.nonnegative)
        return facts.assume(*(limit - 1 - variable(name) for limit in limits))

    def over(self, name: str, size: Size, limits: Iterable[Index] = ()) -> Facts:
        extent, own = as_limits(size)
        return self.within(name, extent, (*own, *limits))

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
        """The best of interval arithmetic and of cancelling a term against one fact.

        A loop over a free size has no range to speak of, so there a second fact may follow.
        """
        best = self._cancelling(index, 1)
        return self._cancelling(index, 2) if is_endless(best) and self.nonnegative else best

    def _cancelling(self, index: Index, facts: int) -> int:
        best = self._interval_low(index)
        coefficients = dict(index.terms) if self.nonnegative else {}
        for fact in self.nonnegative if facts else ():
            ratios = {
                (abs(coefficients[atom]), abs(c))
                for atom, c in fact.terms
                if coefficients.get(atom, 0) * c > 0
            }
            for ours, theirs in ratios:
                rest = self._cancelling(index * theirs - fact * ours, facts - 1)
                best = max(best, ceil_div(rest, theirs))
        return best

    def _interval_low(self, index: Index) -> int:
        low, is_bounded = index.const, True
        alone: Size = 0
        for atom, coefficient in index.terms:
            if isinstance(atom, str):
                end = self.ranges[atom][coefficient < 0]
            elif isinstance(atom, Scaled) and atom.arg == ONE:
                alone += atom.by * coefficient
                continue
            else:
                if (ends := self._of_atoms.get(atom)) is None:
                    ends = self._of_atoms[atom] = self._atom_bounds(atom)
                end = ends[coefficient < 0]
            low, is_bounded = low + coefficient * end, is_bounded and not is_endless(end)
        end = lowest(alone) if isinstance(alone, Symbolic) else alone
        return low + end if is_bounded and not is_endless(end) else -ENDLESS

    def _atom_bounds(self, atom: Compound) -> tuple[int, int]:
        # Facts that divide are left out here, or bounding one would recurse for ever.
        affine = tuple(f for f in self.nonnegative if _is_affine(f))
        low, high = Facts(self.ranges, affine).bounds(atom.arg)
        if isinstance(atom.by, Symbolic) or isinstance(atom, Scaled):
            if isinstance(atom, Scaled):
                return (0 if low >= 0 and lowest(atom.by) >= 0 else -ENDLESS), ENDLESS
            return (min(low, 0), max(high, 0)) if isinstance(atom, Div) else (0, ENDLESS)
        if isinstance(atom, Div):
            return low // atom.by, high // atom.by
        if low // atom.by == high // atom.by:
            return low % atom.by, high % atom.by
        common = math.gcd(atom.by, *(c for _, c in atom.arg.terms))
        return atom.arg.const % common, atom.by - common + atom.arg.const % common


def _is_affine(index: Index) -> bool:
    atoms = (atom for atom, _ in index.terms)
    return all(isinstance(a, str) or (isinstance(a, Scaled) and a.arg == ONE) for a in atoms)


def as_limits(size: Size) -> tuple[int, tuple[Index, ...]]:
    """A loop's extent and limits, for it to run that often."""
    if isinstance(size, int):
        return size, ()
    return ENDLESS if is_endless(most := highest(size)) else max(most, 2), (constant(size),)


def extremes(index: Index, sizes: Mapping[str, Size]) -> tuple[Size, Size] | None:
    """Bounds on an index while each variable counts up to its size, none of which is zero."""
    low: Size = 0
    high: Size = 0
    for unit, scale in index.parts().items():
        if not (ends := _unit_extremes(unit, sizes)):
            return None
        if not (rises := lowest(scale) >= 0) and highest(scale) > 0 and unit != ONE:
            return None
        low, high = low + scale * ends[not rises], high + scale * ends[rises]
    return low, high


def _unit_extremes(unit: Index, sizes: Mapping[str, Size]) -> tuple[Size, Size] | None:
    if unit == ONE:
        return 1, 1
    [(atom, _)] = unit.terms
    if isinstance(atom, str):
        return 0, sizes[atom] - 1
    if not isinstance(atom, Div):
        return 0, atom.by - 1
    ends = extremes(atom.arg, sizes)
    return ends and (ends[0] // atom.by, ends[1] // atom.by)


def lowest_terms(nonnegative: Index) -> Index:
    """The same condition on integers, with the coefficients' common factor divided out."""
    common = math.gcd(*(c for _, c in nonnegative.terms))
    return nonnegative // common if common > 1 else nonnegative


def negated(nonnegative: Index) -> Index:
    """An index that is non-negative exactly where the given one is not."""
    return nonnegative * -1 - 1
