"""The engine on tiny networks of many architectures, against transformers' own results."""

import random

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from fleet_agent.models.backend import Reply
from fleet_agent.models.local import native, packing
from fleet_agent.models.local.engine import Engine
from fleet_agent.models.local.pretrained import PlainPasses, PretrainedNetwork
from fleet_agent.models.local.tree import TreePasses
from fleet_agent.search import Calibration, Steering, Step, Uncertainty
from tests.support import tiny_config

ARCHITECTURES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "gemma2": {"sliding_window": 8, "final_logit_softcapping": 5.0, "attn_implementation": "eager"},
    "gemma3_text": {"sliding_window": 8},
    "gpt2": {},
    "llama native": {"attention_bias": True, "mlp_bias": True},
    "qwen2 native": {"tie_word_embeddings": True},
    "qwen3 native": {"head_dim": 16},
    "smollm3 native": {},
}
PROMPT = [5, 9, 5, 9, 44, 17, 5, 9, 44, 101, 3, 3, 77]


def pair_of(name, precision="float32"):
    """A transformers model, and our network with the same weights."""
    torch.manual_seed(0)
    config = tiny_config(name.split()[0], eos_token_id=None, **ARCHITECTURES[name])
    module = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    if not name.endswith("native"):
        return module, PretrainedNetwork(module)
    for parameter in module.parameters():  # biases and norms start as zeros and ones, which would hide a bug
        parameter.copy_((parameter + (parameter.dim() == 1) * 0.2 * torch.randn_like(parameter)).half())
    assert native.supports(config.to_dict())
    weights = {key.removeprefix("model."): value for key, value in module.named_parameters()}
    return module, native.NativeNetwork(config.to_dict(), weights, module.device, precision)


@pytest.fixture(scope="module", params=ARCHITECTURES)
def pair(request):
    return pair_of(request.param)


def tree_engine(network, pads=False):
    passes = TreePasses(network)
    passes.pads = pads
    return Engine(network, passes, 2)


def reply(start=(), size=30, **more):
    return Reply(PROMPT, lambda tokens: len(tokens) >= size, list(start), **more)


def generated(module, tokens, count):
    ids = torch.tensor([tokens])
    return module.generate(ids, max_new_tokens=count, do_sample=False, repetition_penalty=1.0)[
        0, len(tokens) :
    ].tolist()


def test_the_fast_path_matches_greedy_generate(pair):
    module, network = pair
    passes = network.passes()
    assert isinstance(passes, TreePasses)
    engine, expected = Engine(network, passes, 2), generated(module, PROMPT, 30)
    engine.expect([*PROMPT, *expected[:12], 1, 2, *expected[14:]])  # a draft that is partly wrong
    steering = Steering(Calibration(2, Uncertainty(0.01, 0.01), 1.0, 0.9))

    def choose(step):
        engine.measure([step])
        return steering.choose(step)

    engine.generate([row := reply(choose=choose)])
    assert row.tokens == expected
    assert engine.meter.passes < 20


@pytest.mark.parametrize("pads", [False, True])
def test_forks_in_one_batch_match_the_plain_path(pair, pads):
    theirs = PretrainedNetwork(pair[0])
    starts = [[], [1], [1, 2, 3], [1, 2, 4], [200]]
    fast, plain = ([reply(start, 16) for start in starts] for _ in range(2))
    tree_engine(pair[1], pads).generate(fast)
    Engine(theirs, PlainPasses(theirs), 2).generate(plain)
    assert [row.tokens for row in fast] == [row.tokens for row in plain]
    assert np.allclose(fast[3].steps[-1].hidden, plain[3].steps[-1].hidden, atol=1e-3)


def test_the_lens_on_the_last_layer_gives_the_models_own_logits(pair):
    module, network = pair
    decoder, seen = module.get_decoder(), []
    norm = decoder.ln_f if hasattr(decoder, "ln_f") else decoder.norm
    with norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
        logits = module(torch.tensor([PROMPT])).logits[0]
    assert torch.allclose(network.lens(seen[0]), logits, atol=1e-4)
    assert torch.allclose(network.read(PROMPT, [])[0], logits, atol=1e-3)


def test_nothing_is_computed_twice(pair):
    engine = tree_engine(pair[1])
    engine.drafting = False
    engine.generate([first := reply()])
    spent = engine.meter.tokens_computed
    engine.generate([reply(), reply([*first.tokens[:25], first.tokens[25] ^ 1])])
    assert engine.meter.tokens_computed == spent + 4


def test_the_cache_is_bounded_and_eviction_changes_no_token():
    network = pair_of("llama native")[1]
    passes = network.passes()
    passes.capacity = 2048
    engine = Engine(network, passes, 2)
    engine.generate([first := reply()])
    for start in range(60):
        engine.score(PROMPT, [[start, *range(99)]])
    assert len(engine.trie.nodes()) < 2300 and passes._cache.size < 2600
    engine.generate([again := reply()])
    assert again.tokens == first.tokens


def test_running_out_of_memory_shrinks_the_batch(pair):
    module, network = pair

    class Cramped(TreePasses):
        def run(self, nodes, wanted, layer):
            if len(nodes) > 5:
                raise torch.OutOfMemoryError
            return super().run(nodes, wanted, layer)

    Engine(network, Cramped(network), 2).generate([row := reply(size=8)])
    assert row.tokens == generated(module, PROMPT, 8)


def test_weights_are_packed_only_for_a_long_search_and_give_the_same_steps(monkeypatch):
    packed = []
    monkeypatch.setattr(packing.Packer, "pack", lambda self, pack=packing.Packer.pack: packed.append(pack(self)))
    module, network = pair_of("llama native", "packed")
    engine = tree_engine(network)
    engine.drafting = False
    engine.generate([reply(size=8)])
    assert not packed
    engine.generate([row := reply()])
    logits = module(torch.tensor([PROMPT + row.tokens])).logits[0, len(PROMPT) - 1 : -1]
    assert len(packed) == 1
    assert [step.top_logit for step in row.steps] == pytest.approx(logits.max(-1).values.tolist(), abs=1e-3)


def test_a_pass_stays_on_the_device_until_its_steps_are_read(monkeypatch):
    """The meta device has no values to read back, and most operators refuse to mix it with the host."""
    module, _ = pair_of("qwen2 native")
    weights = {key.removeprefix("model."): value for key, value in module.named_parameters()}
    network = native.NativeNetwork(module.config.to_dict(), weights, torch.device("meta"), "bfloat16")
    read, batch = [], Step.batch

    def read_back(logits, hidden):
        read.append((logits.device.type, hidden.device.type, logits.dtype))
        return batch(torch.randn(logits.shape), torch.randn(hidden.shape))

    monkeypatch.setattr(Step, "batch", read_back)
    engine = tree_engine(network, pads=True)
    for count in (3, 40):
        engine.generate([reply([n], 8) for n in range(count)])
    engine.score([*PROMPT, *range(100)], [[1]])  # a long run, which takes the fused kernel
    assert read == [("meta", "meta", torch.bfloat16)] * engine.meter.passes and read


@pytest.mark.parametrize("seed", range(8))
def test_tree_passes_match_plain_ones_over_overlapping_prompts_reads_and_evictions(seed):
    module, network = pair_of("llama native" if seed % 2 else "llama")
    tree, dice = tree_engine(network, pads=seed >= 4), random.Random(seed)
    tree.width = dice.choice([3, 7, 256])
    texts = [[dice.randrange(3) for _ in range(24)]]
    for _ in range(30):
        # Each text shares a start with an earlier one, so a prompt's tokens are another time a reply's.
        texts.append(dice.choice(texts)[: dice.randrange(24)] + [dice.randrange(3) for _ in range(dice.randint(2, 9))])
        cut = dice.randrange(1, len(texts[-1]))
        prompt, replies = texts[-1][:cut], [texts[-1][cut:], *(text[cut:] for text in dice.sample(texts, 2))]
        found = tree.score(prompt, replies)
        for reply, steps in zip(replies, found, strict=True):
            logits = module(torch.tensor([prompt + reply])).logits[0, cut - 1 : -1]
            assert [step.top_logit for step in steps] == pytest.approx(logits.max(-1).values.tolist(), abs=1e-3)
        if dice.random() < 0.3:
            tree.release(tree.trie.shrink(dice.randrange(40)))
