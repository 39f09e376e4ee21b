"""The loop with a scripted model. The tests' results are given by hand, so no sandbox starts."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fleet_agent.agent.branching import Branching
from fleet_agent.agent.context.relevance import Brief
from fleet_agent.agent.context.visible import Hidden, Visible
from fleet_agent.agent.context.window import fitted
from fleet_agent.agent.conversation import Setup
from fleet_agent.agent.forks import Forks
from fleet_agent.agent.loop import AgentLoop
from fleet_agent.agent.notes import Notes
from fleet_agent.agent.review import ReviewChat
from fleet_agent.agent.tools.stop import blames_the_test
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.meter import Meter
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.models.asker import Asker
from fleet_agent.models.chat import Message, Reply, ToolCall, conversation_tokens, request_tokens
from fleet_agent.repo.workspace import Workspace
from tests.support import CALC

FAILED = Outcome(id="test_calc.py::test_add", outcome="failed", file="test_calc.py", line=3, message="assert -1 == 5")
FAILS = Evaluation(reward=0, failure="assert 6 == 5", failed_test=FAILED.id, printed="adding 2 and 3")
NOTES = {f"notes/{n}.txt": f"note {n} goes on and on\n" * 150 for n in range(12)}


def calls(*wanted, text="", thinking=""):
    made = [ToolCall(id=f"c{n}", name=name, arguments=json.dumps(given)) for n, (name, given) in enumerate(wanted)]
    return Reply(text=text, thinking=thinking, calls=tuple(made))


def edit(old, new, path="calc.py"):
    return "edit", {"path": path, "old": old, "new": new}


class Model:
    """Gives its replies in order, and then repeats the last. It also stands in for the stored run."""

    name, billions, parallel, steering, supports_tools = "coder", None, 1, "none", True

    def __init__(self, script, context):
        self.script, self.context, self.sent, self.requests, self.replies = script, context, [], {}, {}

    def enqueue(self, request, watch):
        return False

    def reply(self, request, watch):
        self.sent.append(request)
        reply = self.script[min(len(self.sent), len(self.script)) - 1]
        return Reply(text=reply) if isinstance(reply, str) else reply

    def recall_reply(self, request):
        return None

    def add_exchange(self, request, reply):
        self.requests[request.key], self.replies[request.key] = request, reply


@pytest.fixture
def start(repo):
    def make(*script, files=CALC, context=32768, failing=(FAILED,)):
        workspace, model, notes = Workspace(repo(files)), Model(script, context), Notes()
        baseline = replace(workspace.baseline, suite=SuiteResult({test.id: test for test in failing}))
        asker = Asker(lambda: model, model, Meter(), lambda _: None)
        setup = Setup(Brief(Visible(baseline, workspace, Hidden())), asker, None, lambda _: None)
        loop = AgentLoop(setup, Branching(Forks("hidden"), asker, "fleet"), notes, 8)
        return SimpleNamespace(
            loop=loop, ask=lambda: loop.ask(baseline, 1), sent=model.sent, notes=notes, review=ReviewChat(setup, model)
        )

    return make


def test_edits_accumulate_and_every_call_is_answered_with_the_thoughts_kept(start):
    first = calls(("read", {"path": "calc.py"}), edit("a - b", "a * b"), ("teleport", {}), thinking="Hm.")
    run = start(first, calls(edit("a * b", "a + b"), text="It multiplied."))
    run.loop.tell(*run.ask(), FAILS)
    (candidate,) = run.ask()
    opening, theirs, *results = run.sent[1].messages
    assert (opening, theirs.thinking) == (run.sent[0].messages[0], "Hm.") and "a + b" in candidate.text("calc.py")
    assert [(result.role, result.call_id) for result in results] == [("tool", f"c{n}") for n in range(3)]
    assert "a * b" in results[0].content and "teleport" in results[2].content
    assert "assert 6 == 5" in results[2].content and "adding 2 and 3" in results[2].content
    assert run.notes.on_patch(Conclusion("solved", kept=(candidate.key,))) == ("It multiplied.", [])


def test_an_edit_that_the_patch_lacks_is_reported_until_it_is_made(start):
    forbidden = ("write", {"path": "../outside.py", "text": "A = 1\n"})
    run = start(calls(edit("no such text", "x")), calls(edit("a - b", "a + b"), forbidden))
    _, left_out = run.notes.on_patch(Conclusion("solved", kept=(run.ask()[0].key,)))
    assert [each.path for each in left_out] == ["../outside.py"]
    run = start(calls(edit("no such text", "x")))
    assert not run.ask() and [each.path for each in run.notes.on_patch(Conclusion("unsolved"))[1]] == ["calc.py"]


def test_a_known_program_is_not_tested_again_and_its_result_is_repeated(start):
    run = start(calls(edit("a - b", "a * b")), calls(edit("a * b", "a / b")), calls(edit("a / b", "a * b")), "Hm.")
    run.loop.tell(*run.ask(), FAILS)
    run.loop.tell(*run.ask(), Evaluation(reward=0, failure="another", failed_test=FAILED.id))
    assert not run.ask() and "tried already" in (said := run.sent[3].messages[-1].content) and "6 == 5" in said


@pytest.mark.parametrize(
    ("reply", "requests", "is_the_test"),
    [
        ("The test is wrong: two and three make five.", 1, True),
        ("I can't fix this, because `test_add` is simply incorrect.", 1, True),
        ("These tests contradict each other.", 1, True),
        ("I cannot fix this. It needs a database.", 1, False),
        (calls(("stop", {"reason": "It needs a licence key."})), 1, False),
        (calls(("stop", {"reason": "I cannot see the code."})), 8, False),
        ("I cannot fix this without seeing the source.", 8, False),
        ("I do not think that the test is wrong.", 8, False),
        ("If the test is wrong, that is sad. The test shows that the sum is wrong.", 8, False),
        (calls(("search", {"text": "add"})), 10, False),
    ],
)
def test_the_model_may_stop_but_not_for_lack_of_code(start, reply, requests, is_the_test):
    run = start(reply)
    assert not run.ask() and not run.ask()
    explanation, _ = run.notes.on_patch(Conclusion("unsolved"))
    assert (len(run.sent), bool(explanation), blames_the_test(explanation)) == (requests, requests == 1, is_the_test)


def test_a_model_that_edits_and_blames_a_test_in_one_reply_is_not_asked_again(start):
    run = start(calls(edit("a - b", "a * b"), ("stop", {"reason": "The test is wrong: 2 times 3 is 6."})))
    run.loop.tell(*run.ask(), FAILS)
    assert not run.ask() and len(run.sent) == 1 and "2 times 3" in run.notes.stop_reason


def call_in_text(call):
    return f"<tool_call>{json.dumps({'name': call[0], 'arguments': call[1]})}</tool_call>"


@pytest.mark.parametrize("form", [calls, call_in_text])
def test_without_tests_a_model_that_calls_tools_edits_until_it_is_done(start, form):
    run = start(form(edit("a - b", "a + b")), form(edit("def add", "def plus")), "Renamed.", failing=())
    assert "def plus(a, b):\n    return a + b" in run.ask()[0].text("calc.py") and len(run.sent) == 3


def test_a_conversation_outlasts_its_context_and_the_newest_result_stays_whole(start):
    reads = [calls(("read", {"path": path}), thinking="so " * 200) for path in NOTES]
    run = start(*reads, calls(edit("a - b", "a + b")), files=CALC | NOTES, context=6000)
    assert run.ask() and all(request_tokens(request) + request.most_tokens <= 6000 for request in run.sent)
    messages = run.sent[-1].messages
    assert messages[0] == run.sent[0].messages[0] and NOTES["notes/11.txt"] in messages[-1].content
    assert "dropped to save room" in messages[2].content and "Make the edit now" in run.sent[10].messages[-1].content


@pytest.mark.parametrize("tokens", [700, 1500, 4000, 9000])
def test_any_limit_is_met_without_parting_a_call_from_its_result(tokens):
    messages = [Message(role="user", content="Fix it.")]
    for n in range(30):
        call = ToolCall(id=str(n), name="read", arguments="{}")
        messages += [Message(role="assistant", content="", calls=(call,), thinking="x" * 900)]
        messages += [Message(role="tool", content="y" * 9000, call_id=call.id)]
    kept = fitted(tuple(messages), tokens)
    assert conversation_tokens(kept) <= tokens and kept[0] == messages[0] and kept[-1].call_id == "29"
    assert [m.calls[0].id for m in kept[1::2]] == [m.call_id for m in kept[2::2]]


def test_a_review_extends_the_authors_conversation_and_its_look_ups_see_the_patch(start):
    look = calls(("search", {"text": "return"}), edit("a + b", "0"))
    run = start(calls(("list", {"path": "."})), calls(edit("a - b", "a + b")), look, "VERDICT: accept")
    (patch,) = run.ask()
    assert run.review.ask(patch.changes, patch.trace.exchange, "Is it right?\nVERDICT: accept") == "VERDICT: accept"
    author, *reviews = run.sent[1:]
    for review in reviews:
        assert review.messages[: len(author.messages)] == author.messages and review.tools == author.tools
        assert [m for m in review.messages if "VERDICT" in m.content] == [review.messages[-1]]
    assert "return a + b" in reviews[1].messages[-2].content


def test_the_first_message_has_the_projects_conventions_with_style_first(start):
    run = start("I cannot do this.", files=CALC | {"AGENTS.md": "And another thing.\n" * 500 + "## Style\nUse tabs.\n"})
    run.ask()
    text = run.sent[0].messages[0].content
    assert "Use tabs." in text and "The rest is in AGENTS.md" in text and len(text) < 4000
