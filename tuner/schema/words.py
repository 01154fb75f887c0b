"""Reads values, shapes and durations as people type them, in commands and in forms."""

import json
import math
import re
from collections.abc import Sequence

from tuner.base.errors import InputError
from tuner.system.files import parse_json

DEVICE_KEY = r"[A-Za-z0-9_.-]{1,64}"
SIZE_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,59}"
_SPELLINGS = {
    1e-3: "ms",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
}
_UNITS = {word: seconds for seconds, words in _SPELLINGS.items() for word in words.split()}
THOUSANDS = r"-?[1-9]\d{0,2}(,\d{3}){1,6}"
_LISTS_OF_NAMES = ("constant", "outputs", "transposed")


def parse_value(name: str, text: str) -> object:
    if text.startswith(("{", "[")):
        return parse_json(text)
    if name in _LISTS_OF_NAMES:
        return [item for item in text.split(",") if item]
    # No item of a list starts with a zero.
    if re.fullmatch(THOUSANDS, text) and ",0" in text:
        return int(text.replace(",", ""))
    if re.fullmatch(r"-?\d{1,20}([,x]-?\d{1,20})+", text):
        return [int(number) for number in re.split("[,x]", text)]
    if "," in text and (shape := parse_shape(text)):
        return shape
    try:
        return json.loads(text.lower())
    except (ValueError, RecursionError):
        return text


def parse_operator(op: str, fields: list[str]) -> dict[str, object]:
    workload: dict[str, object] = {"op": op}
    for field in fields:
        name, equals, text = field.partition("=")
        if not equals:
            raise InputError(f"{field!r:.80} is not a field; write name=value, such as m=512")
        if name in workload:
            raise InputError(f"{name} is given twice")
        workload[name] = parse_value(name, text)
    return workload


def parse_input_shapes(flags: list[str] | None) -> dict[str, list[int | str]]:
    shapes: dict[str, list[int | str]] = {}
    for flag in flags or ():
        # At the last sign, since a tensor's name may hold any.
        name, equals, sizes = flag.rpartition("=")
        if not equals or (shape := parse_shape(sizes)) is None:
            raise InputError(f"--input-shape: write NAME=1x128 or NAME=1x3xHxW, not {flag!r:.80}")
        if name in shapes:
            raise InputError(f"--input-shape: {name!r:.80} is given twice")
        shapes[name] = shape
    return shapes


def parse_carry(flags: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for flag in flags or ():
        output, _, own = flag.partition("=")
        if not output or not own or "=" in own:
            raise InputError(
                f"--carry: write OUTPUT=INPUT, such as 'present.*=past.*', not {flag!r:.80}"
            )
        if output in pairs:
            raise InputError(f"--carry: {output!r:.80} is given twice")
        pairs[output] = own
    return pairs


def parse_shape(text: str) -> list[int | str] | None:
    """Numbers and names. Only where commas part them may a name hold an `x`."""
    parts = re.split("," if re.search(",.*[a-wyzA-Z_]|[a-wyzA-Z_].*,", text) else "[x,]", text)
    parts = parts if text else []
    if not all(re.fullmatch(rf"\d{{1,10}}|{SIZE_NAME}", part, re.ASCII) for part in parts):
        return None
    return [int(part) if part.isdigit() else part for part in parts]


def show_shape(shape: Sequence[int | str]) -> str:
    """As `parse_shape` reads it."""
    return ("," if any("x" in str(size) for size in shape) else "x").join(map(str, shape))


def parse_duration(text: str, flag: str = "--time") -> float:
    """Seconds from `90`, `90s`, `10m`, `1h30m` or `2 minutes`."""
    whole = re.sub(r"(?<=[a-z])\s+|\s+(?=[a-z])", "", text.strip().lower())
    whole = f"{whole}s" if re.fullmatch(r"[\d.]+", whole) else whole
    parts = re.findall(r"(\d+\.?\d*|\.\d+)([a-z]+)", whole)
    seconds = sum(float(number) * _UNITS.get(unit, math.nan) for number, unit in parts)
    if "".join(map("".join, parts)) != whole or not 0 < seconds < math.inf:
        raise InputError(f"{flag}: give a duration such as 90s, 10m or 1h, not {text!r}")
    return seconds
