"""Reads the samples that a user gives: real inputs, as arrays, .npz files or folders of those."""

import hashlib
import os
import pickle
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.base.abi import TensorSpec
from tuner.base.errors import InputError
from tuner.compiling.given import GivenSamples, Sample
from tuner.ir.sizes import ceil_div
from tuner.measure.folder_run import Arrays
from tuner.nn.free_inputs import elements, sizes_in
from tuner.runtime import arrays
from tuner.runtime.npz import read_npz
from tuner.system.files import reason


@dataclass(frozen=True)
class Samples:
    shapes: Sequence[dict[str, list[int]]] = ()
    smallest: Arrays | None = None
    """The only one whose values are kept, for a check. It is empty only if all are."""
    different: Sequence[Arrays] = ()
    """If they were asked for: the values of those that differ, spread evenly over all."""


def read_samples(
    given: GivenSamples | None,
    inputs: Sequence[TensorSpec],
    optional: Collection[str] = (),
    most_kept: int = 0,
) -> Samples:
    """A sample may hold the inputs in `optional`, such as fixed ones, and must hold the others."""
    specs, shapes = {spec.name: spec for spec in inputs}, []
    smallest: Arrays | None = None
    listed, kept = list(_each(given)) if most_kept else _each(given), dict[bytes, Arrays]()
    stride = ceil_div(len(listed), most_kept) if isinstance(listed, list) else 0
    for number, (place, sample) in enumerate(listed):
        try:
            feeds = _feeds(sample, specs, optional)
            shapes.append(_shapes(feeds))
            sizes_in(inputs, shapes[-1])
        except InputError as error:
            problem = str(error).removeprefix("--sample: ")
            where = "" if place in problem else f"{place}: "
            raise InputError(f"--sample: {where}{problem}") from None
        smallest = feeds if smallest is None else min(smallest, feeds, key=_rank)
        if stride and number % stride == 0:
            kept[hashlib.sha256(pickle.dumps(feeds)).digest()] = feeds
    return Samples(shapes, smallest, list(kept.values()))


def _each(given: GivenSamples | None) -> Iterator[tuple[str, Sample]]:
    """With what a message calls it."""
    if given is None:
        return
    is_one = isinstance(given, Mapping | str | os.PathLike) or not isinstance(given, Iterable)
    listed: Any = [given] if is_one else given
    for number, sample in enumerate(listed):
        if isinstance(sample, Mapping):
            yield f"samples[{number}]", sample
        elif isinstance(sample, str | os.PathLike):
            yield from ((str(path), path) for path in _files(Path(sample)))
        else:
            raise InputError(
                f"samples: each is a dict of arrays or a path, not a {type(sample).__name__}"
            )


def _files(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        # macOS leaves hidden files with the same suffix beside those that it copies.
        found = [p for p in path.iterdir() if p.suffix.lower() == ".npz" and p.name[0] != "."]
    except OSError as error:
        raise InputError(f"--sample: cannot read {path}: {reason(error)}") from None
    if not found:
        raise InputError(f"--sample: the folder {path} holds no .npz file")
    return sorted(found)


def _feeds(sample: Sample, specs: Mapping[str, TensorSpec], optional: Collection[str]) -> Arrays:
    others = [name for name in optional if name not in specs]
    given = (
        sample if isinstance(sample, Mapping) else read_npz(Path(sample), specs, "input", others)
    )
    needed = {name: value for name, value in given.items() if name not in optional}
    arrays.check_names("input", needed, [n for n in specs if n not in optional], required=True)
    return {
        name: arrays.readable(given[name], spec) for name, spec in specs.items() if name in given
    }


def _shapes(feeds: Arrays) -> dict[str, list[int]]:
    return {name: list(array.shape) for name, array in feeds.items()}


def _rank(feeds: Arrays) -> tuple[int, int]:
    return sum(not array.size for array in feeds.values()), elements(_shapes(feeds))
