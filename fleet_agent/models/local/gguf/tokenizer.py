"""The tokenizer and chat template inside a GGUF file."""

import ctypes
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import llama_cpp
from transformers.utils.chat_template_utils import render_jinja_template

from fleet_agent.models.local.gguf.network import GgufNetwork

_MAX_PIECE_BYTES = 1024


class GgufTokenizer:
    def __init__(self, network: GgufNetwork) -> None:
        self._network, self._vocab = network, network.vocab  # the network owns the vocabulary's memory
        tokens = range(network.vocabulary_size)
        self.special_tokens: Sequence[int] = [n for n in tokens if llama_cpp.llama_vocab_is_control(self._vocab, n)]
        bos, eos = llama_cpp.llama_vocab_bos(self._vocab), llama_cpp.llama_vocab_eos(self._vocab)
        self.bos_token = bos if bos >= 0 else None
        self._names = {name: self.decode([n]) for name, n in (("bos_token", bos), ("eos_token", eos)) if n >= 0}
        self.template = (llama_cpp.llama_model_chat_template(network.model, None) or b"").decode()

    def encode(self, text: str, trusted: bool = False) -> list[int]:
        """Return the tokens. Untrusted text is split inside tags such as `<think>`, which llama.cpp would match."""
        for tag in () if trusted else self._tags:
            if tag in text:
                return [
                    token for part in re.split(f"(?<=<)(?={re.escape(tag[1:])})", text) for token in self.encode(part)
                ]
        data = text.encode()
        found = (llama_cpp.llama_token * (len(data) + 8))()
        return found[: llama_cpp.llama_tokenize(self._vocab, data, len(data), found, len(found), False, trusted)]

    def decode(self, tokens: Sequence[int]) -> str:
        piece, data = ctypes.create_string_buffer(_MAX_PIECE_BYTES), b""
        for token in tokens:
            size = llama_cpp.llama_token_to_piece(self._vocab, token, piece, len(piece), 0, True)
            data += piece.raw[:size]
        return data.decode(errors="replace")

    def render(self, template: str, messages: list[dict[str, str]], **variables: Any) -> str:
        return str(render_jinja_template([messages], chat_template=template, **self._names, **variables)[0][0])

    @cached_property
    def _tags(self) -> list[str]:
        added = (
            self.decode([token])
            for token in range(self._network.vocabulary_size)
            if llama_cpp.llama_vocab_get_attr(self._vocab, token) & llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
        )
        return [text for text in added if text.startswith("<") and len(text) > 1]
