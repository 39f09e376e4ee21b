"""HTTP to the one server that the user named, and what its failures mean."""

import ipaddress
import json
import math
import os
import re
import socket
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2

from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.models.chat import ContextExceeded

KEY_VARIABLE = "FLEET_AGENT_API_KEY"
_CONNECT_SECONDS, _ANSWER_SECONDS = 10.0, 30.0
_SILENT_SECONDS = 1200.0  # most servers send nothing while they read a prompt, which on a CPU takes many minutes
_TOO_LONG = re.compile(
    r"context.(length|window)|exceeds? .{0,30}context|max.model.len|maximum model length"
    r"|(prompt|input|context|message|tokens).{0,30}(?<!took )(?<!waited )too (long|large|big)"
    r"|context.{0,40}(overflow|only \d+ tokens)",
    re.I,
)
_REFUSED_WITH_500 = re.compile(r"prefill is incompatible|--jinja|not support(ed)? (with )?tools")
# How Ollama and llama-server say that they cannot parse what the model wrote. The group is that text, if they give it.
_UNPARSED = re.compile(
    r"error parsing tool call(?:: raw='(.*)', err=)?|Failed to parse input at pos \d+: (.*)|XML syntax error"
    r"|(?:failed to parse|invalid) tool call|tool call parsing failed",
    re.S,
)
DONE: dict[str, Any] = {}  # the event that stands for `data: [DONE]`


class RetryableError(Exception):
    """A failure that may be temporary. The message completes "The server ..."."""

    def __init__(self, message: str, *, wait: float = 0.0, tries: int = 5, is_overloaded: bool = False) -> None:
        super().__init__(message)
        self.wait, self.tries, self.is_overloaded = wait, tries, is_overloaded


class Refusal(Exception):
    """The server rejects the request as it is. The message completes "The server ..."."""


class UnparsedCall(Exception):
    """The server cannot parse a tool call that the model wrote. The message is that call, or else the error."""


class Connection:
    def __init__(self, url: str) -> None:
        """`url` is the server's root, or its OpenAI-style base."""
        self.url, self.root = url, url.rstrip("/").removesuffix("/v1")
        # What follows the root in the paths of OpenAI's API. A proxy may have them at a path of its own.
        self.base = "" if urlsplit(url).path.strip("/") and self.root == url.rstrip("/") else "/v1"
        self._streams: dict[socket.socket, Callable[[], None]] = {}  # each with the check of whoever reads it
        self._last_received = -math.inf  # when any stream last delivered a line
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} contains a character that is not valid in a key.")
        self.http = httpx2.Client(
            timeout=httpx2.Timeout(_SILENT_SECONDS, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_keepalive_connections=0),  # so each stream opens a socket, which we learn
            follow_redirects=False,  # code goes only where the user said
            trust_env=not _is_local(url),  # and so not through a proxy to this machine
            headers={"authorization": f"Bearer {self._key}"} if self._key else {},
        )

    def ask(
        self, path: str, body: dict[str, Any] | None = None, query: dict[str, str] | None = None
    ) -> dict[str, Any] | None:
        """Return the JSON object at a path, or None if the server has none there. With a body, it is a POST."""
        with self.translate_errors():
            method = "GET" if body is None else "POST"
            response = self.http.request(method, self.root + path, params=query, json=body, timeout=_ANSWER_SECONDS)
        is_blocked = response.is_redirect or response.status_code in (401, 403)  # a gateway may pass only /v1
        if response.status_code in (400, 404, 405, 501) or (is_blocked and not path.startswith("/v1/")):
            return None
        self.check(response)
        with suppress(ValueError):
            return found if isinstance(found := response.json(), dict) else None
        return None

    def events(
        self, path: str, body: dict[str, Any], check: Callable[[], None]
    ) -> Generator[dict[str, Any], None, None]:
        """POST the body, and yield each JSON object of the streamed answer, from server-sent events or JSON lines.

        Any other line, such as a keep-alive, is an empty object. `check` raises once the answer is no longer wanted.
        """
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")  # a file may not be UTF-8
        headers = {"content-type": "application/json"}
        with (
            self.translate_errors(),
            self._tracked(check) as trace,
            self.http.stream(
                "POST", self.root + path, content=content, headers=headers, extensions={"trace": trace}
            ) as response,
        ):
            self.check(response)
            for line in _lines(response):
                self._last_received = time.monotonic()
                data = line.removeprefix(b"data:").strip()
                if data == b"[DONE]":
                    yield DONE
                    return
                has_json = data.startswith(b"{") or (line.startswith(b"data:") and data)
                event = json.loads(data.decode(errors="replace")) if has_json else {}
                if event.get("error"):
                    raise self.failure(_message_of(event))
                yield event

    def close_cancelled(self) -> None:
        """Close each stream that is no longer wanted, also if it is silent. That frees the server's slot."""
        for stream, check in list(self._streams.items()):
            try:
                check()
            except Exception:
                with suppress(OSError):
                    stream.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _tracked(self, check: Callable[[], None]) -> Iterator[Callable[[str, dict[str, Any]], None]]:
        """Yield a trace function that gives `close_cancelled` a request's socket, before any response has come."""
        opened: list[socket.socket] = []

        def trace(event: str, info: dict[str, Any]) -> None:
            if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                opened.append(info["return_value"].get_extra_info("socket"))
                self._streams[opened[-1]] = check
                self.close_cancelled()  # it may have been cancelled while it was connecting

        try:
            yield trace
        finally:
            for stream in opened:
                del self._streams[stream]

    def check(self, response: httpx2.Response) -> None:
        """Raise the matching error if the response is not a success."""
        code = response.status_code
        if response.is_success:
            return
        response.read()
        message = response.text
        with suppress(ValueError):
            message = _message_of(response.json())
        if code in (401, 403):
            advice = f"Check {KEY_VARIABLE}." if self._key else f"Put its key in {KEY_VARIABLE}."
            raise self.fault(f"denies access ({code}: {self.scrub(message)})", advice)
        if response.is_redirect:
            place = self.scrub(response.headers.get("location", "another address"))
            raise self.fault(f"redirects to {place}", "Code goes only to a server that you name: pass that one.")
        if code == 429:
            wait = re.fullmatch(r"\d+(\.\d+)?", response.headers.get("retry-after", ""))
            raise RetryableError(
                "rate-limits the requests (429)", wait=float(wait[0]) if wait else 0.0, is_overloaded=True
            )
        if code == 503 and "loading" in message.lower():
            raise RetryableError("is still loading its model", wait=5.0, tries=60)
        raise self.failure(message, code)

    def failure(self, message: str, code: int = 500) -> Exception:
        """Return the exception for an error, whether it came as a status or in the middle of a reply."""
        if code == 500 and (unparsed := _UNPARSED.search(message)):
            return UnparsedCall(self._without_key(unparsed[1] or unparsed[2] or message))
        message = self.scrub(message)
        if code == 413 or _TOO_LONG.search(message):
            return ContextExceeded(message)
        if (code >= 500 or code in (408, 409)) and not _REFUSED_WITH_500.search(message):
            return RetryableError(f"fails with {code}: {message}", is_overloaded=True)
        return Refusal(f"refuses the request with {code}: {message}")

    def fault(self, what: str, advice: str) -> EnvironmentFault:
        return EnvironmentFault(f"The model server at {self.url} {what.rstrip('.')}.\n{advice}")

    def scrub(self, text: str) -> str:
        """Return a server's message on one short line, and without the key, which some of them echo."""
        return " ".join(self._without_key(text).split())[:300]

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn the HTTP library's errors into ours."""
        began = time.monotonic()
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise RetryableError(f"cannot be reached ({self.scrub(str(error))})", tries=4) from None
        except httpx2.TimeoutException:
            if time.monotonic() - max(began, self._last_received) >= _SILENT_SECONDS:
                silence = f"has sent nothing for {_SILENT_SECONDS / 60:.0f} minutes"
                raise self.fault(silence, "Check its log, and restart it if it hangs.") from None
            # The wait was short, or the request was queued behind others of ours.
            raise RetryableError(
                "is too slow: it sent nothing before the time-out", tries=2, is_overloaded=True
            ) from None
        except httpx2.HTTPError as error:
            raise RetryableError(f"cut off its reply ({self.scrub(str(error))})") from None


def _lines(response: httpx2.Response) -> Iterator[bytes]:
    """Split a stream at line feeds only. `iter_lines` also splits at Unicode's line breaks, which JSON may hold."""
    rest = b""
    for received in response.iter_bytes():
        *lines, rest = (rest + received).split(b"\n")
        yield from lines
    yield rest


def _message_of(body: Any) -> str:
    """Return an error's message, in any of the shapes that servers give it."""
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        body = inner
    return str(body)


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"
