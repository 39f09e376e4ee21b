"""A model server on loopback that answers from a script, in OpenAI's shape or in Ollama's."""

import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CUT_OFF = object()  # as a reply: the connection ends in the middle of one
KEEP_ALIVES = object()  # as a reply: nothing else is sent, until the client hangs up


@dataclass
class Script:
    """`write` takes a request's JSON, and gives text, (text, reason), CUT_OFF, or (status, message) for an error.
    A list is sent as the stream's own events, and bytes as the whole body.

    In text, `{a|b}` is a token `a` at which the model was nearly as likely to take `b`.
    """

    write: object
    models: tuple = ("coder",)
    context: int = 32768
    is_ollama: bool = False
    llama_billions: float = 0  # makes it a llama-server, with a model of this size
    has_logprobs: bool = False
    url: str = ""
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def sent(self):
        return "\n".join(message["content"] for request in self.requests for message in request["messages"])


def in_turn(*replies):
    """Return a writer that gives the first reply to a new conversation, the second after our answer, and so on."""
    return lambda request: replies[min(len(request["messages"]) // 2, len(replies) - 1)]


def continuing(write):
    """Return the writer, with answers to the question that asks whether a server can go on from a reply's start."""

    def answer(request):
        if "Count from" not in request["messages"][0]["content"]:
            return write(request)
        return " three, four" if request["messages"][1:] else "one, two, three, four"

    return answer


def last_said(request):
    return request["messages"][-1]["content"]


def fenced(code, path=""):
    return f"{path}\n```python\n{code}```\n"


def swap(path, old, new):
    return f"{path}\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n"


def tokens_of(text):
    for unsure, other, plain in re.findall(r"\{([^{}|]+)\|([^{}|]+)\}|(\s*[^\s{]+|\s+|\{)", text):
        top = [(unsure, -0.6), (other, -0.9)] if unsure else [(plain, 0.0)]
        rivals = [{"token": token, "logprob": logprob} for token, logprob in top]
        yield rivals[0] | {"top_logprobs": rivals}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        script = self.server.script
        routes = {"/v1/models": {"data": [{"id": name, "max_model_len": script.context} for name in script.models]}}
        if script.is_ollama:
            routes |= {"/api/version": {"version": "0"}, "/api/tags": {"models": [{"name": n} for n in script.models]}}
        if script.llama_billions:
            routes["/v1/models"]["data"][0]["meta"] = {"n_params": script.llama_billions * 1e9}
            routes["/props"] = {"default_generation_settings": {"n_ctx": script.context}}
        self.send(200 if self.path in routes else 404, json.dumps(routes.get(self.path, {})))

    def do_POST(self):
        script, request = self.server.script, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/api/show":
            return self.send(200, json.dumps({"model_info": {"general.architecture": "x", "x.context_length": 8192}}))
        script.requests.append(request)
        script.headers.append({name.lower(): value for name, value in self.headers.items()})
        reply = script.write(request)
        if reply is KEEP_ALIVES:
            return self.keep_alive()
        if isinstance(reply, bytes):
            return self.send(200, reply.decode())
        if isinstance(reply, list):
            return self.stream(reply)
        text, reason = (
            ("half a rep", None) if reply is CUT_OFF else (reply, "stop") if isinstance(reply, str) else reply
        )
        if isinstance(text, int):
            return self.send(text, json.dumps({"error": {"message": reason}}))
        tokens = list(tokens_of(text)) if script.has_logprobs else [{"token": text}]
        if script.is_ollama:
            end = {"done": True, "done_reason": reason, "prompt_eval_count": 100, "eval_count": len(tokens)}
            events = [*({"message": {"content": token["token"]}} for token in tokens), end]
            return self.send(200, "".join(json.dumps(event) + "\n" for event in events))
        choices = [
            {"delta": {"content": token["token"]}, "logprobs": {"content": [token]} if script.has_logprobs else None}
            for token in tokens
        ]
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        events = [*({"choices": [c]} for c in choices), {"choices": [{"finish_reason": reason}], "usage": usage}]
        self.stream(events)

    def stream(self, events):
        self.send(200, "".join(f"data: {json.dumps(event)}\n\n" for event in events), "text/event-stream")

    def keep_alive(self):
        self.send(200, "", "text/event-stream")
        with suppress(OSError):
            while True:
                self.wfile.write(b"\n" if self.server.script.is_ollama else b": keep-alive\n\n")
                time.sleep(0.02)
        self.server.script.hung_up.set()

    def send(self, status, text, kind="application/json"):
        with suppress(OSError):  # the request has been given up
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def chat_server(write, **traits):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script = Script(write, url=f"http://127.0.0.1:{server.server_port}", **traits)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.script
        finally:
            server.shutdown()
