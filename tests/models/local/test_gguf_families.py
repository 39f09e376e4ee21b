"""Sliding and recurrent layers in GGUF files, against llama.cpp reading each text afresh."""

import random
from importlib.util import find_spec

import gguf
import pytest
import torch

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.backend import Reply
from fleet_agent.models.local import catalogue
from fleet_agent.models.local.engine import Engine
from tests.models.local import tiny_gguf
from tests.support import lacking

CPU = torch.device("cpu")
FAMILIES = ["gemma3", "gpt-oss", "qwen3moe", "qwen35", "jamba"]


@pytest.fixture
def network(request, tmp_path):
    if not find_spec("llama_cpp"):
        lacking("needs the gguf extra")
    from fleet_agent.models.local.gguf.network import GgufNetwork

    return GgufNetwork(tiny_gguf.write(request.param, tmp_path / "tiny.gguf"), CPU)


def on(*architectures):
    return pytest.mark.parametrize("network", architectures or FAMILIES, indirect=True)


def counted(passes):
    """Return the list of the rows that llama.cpp is given from now on."""
    rows, decode = [], passes._context.decode
    passes._context.decode = lambda given: rows.extend(given) or decode(given)
    return rows


def tokens(count, seed=0):
    return random.Random(seed).choices(range(256), k=count)


def assert_right(network, prompt, reply, steps):
    expected = network.read([*prompt, *reply], [])[1][0][len(prompt) - 1 : -1]
    apart = (torch.stack([torch.tensor(step.hidden) for step in steps]) - expected).norm(dim=1) / expected.norm(dim=1)
    assert apart.max() < 0.03


def test_every_architecture_in_the_catalogue_is_among_these():
    assert {e.architecture for e in catalogue.RANKED if e.scheme == "gguf"} <= set(FAMILIES)


@on()
def test_forks_and_the_next_turn_are_right_and_do_not_read_the_prompt_again(network):
    engine, prompt = Engine(network, passes := network.passes(), 0), tokens(600)
    engine.drafting = False
    engine.generate([first := Reply(prompt, lambda made: len(made) >= 70)])
    assert_right(network, prompt, first.tokens, first.steps)
    rows, forks = counted(passes), [[*first.tokens[:at], first.tokens[at] ^ 1, 5, 6] for at in range(0, 70, 9)]
    for fork, steps in zip(forks, engine.score(prompt, forks), strict=True):
        assert_right(network, prompt, fork, steps)
    assert min(row.position for row in rows) == len(prompt) and len(rows) < 8 * 16
    turn = [*prompt[:-4], *first.tokens, *tokens(40, 1)]
    assert_right(network, turn, [1, 2], engine.score(turn, [[1, 2]])[0])
    assert min(row.position for row in rows) >= len(prompt) - 12


@on()
def test_steps_are_right_over_overlapping_prompts_and_evictions(network):
    engine, dice = Engine(network, network.passes(), 0), random.Random(0)
    texts = [dice.choices(range(3), k=50)]
    for _ in range(20):
        texts.append(dice.choice(texts)[: dice.randrange(50)] + dice.choices(range(3), k=dice.randint(2, 9)))
        cut = dice.randrange(1, len(texts[-1]))
        prompt, reply = texts[-1][:cut], texts[-1][cut:]
        assert_right(network, prompt, reply, engine.score(prompt, [dice.choice(texts)[cut:], reply])[1])
        if dice.random() < 0.2:
            engine.release(engine.trie.shrink(dice.randrange(60)))


@on("qwen35", "jamba")
def test_drafts_that_are_partly_wrong_save_passes_and_leave_a_recurrent_state_right(network):
    engine, prompt, script = Engine(network, passes := network.passes(), 0), tokens(40), tokens(80, 1)
    engine.expect([*prompt, *script[:20], 1, 2, *script[22:50], 3, *script[51:]])
    rows = counted(passes)
    engine.generate([reply := scripted(prompt, script)])
    assert engine.meter.passes < 40 and 120 < len(rows) < 170
    assert_right(network, prompt, script, reply.steps)


def scripted(prompt, script):
    written = iter(script)
    return Reply(prompt, lambda made: len(made) >= len(script), choose=lambda _: next(written))


@on("qwen35", "jamba")
@pytest.mark.parametrize(("copies", "most_graphs"), [(False, 105), (True, 70)])
def test_replies_of_a_recurrent_model_advance_in_one_graph_and_draft_together(network, copies, most_graphs):
    engine, old = Engine(network, passes := network.passes(), 0), tokens(100, 1)
    prompts = [tokens(40), tokens(40), tokens(40), tokens(55, 2)]
    scripts = [[*old[: 10 + n], *tokens(3, 5 + n), *old[13 + n :]] for n in range(4)]
    engine.drafting = copies
    engine.expect(old)
    graphs, submit = [], passes._context._submit
    passes._context._submit = lambda rows: graphs.append(rows) or submit(rows)
    engine.generate(replies := list(map(scripted, prompts, scripts)))
    assert len(graphs) <= most_graphs  # a batch that llama.cpp split would have no hidden states for all its rows
    for reply, script in zip(replies, scripts, strict=True):
        assert_right(network, reply.prompt, script, reply.steps)


@on("qwen35", "jamba")
@pytest.mark.parametrize("seed", range(3))
def test_recurrent_branches_are_right_with_few_states_few_cells_and_wrong_drafts(network, seed):
    from fleet_agent.models.local.gguf.context import Context
    from fleet_agent.models.local.gguf.recurrent import CheckpointPasses

    engine = Engine(network, CheckpointPasses(Context(network, network.model, 512, 10, CPU), 4096), 0)
    engine.width, dice = (7, 64, 512)[seed], random.Random(seed)
    texts = [tokens(150)]
    for _ in range(5):
        replies = []
        for _ in range(dice.randint(1, 5)):
            text, at = dice.choice(texts), dice.randrange(1, 150)
            texts.append([*text[:at], dice.randrange(256), *text[at + 1 :]])
            cut = dice.randrange(1, 150)
            replies.append(scripted(texts[-1][:cut], texts[-1][cut:]))
        engine.generate(replies)
        for reply in replies:
            assert_right(network, reply.prompt, reply.tokens, reply.steps)


@on("qwen3moe")
def test_a_cpu_drops_the_cells_of_idle_replies_but_not_of_their_prompt(network, monkeypatch):
    monkeypatch.setattr("fleet_agent.models.local.gguf.passes._MAX_IDLE", 100)
    engine, prompt = Engine(network, passes := network.passes(), 0), tokens(50)
    old, recent = tokens(60, 1), tokens(60, 2)
    engine.score(prompt, [old])
    engine.score(tokens(50, 3), [recent])
    rows = counted(passes)
    engine.score(tokens(50, 3), [[*recent[:30], 256, 1]])
    assert len(rows) == 1
    assert_right(network, prompt, fork := [*old[:30], 256, 1], engine.score(prompt, [fork])[0])
    assert [row.position for row in rows[1:]] == list(range(49, 81))


@on("gemma3", "gpt-oss")
@pytest.mark.parametrize("pins", [False, True])
def test_a_sliding_window_is_right_after_the_cache_wraps_and_pinned_cells_are_not_read_again(network, pins):
    from fleet_agent.models.local.gguf.context import Context
    from fleet_agent.models.local.gguf.passes import SequencePasses

    passes = SequencePasses(Context(network, network.model, 512, 16, CPU, pins))
    engine, prompt, reply = Engine(network, passes, 0), tokens(100), tokens(100, 1)
    engine.score(tokens(20, 2), [[0]])
    engine.score(prompt, [reply])
    engine.release(engine.trie.shrink(200))  # frees the first cells, from which llama.cpp then looks for room
    engine.score(tokens(250, 3), [[0]])
    rows = counted(passes)
    for at in range(0, 100, 10):
        fork = [*reply[:at], 256, 5, 6]
        assert_right(network, prompt, fork, engine.score(prompt, [fork])[0])
    assert (len(rows) == 20) == pins


@on("gpt-oss", "jamba", "qwen35")
def test_the_cache_grows_with_a_conversation_and_keeps_what_it_held(network, monkeypatch):
    monkeypatch.setattr("fleet_agent.models.local.gguf.network._FIRST_CELLS", 512)
    engine, prompt = Engine(network, passes := network.passes(), 0), tokens(1500)
    rows = counted(passes)
    for length in (300, 1500):
        steps = engine.score(prompt[:length], [[prompt[300], 2]])[0]
    assert_right(network, prompt, [prompt[300], 2], steps)
    assert_right(network, prompt[:300], [256, 2], engine.score(prompt[:300], [[256, 2]])[0])
    assert len(rows) == 1502 and 1500 < passes._context.cells < 3000 and network.context == 65_536


@on("qwen3moe")
def test_the_cache_grows_by_less_where_memory_is_short_and_then_says_so(network, monkeypatch):
    import llama_cpp

    def create(model, settings, create=llama_cpp.llama_init_from_model):
        return create(model, settings) if settings.n_ctx <= 1024 else None

    monkeypatch.setattr("fleet_agent.models.local.gguf.network._FIRST_CELLS", 512)
    monkeypatch.setattr(llama_cpp, "llama_init_from_model", create)
    engine = Engine(network, network.passes(), 0)
    assert_right(network, tokens(1000), [1, 2], engine.score(tokens(1000), [[1, 2]])[0])
    with pytest.raises(EnvironmentFault, match="ran out of memory"):
        engine.score(tokens(1100), [[1, 2]])


@on()
def test_the_hidden_states_are_the_heads_input_in_every_batch(network, tmp_path):
    head = next(t.data for t in gguf.GGUFReader(tmp_path / "tiny.gguf").tensors if t.name == "output.weight")
    logits, (hidden,) = network.read(tokens(520), [])
    assert torch.allclose(hidden @ torch.tensor(head).T, logits, atol=1e-3)


@on("qwen3moe")
def test_a_model_whose_hidden_states_are_not_found_is_refused_on_loading(network, tmp_path, monkeypatch):
    monkeypatch.setattr("fleet_agent.models.local.gguf.hidden._TAIL", 1)
    with pytest.raises(EnvironmentFault, match="Cannot read this model's hidden states"):
        type(network)(tmp_path / "tiny.gguf", CPU)
