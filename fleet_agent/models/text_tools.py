"""Tools and their calls as plain text, for a server or a chat template that has no place for them."""

import json
from collections.abc import Sequence

from fleet_agent.models.chat import Message, Request

_HOW_TO_CALL = """# Tools

To call a tool, write this and end your reply:
<tool_call>
{"name": "the tool's name", "arguments": {"parameter": "value"}}
</tool_call>

The tools:
"""


def without_tools(request: Request) -> Request:
    """Return the request with its tools described at the start of the first message, and its calls as text."""
    first, *rest = calls_as_text(request.messages)
    if request.tools:
        tools = "\n".join(tool.model_dump_json() for tool in request.tools)
        first = first.model_copy(update={"content": f"{_HOW_TO_CALL}{tools}\n\n{first.content}"})
    return request.model_copy(update={"messages": (first, *rest), "tools": ()})


def calls_as_text(messages: Sequence[Message]) -> list[Message]:
    """Return user and assistant messages that alternate, as strict templates require."""
    plain: list[Message] = []
    for message in messages:
        if message.role == "assistant":
            calls = [call_text(f'{{"name": {json.dumps(c.name)}, "arguments": {c.arguments}}}') for c in message.calls]
            content = "\n".join(part for part in (message.content, *calls) if part)
            plain.append(Message(role="assistant", content=content, thinking=message.thinking))
            continue
        content = message.content
        if message.role == "tool":
            content = f"<tool_response>\n{content}\n</tool_response>"
        if plain and plain[-1].role == "user":
            content = f"{plain.pop().content}\n\n{content}"
        plain.append(Message(role="user", content=content))
    return plain


def call_text(body: str) -> str:
    return f"<tool_call>\n{body}\n</tool_call>"
