"""Unpacks a form's files, as `curl -F` and browsers send them."""

import shutil
from collections.abc import AsyncGenerator
from pathlib import Path, PureWindowsPath

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from tuner.base.errors import InputError

_MOST_FILES = 1000
_LONGEST_NAME = 255


def is_multipart(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


async def unpack_model(headers: Headers, chunks: AsyncGenerator[bytes, None], folder: Path) -> Path:
    """Returns the model's file. Those of its external data lie beside it."""
    try:
        form = await MultiPartParser(headers, chunks, max_files=_MOST_FILES).parse()
    except (MultiPartException, ValueError) as error:
        raise InputError(f"the form cannot be read: {error}") from None
    try:
        files = [own for _, own in form.multi_items() if isinstance(own, UploadFile)]
        paths = [await run_in_threadpool(_save, file, folder) for file in files]
    finally:
        await form.close()
    models = [path for path in paths if path.suffix.lower() == ".onnx"]
    if len(models := paths if len(paths) == 1 else models) != 1:
        raise InputError(
            "send one .onnx file, and any files of its weights, as in "
            "`curl -F file=@model.onnx -F file=@model.onnx.data`"
        )
    return models[0]


def _save(file: UploadFile, folder: Path) -> Path:
    # Either kind of slash ends a folder's name.
    name = PureWindowsPath(file.filename or "").name
    is_plain = name.isprintable() and 0 < len(name.encode()) <= _LONGEST_NAME
    if not is_plain or (path := folder / name).exists():
        raise InputError(f"each file needs a plain name of its own, which {name!r:.80} is not")
    with path.open("xb") as kept:
        shutil.copyfileobj(file.file, kept)
    return path
