"""Relaying connections from a sandbox's own loopback to the host ports that the user has named."""

import socket
import threading
from contextlib import suppress


class Forwarder:
    """The sandbox listens on the ports, and sends us the listening sockets through `channel`."""

    def __init__(self) -> None:
        self._ours, self.channel = socket.socketpair()
        self._listeners: list[socket.socket] = []

    def start(self, count: int) -> None:
        """Take `count` sockets. Call this once `channel` has been sent to the sandbox."""
        self.channel.close()
        with self._ours:
            while len(self._listeners) < count and (handles := socket.recv_fds(self._ours, 1, 1)[1]):
                self._listeners.append(listener := socket.socket(fileno=handles[0]))
                threading.Thread(target=_accept, args=(listener,), daemon=True).start()

    def close(self) -> None:
        for listener in self._listeners:
            with listener, suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket) -> None:
    with suppress(OSError):
        port = listener.getsockname()[1]
        while True:
            threading.Thread(target=_relay, args=(listener.accept()[0], port), daemon=True).start()


def _relay(inside: socket.socket, port: int) -> None:
    with inside, suppress(OSError), socket.create_connection(("localhost", port)) as outside:
        answers = threading.Thread(target=_copy_stream, args=(outside, inside), daemon=True)
        answers.start()
        _copy_stream(inside, outside)
        answers.join()


def _copy_stream(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(65536):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
