"""Any server with OpenAI's chat API, such as LM Studio. llama-server and vLLM add their own options to it."""

from collections.abc import Generator
from typing import Any

from fleet_agent.models.chat import ContextExceeded, Request, conversation_tokens
from fleet_agent.models.servers.connection import Connection, Trouble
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

_CONTEXT_FIELDS = ("max_model_len", "loaded_context_length", "context_length", "context_window")
_LEAST_CUT = 1000  # tokens that a server leaves of a prompt
_LEAST_SHARE, _USUAL_SHARE = 0.35, 0.6  # of our estimate, that a whole prompt has always, and as a rule


class OpenAIStyle(Server):
    kind = "an OpenAI-style server"

    @classmethod
    def recognise(cls, connection: Connection, wishes: Wishes, say: Say) -> "Server | None":
        models = listed_models(connection)
        if models is None:
            return None
        name = choose_model(connection, wishes.model, list(models))
        limits = [models.get(name, {}).get(field) for field in _CONTEXT_FIELDS]
        return cls(connection, wishes, say, name, next((n for n in limits if isinstance(n, int) and n > 0), None))

    def options(self, request: Request) -> dict[str, Any]:
        """Return the fields of a request that OpenAI's API lacks."""
        return {} if request.may_think else {"chat_template_kwargs": {"enable_thinking": False}}

    def stream(self, request: Request, is_plain: bool) -> Generator[Chunk, None, None]:
        body: dict[str, Any] = {"model": self.name, "messages": messages_of(request), "stream": True}
        body |= {"max_tokens": request.most_tokens, "seed": request.seed}
        body |= {"temperature": request.temperature, "top_p": TOP_P}
        if not is_plain:
            body |= {"logprobs": True, "top_logprobs": TOP, "stream_options": {"include_usage": True}}
            body |= {"frequency_penalty": 0, "presence_penalty": 0} | self.options(request)
        for chunk in self.chunks("/v1/chat/completions", body, _chunk):
            if chunk.usage and _was_cut(chunk.usage[0], conversation_tokens(request.messages)):
                raise ContextExceeded(f"the server read only {chunk.usage[0]} tokens of the prompt")
            yield chunk


def listed_models(connection: Connection) -> dict[str, dict[str, Any]] | None:
    """Return each model's entry by its name, or None if the server has no such list."""
    entries = (connection.ask("/v1/models") or {}).get("data")
    if not isinstance(entries, list):
        return None
    return {str(entry["id"]): entry for entry in entries if isinstance(entry, dict) and "id" in entry}


def _was_cut(read: int, estimate: int) -> bool:
    """Return whether the server read far less than was sent, or just as much as a usual context holds."""
    is_round = any(0 <= 2**power - read <= 2 for power in range(10, 18))
    return read >= _LEAST_CUT and read < estimate * (_USUAL_SHARE if is_round else _LEAST_SHARE)


def _chunk(event: dict[str, Any]) -> Chunk:
    choice = (event.get("choices") or [{}])[0]
    delta, usage, reason = choice.get("delta") or {}, event.get("usage"), choice.get("finish_reason")
    if reason in ("abort", "error") or event.get("object") == "error":
        raise Trouble("cut off its reply")
    text = delta.get("content") or ""
    return Chunk(
        text=text if isinstance(text, str) else "".join(part.get("text", "") for part in text),
        call="".join(call["function"].get("arguments") or "" for call in delta.get("tool_calls") or ()),
        thinking=delta.get("reasoning_content") or delta.get("reasoning") or "",
        tokens=tokens_of((choice.get("logprobs") or {}).get("content")),
        ending=None if not reason else "length" if reason == "length" else "stop",
        usage=(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0) if usage else None,
    )
