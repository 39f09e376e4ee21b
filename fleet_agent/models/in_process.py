"""A chat with the model that is loaded in this process."""

import threading
from collections import deque
from contextlib import suppress
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING

from fleet_agent.models.backend import Reply as Decoding
from fleet_agent.models.backend import greedy, sampler
from fleet_agent.models.chat import (
    MAX_CONTEXT,
    UNSURE,
    Cancelled,
    ContextExceeded,
    Ending,
    Reply,
    Request,
    Steering,
    Token,
    Watcher,
    is_looping,
)
from fleet_agent.models.generation import TEMPERATURE, Generation
from fleet_agent.models.thinking import split_thoughts

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model
    from fleet_agent.search.arrays import Array
    from fleet_agent.search.step import Step

_MIN_CONTEXT, _MIN_REPLY = 4096, 64
_MIN_PARALLEL = 4
_TOP, _STATE = 5, 128  # the likeliest tokens that are kept of a step, and the numbers that are kept of its state
_LOOP_CHECK_INTERVAL = 32  # tokens


class InProcessChat:
    """Queued replies share each pass, and advance only while one is awaited. So no pass depends on the clock."""

    steering: Steering = "hidden"
    billions: float | None

    def __init__(
        self, model: "Model", context_tokens: int | None, generation: Generation, parallel: int | None = None
    ) -> None:
        engine = model.engine
        self._model, self._lock = model, threading.Lock()
        self._queue: dict[str, _Generating] = {}  # by the request's key
        self.name, self.billions = model.identity.model, model.billions
        self.generation, self.supports_tools = generation, model.vocabulary.template.supports_tools
        self.parallel = parallel or min(max(_MIN_PARALLEL, engine.breadth), engine.batching.max_branches)
        if context_tokens is None:
            engine.score([0], [[0]])  # the first pass shows how much memory a token takes
            context_tokens = min(MAX_CONTEXT, max(_MIN_CONTEXT, engine.capacity()))
        self.context = min(model.context, context_tokens)

    def enqueue(self, request: Request, watch: Watcher) -> bool:
        request = self.generation.applied(request, self.context)
        with self._lock, suppress(ContextExceeded):  # which `reply` raises
            self._queue[request.key] = self._begin(request, watch)
        return True

    def reply(self, request: Request, watch: Watcher) -> Reply:
        return self.generation.reply(request, self.context, lambda request: self._reply(request, watch))

    def stop(self) -> None:
        with self._lock:
            for key, queued in list(self._queue.items()):
                try:
                    queued.watch(0)
                except Cancelled:
                    del self._queue[key]

    def _begin(self, request: Request, watch: Watcher) -> "_Generating":
        return _Generating(self._model, request, watch, self.context, self.generation.budget(request))

    def _reply(self, request: Request, watch: Watcher) -> Reply:
        engine, meter = self._model.engine, self._model.engine.meter
        with self._lock:
            awaited = self._queue.pop(request.key, None) or self._begin(request, watch)
            counts = meter.tokens_prompted, meter.tokens_emitted
            try:
                engine.finish(awaited.decoding, [queued.decoding for queued in self._queue.values()])
            finally:
                meter.tokens_prompted, meter.tokens_emitted = counts  # a run counts these from its stored replies
        return awaited.reply()


class _Generating:
    """One reply in progress."""

    def __init__(self, model: "Model", request: Request, watch: Watcher, context: int, budget: int) -> None:
        self._vocabulary, self._request, self.watch = model.vocabulary, request, watch
        prompt, self._open_tag = model.vocabulary.chat(request)
        self._room = min(request.most_tokens, context - len(prompt))
        if self._room < min(request.most_tokens, _MIN_REPLY):
            raise ContextExceeded(f"the prompt has {len(prompt)} tokens, and the model reads {context}")
        self._budget = budget if request.may_think and not request.is_continued else None
        self._forced: deque[int] = deque()
        own = model.sampling
        temperature = (own.temperature or TEMPERATURE) if request.temperature is None else request.temperature
        self._pick = sampler(int(request.key, 16), temperature, own.top_p, own.top_k) if temperature else greedy
        self.decoding = Decoding(prompt, lambda tokens: bool(self._ending(tokens)), choose=self._choose)
        model.engine.expect(prompt)

    def reply(self) -> Reply:
        request, tokens = self._request, self.decoding.tokens
        pieces = self._vocabulary.chat_pieces(tokens)
        written = "".join(pieces)
        thinking, text = ("", written) if request.start else split_thoughts(self._open_tag + written)
        starts = list(accumulate(map(len, pieces), initial=0))
        is_aligned = written.endswith(text) and len(written) - len(text) in starts
        first = starts.index(len(written) - len(text)) if is_aligned else len(pieces)  # of the answer's tokens
        return Reply(
            text=text,
            thinking=request.thinking or thinking,
            ending=self._ending(tokens) or "stop",
            prompt_tokens=len(self.decoding.prompt),
            reply_tokens=len(tokens),
            tokens=tuple(map(self._token, pieces[first:], self.decoding.steps[first:])),
        )

    def _choose(self, step: "Step") -> int:
        self.watch(1)
        if len(self.decoding.tokens) == self._budget and self._is_thinking():
            self._forced += self._vocabulary.end_of_thoughts(self._request)
        return self._forced.popleft() if self._forced else self._pick(step)

    def _is_thinking(self) -> bool:
        """Return whether a further word would be part of the thoughts."""
        written = "".join(self._vocabulary.chat_pieces(self.decoding.tokens))
        _, answer = split_thoughts(f"{self._open_tag}{written} word")
        return not answer

    def _ending(self, tokens: list[int]) -> Ending | None:
        vocabulary, until = self._vocabulary, self._request.until
        if tokens and tokens[-1] in vocabulary.chat_stop_tokens:
            return "stop"
        if until and until in vocabulary.text(tokens[-len(until) :]):
            return "stop"
        if len(tokens) % _LOOP_CHECK_INTERVAL == 0 and is_looping(vocabulary.text(tokens)):
            return "loop"
        return "length" if len(tokens) >= self._room else None

    def _token(self, text: str, step: "Step") -> Token:
        piece = self._vocabulary.piece
        token = Token(text=text, top=tuple((piece(t), round(p, 3)) for t, p in list(step.choices.items())[:_TOP]))
        if token.uncertainty < UNSURE:
            return token
        state = step.hidden @ _projection(len(step.hidden))
        return token.model_copy(update={"state": tuple((state * 99 / abs(state).max()).round().astype(int).tolist())})


@cache
def _projection(width: int) -> "Array":
    """Return a fixed random matrix. It keeps the angles between vectors, and makes them small enough to store."""
    import torch

    return torch.randn(width, _STATE, generator=torch.Generator().manual_seed(0)).numpy()
