"""Uploaded models. They hold their owners' weights, so each is kept only to make jobs from."""

import asyncio
import logging
import os
import re
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from starlette.datastructures import Headers

from api import importing
from api.multipart import is_multipart, unpack_model
from tuner.base.errors import InputError, TooManyError, TunerError
from tuner.system.files import checksum, reason

KEPT_S = 15 * 60
MAX_KEPT_BYTES = 16 << 30
_SWEEP_S = 30
_DRAFT = ".tuner-"
_FOR_ONE_JOB, _FOR_MANY = ".once", ".onnx"
_OURS = re.compile(r"[0-9a-f]{64}\.(onnx|once)|\.tuner-\w+")

_log = logging.getLogger(__name__)


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder, self._arriving, self._drafts = folder, 0, set[Path]()

    async def store(self, headers: Headers, chunks: AsyncIterator[bytes], once: bool) -> str:
        """Returns its id. That of one for a single job is random, so that nobody else has it."""
        try:
            with self._draft() as folder:
                path = await _received(headers, self._while_there_is_room(chunks), folder)
                model_id = (
                    secrets.token_hex(32) if once else await asyncio.to_thread(checksum, path)
                )
                kept = self._folder / (model_id + (_FOR_ONE_JOB if once else _FOR_MANY))
                path.chmod(0o600)
                path.replace(kept).touch()
        except OSError as error:
            raise TunerError(f"cannot keep the model in {self._folder}: {reason(error)}") from None
        return model_id

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        self._folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=self._folder) as name:
            self._drafts.add(folder := self._folder / Path(name).name)
            try:
                yield folder
            finally:
                self._drafts.remove(folder)

    async def _while_there_is_room(
        self, chunks: AsyncIterator[bytes]
    ) -> AsyncGenerator[bytes, None]:
        """Counts what is arriving too, since many uploads may run at once."""
        kept = sum(status.st_size for _, status in self._own() if not stat.S_ISDIR(status.st_mode))
        own = 0
        try:
            async for chunk in chunks:
                own += len(chunk)
                self._arriving += len(chunk)
                if kept + self._arriving > MAX_KEPT_BYTES:
                    raise TooManyError(
                        f"uploaded models may fill {MAX_KEPT_BYTES >> 30} GiB in all, and each is "
                        f"kept for {KEPT_S // 60} minutes after its last use; try again then"
                    )
                yield chunk
        finally:
            self._arriving -= own

    @contextmanager
    def making_job(self, model_id: str) -> Iterator[Path]:
        """After a refusal the file stays, for the corrected request."""
        paths = (self._folder / f"{model_id}{suffix}" for suffix in (_FOR_ONE_JOB, _FOR_MANY))
        is_id = re.fullmatch("[0-9a-f]{64}", model_id)
        if not is_id or not (path := next(filter(Path.is_file, paths), None)):
            raise InputError(
                f"model: there is no model {model_id!r:.80}; POST it to /v1/models, which keeps "
                f"it for {KEPT_S // 60} minutes after its last use"
            )
        path.touch()
        yield path
        if path.suffix == _FOR_ONE_JOB:
            path.unlink(missing_ok=True)

    async def keep_sweeping(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self.sweep)
            except OSError as error:
                _log.warning("cannot remove old uploads: %s", error)
            await asyncio.sleep(_SWEEP_S)

    def sweep(self) -> None:
        for path, status in self._own():
            if time.time() - status.st_mtime > KEPT_S and path not in self._drafts:
                with suppress(FileNotFoundError):
                    (shutil.rmtree if stat.S_ISDIR(status.st_mode) else Path.unlink)(path)

    def _own(self) -> Iterator[tuple[Path, os.stat_result]]:
        """TUNER_HOME may be a folder where the user keeps other models."""
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if _OURS.fullmatch(path.name):
                    yield path, path.lstat()


async def _received(headers: Headers, chunks: AsyncGenerator[bytes, None], folder: Path) -> Path:
    """As one checked file, which holds its own weights."""
    if is_multipart(headers):
        await importing.check(path := await unpack_model(headers, chunks, folder), has_folder=True)
        return path
    with (path := folder / "body").open("wb") as file:
        async for chunk in chunks:
            file.write(chunk)
    await importing.check(path)
    return path
