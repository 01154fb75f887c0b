"""What the tracker, its runners and the holders of leases say to each other over WebSockets.

A runner says `hello` and is answered `welcome` or `refused`. A worker asks to `count` devices, or
for a `lease`. The tracker then tells a runner to `begin`, passes on its `ready`, and relays each
`run` and its `result`. However the lease stops, the runner is told to `end`, and the device is free
once it has answered `ended`. A holder that is still there is told why with `revoked`. A runner that
is being stopped says `goodbye`.
"""

import itertools
import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

PROTOCOL = 2
CLOSED_FLEET_HEADER = "X-Fleet-Closed"
"""On a refusal by a server that has no token which others could know."""
RUNNER_PATH = "/fleet/runner"
WORKER_PATH = "/fleet/worker"
MAX_MESSAGE_BYTES = 64 << 20
PING_S = 5
PONG_S = 15
"""A peer that has not answered a ping after this long is taken to be gone."""

_LENGTH = struct.Struct("<I")


class ProtocolError(Exception):
    pass


@dataclass(frozen=True)
class Message:
    kind: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    parts: Sequence[bytes] = ()

    def encode(self) -> bytes:
        header = json.dumps([self.kind, self.fields, list(map(len, self.parts))]).encode()
        return b"".join([_LENGTH.pack(len(header)), header, *self.parts])

    @staticmethod
    def decode(data: bytes | str) -> "Message":
        try:
            if isinstance(data, bytes):
                start = _LENGTH.size + _LENGTH.unpack_from(data)[0]
                match json.loads(data[_LENGTH.size : start]):
                    case [str(kind), dict(fields), list(sizes)] if start + sum(sizes) == len(data):
                        ends = itertools.pairwise(itertools.accumulate(sizes, initial=start))
                        return Message(kind, fields, [data[a:b] for a, b in ends])
        except (struct.error, ValueError, TypeError, RecursionError):
            pass
        raise ProtocolError("a message is not in the tracker's format")
