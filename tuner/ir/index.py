"""Quasi-affine integer expressions, always in one normal form: a constant plus scaled atoms.

Division rounds toward minus infinity and a remainder is never negative, as in Python.
Factors and divisors are constants or sizes, and a divisor is positive wherever it is reached.
Generated code computes indices in 64 bits; sizes and constants are bounded so that they cannot
overflow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from tuner.base.immutable import immutable
from tuner.ir.sizes import Size, Symbolic, exact_quotient, terms_of


@immutable
class Div:
    arg: Index
    by: Size


@immutable
class Mod:
    arg: Index
    by: Size


@immutable
class Scaled:
    """One, or one atom of another kind, times one product of a size's factors."""

    arg: Index
    by: Symbolic


Compound = Div | Mod | Scaled
Atom = str | Compound
"""A string is a variable's name."""


@immutable
class Index:
    terms: tuple[tuple[Atom, int], ...] = ()
    const: int = 0

    def __add__(self, other: Index | Size) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.const + other)
        other = constant(other) if isinstance(other, Symbolic) else other
        if not (self.terms and other.terms):
            return Index(self.terms or other.terms, self.const + other.const)
        return linear((*self.terms, *other.terms), self.const + other.const)

    def __sub__(self, other: Index | Size) -> Index:
        return self + other * -1

    def __mul__(self, factor: Size) -> Index:
        if isinstance(factor, Symbolic):
            return _of_parts({unit: size * factor for unit, size in self.parts().items()})
        if factor == 0:
            return ZERO
        if factor == 1:
            return self
        return Index(tuple([(atom, c * factor) for atom, c in self.terms]), self.const * factor)

    def __floordiv__(self, by: Size) -> Index:
        quotient, rest = self.split(by)
        size = rest.as_size()
        return quotient + (atom_index(Div(rest, by)) if size is None else size // by)

    def __mod__(self, by: Size) -> Index:
        _, rest = self.split(by)
        size = rest.as_size()
        return atom_index(Mod(rest, by)) if size is None else constant(size % by)

    def parts(self) -> dict[Index, Size]:
        """By what each of its variables, quotients and remainders is multiplied, and `ONE` too."""
        found: dict[Index, Size] = {ONE: self.const}
        for atom, c in self.terms:
            unit, by = (atom.arg, atom.by) if isinstance(atom, Scaled) else (atom_index(atom), 1)
            found[unit] = found.get(unit, 0) + by * c
        return found

    def as_size(self) -> Size | None:
        """None if it has variables."""
        is_size = all(isinstance(atom, Scaled) and atom.arg == ONE for atom, _ in self.terms)
        return (self.parts()[ONE] if self.terms else self.const) if is_size else None

    def sizes(self) -> Iterator[Symbolic]:
        for atom, _ in self.terms:
            if not isinstance(atom, str):
                yield from atom.arg.sizes()
                if isinstance(atom.by, Symbolic):
                    yield atom.by

    @property
    def has_sizes(self) -> bool:
        return any(self.sizes())

    def map_sizes(self, change: Callable[[Size], Size]) -> Index:
        def replace(atom: Atom) -> Index | None:
            if isinstance(atom, str):
                return None
            return rebuilt(atom, atom.arg.map_sizes(change), change(atom.by))

        return self.map_atoms(replace) if self.has_sizes else self

    def split(self, by: Size) -> tuple[Index, Index]:
        """`(q, r)` with `self == q * by + r`, where `q` takes every term that `by` divides."""
        if isinstance(by, Symbolic):
            parts = self.parts().items()
            quotient = _of_parts({unit: exact_quotient(size, by) or 0 for unit, size in parts})
            return quotient, self - quotient * by
        whole = tuple((atom, c // by) for atom, c in self.terms if c % by == 0)
        rest = tuple((atom, c) for atom, c in self.terms if c % by)
        return Index(whole, self.const // by), Index(rest, self.const % by)

    @property
    def is_const(self) -> bool:
        return not self.terms

    def as_variable(self) -> str | None:
        match self:
            case Index(((str(name), 1),), 0):
                return name
        return None

    def variables(self) -> set[str]:
        names: set[str] = set()
        for atom, _ in self.terms:
            if isinstance(atom, str):
                names.add(atom)
            else:
                names |= atom.arg.variables()
        return names

    def stride(self, name: str) -> int | None:
        """The change per step of a variable, or None where that is uneven or a free size."""
        stride = 0
        for atom, coefficient in self.terms:
            if atom == name:
                stride = coefficient
            elif not isinstance(atom, str) and name in atom.arg.variables():
                return None
        return stride

    def pitch(self, name: str) -> Size | None:
        """As `stride`, but it may be a free size."""
        if (stride := self.stride(name)) is not None:
            return stride
        parts = self.parts()
        pitch = parts.pop(variable(name), 0)
        return None if any(name in unit.variables() for unit in parts) else pitch

    def substitute(self, values: Mapping[str, Index]) -> Index:
        def replace(atom: Atom) -> Index | None:
            if isinstance(atom, str):
                return values.get(atom)
            return rebuilt(atom, atom.arg.substitute(values), atom.by)

        return self.map_atoms(replace)

    def map_atoms(self, replace: Callable[[Atom], Index | None]) -> Index:
        """Replaces each atom for which `replace` returns an index."""
        terms: list[tuple[Atom, int]] = []
        const, changed = self.const, False
        for atom, coefficient in self.terms:
            new = replace(atom)
            if new is None:
                terms.append((atom, coefficient))
            else:
                terms += [(inner, c * coefficient) for inner, c in new.terms]
                const, changed = const + new.const * coefficient, True
        return linear(terms, const) if changed else self

    def render(
        self, division: Callable[[Div | Mod], str], size: Callable[[Size], str] = str
    ) -> str:
        """Infix text, with the largest strides first. Notations differ in the two callbacks."""

        def show(atom: Atom) -> str:
            if isinstance(atom, Scaled):
                inner = "" if atom.arg == ONE else f"*{atom.arg.render(division, size)}"
                return size(atom.by) + inner
            return atom if isinstance(atom, str) else division(atom)

        parts = []
        for atom, coefficient in sorted(self.terms, key=lambda term: (term[1] < 0, -abs(term[1]))):
            text = show(atom)
            scaled = text if abs(coefficient) == 1 else f"{abs(coefficient)}*{text}"
            parts.append(("- " if coefficient < 0 else "+ ") + scaled)
        if self.const > 0 and parts and parts[0].startswith("-"):
            parts.insert(0, f"+ {self.const}")
        elif self.const or not parts:
            parts.append(f"{'-' if self.const < 0 else '+'} {abs(self.const)}")
        text = " ".join(parts)
        return text[2:] if text.startswith("+") else "-" + text[2:]

    def __str__(self) -> str:
        def division(atom: Div | Mod) -> str:
            by = atom.by if isinstance(atom.by, int) else f"({atom.by})"
            return f"(({atom.arg}) {'//' if isinstance(atom, Div) else '%'} {by})"

        return self.render(division)


ZERO = Index()
ONE = Index((), 1)


def constant(value: Size) -> Index:
    return _of_parts({ONE: value}) if isinstance(value, Symbolic) else Index((), value)


def rebuilt(atom: Compound, arg: Index, by: Size) -> Index:
    """The atom's operation on other operands."""
    if isinstance(atom, Scaled):
        return arg * by
    if by == 0:
        return ZERO  # In a loop over an empty axis.
    return arg // by if isinstance(atom, Div) else arg % by


def _of_parts(parts: Mapping[Index, Size]) -> Index:
    terms: list[tuple[Atom, int]] = []
    const = 0
    for unit, size in parts.items():
        for factors, coefficient in terms_of(size):
            if factors:
                terms.append((Scaled(unit, Symbolic(((factors, 1),))), coefficient))
            elif unit == ONE:
                const = coefficient
            else:
                terms.append((unit.terms[0][0], coefficient))
    return linear(terms, const)


def atom_index(atom: Atom) -> Index:
    return Index(((atom, 1),))


def variable(name: str) -> Index:
    return atom_index(name)


def linear(terms: Iterable[tuple[Atom, int]], const: int = 0) -> Index:
    """The normal form of a sum: like terms merged, zeros dropped, atoms in a fixed order."""
    merged: dict[Atom, int] = {}
    for atom, coefficient in terms:
        merged[atom] = merged.get(atom, 0) + coefficient
    kept = [term for term in merged.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: term[0] if isinstance(term[0], str) else _rank(term[0]))
    return Index(tuple(kept), const)


@lru_cache(maxsize=4096)
def _rank(atom: Compound) -> str:
    return f"~{atom!r}"


def flatten(subscripts: Iterable[Index], shape: Iterable[Size]) -> Index:
    """The row-major offset of an element."""
    offset = ZERO
    for subscript, extent in zip(subscripts, shape, strict=True):
        offset = offset * extent + subscript
    return offset


def unflatten(offset: Index, shape: Sequence[Size]) -> list[Index]:
    """The subscripts of the element at a row-major offset."""
    inner = []
    for extent in shape[:0:-1]:
        offset, last = offset // (extent or 1), offset % (extent or 1)
        inner.append(last)
    return [offset, *reversed(inner)][: len(shape)]


def within(subscripts: tuple[Index, ...], shape: Sequence[Size]) -> list[Index]:
    """Indices that are all non-negative exactly where the subscripts are in range."""
    pairs = zip(subscripts, shape, strict=True)
    return [end for subscript, size in pairs for end in (subscript, subscript * -1 + (size - 1))]
