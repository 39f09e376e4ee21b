"""Text to tokens and back."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from jinja2 import TemplateError

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.local.tokenizer import Tokenizer

_SLOT = "FLEET-AGENT-REQUEST"
_FINAL_CHANNEL = (
    "<|start|>assistant",
    "<|channel|>final<|message|>",
)  # how gpt-oss's template ends, and what it lacks
_SKIPPED_THOUGHTS = "<think>", "\n\n</think>\n\n"  # the same, for a template that always opens the thoughts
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

    def chat(self, messages: Sequence[tuple[str, str]], start: str = "") -> list[int]:
        """Tokens of a conversation of (role, text), up to the `start` of the reply.

        Thinking is off where the template allows that. A model that must think does so unless its reply has a `start`.
        """
        try:
            frames = self._between([role for role, _ in messages], is_begun=bool(start))
        except EnvironmentFault:
            if len(messages) < 2 or messages[0][0] != "system":
                raise
            (_, system), (role, text), *rest = messages  # some templates have no place for a system message
            return self.chat([(role, f"{system}\n\n{text}"), *rest], start)
        texts = [*(text for _, text in messages), start]
        return [token for frame, text in zip(frames, texts, strict=True) for token in (*frame, *self.encode(text))]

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
        """The tokens before each message's words, and after the last. A base model gets blank lines."""
        tokenizer = self._tokenizer
        if not tokenizer.template:
            return [[] if tokenizer.bos_token is None else [tokenizer.bos_token], *[self.encode("\n\n")] * len(roles)]
        template = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), tokenizer.template)
        messages = [{"role": role, "content": _SLOT} for role in roles]
        # With its thoughts preserved, a past turn reads as it was written, and the next turn shares all of it.
        settings = {"enable_thinking": False, "preserve_thinking": True, "date_string": "1 Jan 2025"}
        try:
            chat = tokenizer.render(template, messages, add_generation_prompt=True, **settings)
        except TemplateError as error:
            raise EnvironmentFault(f"The model's chat template refuses the conversation: {error}") from error
        if chat.count(_SLOT) < len(roles):
            raise EnvironmentFault("The model's chat template leaves out a message. Choose another --model.")
        for opening, rest in (_FINAL_CHANNEL, _SKIPPED_THOUGHTS) if is_begun else (_FINAL_CHANNEL,):
            if chat.rstrip().endswith(opening):
                chat = chat.rstrip() + rest
        return [tokenizer.encode(part, trusted=True) for part in chat.split(_SLOT, len(roles))]
