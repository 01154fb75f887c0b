"""Fills in the templates of a module's C source, and makes users' text safe to put there."""

import json
from collections.abc import Iterable
from functools import cache
from importlib import resources
from string import Template

from tuner.base.abi import ALIGNMENT, MAX_RANK, MAX_THREADS, Status
from tuner.codegen.c_printer import indented


@cache
def template_text(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def fill(template: str, prefix: str, **fields: object) -> str:
    return Template(template_text(template)).substitute(
        fields,
        **{status.name: status.value for status in Status},
        prefix=prefix,
        PREFIX=prefix.upper(),
        alignment=ALIGNMENT,
        max_rank=MAX_RANK,
        max_threads=MAX_THREADS,
    )


def rows(entries: Iterable[object]) -> str:
    """The body of an array. Tuples are structures."""
    return "\n".join(indented(f"{_initializer(entry)}," for entry in entries))


def braced(fields: Iterable[object]) -> str:
    return f"{{{', '.join(map(_initializer, fields)) or 0}}}"


def _initializer(field: object) -> str:
    return braced(field) if isinstance(field, tuple) else str(field)


def in_comment(text: object) -> str:
    """As JSON in ASCII, without the characters that end a comment or start a trigraph."""
    return json.dumps(text).replace("*", "\\u002a").replace("?", "\\u003f")


def string_literal(text: str) -> str:
    def escaped(byte: int) -> str:
        is_plain = 32 <= byte < 127 and chr(byte) not in '"\\?'
        return chr(byte) if is_plain else f"\\{byte:03o}"

    return f'"{"".join(map(escaped, text.encode(errors="replace")))}"'
