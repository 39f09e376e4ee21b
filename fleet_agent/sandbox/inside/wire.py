"""Messages between the host and the runner: a length, then JSON. Bytes travel as base64."""

from __future__ import annotations

import json
import struct
from typing import IO, Any

MAX_REPLY = 256 * 2**20


def pack(message: Any) -> bytes:
    payload = json.dumps(message).encode()
    return struct.pack(">Q", len(payload)) + payload


def read(stream: IO[bytes], limit: int = 2**62) -> Any:
    """The next message, or None at the end of the stream."""
    header = stream.read(8)
    if len(header) < 8:
        return None
    (size,) = struct.unpack(">Q", header)
    if size > limit:
        raise ValueError(f"not a message: {header!r}")
    payload = stream.read(size)
    return json.loads(payload) if len(payload) == size else None
