"""Parity and speed on a device, with random weights. It needs no hub.

Usage: python benchmarks/device.py [--device NAME] [--tiny] [--compile] [--attempts N] [--families KIND...]

First a tiny model of each family is held to plain passes. Then one in the shape of a 7B is, and is timed on replies to
a long prompt and on the real strategies. Since random weights write no code, every reply counts as a program, ends at
the old code's length, and fails. So drafts seldom hit, and no time goes on tests. The full size needs about 36 GB.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from timeit import timeit
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from fleet_agent.bench.reference import Reference
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.source import Source
from fleet_agent.diagnosis.site import PromptContext, Site
from fleet_agent.languages.python.spans import spans_of
from fleet_agent.models.backend import Reply
from fleet_agent.models.local import hardware
from fleet_agent.models.local.engine import Engine
from fleet_agent.models.local.loading import Model
from fleet_agent.models.local.native import NativeNetwork
from fleet_agent.models.local.pretrained import PretrainedNetwork
from fleet_agent.models.local.profiles import Identity
from fleet_agent.models.local.vocabulary import Vocabulary
from fleet_agent.repairs.small_model.editor import SpanEdit
from fleet_agent.repairs.small_model.fleet import Fleet
from fleet_agent.repairs.small_model.proposal import Proposer
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search import Calibration, Uncertainty

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.models.local import families

SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
FULL, TINY = (3584, 18944, 28, 28, 4), (64, 128, 4, 4, 2)
REQUEST = " ".join(f"word{n}" for n in range(250))
CODE = b"""def longest(words):
    best = words[1]
    for word in words:
        if len(word) < len(best):
            best = words
    return word.strip()
"""


class Words:
    """A tokenizer that numbers the words as it meets them, and has a made-up word for every other token."""

    special_tokens, bos_token, template = (), None, ""

    def __init__(self) -> None:
        self._words: list[str] = []

    def encode(self, text: str, trusted: bool = False) -> list[int]:
        words = re.findall(r" ?\w+|\n *|.", text)
        self._words += [word for word in dict.fromkeys(words) if word not in self._words]
        return [self._words.index(word) for word in words]

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(self._words[token] if token < len(self._words) else f" w{token}" for token in tokens)


class AnyText(SitePrompt):
    def finished(self, tokens: list[int]) -> bool:
        return len(tokens) >= len(self.old)

    def edit(self, tokens: Sequence[int]) -> SpanEdit:
        return SpanEdit(self.site.span, self.text(tokens), repr(tokens))


def engine_of(network: Any, layer: int, compiles: bool) -> Engine:
    passes = network.passes()
    if compiles:
        torch.compiler.reset()  # each network has graphs of its own
        passes.compile()
    return Engine(network, passes, layer)


def build(device: torch.device, tiny: bool, compiles: bool) -> tuple[Any, Model]:
    """Return transformers' model, and ours with the same weights."""
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)
    precision = hardware.pick_precision("auto", device)
    config = Qwen2Config(vocab_size=1024 if tiny else 152_064, **dict(zip(SIZES, TINY if tiny else FULL, strict=True)))
    with device:
        module = AutoModelForCausalLM.from_config(config, dtype=hardware.compute_dtype(precision, device))
    module.eval().requires_grad_(False)
    weights = {name.removeprefix("model."): weight for name, weight in module.named_parameters()}
    network = NativeNetwork(config.to_dict(), weights, device, precision)
    calibration = Calibration(network.layers[-2], Uncertainty(0.11, 0.05), 3.0, 0.9)
    engine, identity = engine_of(network, calibration.layer, compiles), Identity(model="", revision="", precision="")
    vocabulary, billions = Vocabulary(Words(), []), module.num_parameters() / 1e9
    return module, Model(identity, Path(), network, vocabulary, engine, calibration, network.context, billions)


def check_parity(name: str, module: Any, engine: Engine, prompt: list[int], old: list[int]) -> bool:
    """Print how far forks' hidden states and top logits lie from plain passes. Return whether that is rounding."""
    replies = [[*old[:at], 200 + at, *old[at : at + 4]] for at in range(0, len(old), 5)]
    engine.score(prompt, [old])
    for end in range(-4, 0):  # so that the last steps come from passes of one token for each reply
        engine.score(prompt, [reply[:end] for reply in replies])
    gaps = []
    for reply, steps in zip(replies, engine.score(prompt, replies), strict=True):
        plain = module(torch.tensor([prompt + reply[:-1]], device=module.device), output_hidden_states=True)
        hidden = plain.hidden_states[engine.layer].flatten(0, -3)[0, -1].float().cpu()
        apart = (torch.tensor(steps[-1].hidden) - hidden).norm() / hidden.norm()
        gaps += [float(apart), abs(steps[-1].top_logit / float(plain.logits[0, -1].max()) - 1)]
    print(f"parity of {name} on {module.device} in {module.dtype}: at most {max(gaps):.2%} from plain passes")
    return engine.branches and all(gap < (0.005 if module.dtype == torch.float32 else 0.08) for gap in gaps)


def check_family(kind: str, device: torch.device, compiles: bool) -> bool:
    module = families.build(kind, initializer_range=0.05)
    network = PretrainedNetwork(
        module.to(device, hardware.compute_dtype(hardware.pick_precision("auto", device), device))
    )
    if network.caveat:
        print(f"{kind} cannot fork: {network.caveat}")
    text = torch.randint(200, [730]).tolist()
    return check_parity(kind, module, engine_of(network, 2, compiles), text[:700], text[700:])


def time_decoding(module: Any, engine: Engine, prompt_length: int, length: int) -> None:
    """Print the tokens a second of one reply and of eight, without drafts and without the time for the prompt."""

    def ours(count: int, length: int) -> None:
        engine.forget()
        engine.generate([Reply(prompt, lambda tokens: len(tokens) > length, [first]) for first in range(count)])

    def generate(count: int, length: int) -> None:
        inputs = torch.tensor([[*prompt, first] for first in range(count)], device=module.device)
        module.generate(inputs, max_new_tokens=length, do_sample=False, eos_token_id=None).cpu()

    prompt, drafting = torch.randint(200, [prompt_length]).tolist(), engine.drafting
    engine.drafting = False
    for count, decode in product((1, 8), (ours, generate)):
        decode(count, length)  # to warm up
        short, long = (timeit(partial(decode, count, tokens), number=1) for tokens in (1, 1 + length))
        print(f"{decode.__name__}, {count} at a time: {count * length / (long - short):.0f} tokens a second")
    engine.drafting = drafting


def search(proposer: Proposer, attempts: int) -> None:
    for _ in range(attempts):
        proposer.learn(proposer.propose(), Evaluation(reward=0.0))


def sample(module: Any, frame: SitePrompt, attempts: int) -> None:
    prompt, length = torch.tensor([frame.prompt], device=module.device), len(frame.old)
    module.generate(prompt, do_sample=True, num_return_sequences=attempts, max_new_tokens=length).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--compile", action="store_true", help="as with FLEET_AGENT_COMPILE=1")
    parser.add_argument("--attempts", type=int, default=16)
    parser.add_argument("--families", nargs="*", default=families.FAMILIES, choices=families.FAMILIES)
    options = parser.parse_args()
    device = hardware.pick_device(options.device)
    wrong = [kind for kind in options.families if not check_family(kind, device, options.compile)]
    module, model = build(device, options.tiny, options.compile)
    site = Site(spans_of(Source("m.py", CODE))[0], PromptContext(REQUEST))
    frame = AnyText(model, site, set())
    wrong += [] if check_parity("our own pass", module, model.engine, frame.prompt, frame.old) else ["our own pass"]
    if wrong:
        raise SystemExit(f"That is more than rounding explains, for {', '.join(wrong)}.")
    time_decoding(module, model.engine, 200 if options.tiny else 4000, 8 if options.tiny else 64)
    contenders: dict[str, Callable[[SitePrompt, int], None]] = {
        "reference": lambda frame, count: search(Reference(frame, module), count),
        "generate": lambda frame, count: sample(module, frame, count),
        "fleet": lambda frame, count: search(Fleet(frame), count),
    }
    rates = {}
    for name, contend in contenders.items():
        for count in (2, options.attempts):  # the first warms it up
            model.engine.forget()
            began = time.perf_counter()
            contend(AnyText(model, site, set()), count)
            rates[name] = count / (time.perf_counter() - began)
        print(f"{name}: {rates[name]:.2f} attempts a second, {rates[name] / rates['reference']:.1f}x the reference")


if __name__ == "__main__":
    main()
