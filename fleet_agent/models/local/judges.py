"""Scoring an answer without running it: by a reward model, or by asking the model that wrote it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.models.judge import QUESTION
from fleet_agent.models.local import catalogue, hardware
from fleet_agent.models.local.loading import Model
from fleet_agent.models.local.opening import GGUF
from fleet_agent.models.local.weights import locate

_MAX_TOKENS = 4096
_BATCH = 8


class Scorer(Protocol):
    name: str

    def scores(self, request: str, answers: Sequence[str]) -> list[float]:
        """Return a score for each answer. Higher is better, and scores compare only within one request."""


def load_scorer(name: str, model: Model, say: Callable[[str], None]) -> Scorer:
    """Load a reward model. `auto` is the largest listed one that fits and loads, or else `self`."""
    device = hardware.pick_device("auto")
    if model.network and (model.network.device.type == "cpu" or model.identity.precision != GGUF):
        device = model.network.device
    if name not in ("auto", "self"):
        return Classifier(name, device, say)
    for entry in catalogue.REWARD_MODELS if name == "auto" else ():
        # The free memory of a CPU is its total, of which the writing model has its part.
        reason = hardware.why_unsuitable(entry, device, share=0.5 if device.type == "cpu" else 1.0)
        if reason is None:
            try:
                return Classifier(entry.name, device, say)
            except EnvironmentFault as error:
                reason = str(error).splitlines()[0]
        say(f"reward model: auto skips {entry.name}: {reason}")
    return SelfJudge(model)


class SelfJudge:
    """Scores an answer by the writing model's log-odds of Yes against No."""

    def __init__(self, model: Model) -> None:
        self.name = f"{model.identity.model} itself"
        self._model = model

    def scores(self, request: str, answers: Sequence[str]) -> list[float]:
        vocabulary, found = self._model.vocabulary, []
        yes, no = (vocabulary.encode(word)[0] for word in ("Yes", "No"))
        room = min(_MAX_TOKENS, self._model.context) - len(vocabulary.frame(QUESTION, "", "")[0]) - 16
        for answer in answers:
            asked, code = _trimmed(request, answer, room, vocabulary.encode, vocabulary.text)
            prompt = vocabulary.frame(f"{asked}\n\n{code}\n\n{QUESTION}", "", "")[0]
            step = self._model.engine.score(prompt, [[yes]])[0][0]
            found.append(step.logprob(yes) - step.logprob(no))
        return found


class Classifier:
    """Any one-label sequence classifier. It reads a chat if it has a template, and otherwise a text pair."""

    def __init__(self, name: str, device: torch.device, say: Callable[[str], None]) -> None:
        self.name = name
        folder, _ = locate(name, say)
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            heads = config.architectures or ["unknown head"]
            if not heads[0].endswith("ForSequenceClassification") or config.num_labels != 1:
                kind = f"{config.num_labels} labels" if heads[0].endswith("Classification") else f"a {heads[0]}"
                raise InputError(f"A reward model must be a sequence classifier with one label, and {name} has {kind}.")
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            dtype = torch.float32 if device.type == "cpu" else "auto"
            network = AutoModelForSequenceClassification.from_pretrained(
                folder, dtype=dtype, trust_remote_code=False, use_kernels=False
            )
            self._network = network.to(device).eval()
        except InputError:
            raise
        except Exception as error:  # transformers, safetensors and torch share no base class for a bad checkpoint
            raise EnvironmentFault(
                f"Cannot load the reward model {name}: {str(error).splitlines()[0]}\nName another, or `self`."
            ) from error
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token
        self._network.config.pad_token_id = self._tokenizer.pad_token_id  # it finds a row's end by this
        limit = min(
            _MAX_TOKENS, self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", _MAX_TOKENS)
        )
        self._room = limit - len(self._encode("?", "?")["input_ids"]) - 8

    @hardware.memory_faults()
    @torch.inference_mode()
    def scores(self, request: str, answers: Sequence[str]) -> list[float]:
        def encode(text: str) -> list[int]:
            return list(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

        rows = [self._encode(*_trimmed(request, a, self._room, encode, self._tokenizer.decode)) for a in answers]
        found: list[float] = []
        for start in range(0, len(rows), _BATCH):
            batch = self._tokenizer.pad(rows[start : start + _BATCH], padding_side="right", return_tensors="pt")
            found += self._network(**batch.to(self._network.device)).logits[:, 0].float().tolist()
        if not all(map(math.isfinite, found)):
            raise EnvironmentFault(
                f"The reward model {self.name} gave a NaN or infinite score.\nName another, or `self`."
            )
        return found

    def _encode(self, request: str, answer: str) -> Any:
        tokenizer = self._tokenizer
        for special in filter(None, map(str, tokenizer.added_tokens_decoder.values())):
            if len(special) > 2 and not special.isspace():  # an answer must not be able to end its own turn
                request, answer = (text.replace(special, f"{special[0]} {special[1:]}") for text in (request, answer))
        if not tokenizer.chat_template:
            return tokenizer(request, answer)
        chat = [{"role": "user", "content": request}, {"role": "assistant", "content": answer}]
        return tokenizer(tokenizer.apply_chat_template(chat, tokenize=False), add_special_tokens=False)


def _trimmed(
    request: str, answer: str, room: int, encode: Callable[[str], list[int]], decode: Callable[[list[int]], str]
) -> tuple[str, str]:
    """Cut both texts to fit: first the request's end, and then the answer's start, since its end is the new code."""
    asked, given = encode(request), encode(answer)
    if len(asked) + len(given) <= room:
        return request, answer
    kept = max(room - len(given), min(len(asked), room // 8))
    return decode(asked[:kept]), answer if len(given) <= room - kept else decode(given[kept - room :])
