"""What a `.wasm` file tells its loaders about itself, as JSON in a custom section."""

import json
from typing import Any

from tuner.base.errors import InputError

PAGE_BYTES = 1 << 16
FIRST_PAGES = 64
"""The stack and the tables of any module fit. Its memory grows from there."""
MOST_PAGES = (1 << 16) - 1
_NAME = b"\x05tuner"
_PREAMBLE_BYTES = 8


def with_description(binary: bytes, description: dict[str, Any]) -> bytes:
    content = _NAME + json.dumps(description, separators=(",", ":")).encode()
    # LEB128, in all of the five bytes that it may take.
    size = bytes(len(content) >> 7 * n & 127 | 128 * (n < 4) for n in range(5))
    return binary + b"\0" + size + content


def read_description(binary: bytes) -> dict[str, Any]:
    at = _PREAMBLE_BYTES
    while at < len(binary):
        section, size = binary[at], 0
        for count, byte in enumerate(binary[at + 1 : at + 6]):
            size, at = size | (byte & 127) << 7 * count, at + 1
            if byte < 128:
                break
        at += 1
        if section == 0 and binary.startswith(_NAME, at) and at + size <= len(binary):
            return dict(json.loads(binary[at + len(_NAME) : at + size]))
        at += size
    raise InputError("the module's .wasm file is damaged, or was not made by Tensor Tuner")
