import random

import pytest
import torch
from transformers import AutoModelForCausalLM

from fleet_agent.core.backend import Reply
from fleet_agent.inference.engine import Engine
from fleet_agent.inference.lens import Lens
from fleet_agent.inference.loading import best_passes
from fleet_agent.inference.passes import PlainPasses, TreePasses
from fleet_agent.search import Calibration, Steering, Uncertainty
from tests.support import tiny_config

ARCHITECTURES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "gemma2": {"sliding_window": 8, "final_logit_softcapping": 5.0, "attn_implementation": "eager"},
    "gemma3_text": {"sliding_window": 8},
    "gpt2": {},
}
PROMPT = [5, 9, 5, 9, 44, 17, 5, 9, 44, 101, 3, 3, 77]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def network(request):
    torch.manual_seed(0)
    config = tiny_config(request.param, eos_token_id=None, **ARCHITECTURES[request.param])
    return AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def reply(start=(), size=30, **more):
    return Reply(PROMPT, lambda tokens: len(tokens) >= size, list(start), **more)


def generated(network, tokens, count):
    ids = torch.tensor([tokens])
    return network.generate(ids, max_new_tokens=count, do_sample=False, repetition_penalty=1.0)[
        0, len(tokens) :
    ].tolist()


def test_the_fast_path_matches_greedy_generate(network):
    passes = best_passes(network)
    assert isinstance(passes, TreePasses)
    engine, expected = Engine(network, passes, 2), generated(network, PROMPT, 30)
    engine.expect([*PROMPT, *expected[:12], 1, 2, *expected[14:]])  # a draft that is partly wrong
    steering = Steering(Calibration(2, Uncertainty(0.01, 0.01), 1.0, 0.9))

    def choose(step):
        engine.measure([step])
        return steering.choose(step)

    engine.generate([row := reply(choose=choose)])
    assert row.tokens == expected
    assert engine.meter.passes < 20


def test_forks_in_one_batch_match_the_plain_path(network):
    starts = [[], [1], [1, 2, 3], [1, 2, 4], [200]]
    fast, plain = ([reply(start, 16) for start in starts] for _ in range(2))
    Engine(network, TreePasses(network), 2).generate(fast)
    Engine(network, PlainPasses(network), 2).generate(plain)
    assert [row.tokens for row in fast] == [row.tokens for row in plain]
    assert torch.allclose(fast[3].steps[-1].hidden, plain[3].steps[-1].hidden, atol=1e-3)


def test_the_lens_on_the_last_layer_gives_the_models_own_logits(network):
    decoder, seen = network.get_decoder(), []
    norm = decoder.ln_f if hasattr(decoder, "ln_f") else decoder.norm
    with norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
        logits = network(torch.tensor([PROMPT])).logits[0]
    assert torch.allclose(Lens(network)(seen[0]), logits, atol=1e-4)


def test_nothing_is_computed_twice(network):
    engine = Engine(network, TreePasses(network), 2)
    engine.drafting = False
    engine.generate([first := reply()])
    spent = engine.meter.tokens_computed
    engine.generate([reply(), reply([*first.tokens[:25], first.tokens[25] ^ 1])])
    assert engine.meter.tokens_computed == spent + 4


def test_the_cache_is_bounded_and_eviction_changes_no_token():
    torch.manual_seed(0)
    network = AutoModelForCausalLM.from_config(tiny_config("llama")).eval()
    engine = Engine(network, TreePasses(network), 2)
    engine.kv_bytes = 1
    engine.generate([first := reply()])
    for start in range(60):
        engine.score(PROMPT, [[start, *range(99)]])
    assert len(engine.trie.nodes()) < 2300
    engine.generate([again := reply()])
    assert again.tokens == first.tokens


def test_running_out_of_memory_shrinks_the_batch(network):
    class Cramped(TreePasses):
        def run(self, nodes, wanted, layer):
            if len(nodes) > 5:
                raise torch.OutOfMemoryError
            return super().run(nodes, wanted, layer)

    Engine(network, Cramped(network), 2).generate([row := reply(size=8)])
    assert row.tokens == generated(network, PROMPT, 8)


def test_a_real_model_gives_the_same_tokens_on_both_paths(small):
    prompt, old, _ = small.vocabulary.frame(
        "Sum a list.", "```python\ndef total(xs):", "\n    result = 0\n    for x in xs:\n"
    )
    fast = Engine(small.network, TreePasses(small.network), small.calibration.layer)
    fast.expect([*prompt, *old])
    fast.generate(
        [row := Reply(prompt, lambda tokens: len(tokens) >= 20 or bool({*tokens} & small.vocabulary.stop_tokens))]
    )
    assert row.tokens == generated(small.network, prompt, len(row.tokens))


@pytest.mark.parametrize("seed", range(8))
def test_tree_passes_match_plain_ones_over_overlapping_prompts_reads_and_evictions(seed):
    torch.manual_seed(0)
    network = AutoModelForCausalLM.from_config(tiny_config("llama")).eval()
    tree, dice = Engine(network, TreePasses(network), 2), random.Random(seed)
    tree.width = dice.choice([3, 7, 256])
    texts = [[dice.randrange(3) for _ in range(24)]]
    for _ in range(30):
        # Each text shares a start with an earlier one, so a prompt's tokens are another time a reply's.
        texts.append(dice.choice(texts)[: dice.randrange(24)] + [dice.randrange(3) for _ in range(dice.randint(2, 9))])
        cut = dice.randrange(1, len(texts[-1]))
        prompt, replies = texts[-1][:cut], [texts[-1][cut:], *(text[cut:] for text in dice.sample(texts, 2))]
        found = tree.score(prompt, replies)
        for reply, steps in zip(replies, found, strict=True):
            logits = network(torch.tensor([prompt + reply])).logits[0, cut - 1 : -1]
            assert [step.top_logit for step in steps] == pytest.approx(logits.max(-1).values.tolist(), abs=1e-3)
        if dice.random() < 0.3:
            tree.trie.shrink(dice.randrange(40))
