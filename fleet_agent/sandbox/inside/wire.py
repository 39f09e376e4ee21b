"""Messages between the host and the runner: a length, then JSON. Bytes travel as base64."""

from __future__ import annotations

import json
import socket
import struct
from typing import IO, Any

MAX_REPLY = 256 * 2**20
_MAX_PACKET, _MAX_HANDLES = 2**16, 8


def pack(message: Any) -> bytes:
    payload = json.dumps(message).encode()
    return struct.pack(">Q", len(payload)) + payload


def read(stream: IO[bytes], limit: int = 2**62) -> Any:
    """Return the next message, or None at the end of the stream."""
    header = stream.read(8)
    if len(header) < 8:
        return None
    (size,) = struct.unpack(">Q", header)
    if size > limit:
        raise ValueError(f"not a message: {header!r}")
    payload = stream.read(size)
    return json.loads(payload) if len(payload) == size else None


def send_handles(channel: socket.socket, message: Any, handles: dict[str, int]) -> None:
    """Send a small message and named file handles, as one packet."""
    socket.send_fds(channel, [json.dumps([message, list(handles)]).encode()], list(handles.values()))


def receive_handles(channel: socket.socket) -> tuple[Any, dict[str, int]]:
    """Return the next message and its handles. The message is None once the other side has hung up."""
    packet, handles, _, _ = socket.recv_fds(channel, _MAX_PACKET, _MAX_HANDLES)
    message, names = json.loads(packet) if packet else (None, [])
    return message, dict(zip(names, handles))
