"""Reads a form's fields as people type them."""

import re

from tuner.base.errors import InputError
from tuner.schema.words import THOUSANDS, parse_input_shapes, parse_value

Shapes = dict[str, list[int | str]]
_BEFORE_AN_ENTRY = r"[\s,;]+(?=[^\s=,;]+\s*=)"


def lines_of(text: str) -> list[str]:
    return [re.sub(r"\s*=\s*", "=", line.strip()) for line in text.splitlines() if line.strip()]


def entries_of(text: str) -> list[str]:
    """Each is `name=value`. A line holds several, unless it is one name with signs in it."""
    entries: list[str] = []
    for line in lines_of(text):
        pieces = re.split(_BEFORE_AN_ENTRY, line.rstrip(",;"))
        entries += pieces if all(piece.count("=") == 1 for piece in pieces) else [line]
    return entries


def read_shapes(text: str) -> Shapes:
    parts = (entry.rpartition("=") for entry in entries_of(text))
    return parse_input_shapes([f"{name}{sign}{_tight(sizes)}" for name, sign, sizes in parts])


def read_number(name: str, text: str) -> object:
    """For a field that takes no list, so that a comma can only part thousands."""
    text = text.strip()
    return parse_value(name, text.replace(",", "") if re.fullmatch(THOUSANDS, text) else text)


def read_list(name: str, text: str) -> object:
    text = text.strip()
    if re.search(r"\d\s+\d", text) and not text.startswith(("{", "[")):
        raise InputError("part the numbers with commas, as in 8, 128")
    return parse_value(name, text if text.startswith(("{", "[")) else _tight(text))


def _tight(sizes: str) -> str:
    sizes = sizes.replace("\N{MULTIPLICATION SIGN}", "x").strip()
    if sizes[:1] + sizes[-1:] in ("()", "[]"):
        sizes = sizes[1:-1].strip()
    return re.sub(r"\s*,\s*", ",", re.sub(r"\s+x\s+|(?<=\d)\s*x\s*(?=\d)", "x", sizes))
