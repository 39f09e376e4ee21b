"""A loopback chat server, in OpenAI's shape, that knows the maintainers' fix.

It stands in for a perfect model, so that a benchmark measures the tool alone. It gives the edit at once if the
conversation shows the lines that change. Otherwise it asks to read them, once, and then gives it.
"""

import difflib
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

CONTEXT = 32768


@dataclass(frozen=True)
class Hunk:
    path: str
    first: int  # the line number of `old`
    old: str
    new: str
    needed: tuple[str, ...]  # the lines that a writer must have seen


@dataclass
class Oracle:
    edit: str
    hunks: list[Hunk]
    url: str = ""
    arrivals: list[float] = field(default_factory=list)  # of each request, by time.monotonic
    prompt_sizes: list[int] = field(default_factory=list)
    uncached_sizes: list[int] = field(default_factory=list)  # less the longest start that a server has already read
    cached: list[str] = field(default_factory=list)  # each prompt, with its reply
    reads: int = 0  # replies that asked for code

    def reply(self, request: dict[str, Any]) -> str:
        """Answer, and record the characters of the prompt, with its tool declarations."""
        self.arrivals.append(time.monotonic())
        texts = [(message["role"], message.get("content") or "") for message in request["messages"]]
        prompt = json.dumps(request.get("tools", [])) + "".join(f"<{role}>{text.strip()}" for role, text in texts)
        shared = max((shared_start(prompt, earlier) for earlier in self.cached), default=0)
        self.prompt_sizes.append(len(prompt))
        self.uncached_sizes.append(len(prompt) - shared)
        answer = self.answer(texts)
        self.cached.append(f"{prompt}<assistant>{answer.strip()}")
        return answer

    def answer(self, texts: list[tuple[str, str]]) -> str:
        if "VERDICT" in texts[-1][1]:
            return "VERDICT: accept"
        shown = "\n".join(text for role, text in texts if role != "assistant")
        unseen = [hunk for hunk in self.hunks if any(line not in shown for line in hunk.needed)]
        if not unseen or any(role == "assistant" for role, _ in texts):
            return self.edit
        self.reads += 1
        return "\n".join(
            f"READ {hunk.path}:{hunk.first}-{hunk.first + len(hunk.old.splitlines()) - 1}" for hunk in unseen
        )


def shared_start(one: str, other: str) -> int:
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def oracle_for(changes: dict[str, tuple[str | None, str | None]]) -> Oracle:
    """`changes` has each path's text before and after the fix, or None where there is no such file."""
    hunks, blocks = [], ["This should fix it.\n"]
    for path, (before, after) in changes.items():
        if after is None:
            blocks.append(f"DELETE {path}\n")
        elif not before:
            blocks.append(f"{path}\n````\n{after}````\n")
        else:
            hunks += hunks_of(path, before, after)
    blocks += [f"{hunk.path}\n<<<<<<< SEARCH\n{hunk.old}=======\n{hunk.new}>>>>>>> REPLACE\n" for hunk in hunks]
    return Oracle("\n".join(blocks), hunks)


def hunks_of(path: str, before: str, after: str) -> list[Hunk]:
    """Return the differences, each with enough context to stand in only one place."""
    old, new = ([f"{line}\n" for line in text.removesuffix("\n").split("\n")] for text in (before, after))
    hunks: list[Hunk] = []
    for context in (2, 4, 8, 16, 32, len(old)):
        hunks = []
        for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(context):
            (_, start, _, new_start, _), (_, _, end, _, new_end) = group[0], group[-1]
            # An insertion replaces nothing, so it needs the code just before it.
            seen = [old[a:b] or [*filter(str.strip, old[:a])][-1:] for kind, a, b, _, _ in group if kind != "equal"]
            needed = tuple(line.strip() for lines in seen for line in lines)
            hunks.append(Hunk(path, start + 1, "".join(old[start:end]), "".join(new[new_start:new_end]), needed))
        if all("".join(old).count(hunk.old) == 1 for hunk in hunks):
            break
    return hunks


@contextmanager
def serving(oracle: Oracle) -> Iterator[None]:
    """Answer on a free loopback port, and set `oracle.url` to it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path != "/v1/models":
                return self.send_error(404)
            self.send(json.dumps({"object": "list", "data": [{"id": "oracle", "max_model_len": CONTEXT}]}))

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path != "/v1/chat/completions":
                return self.send_error(404)
            request = json.loads(body)
            text, streams = oracle.reply(request), request.get("stream")
            choice = {"delta" if streams else "message": {"role": "assistant", "content": text}}
            usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(text) // 4}
            answer = json.dumps({"choices": [{"index": 0, "finish_reason": "stop", **choice}], "usage": usage})
            if streams:
                return self.send(f"data: {answer}\n\ndata: [DONE]\n\n", "text/event-stream")
            self.send(answer)

        def send(self, text: str, kind: str = "application/json") -> None:
            with suppress(ConnectionError):  # the client has stopped waiting
                self.send_response(200)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(text.encode())))
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        oracle.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
