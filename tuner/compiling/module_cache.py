"""Keeps compiled folders on disk by their workload's key. Losing it costs only time."""

import hashlib
import json
import os
import secrets
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from tuner.base.errors import InputError
from tuner.frontends.onnx.declared import Declared, ExternalData
from tuner.runtime.folder import HeldFolder
from tuner.runtime.manifest import WEIGHTS_FILE
from tuner.runtime.module import Module
from tuner.system.files import checksum
from tuner.system.home import home_folder

_SETTING = "TUNER_CACHE_MB"
_USUAL_MB = 4096
_ENTRY_FILE = "entry.json"


class Ready(NamedTuple):
    module: Module
    declared: Declared | None
    """Only of an ONNX model."""


class ModuleCache:
    def __init__(self) -> None:
        given = os.environ.get(_SETTING, "").strip() or str(_USUAL_MB)
        if not given.isdecimal():
            raise InputError(
                f"{_SETTING}: give a whole number, or 0 for no cache, not {given!r:.40}"
            )
        self._limit = int(given) << 20
        self._folder: Path | None = None
        with suppress(InputError):
            self._folder = home_folder("modules") if self._limit else None

    @property
    def is_on(self) -> bool:
        return self._folder is not None

    def get(self, key: str, model: object, threads: int | None) -> Ready | None:
        """A damaged entry counts as missing. `model` is the path that external data is beside."""
        assert self._folder
        folder = self._folder / key
        with suppress(OSError, LookupError, ValueError):
            digest, _, text = (folder / _ENTRY_FILE).read_bytes().partition(b"\n")
            if digest != _digest(folder, text):
                return None
            entry = json.loads(text)
            if entry["external"] and not ExternalData(**entry["external"]).is_beside(model):
                return None
            (held := HeldFolder(folder)).check_all()
            os.utime(folder)
            declared = entry["declared"] and Declared(**entry["declared"])
            return Ready(Module(held, threads, is_checked=True), declared)
        return None

    def put(
        self, key: str, folder: Path, declared: Declared | None, external: ExternalData | None
    ) -> None:
        """Takes the folder away. Readers see an entry whole or not at all."""
        assert self._folder
        entry = {"declared": declared, "external": external}
        text = json.dumps(entry, default=asdict).encode()
        draft = self._folder / f"draft-{secrets.token_hex(8)}"
        with suppress(OSError, InputError):
            if _bytes_in(folder) <= self._limit:
                (folder / _ENTRY_FILE).write_bytes(_digest(folder, text) + b"\n" + text)
                shutil.move(folder, draft)
                shutil.rmtree(self._folder / key, ignore_errors=True)
                draft.rename(self._folder / key)
        shutil.rmtree(draft, ignore_errors=True)
        self._trim()

    def _trim(self) -> None:
        """Removes the entries that were used longest ago. A module in use holds its files open."""
        assert self._folder
        entries, total = [], 0
        for path in self._folder.glob("*"):
            with suppress(OSError):
                entries.append((path.stat().st_mtime_ns, _bytes_in(path), path))
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._limit:
                shutil.rmtree(path, ignore_errors=True)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def _digest(folder: Path, entry: bytes) -> bytes:
    """Of all but the weights, whose own is in the manifest."""
    files = sorted(
        path for path in folder.iterdir() if path.name not in (WEIGHTS_FILE, _ENTRY_FILE)
    )
    return hashlib.sha256(entry + "".join(map(checksum, files)).encode()).hexdigest().encode()
