"""A compiled folder's files as they were at one moment, whatever happens to the folder later."""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tuner.base.abi import weights_header, weights_version
from tuner.base.errors import InputError
from tuner.runtime.manifest import (
    MANIFEST_FILE,
    MAX_MANIFEST_BYTES,
    WEIGHTS_FILE,
    Manifest,
    parse_manifest,
    replaceable_files,
    unreadable_manifest,
)
from tuner.system.file_sets import changing, open_current, replace_files
from tuner.system.files import reason
from tuner.system.scratch import writing

_PIECE_BYTES = 4 << 20
_MAX_LIBRARY_BYTES = 1 << 30
_MOST_READINGS = 100


class _HeldFile:
    """A large file stays open. A small one is kept in memory, since descriptors are few."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / name
        self.identity: tuple[int, int] | None = None
        self.error: OSError | None = None
        self._data, self._size, self._descriptor = b"", 0, -1
        try:
            with open_current(folder, name) as file:
                status = os.fstat(file.fileno())
                self.identity, self._size = (status.st_ino, status.st_mtime_ns), status.st_size
                if self._size <= _PIECE_BYTES:
                    self._data = file.read(self._size)
                else:
                    self._descriptor = os.dup(file.fileno())
                    weakref.finalize(self, os.close, self._descriptor).atexit = False
        except OSError as error:
            # Not yet an error: a module runs without its sources.
            self.error = error.with_traceback(None)

    def pieces(self) -> Iterator[bytes]:
        if self.error:
            raise self._unreadable(self.error)
        yield self._data
        try:
            for start in range(0, self._size if self._is_open else 0, _PIECE_BYTES):
                # By position, since threads and forked children share the descriptor.
                yield os.pread(self._descriptor, _PIECE_BYTES, start)
        except OSError as error:
            raise self._unreadable(error) from None

    def read(self, limit: int) -> bytes:
        if self._size > limit:
            raise InputError(f"{self.path} is larger than the limit of {limit:,} bytes")
        return b"".join(self.pieces())

    def start(self) -> bytes:
        return next(filter(None, self.pieces()), b"")

    def check(self, sha256: str) -> None:
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(piece)
        if digest.hexdigest() != sha256:
            raise InputError(f"{self.path} is damaged, or was replaced; compile again")

    @contextmanager
    def by_path(self) -> Iterator[Path]:
        if self._is_open:
            yield Path(f"/proc/self/fd/{self._descriptor}")
            return
        with tempfile.TemporaryFile() as copy:
            path = Path(f"/proc/self/fd/{copy.fileno()}")
            with writing(f"a copy of {self.path} in {tempfile.gettempdir()}"):
                path.write_bytes(self._data)
            yield path

    @property
    def _is_open(self) -> bool:
        return self._descriptor >= 0

    def _unreadable(self, error: OSError) -> InputError:
        return InputError(f"cannot read {self.path}: {reason(error)}")


class HeldFolder:
    def __init__(self, folder: Path) -> None:
        # Readers take no lock, as they may not be able to write. Two readings that find the same
        # files had no save between them.
        self.manifest, self._files = _reading(folder)
        for _ in range(_MOST_READINGS):
            earlier = self._files
            self.manifest, self._files = _reading(folder)
            if _identities(earlier) == _identities(self._files):
                break

    def check(self) -> None:
        """Before loading, so it leaves out weights that the library checks as it takes them."""
        self._files[self.manifest.library_file].check(self.manifest.library_sha256)
        if not self._library_checks_weights():
            self._check_weights()

    def check_all(self) -> None:
        self._files[self.manifest.library_file].check(self.manifest.library_sha256)
        self._check_weights()

    def _check_weights(self) -> None:
        self._files[WEIGHTS_FILE].check(self.manifest.weights_sha256)

    def _library_checks_weights(self) -> bool:
        """An older library may not, but that refuses a file which claims this version."""
        start = self._files[WEIGHTS_FILE].start()
        has_tensors = bool(self.manifest.constants) and len(start) > len(weights_header(""))
        return self.manifest.kind.name == "cpu" and has_tensors and weights_version(start) > 1

    def library(self) -> bytes:
        return self._files[self.manifest.library_file].read(_MAX_LIBRARY_BYTES)

    def contents(self) -> dict[str, bytes]:
        return {name: b"".join(f.pieces()) for name, f in self._files.items() if not f.error}

    @contextmanager
    def weights(self) -> Iterator[Path]:
        with self._files[WEIGHTS_FILE].by_path() as path:
            try:
                yield path
            except InputError:
                self._check_weights()  # Its error names the file.
                raise

    def save(self, folder: Path) -> None:
        def pieces(name: str) -> Iterator[bytes]:
            yield from self._files[name].pieces()
            if name == WEIGHTS_FILE:
                checked.result()

        with ThreadPoolExecutor(1) as meanwhile, changing(folder, index=MANIFEST_FILE):
            checked = meanwhile.submit(self.check_all)
            old = replaceable_files(folder)
            for name in self._files:
                path = folder / name
                if path.is_dir() or (name not in old and os.path.lexists(path)):
                    raise InputError(f"{path} is in the way: no compiled module wrote it")
            replace_files(folder, old, {name: pieces(name) for name in self._files})


def _reading(folder: Path) -> tuple[Manifest, dict[str, _HeldFile]]:
    if (index := _HeldFile(folder, MANIFEST_FILE)).error:
        raise unreadable_manifest(folder, index.error)
    manifest = parse_manifest(index.read(MAX_MANIFEST_BYTES), folder)
    return manifest, {MANIFEST_FILE: index} | {n: _HeldFile(folder, n) for n in manifest.files}


def _identities(files: dict[str, _HeldFile]) -> dict[str, object]:
    return {name: file.identity for name, file in files.items()}
