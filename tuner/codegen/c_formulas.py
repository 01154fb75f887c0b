"""Reads the bodies of `c_math`'s vector functions, for a target that prints no C.

They are assignments and a `return`, in the few operators below.
"""

import re
from functools import cache
from typing import TypeAlias

Formula: TypeAlias = "float | str | tuple[Formula, ...]"
"""A number, a name, or an operator, cast or function followed by its operands."""

_TOKEN = re.compile(r"0x\w+|\d+\.?\d*(?:e-?\d+)?f?|[\w$]+|<<|>>|[=!]=|[^\s\"]")
_LEVELS = (("|",), ("&",), ("==", "!="), ("<", ">"), ("<<", ">>"), ("+", "-"), ("*", "/"))
_TYPES = ("$T", "$I", "f64x$N")
_PREFIXES = {"-": "negate", "~": "~"}


@cache
def read_formulas(body: str) -> list[tuple[str, Formula]]:
    """What it assigns, in order. The last name is `return`."""
    tokens, found = _TOKEN.findall(re.sub(r"/\*.*?\*/", "", body))[::-1], []
    while tokens:
        if (name := tokens.pop()) not in (*_TYPES, ",", ";"):
            if name != "return":
                _expect("=", tokens)
            found.append((name, _formula(tokens)))
    return found


def _formula(tokens: list[str], level: int = 0) -> Formula:
    if level == len(_LEVELS):
        return _operand(tokens)
    left = _formula(tokens, level + 1)
    while tokens[-1] in _LEVELS[level]:
        left = tokens.pop(), left, _formula(tokens, level + 1)
    return left


def _operand(tokens: list[str]) -> Formula:
    token = tokens.pop()
    if token in _PREFIXES:
        return _PREFIXES[token], _operand(tokens)
    if token == "(":
        inner = _formula(tokens)
        _expect(")", tokens)
        return (inner, _operand(tokens)) if inner in _TYPES else inner
    if token[0].isdigit():
        return float(token.rstrip("f")) if "." in token else int(token, 0)
    if tokens[-1] != "(":
        return (token,) if token.startswith("INT") else token
    args = []
    while tokens.pop() != ")":
        if tokens[-1] != ")":
            args.append(_formula(tokens))
    return token.removeprefix("tt_").removesuffix("_$T"), *args


def _expect(token: str, tokens: list[str]) -> None:
    found = tokens.pop()
    assert found == token, f"{found} stands where {token} belongs"
