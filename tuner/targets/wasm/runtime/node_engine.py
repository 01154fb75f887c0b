"""Instances in a Node process, which lasts as long as this one. It serves one thread."""

import ctypes
import itertools
import json
import socket
import struct
import subprocess
import weakref
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from tuner.base.errors import TunerError
from tuner.targets.memory import Pointer
from tuner.targets.wasm.description import read_description
from tuner.targets.wasm.runtime.engines import Instance

_SIZES = struct.Struct("<II")
_FLAGS = ("--no-liftoff", "--no-wasm-lazy-compilation", "--expose-gc", "--input-type=module")
"""By the first two it times the optimised code, which a page gets after its first runs."""


class _Node:
    def __init__(self) -> None:
        files = (resources.files(__package__) / n for n in ("instance.mjs", "node_server.mjs"))
        command = ["node", *_FLAGS, "--eval", "\n".join(file.read_text() for file in files)]
        # Not the standard streams, which Node makes non-blocking.
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command.append(str(theirs.fileno()))
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
            self._link = ours.makefile("rwb")
        self.numbers, self.closed = itertools.count(), list[int]()

    def ask(self, request: str, number: int, *fields: object, data: bytes = b"") -> Any:
        closed = [self.closed.pop() for _ in range(len(self.closed))]
        message = {"closed": closed, "request": request, "id": number, "fields": fields}
        text = json.dumps(message).encode()
        try:
            self._link.writelines([_SIZES.pack(len(text), len(data)), text, data])
            self._link.flush()
            text, data = map(self._link.read, _SIZES.unpack(self._link.read(_SIZES.size)))
        except (OSError, struct.error):
            raise TunerError(f"Node ended with status {self._process.wait()}") from None
        if "error" in (reply := json.loads(text)):
            raise TunerError(f"Node says: {reply['error']}")
        return reply.get("result", data)


_started = cache(_Node)


class NodeInstance(Instance):
    def __init__(self, binary: bytes, weights: Path | None) -> None:
        self._node = node = _started()
        self._number = next(node.numbers)
        # With the next request: a collection may interrupt another.
        weakref.finalize(self, node.closed.append, self._number)
        files = binary + (weights.read_bytes() if weights else b"")
        node.ask("open", self._number, read_description(binary)["pages"], len(binary), data=files)

    def call(self, function: str, *arguments: int) -> Any:
        return self._node.ask("call", self._number, function, *arguments)

    def start_threads(self, threads: int) -> int:
        return int(self._node.ask("threads", self._number, threads))

    def write(self, target: Pointer, host_address: int, size: int) -> None:
        data = ctypes.string_at(host_address, size)
        self._node.ask("write", self._number, target.memory + target.offset, data=data)

    def read(self, source: Pointer, host_address: int, size: int) -> None:
        data = self._node.ask("read", self._number, source.memory + source.offset, size)
        ctypes.memmove(host_address, data, size)
