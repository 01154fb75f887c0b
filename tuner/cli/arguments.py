"""Reads a workload from the command line."""

import os
from pathlib import Path
from typing import Any

from tuner.base.errors import InputError
from tuner.base.files import parse_json
from tuner.base.words import parse_value


def parse_workload(words: list[str]) -> dict[str, Any] | Path:
    first, *fields = words
    if not fields and first.lstrip().startswith("{"):
        given: dict[str, Any] = parse_json(first)
        return given
    if not fields and (os.path.isfile(first) or not first.isidentifier()):
        return Path(first)
    workload: dict[str, Any] = {"op": first}
    for field in fields:
        name, equals, text = field.partition("=")
        if not equals:
            raise InputError(f"{field!r:.80} is not a field; write name=value, such as m=512")
        if name in workload:
            raise InputError(f"{name} is given twice")
        workload[name] = parse_value(name, text)
    return workload
