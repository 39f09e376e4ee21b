"""Collecting the chunks of a streamed response into a reply."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from fleet_agent.models.chat import Ending, Reply, Request, Token, ToolCall, is_looping, request_tokens
from fleet_agent.models.servers.connection import RetryableError
from fleet_agent.models.thinking import split_thoughts

_CHARACTERS_IN_A_TOKEN = 4


@dataclass(frozen=True)
class CallPart:
    """A tool call, or more of its arguments."""

    index: int | None  # None for a part that has no index: it starts a call if it has a name
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Chunk:
    text: str = ""
    thinking: str = ""
    calls: Sequence[CallPart] = ()
    tokens: Sequence[Token] = ()
    ending: Ending | None = None
    usage: tuple[int, int] | None = None  # the tokens of the prompt and of the reply
    is_last: bool = False  # it marks the end of the stream, and may give no reason

    @property
    def size(self) -> int:
        """How many tokens it holds, by an estimate where they are not listed."""
        written = self.thinking + self.text + "".join(call.arguments for call in self.calls)
        return len(self.tokens) or max(bool(written), len(written) // _CHARACTERS_IN_A_TOKEN)


class Collector:
    def __init__(self, request: Request, thinking_budget: float) -> None:
        self.text = ""  # as it came, with any echo of the start and any thoughts in tags
        self._request, self._thinking_budget = request, thinking_budget
        self._thinking = ""
        self._calls: list[CallPart] = []
        self._tokens: list[tuple[Token, int]] = []  # each with the length of the text once it had come
        self._echo = 0  # how much text came before the first token
        self._size = 0
        self._ending: Ending | None = None
        self._usage: tuple[int, int] | None = None

    def add(self, chunk: Chunk) -> bool:
        """Take a chunk. Return whether the rest of the stream is still needed."""
        if chunk.tokens and not self._tokens:
            self._echo = len(self.text)
        self.text += chunk.text
        self._thinking += chunk.thinking
        self._size += chunk.size
        self._ending, self._usage = chunk.ending or self._ending, chunk.usage or self._usage
        for part in chunk.calls:
            self._add_to_calls(part)
        if chunk.text or not chunk.thinking:
            self._tokens += [(token, len(self.text)) for token in chunk.tokens]
        if self._ending:
            return True  # the usage may follow
        if chunk.is_last:
            self._ending = "length" if len(self._tokens) >= self._request.most_tokens else "stop"
        elif is_looping(self._calls[-1].arguments if self._calls else self.text or self._thinking):
            self._ending = "loop"
        elif self._request.is_answered_by(self.text):
            self._ending = "stop"
        elif self._thinks_too_long():
            self._ending = "length"
        return self._ending is None

    def reply(self) -> Reply:
        request = self._request
        if self._ending is None:
            raise RetryableError("cut off its reply")
        if self._ending == "stop" and not (self._size or request.is_continued or (self._usage and self._usage[0])):
            raise RetryableError("sent an empty reply")
        thoughts, answer = self._split()
        prompt_tokens, reply_tokens = self._usage or (request_tokens(request), self._size)
        tokens = self._tokens_of(answer)
        return Reply(
            text=answer,
            thinking=self._thinking + thoughts,
            calls=tuple(
                ToolCall(id=self._id(n), name=c.name, arguments=c.arguments) for n, c in enumerate(self._calls)
            ),
            ending=self._ending,
            prompt_tokens=prompt_tokens,
            reply_tokens=reply_tokens,
            tokens=tokens,
            call_tokens=self._tokens_after(tokens) if self._calls else (),
        )

    def _add_to_calls(self, part: CallPart) -> None:
        earlier = [n for n, call in enumerate(self._calls) if part.index in (None, call.index)]
        if not earlier or (part.name and (part.index is None or part.id not in ("", self._calls[earlier[-1]].id))):
            self._calls.append(part)
        else:
            call = self._calls[earlier[-1]]
            whole = CallPart(call.index, call.id, call.name or part.name, call.arguments + part.arguments)
            self._calls[earlier[-1]] = whole

    def _id(self, number: int) -> str:
        """Return an id of our own: a server's is random or absent. Mistral's templates want nine letters or digits."""
        return hashlib.sha256(f"{self._request.key} {number}".encode()).hexdigest()[:9]

    def _thinks_too_long(self) -> bool:
        if self._size < self._thinking_budget:
            return False
        thoughts, answer = self._split()
        if answer.strip() or self._calls:
            self._thinking_budget = float("inf")
            return False
        return bool(self._thinking or thoughts)

    def _split(self) -> tuple[str, str]:
        """Return the thoughts in the text, and the answer.

        Some servers echo the start, or the end of the prompt, with no tokens for it.
        """
        start = self._request.start
        if not start:
            return split_thoughts(self.text)
        if "".join(token.text for token, _ in self._tokens).startswith(start):
            return "", self.text  # the model began again
        return "", self.text[self._echo :].removeprefix(start)

    def _tokens_of(self, answer: str) -> tuple[Token, ...]:
        """Return tokens whose texts join to give exactly the answer.

        A server may list tokens that the text lacks, such as the one that stops it: those are left out. It may also
        omit those that its parser held back: their text becomes a token with no alternatives.
        """
        if not self.text.endswith(answer):
            return ()
        begin = position = len(self.text) - len(answer)
        aligned: list[Token] = []
        for token, end in self._tokens:
            if not token.text or (begin and end <= begin):
                continue
            found = position
            if not self.text.startswith(token.text, position):
                held_space = len(token.text) - len(token.text.rstrip())
                found = self.text.rfind(token.text, position, end + held_space)
            if found > position:
                aligned.append(Token(text=self.text[position:found], top=()))
            if found >= position:
                aligned.append(token)
                position = found + len(token.text)
        if aligned and position < len(self.text):
            aligned.append(Token(text=self.text[position:], top=()))
        return tuple(aligned)

    def _tokens_after(self, aligned: Sequence[Token]) -> tuple[Token, ...]:
        """Return the tokens that came after the answer's, without any that belong to thoughts."""
        of_answer = {id(token) for token in aligned}
        after = list(takewhile(lambda token: id(token) not in of_answer, (t for t, _ in reversed(self._tokens))))[::-1]
        written = "".join(token.text for token in after)
        surplus = len(written) - len(split_thoughts(written)[1])
        while surplus > 0:
            surplus -= len(after.pop(0).text)
        return tuple(after)


def ending_of(finish_reason: str | None) -> Ending | None:
    if not finish_reason:
        return None
    return "length" if finish_reason == "length" else "stop"


def tokens_of(entries: Iterable[dict[str, Any]] | None) -> list[Token]:
    """Read log-probabilities, which OpenAI's API and Ollama's give in one shape."""

    def top(entry: dict[str, Any]) -> tuple[tuple[str, float], ...]:
        others = entry.get("top_logprobs") or [entry]
        return tuple((o["token"], round(o["logprob"], 3)) for o in others if o.get("logprob") is not None)

    return [Token(text=entry["token"], top=top(entry)) for entry in entries or ()]
