import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest

import fleet_agent
from fleet_agent.core.meter import Meter
from fleet_agent.models.asker import Asker, continues
from fleet_agent.models.chat import ContextExceeded, Message, Request
from fleet_agent.models.generation import Generation
from fleet_agent.models.in_process import InProcessChat
from fleet_agent.models.local.loading import load
from fleet_agent.models.local.vocabulary import Vocabulary
from fleet_agent.runs.store import Run
from tests.support import CALC


def test_a_real_model_answers_several_turns_and_goes_on_from_a_start(small):
    chat, arrived = InProcessChat(small, 1024, Generation()), []
    turns = [("user", "My name is Ada."), ("assistant", "Hello!"), ("user", "What is my name?")]
    request = Request(
        messages=[Message(role=role, content=text) for role, text in turns], most_tokens=20, temperature=0
    )
    reply = chat.reply(request, arrived.append)
    assert "Ada" in reply.text and sum(arrived) == reply.reply_tokens == len(reply.tokens)
    assert any(token.state for token in reply.tokens) and continues(lambda request: chat.reply(request, lambda _: None))
    short = chat.reply(request.model_copy(update={"until": reply.text[:2]}), lambda _: None)
    assert short.ending == "stop" and reply.text.startswith(short.text) and 0 < short.reply_tokens < reply.reply_tokens
    with pytest.raises(ContextExceeded):
        chat.reply(Request(messages=[Message(role="user", content="word " * 1100)], most_tokens=9), arrived.append)


def test_a_real_models_thought_is_closed_at_the_budget(small):
    tokenizer = copy.copy(small.vocabulary._tokenizer)
    tokenizer.template += "{{ '<think>' if enable_thinking }}"
    model = replace(small, vocabulary=Vocabulary(tokenizer, small.network.stop_tokens))
    request = Request(messages=[Message(role="user", content="Why is the sky blue?")], most_tokens=14, temperature=0)
    thinking, direct = (
        InProcessChat(model, 1024, Generation(thinking_tokens=n)).reply(request, lambda _: None) for n in (4, 0)
    )
    assert len(model.vocabulary.encode(thinking.thinking)) == 4 and not direct.thinking and direct.text
    assert thinking.prompt_tokens < 2 * direct.prompt_tokens  # in one request
    assert thinking.text and "".join(token.text for token in thinking.tokens) == thinking.text


@pytest.fixture(scope="module")
def tiny_model(tiny):
    return load(tiny, "cpu", "float32")


def asker_of(model):
    model.engine.forget()
    model.engine.meter = Meter()
    log = SimpleNamespace(recall_reply=lambda _: None, add_exchange=lambda *_: None)
    return Asker(lambda: InProcessChat(model, 1024, Generation(temperature=1.5)), log, Meter(), lambda _: None)


def attempts(*lengths):
    message = Message(role="user", content="Fix it.")
    return [Request(messages=[message], most_tokens=length, seed=seed) for seed, length in enumerate(lengths)]


@pytest.mark.parametrize(("capacity", "shares_passes"), [(2048, True), (1, False)])
def test_replies_share_passes_while_there_is_room_and_are_those_of_one_at_a_time(
    tiny_model, monkeypatch, capacity, shares_passes
):
    monkeypatch.setattr(tiny_model.engine, "capacity", lambda: capacity)
    monkeypatch.setattr("fleet_agent.models.local.decoding._TOKENS_BETWEEN_CHECKS", 30)
    requests, asker = attempts(10, 30, 20, 30), asker_of(tiny_model)
    in_turn, passes = [asker.ask(request).text for request in requests], tiny_model.engine.meter.passes
    asker = asker_of(tiny_model)
    pendings = [asker.begin(request) for request in requests]
    assert tiny_model.engine.meter.passes == 0  # nothing runs in the background
    assert [pending.result().text for pending in pendings] == in_turn and len(set(in_turn)) == 4
    assert (tiny_model.engine.meter.passes < passes / 2) == shares_passes


def test_a_cancelled_reply_leaves_the_batch_and_one_that_is_too_long_fails_alone(tiny_model):
    asker = asker_of(tiny_model)
    too_long = asker.begin(Request(messages=[Message(role="user", content="x" * 1100)], most_tokens=9))
    short, dropped, kept = map(asker.begin, attempts(5, 30, 30))
    short.result()
    asker.cancel([dropped])
    written = dropped.tokens
    assert kept.result().reply_tokens == 30 and 0 < written == dropped.tokens == asker.abandoned_tokens
    with pytest.raises(ContextExceeded):
        too_long.result()


def test_a_run_converses_with_the_model_in_this_process(repo, tiny, monkeypatch):
    monkeypatch.setattr("fleet_agent.agent.conversation._SMALL_REPLY", 8)
    monkeypatch.setattr("fleet_agent.pipeline.solver.Solver.max_wasted", 1)
    result = fleet_agent.fix(repo(CALC), model=tiny, generators="conversation", parallel=1)
    assert (result.status, result.steering, result.error) == ("unsolved", "hidden", None)
    assert result.tokens.reply == sum(reply.reply_tokens for reply in Run(result.run_dir).replies.values()) > 0


def test_resume_replays_replies_that_were_decoded_together(repo, tiny, monkeypatch):
    monkeypatch.setattr("fleet_agent.agent.conversation._SMALL_REPLY", 8)
    monkeypatch.setattr("fleet_agent.pipeline.solver.Solver.max_wasted", 3)
    first = fleet_agent.fix(repo(CALC), model=tiny, generators="conversation")
    stored = Run(first.run_dir)
    assert len(stored.requests) > len(stored.replies) > 2  # the rest were under way when the run gave up
    monkeypatch.delattr(InProcessChat, "reply")
    second = fleet_agent.resume(first.run_dir, attempts=50)
    assert (second.status, second.error, Run(first.run_dir).replies) == ("unsolved", None, stored.replies)


@pytest.mark.parametrize(
    ("others", "is_offered"), [({}, False), ({"other.py": "".join(f"LIMIT_{n} = 3\n" for n in range(2000))}, True)]
)
def test_a_small_model_is_offered_requests_only_if_there_is_more_to_read(repo, tiny, monkeypatch, others, is_offered):
    monkeypatch.setattr("fleet_agent.agent.conversation._SMALL_REPLY", 1)
    monkeypatch.setattr("fleet_agent.pipeline.solver.Solver.max_wasted", 1)
    result = fleet_agent.fix(repo(CALC | others), model=tiny, generators="conversation")
    first = next(iter(Run(result.run_dir).requests.values()))
    assert ("READ path" in first.messages[0].content) == is_offered
