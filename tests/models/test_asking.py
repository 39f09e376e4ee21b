"""Tools, thoughts, sampling, forks and cancelling, on each kind of server."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fleet_agent.agent.actions import Malformed
from fleet_agent.agent.dialects.reply import actions_in
from fleet_agent.core.meter import Meter
from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.asker import Asker, continues
from fleet_agent.models.chat import Message, Request, Tool, ToolCall
from fleet_agent.models.generation import Generation
from fleet_agent.models.servers import probes
from fleet_agent.models.servers.connect import connect
from fleet_agent.models.servers.server import ServerOptions
from fleet_agent.models.thinking import split_thoughts
from tests.chat_server import SILENCE, Said, calling, continuing, last_said

KINDS = ["openai", "ollama", "llama-server", "vllm"]
READ = Tool(name="read", description="Read a file.", parameters={"type": "object"})
QUESTION = Message(role="user", content="Fix it.")
LONG_THOUGHT = " ".join(f"step{n}" for n in range(300))


def chat_with(server, **generation):
    return connect(server.url, ServerOptions(generation=Generation(**generation)), lambda _: None)


def ask(chat, messages=(QUESTION,), **fields):
    return chat.reply(Request(messages=messages, **{"most_tokens": 1000} | fields), lambda _: None)


def asker_of(chat):
    log = SimpleNamespace(recall_reply=lambda _: None, add_exchange=lambda *_: None)
    return Asker(lambda: chat, log, Meter(), lambda _: None)


@pytest.mark.parametrize("kind", KINDS)
def test_calls_come_back_and_are_sent_again_with_their_thoughts_and_results(serve, kind):
    calls = (("read", {"path": "a.py"}), ("read", {"path": "b.py"}))
    server = serve(lambda _: Said("Looking.", "Which file?", calls), kind=kind, has_logprobs=True)
    reply = ask(chat := chat_with(server), tools=[READ])
    assert (reply.text, reply.thinking, bool(reply.tokens)) == ("Looking.", "Which file?", True)
    assert tuple((call.name, json.loads(call.arguments)) for call in reply.calls) == calls
    assert ask(chat, tools=[READ]) == reply and len({call.id for call in reply.calls}) == 2
    results = [Message(role="tool", content="x = 1", call_id=call.id) for call in reply.calls]
    ask(chat, [QUESTION, reply.as_message(), *results], tools=[READ])
    sent = server.requests[-1]
    assert sent["tools"][0]["function"]["name"] == "read" and "Which file?" in sent["messages"][1].values()
    assert [message["role"] for message in sent["messages"]] == ["user", "assistant", "tool", "tool"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_server_that_refuses_tools_gets_them_as_text(serve, kind):
    server = serve(lambda _: "Hi", kind=kind, has_tools=False, has_logprobs=True)
    called = Message(role="assistant", content="", calls=[ToolCall(id="1", name="read", arguments='{"path": "a"}')])
    messages, chat = [QUESTION, called, Message(role="tool", content="x = 1", call_id="1")], chat_with(server)
    for _ in range(3):
        server.requests.clear()
        assert ask(chat, messages, tools=[READ]).text == "Hi"
    (sent,) = server.requests
    first, call, result = sent["messages"]
    assert "Read a file." in first["content"] and '"arguments": {"path": "a"}' in call["content"]
    assert result["role"] == "user" and "x = 1" in result["content"] and not probes.tools(chat)[0]


def test_a_call_that_ollama_cannot_parse_is_a_reply(serve):
    server = serve(lambda _: Said("So.", calls=[("edit", '{"old": "too long')]), kind="ollama")
    text = ask(chat_with(server), tools=[READ]).text
    assert text == 'So.\n<tool_call>\n{"old": "too long\n</tool_call>' and len(server.requests) == 1
    assert [type(action) for action in actions_in(text)] == [Malformed]


def test_a_call_with_broken_arguments_is_sent_back_as_json(serve):
    server = serve(lambda _: Said(calls=[("edit", '{"old": ')]))
    reply = ask(chat := chat_with(server), tools=[READ])
    ask(chat, [QUESTION, reply.as_message(), Message(role="tool", content="No.", call_id=reply.calls[0].id)])
    (call,) = server.requests[-1]["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"input": reply.calls[0].arguments} == {"input": '{"old": '}


@pytest.mark.parametrize(
    ("kind", "routes", "wanted", "sent"),
    [
        *((kind, {}, None, None) for kind in KINDS),
        *((kind, {}, 0.2, 0.2) for kind in KINDS),
        ("ollama", {"/api/show": {"parameters": "temperature    0"}}, None, 0.6),
        ("llama-server", {"/props": {"default_generation_settings": {"params": {"temperature": 0.0}}}}, None, 0.6),
    ],
)
def test_a_temperature_is_sent_only_if_the_user_set_one_or_the_servers_is_greedy(serve, kind, routes, wanted, sent):
    server = serve(lambda _: "Hi", kind=kind, routes=routes)
    ask(chat_with(server, temperature=wanted), seed=7)
    settings = server.requests[0].get("options", server.requests[0])
    assert (settings.get("temperature"), settings["seed"]) == (sent, 7) and not {"top_p", "top_k"} & settings.keys()


@pytest.mark.parametrize("parses_thoughts", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_a_thought_is_closed_at_the_budget_and_the_reply_goes_on(serve, kind, parses_thoughts):
    server = serve(lambda _: Said("Done.", LONG_THOUGHT), kind=kind, parses_thoughts=parses_thoughts)
    reply = ask(chat_with(server, thinking_tokens=40))
    assert (reply.text.strip(), reply.ending) == ("Done.", "stop") and 30 <= len(reply.thinking.split()) <= 60
    if parses_thoughts and kind in ("llama-server", "vllm"):
        assert len(server.requests) == 1
    else:
        last = server.requests[-1]["messages"][-1]
        assert any(reply.thinking.strip() in value for value in last.values())
        assert last["role"] == ("user" if kind == "openai" else "assistant")


def test_a_server_that_thinks_again_instead_of_continuing_gets_the_thought_in_the_prompt(serve):
    def write(request):
        if request.get("think") is False:
            return "Done."
        return [{"message": {"thinking": f" {word}"}} for word in LONG_THOUGHT.split()]

    chat = chat_with(server := serve(write, kind="ollama"), thinking_tokens=40)
    assert [ask(chat).text for _ in range(2)] == ["Done."] * 2 and "step39" in last_said(server.requests[-1])
    assert [request["messages"][-1]["role"] for request in server.requests] == ["user", "assistant", *["user"] * 3]


@pytest.mark.parametrize("kind", KINDS)
def test_a_budget_of_0_turns_thinking_off_and_a_long_answer_is_no_thought(serve, kind):
    server = serve(lambda _: Said(LONG_THOUGHT, "Hm."), kind=kind)
    assert not ask(chat_with(server, thinking_tokens=0)).thinking
    assert ask(chat_with(server, thinking_tokens=9)).text == LONG_THOUGHT and len(server.requests) == 2


def test_a_reply_that_stops_in_its_thoughts_is_asked_for_its_answer(serve):
    server = serve(lambda request: "Done." if "A draft." in last_said(request) else Said(thinking="A draft."))
    reply = ask(chat_with(server))
    assert (reply.thinking, reply.text) == ("A draft.", "Done.")


@pytest.mark.parametrize(
    ("text", "thoughts", "answer"),
    [
        ("<thought>a</thought>b", "a", "b"),
        ("\n<seed:think>a</seed:think>b", "a", "b"),
        ("<Reasoning>a</think>\n</reasoning>b", "a</think>\n", "b"),
        ("<|begin_of_thought|>a<|end_of_thought|>b", "a", "b"),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b", "a", "b"),
        ("a\n</think>\nb", "a\n", "\nb"),
        ("Let me see.\n<think>a</think>b\n<think>c", "ac", "Let me see.\nb\n"),
        ("<think>a\n```\nx", "a\n```\nx", ""),
        ("```\n<think>\n</think>\n```", "", None),
        ("<<<<<<< SEARCH\n<reasoning>\n=======\n</think>\n>>>>>>> REPLACE", "", None),
        ("<parameter=new>\n<thought>\n</parameter>", "", None),
        ("Strip the </think> tag.", "", None),
        ("<tool_call>a</tool_call>", "", None),
    ],
)
def test_thoughts_are_told_from_the_answer(text, thoughts, answer):
    assert split_thoughts(text) == (thoughts, text if answer is None else answer)


@pytest.mark.parametrize("parses_thoughts", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_tokens_spell_the_answer_and_a_fork_keeps_the_thoughts(serve, kind, parses_thoughts):
    def write(request):
        return " + {1|2}" if request["messages"][1:] else Said("if a < b: x ={ c| d}", "if so, then")

    server = serve(write, kind=kind, has_logprobs=True, parses_thoughts=parses_thoughts)
    reply = ask(chat := chat_with(server), tools=[READ])
    assert "".join(token.text for token in reply.tokens) == reply.text and reply.text.strip() == "if a < b: x = c"
    assert [token.text for token in reply.tokens if token.uncertainty] == [" c"]
    fork = ask(chat, tools=[READ], start="if a < b: x = d", thinking=reply.thinking, may_think=False)
    assert (fork.text, fork.thinking) == (" + 1", reply.thinking) and fork.tokens[-1].uncertainty
    assert "if so, then" in str(server.requests[-1]["messages"][-1])


def test_a_llama_server_that_continues_only_with_thinking_off_gets_the_thoughts_as_text(serve):
    refusal = (400, "Assistant response prefill is incompatible with enable_thinking.")
    server = serve(lambda request: " 1" if "chat_template_kwargs" in request else refusal, kind="llama-server")
    assert ask(chat_with(server), tools=[READ], thinking="Hm.", start="x =").text == " 1"
    assert [last_said(request) for request in server.requests] == ["x =", "<think>\nHm.\n</think>\nx ="]


def test_an_echo_of_the_prompts_end_is_no_part_of_a_fork(serve):
    token = {"delta": {"content": " 1"}, "logprobs": {"content": [{"token": " 1", "logprob": -0.1}]}}
    choices = [{"delta": {"content": "<think>\n\n</think>\n"}}, token, {"finish_reason": "stop"}]
    server = serve(lambda _: [{"choices": [choice]} for choice in choices], kind="llama-server")
    assert ask(chat_with(server), start="x =").text == " 1"


def test_a_model_that_counts_on_in_a_new_turn_is_not_taken_to_continue(serve):
    chat = chat_with(serve(lambda request: "three, four" if request["messages"][1:] else "one, two, three, four"))
    assert not continues(lambda request: chat.reply(request, lambda _: None))


def test_a_model_that_must_think_is_seen_to_continue(serve):
    def write(request):
        if request["messages"][1:]:
            return ", three, four" if "Easy." in request["messages"][1].values() else "one"
        delta = {"reasoning": "Easy.", "content": "one, two, three, four" if request["max_tokens"] > 99 else ""}
        return [{"choices": [{"delta": delta, "finish_reason": "stop" if delta["content"] else "length"}]}]

    chat = chat_with(serve(write))
    assert continues(lambda request: chat.reply(request, lambda _: None))


@pytest.mark.parametrize(
    ("has_logprobs", "can_continue", "steering", "why"),
    [(True, True, "logprobs", "continues"), (True, False, "none", "not continue"), (False, True, "none", "no log-")],
)
def test_steering_and_doctor_say_whether_a_fork_is_possible(serve, has_logprobs, can_continue, steering, why):
    write = continuing(lambda _: "Hi") if can_continue else lambda _: "one, two, three, four"
    asker = asker_of(chat := chat_with(serve(write, has_logprobs=has_logprobs)))
    asker.ask(Request(messages=[QUESTION], most_tokens=9))
    assert (asker.can_continue, asker.steering) == (can_continue, steering) and why in probes.forks(chat)[1]


@pytest.mark.parametrize(
    ("kind", "is_gpt_oss", "ending"),
    [
        ("ollama", False, "continues a reply"),
        ("ollama", True, "continues a reply"),
        ("llama-server", True, "edits in calls fork between turns"),
        ("vllm", False, "edits in calls fork between turns"),
        ("vllm", True, "conversations fork only between turns"),
    ],
)
def test_doctor_says_where_a_server_forks(serve, kind, is_gpt_oss, ending):
    write = continuing(lambda _: calling("read", path="notes.txt"))
    assert probes.forks(chat_with(serve(write, kind=kind, has_logprobs=True, is_gpt_oss=is_gpt_oss)))[1].endswith(
        ending
    )


def test_a_silent_server_is_not_waited_for_twice(serve, monkeypatch):
    monkeypatch.setattr("fleet_agent.models.servers.connection._SILENT_SECONDS", 0.2)
    server = serve(lambda _: SILENCE)
    with pytest.raises(EnvironmentFault, match="has sent nothing"):
        ask(chat_with(server))
    assert len(server.requests) <= 1


def test_a_slow_thinker_is_waited_for_as_long_as_tokens_come(serve, monkeypatch):
    monkeypatch.setattr("fleet_agent.models.servers.connection._SILENT_SECONDS", 1.0)
    thought = " ".join(f"step{n}" for n in range(30))
    server = serve(lambda _: Said("Hi", thought), seconds_a_token=0.05)
    reply = ask(chat_with(server))
    assert (reply.thinking, reply.text) == (thought, "Hi")


def test_a_request_that_times_out_while_the_server_answers_others_is_sent_again(serve, monkeypatch):
    monkeypatch.setattr("fleet_agent.models.servers.connection._SILENT_SECONDS", 1.0)
    tries = []

    def write(request):
        if request["seed"] == 0:
            tries.append(request)
            while len(tries) == 1:
                ask(chat, seed=1)
                time.sleep(0.05)
        return "Hi"

    chat = chat_with(serve(write))
    assert ask(chat).text == "Hi" and len(tries) == 2


@pytest.mark.parametrize(("kind", "closer"), [("ollama", "we close"), ("vllm", "the server closes")])
def test_doctor_says_how_tools_and_thinking_work(serve, kind, closer):
    write = lambda request: calling("read", path="a") if "tools" in request else Said("391", LONG_THOUGHT)  # noqa: E731
    chat = chat_with(serve(write, kind=kind))
    assert probes.tools(chat) == (True, "the model called one") and closer in probes.thinking(chat)[1]


def test_cancelling_a_silent_request_frees_ollamas_one_slot(serve):
    arrived = threading.Event()
    server = serve(lambda request: "Hi" if request["options"]["seed"] else arrived.set() or SILENCE, kind="ollama")
    asker = asker_of(chat_with(server))
    pending = asker.begin(Request(messages=[QUESTION], most_tokens=9))
    assert arrived.wait(30)
    asker.cancel([pending])
    assert server.hung_up.wait(30) and asker.ask(Request(messages=[QUESTION], most_tokens=9, seed=1)).text == "Hi"


def test_requests_wait_for_room_in_llama_servers_shared_pool(serve):
    under_way, counts, pair = [], [], threading.Barrier(2, timeout=30)

    def write(request):
        under_way.append(request)
        pair.wait()
        counts.append(len(under_way))
        pair.wait()
        under_way.pop()
        return "Hi"

    properties = {"default_generation_settings": {"n_ctx": 2500}, "total_slots": 4}
    chat = chat_with(serve(write, kind="llama-server", routes={"/props": properties}))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: ask(chat), range(4)))
    assert counts == [2] * 4
