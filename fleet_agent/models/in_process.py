"""A chat with the model that is loaded in this process."""

import math
import threading
from functools import cache
from typing import TYPE_CHECKING

from fleet_agent.core.meter import Meter
from fleet_agent.models.backend import Reply as Decoding
from fleet_agent.models.backend import greedy, sampler
from fleet_agent.models.chat import (
    MAX_CONTEXT,
    UNSURE,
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
from fleet_agent.models.text_tools import calls_as_text, without_tools
from fleet_agent.models.thinking import split_thoughts

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model
    from fleet_agent.search.arrays import Array
    from fleet_agent.search.step import Step

_MIN_CONTEXT, _MIN_REPLY = 4096, 64
_TOP, _STATE = 5, 128  # the likeliest tokens that are kept of a step, and the numbers that are kept of its state
_LOOK_FOR_LOOPS = 32  # tokens between looks


class InProcessChat:
    parallel = 1
    steering: Steering = "hidden"
    billions: float | None

    def __init__(
        self, model: "Model", context_tokens: int | None, lock: threading.Lock, generation: Generation
    ) -> None:
        """Whoever else uses the model from another thread holds `lock` meanwhile."""
        self._model, self._lock, self._meter = model, lock, Meter()
        self.name, self.billions = model.identity.model, model.billions
        self.generation, self.supports_tools = generation, model.vocabulary.supports_tools
        if context_tokens is None:
            model.engine.score([0], [[0]])  # the first pass shows how much memory a token takes
            context_tokens = min(MAX_CONTEXT, max(_MIN_CONTEXT, model.engine.capacity()))
        self.context = min(model.context, context_tokens)

    def reply(self, request: Request, watch: Watcher) -> Reply:
        return self.generation.reply(request, self.context, lambda request: self._reply(request, watch))

    def _reply(self, request: Request, watch: Watcher) -> Reply:
        vocabulary, engine = self._model.vocabulary, self._model.engine
        plain = request if self.supports_tools else without_tools(request)
        prompt, left_open = vocabulary.chat(plain.model_copy(update={"messages": tuple(calls_as_text(plain.messages))}))
        budget = self.generation.budget(request) if request.may_think and not request.is_continued else None
        room = min(request.most_tokens, self.context - len(prompt))
        if room < min(request.most_tokens, _MIN_REPLY):
            raise ContextExceeded(f"the prompt has {len(prompt)} tokens, and the model reads {self.context}")

        def split(tokens: list[int]) -> tuple[str, str]:
            text = "".join(vocabulary.chat_pieces(tokens))
            return ("", text) if request.start else split_thoughts(left_open + text)

        def ending(tokens: list[int]) -> Ending | None:
            if tokens and tokens[-1] in vocabulary.chat_stop_tokens:
                return "stop"
            if request.until and request.until in vocabulary.text(tokens[-len(request.until) :]):
                return "stop"
            if len(tokens) % _LOOK_FOR_LOOPS == 0 and is_looping(vocabulary.text(tokens)):
                return "loop"
            if len(tokens) == budget and not split(tokens)[1].strip():
                return "length"
            return "length" if len(tokens) >= room else None

        own = self._model.sampling
        temperature = (own.temperature or TEMPERATURE) if request.temperature is None else request.temperature
        pick = sampler(int(request.key, 16), temperature, own.top_p, own.top_k) if temperature else greedy

        def choose(step: "Step") -> int:
            watch(1)
            return pick(step)

        decoding = Decoding(prompt, lambda tokens: bool(ending(tokens)), choose=choose)
        with self._lock:
            shared = engine.meter
            engine.meter = self._meter = Meter(shared.deadline)  # which `stop` may end without ending the run
            try:
                watch(0)
                engine.expect(prompt)
                engine.generate([decoding])
            finally:
                engine.meter = shared
        pieces = vocabulary.chat_pieces(decoding.tokens)
        thinking, text = split(decoding.tokens)
        first = next((n for n in range(len(pieces)) if "".join(pieces[n:]) == text), len(pieces))  # of the answer
        return Reply(
            text=text,
            thinking=request.thinking or thinking,
            ending=ending(decoding.tokens) or "stop",
            prompt_tokens=len(prompt),
            reply_tokens=len(decoding.tokens),
            tokens=tuple(map(self._token, pieces[first:], decoding.steps[first:])),
        )

    def _token(self, text: str, step: "Step") -> Token:
        piece = self._model.vocabulary.piece
        token = Token(text=text, top=tuple((piece(t), round(p, 3)) for t, p in list(step.choices.items())[:_TOP]))
        if token.uncertainty < UNSURE:
            return token
        state = step.hidden @ _projection(len(step.hidden))
        return token.model_copy(update={"state": tuple((state * 99 / abs(state).max()).round().astype(int).tolist())})

    def stop(self) -> None:
        """Wait until the model is free, which is after the pass that it is in."""
        self._meter.deadline = -math.inf
        with self._lock:
            pass


@cache
def _projection(width: int) -> "Array":
    """Return a fixed random matrix. It keeps the angles between vectors, and makes them small enough to store."""
    import torch

    return torch.randn(width, _STATE, generator=torch.Generator().manual_seed(0)).numpy()
