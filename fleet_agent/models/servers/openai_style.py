"""Any server with OpenAI's chat API, such as LM Studio. llama-server and vLLM add their own options to it."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from fleet_agent.models.chat import ContextExceeded, Message, Request, conversation_tokens
from fleet_agent.models.servers.connection import DONE, Connection, RetryableError
from fleet_agent.models.servers.server import TOP, Feature, Say, Server, ServerOptions, arguments_of, choose_model
from fleet_agent.models.servers.stream import CallPart, Chunk, ending_of, tokens_of

_CONTEXT_FIELDS = ("max_model_len", "loaded_context_length", "context_length", "context_window")
_MIN_CUT = 1000  # the fewest tokens to which a server cuts a prompt
_MIN_SHARE, _USUAL_SHARE = 0.35, 0.6  # of our estimate: an uncut prompt always, or usually, has this much


class OpenAIStyle(Server):
    kind = "an OpenAI-style server"

    @classmethod
    def recognise(cls, connection: Connection, options: ServerOptions, say: Say) -> "Server | None":
        models = listed_models(connection)
        if models is None and options.model == "auto":
            return None
        models = models or {}
        name = choose_model(connection, options.model, list(models))
        limits = [models.get(name, {}).get(field) for field in _CONTEXT_FIELDS]
        limit = next((n for n in limits if isinstance(n, int) and n > 0), None)
        return cls(connection, options, say, name, limit or _lm_studio_context(connection, name))

    @property
    def path(self) -> str:
        return f"{self.connection.base}/chat/completions"

    def options(self, request: Request) -> dict[str, Any]:
        """Return the fields of a request that not every server knows."""
        fields: dict[str, Any] = {"logprobs": True, "top_logprobs": TOP, "stream_options": {"include_usage": True}}
        if not request.may_think:  # gpt-oss cannot be kept from thinking, and takes an effort
            fields["chat_template_kwargs"] = {"enable_thinking": False, "reasoning_effort": "low"}
        return fields

    def body(self, request: Request, left_out: Collection[Feature]) -> dict[str, Any]:
        has_extras = "extras" not in left_out
        body: dict[str, Any] = {"model": self.name, "stream": True, "max_tokens": request.most_tokens}
        body |= {"seed": request.seed, "messages": [_message(m, has_extras) for m in self.messages(request)]}
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.tools:
            body["tools"] = [tool.declaration() for tool in request.tools]
        return body | self.options(request) if has_extras else body

    def chunk(self, event: dict[str, Any], request: Request) -> Chunk:
        choice = (event.get("choices") or [{}])[0]
        delta = choice.get("delta") or choice.get("message") or {}  # a proxy may send the whole reply at once
        usage, reason, text = event.get("usage"), choice.get("finish_reason"), delta.get("content") or ""
        if reason in ("abort", "error") or event.get("object") == "error":
            raise RetryableError("cut off its reply")
        if usage and _was_cut(usage.get("prompt_tokens") or 0, _min_tokens(request)):
            raise ContextExceeded(f"the server read only {usage['prompt_tokens']} tokens of the prompt")
        return Chunk(
            text=text if isinstance(text, str) else "".join(part.get("text", "") for part in text),
            thinking=delta.get("reasoning_content") or delta.get("reasoning") or "",
            calls=[_call_part(call) for call in delta.get("tool_calls") or ()],
            tokens=tokens_of((choice.get("logprobs") or {}).get("content")),
            ending=ending_of(reason),
            usage=(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0) if usage else None,
            is_last=event is DONE,
        )


def listed_models(connection: Connection) -> dict[str, dict[str, Any]] | None:
    """Return each model's entry by its name, or None if the server has no such list. This finds the API's base."""
    for base in dict.fromkeys([connection.base, "/v1"]):
        entries = (connection.ask(f"{base}/models") or {}).get("data")
        if isinstance(entries, list):
            connection.base = base
            return {str(entry["id"]): entry for entry in entries if isinstance(entry, dict) and "id" in entry}
    return None


def _lm_studio_context(connection: Connection, name: str) -> int | None:
    """Return the context that LM Studio has loaded the model with, which only its own API gives."""
    with suppress(KeyError, TypeError):
        for model in (connection.ask("/api/v1/models") or {})["models"]:
            for instance in model["loaded_instances"]:
                if name in (instance["id"], model["key"]):
                    return int(instance["config"]["context_length"])
    return None


def _message(message: Message, has_thoughts: bool) -> dict[str, Any]:
    sent: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.thinking and has_thoughts:  # llama-server reads the first name, and vLLM the second
        sent |= {"reasoning_content": message.thinking, "reasoning": message.thinking}
    if message.role == "tool":
        sent["tool_call_id"] = message.call_id
    for call in message.calls:
        function = {"name": call.name, "arguments": json.dumps(arguments_of(call.arguments), ensure_ascii=False)}
        sent.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
    return sent


def _call_part(call: dict[str, Any]) -> CallPart:
    function = call.get("function") or {}
    arguments = function.get("arguments") or ""
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return CallPart(call.get("index"), call.get("id") or "", function.get("name") or "", arguments)


def _was_cut(read: int, estimate: int) -> bool:
    """Return whether the server read far less than was sent, or just as much as a usual context holds."""
    is_round = any(0 <= 2**power - read <= 2 for power in range(10, 18))
    return read >= _MIN_CUT and read < estimate * (_USUAL_SHARE if is_round else _MIN_SHARE)


def _min_tokens(request: Request) -> int:
    """Estimate the prompt's tokens without earlier thoughts, which many templates drop."""
    return conversation_tokens(message.model_copy(update={"thinking": ""}) for message in request.messages)
