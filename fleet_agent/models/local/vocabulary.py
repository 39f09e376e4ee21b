"""Text to tokens and back."""

from collections.abc import Sequence
from functools import cached_property

from fleet_agent.models.chat import Request
from fleet_agent.models.local.template import Template
from fleet_agent.models.local.tokenizer import Tokenizer


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, stop_tokens: Sequence[int]) -> None:
        self._tokenizer, self.template = tokenizer, Template(tokenizer)
        self.stop_tokens = frozenset([*stop_tokens, *tokenizer.special_tokens])
        # Some tokenizers drop the space that starts a text, so tokens are decoded behind this anchor.
        self._anchor = self.encode("a")
        self._pieces: dict[int, str] = {}
        self._before, self._after = map(self._encode_trusted, self.template.around(["user"]))
        self._ends = stop_tokens

    @cached_property
    def chat_stop_tokens(self) -> frozenset[int]:
        """The tokens that end a turn. Other control tokens may mark a model's thoughts."""
        after_reply = self._encode_trusted(self.template.around(["user", "assistant", "user"])[2])
        named = [token for token in after_reply if token in self.stop_tokens][:1]
        tags = self.template.thought_tags
        after_thoughts = self._encode_trusted(tags[1]) if tags else []
        return frozenset([*self._ends, *named]).difference(after_thoughts)

    def encode(self, text: str) -> list[int]:
        """Encode untrusted text, in which nothing can become a control token."""
        return self._tokenizer.encode(text.encode("utf-8", "replace").decode())

    def frame(self, request: str, head: str, body: str) -> tuple[list[int], list[int], str]:
        """Return the tokens of a chat whose reply starts with `head`, those of `body`, and the text between them.

        Head and body are tokenised together, as the model saw such text in training. Where one token
        spans the boundary, it goes with the prompt, and its part of the body is the third value.
        """
        reply = self.encode(head + body)
        whole = self.text(reply)
        boundary = next(
            (n for n in range(len(reply), -1, -1) if len(whole) - len(self.text(reply[:n])) >= len(body)), 0
        )
        if not body.startswith(self.text(reply[boundary:])):
            boundary += 1
        prompt = [*self._before, *self.encode(request), *self._after, *reply[:boundary]]
        return prompt, reply[boundary:], body[: max(0, len(body) - len(self.text(reply[boundary:])))]

    def chat(self, request: Request) -> tuple[list[int], str]:
        """Return the prompt's tokens, up to the start of the reply, and the tag of any thoughts that it leaves open."""
        parts, open_tag = self.template.prompt(request)
        tokens: list[int] = []
        for text, is_trusted in parts:
            tokens += self._encode_trusted(text) if is_trusted else self.encode(text)
        return tokens, open_tag

    def end_of_thoughts(self, request: Request) -> list[int]:
        return self._encode_trusted(self.template.end_of_thoughts(request))

    def chat_pieces(self, tokens: Sequence[int]) -> list[str]:
        """Return each token's text, with the control tokens that do not end the turn written out."""
        marks = self.stop_tokens - self.chat_stop_tokens
        pairs = zip(tokens, self.pieces(tokens), strict=True)
        return [self._decode([token]) if token in marks else piece for token, piece in pairs]

    def piece(self, token: int) -> str:
        if token not in self._pieces:
            self._pieces[token] = "" if token in self.stop_tokens else self._decode([token])
        return self._pieces[token]

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """Return each token's text. A character that is split across tokens goes with the last of them."""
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

    def _encode_trusted(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, trusted=True)
