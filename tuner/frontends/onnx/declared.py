"""What a cached module must remember of its ONNX file. Importing this does not load `onnx`."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.base.errors import InputError

_PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class Declared:
    """A model's own account of itself, as JSON data."""

    inputs: Sequence[Mapping[str, Any]]
    """Each has a `name`, a `type` and a `shape`, which is None if nothing is said of it."""
    outputs: Sequence[Mapping[str, Any]]
    metadata: Mapping[str, Any]


@dataclass(frozen=True)
class ExternalData:
    pieces: Sequence[tuple[str, int, int | None]]
    """Each tensor's file, start and length. Without a length, it is the rest of the file."""
    sha256: str
    model: str
    stamps: Mapping[str, Sequence[int]]
    """By location: the files' `stamp_of` from before anything was read."""

    def is_beside(self, model: object) -> bool:
        """Whether the files in the model's folder hold the same data now. May raise `OSError`."""
        assert isinstance(model, str | os.PathLike)
        digest = hashlib.sha256()
        for location, start, length in self.pieces:
            path = external_file(Path(model), location)
            with path.open("rb") as file:
                file.seek(start)
                left = path.stat().st_size - start if length is None else length
                while data := file.read(min(left, _PIECE_BYTES)):
                    digest.update(data)
                    left -= len(data)
        return digest.hexdigest() == self.sha256

    def check_unchanged(self) -> None:
        """After the last use of what is mapped, since that follows its file.

        Dates show a change that was undone, and the digest one that left the dates alone.
        """
        with suppress(OSError, ValueError):
            if self.is_beside(self.model) and all(
                stamp_of(external_file(Path(self.model), location).stat()) == stamp
                for location, stamp in self.stamps.items()
            ):
                return
        raise InputError(f"{self.model}: its external data changed while it was in use; try again")


def stamp_of(status: os.stat_result) -> Sequence[int]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def external_file(model: Path, location: str) -> Path:
    """Links are followed as ONNX Runtime does: into the model's folder, or that of its real file.

    In a Hugging Face cache, the graph and the weights are both links into one folder of blobs.
    """
    real = Path(os.path.realpath(model.parent / location))
    folders = model.parent.resolve(), model.resolve().parent
    if Path(location).is_absolute() or not any(map(real.is_relative_to, folders)):
        raise ValueError("it leads out of that folder")
    if not real.is_file():
        raise ValueError("there is no such file")
    return real
