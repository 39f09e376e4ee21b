"""Each family of models, loaded from a tiny checkpoint, against plain passes of transformers."""

import random
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fleet_agent.models.backend import Reply
from fleet_agent.models.local import catalogue, profiles
from fleet_agent.models.local.engine import Engine
from fleet_agent.models.local.loading import load
from fleet_agent.models.local.opening import open_model
from fleet_agent.models.local.pretrained import PretrainedNetwork
from tests.models.local import families
from tests.support import save_tiny

CPU, LAYER = torch.device("cpu"), 2


@pytest.fixture(scope="module", params=families.FAMILIES)
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    module = families.save(request.param, folder)
    return module, open_model(request.param, folder, CPU, "float32")[0]


def engine_of(network):
    return Engine(network, network.passes(), LAYER)


def tokens(count, seed=0):
    return random.Random(seed).choices(range(256), k=count)


@contextmanager
def counting(network):
    """Yields the list of each pass's number of rows."""
    rows, forward = [], network.forward
    network.forward = lambda batch, *more: rows.append(len(batch.tokens)) or forward(batch, *more)
    yield rows
    del network.forward


def assert_right(module, prompt, reply, steps, layer=LAYER):
    plain = module(torch.tensor([[*prompt, *reply]]), output_hidden_states=True, use_cache=False)
    logprobs = plain.logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    hidden = plain.hidden_states[layer].flatten(0, -3)[0, len(prompt) - 1 : -1]
    for step, row, state in zip(steps, logprobs, hidden, strict=True):
        assert list(step.choices.values()) == pytest.approx(row[list(step.choices)].tolist(), abs=5e-3)
        assert (torch.tensor(step.hidden) - state).norm() < 1e-3 * state.norm()


def test_every_architecture_in_the_catalogue_is_among_these():
    entries = (*catalogue.RANKED, *catalogue.REWARD_MODELS)
    assert {entry.architecture for entry in entries if entry.scheme != "gguf"} <= set(families.FAMILIES)


def test_forks_and_the_next_turn_are_right_and_do_not_read_the_prompt_again(pair):
    module, network = pair
    engine, prompt = engine_of(network), tokens(300)
    engine.drafting = False
    engine.generate([first := Reply(prompt, lambda made: len(made) >= 20)])
    assert not network.caveat
    assert_right(module, prompt, first.tokens, first.steps)
    forks = [Reply(prompt, lambda made: len(made) >= 24, [*first.tokens[:at], 256]) for at in range(0, 16, 2)]
    with counting(network) as rows:
        engine.generate(forks)
    assert sum(rows) <= sum(23 - at for at in range(0, 16, 2)) + 16 and len(rows) <= 24
    for fork in forks[::3]:
        assert_right(module, prompt, fork.tokens, fork.steps)
    turn = [*prompt[:-4], *first.tokens, *tokens(40, 1)]  # as after a template that rewrites the reply's header
    with counting(network) as rows:
        assert_right(module, turn, [1, 2], engine.score(turn, [[1, 2]])[0])
    assert sum(rows) <= 61 + 12


@pytest.mark.parametrize("seed", [0, 1])
def test_steps_are_right_over_overlapping_prompts_narrow_passes_and_evictions(pair, seed):
    module, network = pair
    passes, dice = network.passes(), random.Random(seed)
    passes.max_states, passes.width, passes.pads = 2, (7, 64)[seed], bool(seed)
    engine, texts = Engine(network, passes, LAYER), [dice.choices(range(3), k=50)]
    for _ in range(8):
        texts.append(dice.choice(texts)[: dice.randrange(50)] + dice.choices(range(3), k=dice.randint(2, 9)))
        cut = dice.randrange(1, len(texts[-1]))
        prompt, replies = texts[-1][:cut], [texts[-1][cut:], dice.choice(texts)[cut:]]
        for reply, steps in zip(replies, engine.score(prompt, replies), strict=True):
            assert_right(module, prompt, reply, steps)
        if dice.random() < 0.3:
            engine.release(engine.trie.shrink(dice.randrange(60)))


def test_drafts_that_are_partly_wrong_save_passes_and_change_no_token_of_a_recurrent_model():
    network, prompt = PretrainedNetwork(families.build("qwen3_5_text")), tokens(40)
    plain, drafting = engine_of(network), engine_of(network)
    plain.drafting = False
    plain.generate([expected := Reply(prompt, lambda made: len(made) >= 60)])
    drafting.expect([*prompt, *expected.tokens[:20], 1, 2, *expected.tokens[22:40], 3, *expected.tokens[41:]])
    with counting(network) as rows:
        drafting.generate([found := Reply(prompt, expected.finished)])
    assert found.tokens == expected.tokens and len(rows) < 30 and drafting.meter.tokens_computed > 100
    assert_right(network.module, prompt, found.tokens, found.steps)


@pytest.mark.parametrize("kind", ["qwen2", "qwen3_5_text"])  # through our own pass, and through transformers
def test_short_passes_compile_to_two_whole_graphs_and_are_right(kind, tmp_path):
    module = families.save(
        kind, tmp_path, num_hidden_layers=2, **{"qwen3_5_text": {"full_attention_interval": 2}}.get(kind, {})
    )
    network, graphs, calls = open_model(kind, tmp_path, CPU, "float32")[0], [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return lambda *inputs: calls.append(graph) or graph(*inputs)

    torch.compiler.reset()
    (passes := network.passes()).compile(backend=backend, fullgraph=True)
    engine, prompt = Engine(network, passes, 1), tokens(20)
    engine.drafting = False
    engine.generate(replies := [Reply(prompt, lambda made, n=n: len(made) >= 4 * n, [n]) for n in range(1, 5)])
    assert len(graphs) == 2 and len(calls) == engine.meter.passes - 1
    assert not [node for graph in graphs for node in graph.graph.nodes if node.target in ("item", "tolist", "cpu")]
    for reply in replies:
        assert_right(module, prompt, reply.tokens, reply.steps, 1)


def test_recurrent_states_are_bounded_however_many_branches_there_are():
    module = families.build("qwen3_5_text")
    passes = (network := PretrainedNetwork(module)).passes()
    passes.max_states = 4
    engine, prompt, replies = Engine(network, passes, LAYER), tokens(600), [[n % 5, n, 7] for n in range(60)]
    found = engine.score(prompt, replies)
    assert len(passes._checkpoints.states) <= 4 + 16
    for index in (0, 17, 59):
        assert_right(module, prompt, replies[index], found[index])
    with counting(network) as rows:
        engine.score(prompt, [[200, 201]])
    assert rows == [1]


@pytest.mark.parametrize("kind", ["qwen3_5", "gpt_oss", "mistral3", "gemma3n_text", "gemma4"])
def test_a_family_loads_and_calibrates_in_the_default_precision(kind, tmp_path):
    families.save(kind, tmp_path)
    model = load(str(tmp_path), "cpu", sample=profiles.Sample(["def add(a, b):\n    return a + b\n" * 3]))
    steps = model.engine.score(model.vocabulary.frame("Add.", "", "")[0], [[1, 2]])[0]
    model.engine.measure(steps)
    assert model.engine.branches and steps[0].hidden.shape == (32,) and 0 <= steps[0].seen.entropy <= 1


def test_a_model_that_cannot_fork_says_why_and_is_still_right(tmp_path):
    said, folder = [], save_tiny(tmp_path, "lfm2", layer_types=["conv", "full_attention"] * 2)
    model = load(folder, "cpu", "float32", said.append, profiles.Sample(["x = 1\n" * 9]))
    model.engine.layer = LAYER
    assert any(line.endswith("again at each fork: it has conv layers") for line in said)
    assert_right(model.network.module, [5, 6], [9, 8], model.engine.score([5, 6], [[7, 8], [9, 8]])[1])


def test_an_error_in_a_tree_pass_is_named(monkeypatch):
    monkeypatch.setattr("fleet_agent.models.local.adapters.attend", lambda *_: [][0])
    assert "raised IndexError" in PretrainedNetwork(families.build("qwen3")).caveat


class Largest(TorchDispatchMode):
    """Notes the most bytes behind any tensor that is made."""

    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        made = function(*args, **kwargs or {})
        if isinstance(made, torch.Tensor):
            self.size = max(self.size, made.untyped_storage().nbytes())
        return made


def test_a_prompt_of_16000_tokens_is_held_once_with_no_dense_mask_and_is_kept_for_its_forks(tmp_path):
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    network = open_model("", save_tiny(tmp_path, **sizes) and tmp_path, CPU, "float32")[0]
    passes, prompt = network.passes(), tokens(16_000)
    passes.capacity = 2048
    engine = Engine(network, passes, 0)
    with Largest() as largest:
        engine.score(prompt, [[1, 2]])
    assert largest.size < len(prompt) * passes.width // 4 and passes._cache.size < 1.2 * len(prompt)
    engine.score(tokens(100, 1), [[1]])
    with counting(network) as rows:
        engine.score(prompt, [[n, 0] for n in range(2, 10)])
    assert rows == [8]
