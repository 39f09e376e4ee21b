"""Text to tokens and back."""

import re
from collections.abc import Sequence
from datetime import datetime

from fleet_agent.inference.tokenizer import Tokenizer

_SLOT = "FLEET-AGENT-REQUEST"
# A template that inserts today would change the patch by the day.
_TODAY, _DAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""), datetime(2025, 1, 1)


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, stop_tokens: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self.stop_tokens = frozenset([*stop_tokens, *tokenizer.special_tokens])
        # Some tokenizers drop the space that starts a text, so tokens are decoded behind this anchor.
        self._anchor = self.encode("a")
        self._pieces: dict[int, str] = {}
        self._before, self._after = self._template()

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

    def plain(self, text: str) -> list[int]:
        """Tokens of a text to go on with, outside any chat."""
        return [*self._tokenizer.lead, *self.encode(text)]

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

    def _template(self) -> tuple[list[int], list[int]]:
        """The tokens before and after the user's words. A base model gets a blank line."""
        tokenizer = self._tokenizer
        if not tokenizer.template:
            return ([] if tokenizer.bos_token is None else [tokenizer.bos_token]), self.encode("\n\n")
        template = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), tokenizer.template)
        chat = tokenizer.render(
            template, _SLOT, add_generation_prompt=True, enable_thinking=False, date_string="1 Jan 2025"
        )
        before, _, after = chat.partition(_SLOT)
        return tokenizer.encode(before, trusted=True), tokenizer.encode(after, trusted=True)
