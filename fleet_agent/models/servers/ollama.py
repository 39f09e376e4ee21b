"""Ollama, through its own API.

Its OpenAI-style API cannot set the context, and drops the start of a longer prompt in silence. Its Python package
cannot switch that off either, so the requests are made here.
"""

import json
from collections.abc import Generator
from typing import Any

from fleet_agent.errors import InputError
from fleet_agent.models.chat import ContextExceeded, Request
from fleet_agent.models.servers.connection import Connection
from fleet_agent.models.servers.server import (
    TOP,
    TOP_P,
    Chunk,
    Say,
    Server,
    Wishes,
    choose_model,
    messages_of,
    tokens_of,
)

_LEAST_CONTEXT = 8192  # to which a default context is halved while the memory is short


class Ollama(Server):
    kind = "Ollama"
    usual_parallel = 2  # by default it answers one at a time, so a second only keeps it busy while tests run

    @classmethod
    def recognise(cls, connection: Connection, wishes: Wishes, say: Say) -> Server | None:
        if "version" not in (connection.ask("/api/version") or {}):
            return None
        entries = (connection.ask("/api/tags") or {}).get("models")
        if not isinstance(entries, list):
            return None
        remote = {entry["name"] for entry in entries if entry.get("remote_host") or entry["name"].endswith("cloud")}
        local = [entry["name"] for entry in entries if entry["name"] not in remote]
        wanted = wishes.model if ":" in wishes.model or wishes.model == "auto" else f"{wishes.model}:latest"
        if wanted in remote or wanted.endswith("cloud"):
            raise InputError(f"Ollama runs {wanted} on another machine, so your code would leave this one.")
        if not local:
            raise connection.fault("has no model", "Get one with `ollama pull NAME`.")
        name = choose_model(connection, wanted, local)
        facts = (connection.ask("/api/show", {"model": name}) or {}).get("model_info") or {}
        server = cls(connection, wishes, say, name, facts.get(f"{facts.get('general.architecture')}.context_length"))
        if size := facts.get("general.parameter_count"):
            server.billions = size / 1e9
        if not wishes.context_tokens:
            say(f"Ollama is loading {name}")
            server.fit_memory()
        return server

    def fit_memory(self) -> None:
        """Load the model, and halve the context for as long as that fails or pushes part of the model off the GPU."""
        while self.context > _LEAST_CONTEXT and not self._fits():
            self.context = max(_LEAST_CONTEXT, self.context // 2)

    def stream(self, request: Request, is_plain: bool) -> Generator[Chunk, None, None]:
        options = {"num_ctx": self.context, "num_predict": request.most_tokens, "seed": request.seed}
        sampling = {"temperature": request.temperature, "top_p": TOP_P, "top_k": 40, "min_p": 0}
        penalties = {"repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
        body: dict[str, Any] = {"model": self.name, "messages": messages_of(request), "truncate": False, "shift": False}
        body["options"] = options | sampling | penalties
        if not is_plain:
            body |= {"logprobs": True, "top_logprobs": TOP} | ({} if request.may_think else {"think": False})
        yield from self.chunks("/api/chat", body, self._chunk)

    def _chunk(self, event: dict[str, Any]) -> Chunk:
        message, read = event.get("message") or {}, event.get("prompt_eval_count", 0)
        if read >= self.context - 1:  # a release that does not know `truncate` has cut the prompt to fit
            raise ContextExceeded(f"the prompt fills all of {self.context} tokens")
        reason = event.get("done_reason") if event.get("done") else None
        return Chunk(
            text=message.get("content") or "",
            thinking=message.get("thinking") or "",
            call="".join(json.dumps(call["function"]["arguments"]) for call in message.get("tool_calls") or ()),
            tokens=tokens_of(event.get("logprobs")),
            ending=None if not reason else "length" if reason == "length" else "stop",
            usage=(read, event.get("eval_count", 0)) if reason else None,
        )

    def _fits(self) -> bool:
        connection = self.connection
        body = {"model": self.name, "messages": [], "shift": False, "options": {"num_ctx": self.context}}
        with connection.translating():
            response = connection.http.post(f"{connection.root}/api/chat", json=body)
        if response.is_error and "memory" in response.text:
            return False
        connection.check(response)
        running = [m for m in (connection.ask("/api/ps") or {}).get("models") or () if m.get("name") == self.name]
        return not any(0 < entry.get("size_vram", 0) < entry.get("size", 0) for entry in running)
