"""What a record is listed under, sorted by and found by."""

import math
import re
from collections.abc import Iterator

from tuner.ir.program import Program, Statement
from tuner.ir.value import loads, variables
from tuner.store.record import Record

_OPERATORS = {
    "gemm": "dense",
    "layernormalization": "layer_norm",
    "maxpool": "pool",
    "averagepool": "pool",
    "conv": "conv{}d",
    "convtranspose": "conv_transpose{}d",
}
"""The catalogue's names for a model's operators."""
_LONGEST_KEY = 400
"""PostgreSQL indexes no long text."""
_MOST_SIZES = 8


def split_words(text: str) -> list[str]:
    """A label's or a search's. A shape is one word, however its sizes were parted."""
    text = re.sub(r"\s*=\s*", "=", text.lower())
    text = re.sub(r"(?<=\d)(,|\s*[x\N{MULTIPLICATION SIGN}]\s*)(?=\d)", "x", text)
    return re.findall(r"[^\s,;]+", text)


def is_size(word: str) -> bool:
    """Such a word must match whole, so that 64 does not find 640."""
    return bool(re.fullmatch(r"(\w+=)?\d+(x\d+)*", word))


def columns_of(record: Record) -> dict[str, str]:
    program, main = record.decoded_task.program, record.decoded_task.main
    kind, words = _listed_as(record, main), split_words(record.label)
    fields = _fields(kind, program, main) if record.op in (*_OPERATORS, "matmul") else {}
    given = {word.partition("=")[0] for word in words}
    words += (f"{name}={size}" for name, size in fields.items() if name not in given)
    terms = dict.fromkeys(term for word in words for term in _terms(word))
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(12), record.label.lower())
    return {
        "listed_as": kind,
        "terms": f" {' '.join(terms)} ",
        "sort_key": f"{kind} {padded}"[:_LONGEST_KEY],
    }


def _terms(word: str) -> Iterator[str]:
    """A shape is also found by any run of its sizes."""
    yield word
    sizes = re.findall(r"\d+", word.rpartition("=")[2])[:_MOST_SIZES]
    for start in range(len(sizes)):
        yield from ("x".join(sizes[start:end]) for end in range(start + 1, len(sizes) + 1))


def _listed_as(record: Record, main: Statement) -> str:
    # A 1x1 convolution has no window, and its batch may be gone: most are of images.
    pixels = max(len(_windows(main)), min(len(main.axes) - 1, 2), 1)
    name = _OPERATORS.get(record.op)
    return name.format(pixels) if name else record.op


def _windows(main: Statement) -> list[int]:
    subscripts = [s.variables() for load in loads(main.body) for s in load.subscripts]
    sliding = {name for used in subscripts if len(used) > 1 for name in used}
    return [axis.extent for axis in main.reduce_axes if axis.name in sliding]


def _fields(kind: str, program: Program, main: Statement) -> dict[str, int]:
    """As the catalogue would name its sizes."""
    if not main.axes or not main.reduce_axes:
        return {}
    if kind in ("dense", "matmul"):
        return {"m": math.prod(main.extents[:-1]), "k": main.terms, "n": main.extents[-1]}
    sides = {load.tensor in program.constant_inputs: load for load in loads(main.body)}
    if not kind.startswith("conv") or len(sides) < 2:
        return {}
    (data, weight), windows = (sides[False], sides[True]), _windows(main)
    rows = {axis.name for axis in main.axes} - variables(weight)
    filters = math.prod(axis.extent for axis in main.axes if axis.name not in rows)
    dimensions = zip(data.subscripts, program.tensor(data.tensor).extents, strict=True)
    pixels = [size for subscript, size in dimensions if subscript.variables() & rows]
    depth = main.terms // math.prod(windows)
    sizes = {"c": depth if depth > 1 else filters, "k": filters, "kernel": max(windows, default=1)}
    return sizes | dict(zip("whd", reversed(pixels[-int(kind[-2]) :]), strict=False))
