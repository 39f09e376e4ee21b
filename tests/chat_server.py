"""A model server on loopback that answers from a script, with the habits of Ollama, llama-server, vLLM or none."""

import json
import re
import select
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CUT_OFF = object()  # as a reply: the connection ends in the middle of one
KEEP_ALIVES = object()  # as a reply: nothing else is sent, until the client hangs up
SILENCE = object()  # as a reply: not even the headers are sent, until the client hangs up


@dataclass(frozen=True)
class Said:
    """A reply with thoughts, or with calls as (name, arguments). Arguments are an object, or the text of one."""

    text: str = ""
    thinking: str = ""
    calls: tuple = ()
    reason: str | None = "stop"


def calling(name, /, **arguments):
    return Said(calls=((name, arguments),))


@dataclass
class Script:
    """`write` takes a request's JSON, and gives text, (text, reason), a `Said`, one of the objects above, or
    (status, message) for an error. A list is sent as the stream's own events, and bytes as the whole body.

    In text, `{a|b}` is a token `a` at which the model was nearly as likely to take `b`.
    """

    write: object
    models: tuple = ("coder",)
    context: int = 32768
    kind: str = "openai"  # or ollama, llama-server or vllm
    is_ollama: bool = False  # the same as that kind
    llama_billions: float = 0  # makes it a llama-server, with a model of this size
    has_logprobs: bool = False
    has_tools: bool = True  # if not, it says so and refuses them, as its kind does
    parses_thoughts: bool = True  # if not, they stay in the text, in tags, and it keeps no budget
    is_gpt_oss: bool = False  # it cannot be kept from thinking, and vLLM cannot continue its reply
    seconds_a_token: float = 0
    base: str = "/v1"
    routes: dict = field(default_factory=dict)  # further paths, or other answers for the usual ones
    url: str = ""
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    hung_up: threading.Event = field(default_factory=threading.Event)
    slot: object = field(default_factory=threading.Lock)  # Ollama answers one request at a time

    def __post_init__(self):
        self.kind = "ollama" if self.is_ollama else "llama-server" if self.llama_billions else self.kind

    @property
    def sent(self):
        return "\n".join(message["content"] for request in self.requests for message in request["messages"])


def in_turn(*replies):
    """Return a writer that gives the first reply to a new conversation, the second after our answer, and so on."""

    def write(request):
        turns = sum(message["role"] == "assistant" for message in request["messages"])
        return replies[min(turns, len(replies) - 1)]

    return write


def continuing(write):
    """Return the writer, with answers to the question that asks whether a server can go on from a reply's start."""

    def answer(request):
        if "Count from" not in request["messages"][0]["content"]:
            return write(request)
        return ", three, four" if request["messages"][1:] else "one, two, three, four"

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
        alternatives = [{"token": token, "logprob": logprob} for token, logprob in top]
        yield alternatives[0] | {"top_logprobs": alternatives}


def pieces_of(said, script, request):
    """Yield each token of the reply as (field, its text or call, its log-probabilities or None)."""
    template = request.get("chat_template_kwargs", {})
    is_off = request.get("think") is False or template.get("enable_thinking") is False
    thinking = (said.thinking or "Let me see. " * 20) if script.is_gpt_oss else "" if is_off else said.thinking
    if request["messages"][-1]["role"] == "assistant":
        thinking = ""
    text = said.text
    if thinking and not script.parses_thoughts:
        thinking, text = "", f"<think>\n{thinking}\n</think>\n{text}"
    budget = request.get({"llama-server": "reasoning_budget_tokens", "vllm": "thinking_token_budget"}.get(script.kind))
    for token in list(tokens_of(thinking))[:budget]:
        yield "thinking", token["token"], token
    if script.kind == "llama-server" and request["messages"][-1]["role"] == "assistant":
        yield "content", request["messages"][-1]["content"], None  # an echo
    is_streamed = script.has_logprobs or script.seconds_a_token or said.thinking
    held = ""
    for token in tokens_of(text) if is_streamed else [{"token": text}]:
        if script.kind == "llama-server" and request.get("tools") and token["token"].strip() == "<":
            held += token["token"]  # it may open a call, so the parser waits, and its probabilities are lost
        else:
            yield "content", held + token["token"], token
            held = ""
    for index, (name, arguments) in enumerate(said.calls):
        raw = arguments if isinstance(arguments, str) else json.dumps(arguments)
        written = list(tokens_of(f'<tool_call>\n{{"name": "{name}", "arguments": {raw}}}\n</tool_call>'))
        if script.has_logprobs and script.kind == "ollama":  # it sends those of the text that its parser holds back
            yield from (("content", "", token) for token in written)
        if script.has_logprobs:
            raw = "".join(token["token"] for token in tokens_of(raw))
        yield "call", (index, name, raw), None
    if script.kind == "vllm":
        yield "content", "", next(tokens_of("<|im_end|>"))


def openai_events(pieces, reason, script):
    for kind, value, token in pieces:
        if kind == "call":
            index, name, raw = value
            first = {"index": index, "id": f"call_{time.time_ns()}", "function": {"name": name, "arguments": raw[:5]}}
            yield {"choices": [{"delta": {"tool_calls": [first]}}]}
            yield {"choices": [{"delta": {"tool_calls": [{"index": index, "function": {"arguments": raw[5:]}}]}}]}
            continue
        name = kind if kind == "content" else "reasoning" if script.kind == "vllm" else "reasoning_content"
        logprobs = {"content": [token]} if token and script.has_logprobs else None
        yield {"choices": [{"delta": {name: value}, "logprobs": logprobs}]}
    yield {"choices": [{"finish_reason": reason}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}


def ollama_events(pieces, reason, script):
    count = 0
    for kind, value, token in pieces:
        count += 1
        if kind != "call":
            yield {"message": {kind: value}, "logprobs": [token] if script.has_logprobs else None}
            continue
        try:
            yield {"message": {"tool_calls": [{"function": {"name": value[1], "arguments": json.loads(value[2])}}]}}
        except ValueError as error:
            yield {"error": f"error parsing tool call: raw='{value[2]}', err={error}"}
    yield {"done": True, "done_reason": reason, "prompt_eval_count": 100, "eval_count": count}


def refusal(script, request):
    """Return the status and the words with which a real server of this kind refuses the request, if it does."""
    if request.get("tools") and not script.has_tools:
        return {
            "ollama": (400, "coder does not support tools"),
            "llama-server": (500, "tools param requires --jinja flag"),
            "vllm": (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        }.get(script.kind, (400, "Bad request"))
    if script.kind == "llama-server" and request.get("tools") and request.get("logprobs"):
        return 400, "logprobs is not supported with tools + stream"
    if script.kind == "vllm" and "thinking_token_budget" in request and not script.parses_thoughts:
        return 400, "thinking_token_budget is set but reasoning_config is not configured"
    if script.kind == "vllm" and script.is_gpt_oss and request.get("continue_final_message"):
        return 400, "continue_final_message is not supported for this model"
    called = [call["id"] for message in request["messages"] for call in message.get("tool_calls", ())]
    if sorted(called) != sorted(m["tool_call_id"] for m in request["messages"] if m["role"] == "tool"):
        return 400, "Each call needs one message that answers it"
    return None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        script = self.server.script
        models = [{"id": name, "max_model_len": script.context, "owned_by": script.kind} for name in script.models]
        routes = {f"{script.base}/models": {"data": models}}
        if script.kind == "ollama":
            routes |= {"/api/version": {"version": "0"}, "/api/tags": {"models": [{"name": n} for n in script.models]}}
        if script.kind == "llama-server":
            models[0]["meta"] = {"n_params": script.llama_billions * 1e9}
            routes["/props"] = {"default_generation_settings": {"n_ctx": script.context}}
        routes |= script.routes
        found = routes.get(self.path)
        self.send(404 if found is None else 200, json.dumps(found() if callable(found) else found))

    def do_POST(self):
        script, request = self.server.script, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/api/show":
            family = "gptoss" if script.is_gpt_oss else "x"
            facts = {"general.architecture": family, f"{family}.context_length": 8192}
            capabilities = ["tools"] * script.has_tools + ["thinking"] * script.parses_thoughts
            shown = {"model_info": facts, "capabilities": capabilities} | script.routes.get(self.path, {})
            return self.send(200, json.dumps(shown))
        if self.path not in ("/api/chat", f"{script.base}/chat/completions"):
            return self.send(404, "{}")
        script.requests.append(request)
        script.headers.append({name.lower(): value for name, value in self.headers.items()})
        if not request["messages"]:  # Ollama only loads the model
            return self.send(200, "{}")
        with script.slot if script.kind == "ollama" else nullcontext():
            self.answer(refusal(script, request) or script.write(request), request)

    def answer(self, reply, request):
        script = self.server.script
        if reply is KEEP_ALIVES:
            return self.keep_alive()
        if reply is SILENCE:
            select.select([self.connection], [], [])
            return script.hung_up.set()
        if isinstance(reply, bytes):
            return self.send(200, reply.decode())
        if isinstance(reply, list):
            return self.stream(reply)
        if isinstance(reply, tuple) and isinstance(reply[0], int):
            return self.send(reply[0], json.dumps({"error": {"message": reply[1]}}))
        if reply is CUT_OFF:
            reply = Said("half a rep", reason=None)
        elif not isinstance(reply, Said):
            reply = Said(reply) if isinstance(reply, str) else Said(reply[0], reason=reply[1])
        events = ollama_events if script.kind == "ollama" else openai_events
        pieces, reason = list(pieces_of(reply, script, request)), reply.reason
        limit = request.get("max_tokens") or request.get("options", {}).get("num_predict")
        if script.is_gpt_oss and len(pieces) > limit:
            pieces, reason = pieces[:limit], "length"
        self.stream(events(pieces, reason, script))

    def stream(self, events):
        script = self.server.script
        self.send(200, "", "text/event-stream")
        try:
            for event in events:
                line = f"{json.dumps(event)}\n" if script.kind == "ollama" else f"data: {json.dumps(event)}\n\n"
                self.wfile.write(line.encode())
                if script.seconds_a_token:
                    time.sleep(script.seconds_a_token)
        except OSError:
            script.hung_up.set()

    def keep_alive(self):
        self.send(200, "", "text/event-stream")
        with suppress(OSError):
            while True:
                self.wfile.write(b"\n" if self.server.script.kind == "ollama" else b": keep-alive\n\n")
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
