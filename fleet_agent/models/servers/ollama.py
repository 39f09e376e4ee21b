"""Ollama, through its own API.

Its OpenAI-style API cannot set the context, and drops the start of a longer prompt silently. Its Python package
cannot switch that off either, so the requests are made here.
"""

import json
from collections.abc import Collection
from typing import Any

from fleet_agent.errors import InputError
from fleet_agent.models.chat import ContextExceeded, Message, Request
from fleet_agent.models.servers.connection import Connection
from fleet_agent.models.servers.server import TOP, Feature, Say, Server, ServerOptions, arguments_of, choose_model
from fleet_agent.models.servers.stream import CallPart, Chunk, ending_of, tokens_of

_MIN_CONTEXT = 8192  # to which a default context is halved while the memory is short


class Ollama(Server):
    kind = "Ollama"
    default_parallel = 2  # by default it answers one at a time, so a second only keeps it busy while tests run
    continues_after_thoughts = True
    path = "/api/chat"
    _has_repeat_penalty = False  # in its model file
    _thinks = False
    _has_reasoning_effort = False  # and cannot be kept from thinking

    @classmethod
    def recognise(cls, connection: Connection, options: ServerOptions, say: Say) -> Server | None:
        if "version" not in (connection.ask("/api/version") or {}):
            return None
        entries = (connection.ask("/api/tags") or {}).get("models")
        if not isinstance(entries, list):
            return None
        remote = {entry["name"] for entry in entries if entry.get("remote_host") or entry["name"].endswith("cloud")}
        local = [entry["name"] for entry in entries if entry["name"] not in remote]
        wanted = options.model if ":" in options.model or options.model == "auto" else f"{options.model}:latest"
        if wanted in remote or wanted.endswith("cloud"):
            raise InputError(f"Ollama runs {wanted} on another machine, so your code would leave this one.")
        if not local:
            raise connection.fault("has no model", "Get one with `ollama pull NAME`.")
        name = choose_model(connection, wanted, local)
        shown = connection.ask("/api/show", {"model": name}) or {}
        facts = shown.get("model_info") or {}
        architecture = facts.get("general.architecture")
        server = cls(connection, options, say, name, facts.get(f"{architecture}.context_length"))
        server.supports_tools = "tools" in shown.get("capabilities", ["tools"])  # an old release lists none
        server._thinks = "thinking" in shown.get("capabilities", ())
        server._has_reasoning_effort = architecture in ("gptoss", "gpt-oss")
        server.continues_after_thoughts = not server._has_reasoning_effort  # in a channel that has no calls
        settings = [line.split() for line in (shown.get("parameters") or "").splitlines()]
        server.is_greedy = ["temperature", "0"] in settings
        server._has_repeat_penalty = any("repeat_penalty" in setting for setting in settings)
        if size := facts.get("general.parameter_count"):
            server.billions = size / 1e9
        if not options.context_tokens:
            say(f"Ollama is loading {name}")
            server.fit_memory()
        return server

    def fit_memory(self) -> None:
        """Load the model, and halve the context until it fits the GPU. If it never does, take the most that loads."""
        loadable: list[int] = []
        while self.context > _MIN_CONTEXT or loadable:
            if self._load():
                if not self._spills():
                    return
                loadable.append(self.context)
            if self.context == _MIN_CONTEXT:
                self.context = loadable[0]
                return
            self.context = max(_MIN_CONTEXT, self.context // 2)

    def body(self, request: Request, left_out: Collection[Feature]) -> dict[str, Any]:
        options: dict[str, Any] = {"num_ctx": self.context, "num_predict": request.most_tokens, "seed": request.seed}
        if request.temperature is not None:
            options["temperature"] = request.temperature
        if not self._has_repeat_penalty:
            options["repeat_penalty"] = 1  # Ollama's default of 1.1 keeps a model from copying code
        if request.start and self._thinks:  # with `think: false`, a continued reply would lack its think block
            request = request.model_copy(update={"may_think": True, "thinking": request.thinking or "\n"})
        names = {call.id: call.name for message in request.messages for call in message.calls}
        messages = [_message(message, names) for message in self.messages(request)]
        body = {"model": self.name, "messages": messages, "options": options, "truncate": False, "shift": False}
        if request.tools:
            body["tools"] = [tool.declaration() for tool in request.tools]
        if "extras" not in left_out:
            body |= {"logprobs": True, "top_logprobs": TOP}
            if not request.may_think:
                body["think"] = "low" if self._has_reasoning_effort else False
        return body

    def chunk(self, event: dict[str, Any], request: Request) -> Chunk:
        message, read = event.get("message") or {}, event.get("prompt_eval_count", 0)
        if read >= self.context - 1:  # a release that does not know `truncate` has cut the prompt to fit
            raise ContextExceeded(f"the prompt fills all of {self.context} tokens")
        reason = event.get("done_reason") if event.get("done") else None
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        return Chunk(
            text=message.get("content") or "",
            thinking=message.get("thinking") or "",
            calls=[CallPart(None, "", f["name"], json.dumps(f.get("arguments") or {})) for f in functions],
            tokens=tokens_of(event.get("logprobs")),
            ending=ending_of(reason),
            usage=(read, event.get("eval_count", 0)) if reason else None,
        )

    def _load(self) -> bool:
        """Load the model with the present context, and return whether there was memory for it."""
        connection = self.connection
        body = {"model": self.name, "messages": [], "shift": False, "options": {"num_ctx": self.context}}
        with connection.translate_errors():
            response = connection.http.post(connection.root + self.path, json=body)
        if response.is_error and "memory" in response.text:
            return False
        connection.check(response)
        return True

    def _spills(self) -> bool:
        """Return whether a GPU holds only part of the loaded model."""
        running = [m for m in (self.connection.ask("/api/ps") or {}).get("models") or () if m.get("name") == self.name]
        return any(0 < entry.get("size_vram", 0) < entry.get("size", 0) for entry in running)


def _message(message: Message, tool_names: dict[str, str]) -> dict[str, Any]:
    sent: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.thinking:
        sent["thinking"] = message.thinking
    if message.role == "tool":
        sent |= {"tool_call_id": message.call_id, "tool_name": tool_names.get(message.call_id, "")}
    for call in message.calls:
        function = {"name": call.name, "arguments": arguments_of(call.arguments)}
        sent.setdefault("tool_calls", []).append({"id": call.id, "function": function})
    return sent
