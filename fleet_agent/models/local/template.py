"""A conversation as text, through the model's chat template.

Untrusted text never goes through the template. A numbered slot replaces it, so that it cannot become a control token.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.chat import Message, Request, Tool
from fleet_agent.models.local.tokenizer import Tokenizer
from fleet_agent.models.text_tools import calls_as_text, without_tools

Part = tuple[str, bool]  # a text, and whether it may hold control tokens

_SLOT = "FLEET-AGENT-REQUEST"
# gpt-oss writes its thoughts, its calls and its answer as messages in separate channels.
_ANALYSIS, _FINAL, _COMMENTARY = (
    "<|channel|>analysis<|message|>",
    "<|channel|>final<|message|>",
    "<|channel|>commentary",
)
_CHANNEL_CALL = re.compile(r"\bto=(?:functions\.)?([\w.]+).{0,80}?<\|message\|>(.*)", re.S)
_NEXT_MESSAGE = "<|start|>assistant"
_THOUGHT_TAGS = (
    (_ANALYSIS, f"<|end|>{_NEXT_MESSAGE}"),
    ("<think>", "</think>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
)
# What a model writes around a call. In its own replies, these are read back as the tokens that it wrote.
_CALL_MARK = re.compile(
    r'(</?tool_call>|<\|tool_call>|<tool_call\|>|<\|"\|>|</?arg_(?:key|value)>|\[(?:TOOL_CALLS|ARGS)\]'
    r"|<\|(?:channel|constrain|message)\|>)"
)
# A template that inserts today would change the patch by the day.
_TODAY, _DAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""), datetime(2025, 1, 1)


class Template:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # What opens and closes the model's thoughts, if the template knows of any.
        self.thought_tags = next((tags for tags in _THOUGHT_TAGS if tags[0] in tokenizer.template), None)
        self._has_channels = _ANALYSIS in tokenizer.template

    @cached_property
    def supports_tools(self) -> bool:
        tool = Tool(name="a_tool_of_ours", description="", parameters={"type": "object", "properties": {}})
        try:
            return tool.name in self._render([{"role": "user", "content": _SLOT}], [tool])
        except EnvironmentFault:
            return False

    def around(self, roles: Sequence[str]) -> list[str]:
        """Return the text before each message, and that up to an answer with no thoughts."""
        chat = self._render([{"role": role, "content": _SLOT} for role in roles])
        return self._without_thoughts(chat).split(_SLOT, len(roles))

    def end_of_thoughts(self, request: Request) -> str:
        """Return the text that closes the thoughts, and leads to the answer."""
        closing = self.thought_tags[1] if self.thought_tags else "</think>"
        if not self._has_channels or request.start.startswith(("<|channel|>", " to=")):
            return closing
        return closing + (_COMMENTARY if request.tools and not request.is_continued else _FINAL)

    def prompt(self, request: Request) -> tuple[list[Part], str]:
        """Return the prompt up to the end of the request's start, and the tag of any thoughts that it leaves open."""
        slots: list[list[Part]] = []

        def slot(text: str, is_reply: bool = False) -> str:
            pieces = _CALL_MARK.split(text) if is_reply else [text]
            slots.append([(piece, number % 2 == 1) for number, piece in enumerate(pieces)])
            return f"{_SLOT}-{len(slots) - 1}-"

        request = request if self.supports_tools else without_tools(request)
        messages: list[dict[str, Any]] = []
        follows_call = False
        for message in calls_as_text(request.messages):
            if message.role != "assistant":
                messages.append({"role": "tool" if follows_call else "user", "content": slot(message.content)})
                continue
            sent: dict[str, Any] = {"role": "assistant", "content": slot(message.content, is_reply=True)}
            messages.append(sent)
            if message.thinking:
                sent["reasoning_content"] = sent["thinking"] = slot(message.thinking.strip())
            follows_call = bool(request.tools) and self._is_answered_by_a_tool(message)
            if follows_call and (call := _CHANNEL_CALL.search(message.content)):
                sent |= {"content": "", "tool_calls": [{"function": {"name": call[1], "arguments": slot(call[2])}}]}

        tags = self.thought_tags
        chat = self._render(messages, request.tools, thinks=tags is not None and request.may_think)
        if self._has_channels:  # whose template quotes the arguments, which are JSON already
            chat = re.sub(rf'"({_SLOT}-\d+-)"', r"\1", chat)
        if tags and request.thinking:
            opening = "" if chat.rstrip().endswith(tags[0]) else tags[0]
            chat += opening + slot(request.thinking) + self.end_of_thoughts(request)
        elif self._has_channels and _CHANNEL_CALL.search(request.start):
            pass  # the start names its own channel
        elif request.start or (self._has_channels and not request.may_think and not request.tools):
            chat = self._without_thoughts(chat)
        open_tag = tags[0] if tags and chat.rstrip().endswith(tags[0]) else ""

        parts: list[Part] = []
        for number, text in enumerate(re.split(rf"{_SLOT}-(\d+)-", chat + slot(request.start, is_reply=True))):
            parts += slots[int(text)] if number % 2 else [(text, True)]
        return parts, open_tag

    def _is_answered_by_a_tool(self, reply: Message) -> bool:
        """Return whether the reply has a call, whose result the template can show as a tool's."""
        if self._has_channels:
            return bool(_CHANNEL_CALL.search(reply.content))
        return bool(_CALL_MARK.search(reply.content)) and self._takes_results_of_written_calls

    @cached_property
    def _takes_results_of_written_calls(self) -> bool:
        """Whether a tool's message may follow a call that is in the text of a reply. Strict templates refuse that."""
        try:
            self.around(["user", "assistant", "tool", "assistant", "tool"])
        except EnvironmentFault:
            return False
        return True

    def _without_thoughts(self, chat: str) -> str:
        """Return the chat with the reply's thoughts skipped, where the template would have the model think."""
        for opening, rest in ((_NEXT_MESSAGE, _FINAL), ("<think>", "\n\n</think>\n\n")):
            if chat.rstrip().endswith(opening):
                return chat.rstrip() + rest
        return chat

    def _render(self, messages: list[dict[str, Any]], tools: Sequence[Tool] = (), thinks: bool = False) -> str:
        """Return the chat as text, up to the reply. A base model gets blank lines."""
        tokenizer = self._tokenizer
        if not tokenizer.template:
            first = "" if tokenizer.bos_token is None else tokenizer.decode([tokenizer.bos_token])
            return first + "".join(f"{message['content']}\n\n" for message in messages)
        template = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), tokenizer.template)
        # With its thoughts preserved, a past turn reads as it was written, and the next turn shares all of it.
        settings: dict[str, Any] = {"enable_thinking": thinks, "preserve_thinking": True, "date_string": "1 Jan 2025"}
        if self._has_channels and not thinks:  # it cannot be kept from thinking
            settings["reasoning_effort"] = "low"
        elif "xhigh" in template:  # Qwen3.8's default, which outruns any budget
            settings["reasoning_effort"] = "medium"
        if tools:
            settings["tools"] = [tool.declaration() for tool in tools]
        try:
            chat = tokenizer.render(template, messages, add_generation_prompt=True, **settings)
        except (TemplateError, TypeError) as error:
            raise EnvironmentFault(f"The model's chat template refuses the conversation: {error}") from error
        slots = [message["content"] for message in messages]
        if any(chat.count(slot) < slots.count(slot) for slot in slots):
            raise EnvironmentFault("The model's chat template leaves out a message. Choose another --model.")
        return chat
