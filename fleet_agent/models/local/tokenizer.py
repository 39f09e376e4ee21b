"""The tokenizer interface, and its implementation for transformers."""

from collections.abc import Sequence
from typing import Any, Protocol


class Tokenizer(Protocol):
    special_tokens: Sequence[int]
    bos_token: int | None
    template: str  # of a chat, or empty

    def encode(self, text: str, trusted: bool = False) -> list[int]:
        """Return the text's tokens. Only a trusted text may hold control tokens."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def render(self, template: str, messages: list[dict[str, str]], **variables: Any) -> str:
        """Return the chat as text."""


class PretrainedTokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = [token for token, entry in tokenizer.added_tokens_decoder.items() if entry.special]
        self.special_tokens: Sequence[int] = [*tokenizer.all_special_ids, *added]
        self.bos_token: int | None = tokenizer.bos_token_id
        self.template: str = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        # Stop it from composing accents, and from reading a tag such as `<think>` in a text as its token.
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            if type(backend.normalizer).__name__ == "NFC":
                backend.normalizer = None
            tags = tokenizer.added_tokens_decoder.values()
            backend.add_special_tokens([tag.content for tag in tags if not tag.special and tag.content.startswith("<")])

    def encode(self, text: str, trusted: bool = False) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=not trusted))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def render(self, template: str, messages: list[dict[str, str]], **variables: Any) -> str:
        return str(self._tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False, **variables))
