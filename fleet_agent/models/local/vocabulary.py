"""Text to tokens and back."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.chat import Request, Tool
from fleet_agent.models.local.tokenizer import Tokenizer

_SLOT = "FLEET-AGENT-REQUEST"
_FINAL_CHANNEL = (
    "<|start|>assistant",
    "<|channel|>final<|message|>",
)  # how gpt-oss's template ends, and what it lacks
_SKIPPED_THOUGHTS = "<think>", "\n\n</think>\n\n"  # the same, for a template that always opens the thoughts
_THOUGHT_TAGS = (
    ("<|channel|>analysis<|message|>", "<|end|>" + "".join(_FINAL_CHANNEL)),
    ("<think>", "</think>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
)
# A template that inserts today would change the patch by the day.
_TODAY, _DAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""), datetime(2025, 1, 1)


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, stop_tokens: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self.stop_tokens = frozenset([*stop_tokens, *tokenizer.special_tokens])
        # Some tokenizers drop the space that starts a text, so tokens are decoded behind this anchor.
        self._anchor = self.encode("a")
        self._pieces: dict[int, str] = {}
        self._before, self._after = self._between(["user"], is_begun=True)
        self._ends = stop_tokens

    @cached_property
    def chat_stop_tokens(self) -> frozenset[int]:
        """The tokens that end a turn. Other control tokens may mark a model's thoughts."""
        after_reply = self._between(["user", "assistant", "user"])[2]
        named = [token for token in after_reply if token in self.stop_tokens][:1]
        return frozenset([*self._ends, *named])

    def encode(self, text: str) -> list[int]:
        """Tokens of foreign text, in which nothing can become a control token."""
        return self._tokenizer.encode(text.encode("utf-8", "replace").decode())

    def frame(self, request: str, head: str, body: str) -> tuple[list[int], list[int], str]:
        """Tokens of a chat whose reply starts with `head`, tokens of `body`, and the text between them.

        Head and body are tokenised together, as the model saw such text in training. Where one token
        spans the seam, it goes with the prompt, and its part of the body is the third value.
        """
        reply = self.encode(head + body)
        whole = self.text(reply)
        seam = next((n for n in range(len(reply), -1, -1) if len(whole) - len(self.text(reply[:n])) >= len(body)), 0)
        if not body.startswith(self.text(reply[seam:])):
            seam += 1
        prompt = [*self._before, *self.encode(request), *self._after, *reply[:seam]]
        return prompt, reply[seam:], body[: max(0, len(body) - len(self.text(reply[seam:])))]

    @cached_property
    def thought_tags(self) -> tuple[str, str] | None:
        """What opens and closes the model's thoughts, if its template knows of any."""
        return next((tags for tags in _THOUGHT_TAGS if tags[0] in self._tokenizer.template), None)

    @cached_property
    def supports_tools(self) -> bool:
        """Whether the template declares tools. gpt-oss's does, but the channel that we open for it has no calls."""
        tool = Tool(name="a_tool_of_ours", description="", parameters={"type": "object", "properties": {}})
        try:
            chat = self._render([{"role": "user", "content": _SLOT}], tools=[tool])
        except EnvironmentFault:
            return False
        return tool.name in chat and not chat.rstrip().endswith(_FINAL_CHANNEL[0])

    def chat(self, request: Request) -> tuple[list[int], str]:
        """Return the prompt's tokens, up to the start of the reply, and the tag of any thoughts that it leaves open.

        The messages are the user's and the model's, with any calls as text.
        """
        texts: list[str] = []

        def slot(text: str) -> str:
            texts.append(text)
            return f"{_SLOT}-{len(texts) - 1}-"

        messages = [{"role": message.role, "content": slot(message.content)} for message in request.messages]
        for sent, message in zip(messages, request.messages, strict=True):
            if message.thinking:
                sent["reasoning_content"] = slot(message.thinking)
        tags = self.thought_tags
        thinks = tags is not None and request.may_think
        chat, left_open = self._render(messages, request.tools, thinks), ""
        if tags and request.thinking:
            opening = "" if chat.rstrip().endswith(tags[0]) else tags[0]
            chat += opening + slot(request.thinking) + tags[1]
        elif not thinks:
            chat = _without_thoughts(chat, is_begun=bool(request.start))
        if tags and chat.rstrip().endswith(tags[0]):
            left_open = tags[0]
        tokens: list[int] = []
        for number, part in enumerate(re.split(rf"{_SLOT}-(\d+)-", chat)):
            tokens += self.encode(texts[int(part)]) if number % 2 else self._tokenizer.encode(part, trusted=True)
        return [*tokens, *self.encode(request.start)], left_open

    def chat_pieces(self, tokens: Sequence[int]) -> list[str]:
        """Each token's text, with the control tokens that do not end the turn spelt out."""
        marks = self.stop_tokens - self.chat_stop_tokens
        pairs = zip(tokens, self.pieces(tokens), strict=True)
        return [self._decode([token]) if token in marks else piece for token, piece in pairs]

    def piece(self, token: int) -> str:
        if token not in self._pieces:
            self._pieces[token] = "" if token in self.stop_tokens else self._decode([token])
        return self._pieces[token]

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """Each token's text. A character that is split across tokens goes with the last of them."""
        pieces, start = [], 0
        for end in range(1, len(tokens) + 1):
            text = self.text(tokens[start:end])
            whole = not text.endswith("\ufffd") or end - start > 4
            pieces.append(text if whole else "")
            start = end if whole else start
        return pieces

    def text(self, tokens: Sequence[int]) -> str:
        joined = "".join(map(self.piece, tokens))
        if "\ufffd" in joined:  # a character that is split across tokens
            return self._decode([token for token in tokens if token not in self.stop_tokens])
        return joined

    def _decode(self, tokens: Sequence[int]) -> str:
        decode = self._tokenizer.decode
        return decode([*self._anchor, *tokens])[len(decode(self._anchor)) :]

    def _between(self, roles: Sequence[str], is_begun: bool = False) -> list[list[int]]:
        """The tokens before each message's words, and after the last."""
        chat = _without_thoughts(self._render([{"role": role, "content": _SLOT} for role in roles]), is_begun)
        return [self._tokenizer.encode(part, trusted=True) for part in chat.split(_SLOT, len(roles))]

    def _render(self, messages: list[dict[str, str]], tools: Sequence[Tool] = (), thinks: bool = False) -> str:
        """Return the chat as text, up to the reply. A base model gets blank lines."""
        tokenizer = self._tokenizer
        if not tokenizer.template:
            first = "" if tokenizer.bos_token is None else tokenizer.decode([tokenizer.bos_token])
            return first + "".join(f"{message['content']}\n\n" for message in messages)
        template = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), tokenizer.template)
        # With its thoughts preserved, a past turn reads as it was written, and the next turn shares all of it.
        settings: dict[str, Any] = {"enable_thinking": thinks, "preserve_thinking": True, "date_string": "1 Jan 2025"}
        if tools:
            settings["tools"] = [{"type": "function", "function": tool.model_dump()} for tool in tools]
        try:
            chat = tokenizer.render(template, messages, add_generation_prompt=True, **settings)
        except TemplateError as error:
            raise EnvironmentFault(f"The model's chat template refuses the conversation: {error}") from error
        slots = [message["content"] for message in messages]
        if any(chat.count(slot) < slots.count(slot) for slot in slots):
            raise EnvironmentFault("The model's chat template leaves out a message. Choose another --model.")
        return chat


def _without_thoughts(chat: str, is_begun: bool) -> str:
    """Return the chat with the reply's thoughts skipped. A model that must think does so unless its reply is begun."""
    for opening, rest in (_FINAL_CHANNEL, _SKIPPED_THOUGHTS) if is_begun else (_FINAL_CHANNEL,):
        if chat.rstrip().endswith(opening):
            chat = chat.rstrip() + rest
    return chat
