import json
import math
import subprocess
import sys

import pytest

import fleet_agent
from fleet_agent.agent.actions import Define, Edit, Write
from fleet_agent.agent.branching import Branching
from fleet_agent.agent.forks import Forks, code_lines, forkable_tokens
from fleet_agent.agent.state import State, Turn
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.models.chat import Message, Reply, Request, Token, ToolCall
from fleet_agent.models.generation import Generation
from fleet_agent.models.in_process import InProcessChat
from fleet_agent.runs.store import Run
from fleet_agent.search import Calibration
from tests.agent.test_conversation import FIXED_LINES, NAMES, RIGHT
from tests.chat_server import Said, calling, continuing, fenced, swap
from tests.support import changed_lines

UNSURE = RIGHT.replace("word[0]", "word[{-1|0}]")
REST = "] for word in name.split())\n"
CHATTER = "\n" + " ".join(f"word{n}" for n in range(200))


def forking(first, rest):
    """Return a writer that can continue a reply. It gives `first` to a new conversation, and `rest` to a fork."""
    return continuing(lambda request: rest if request["messages"][-1]["role"] == "assistant" else first)


@pytest.mark.parametrize(
    ("first", "closing"),
    [
        (fenced(UNSURE), "```"),
        (swap("names.py", "    return name[0]\n", UNSURE.partition("\n")[2]), ">>>>>>> REPLACE"),
    ],
)
def test_a_fork_stops_where_the_last_block_closes(repo, serve, first, closing):
    serve(forking(first + CHATTER, REST + closing + CHATTER), has_logprobs=True)
    result = fleet_agent.fix(repo(NAMES), parallel=1, generators="conversation")
    assert (result.status, changed_lines(result)) == ("solved", FIXED_LINES)
    assert result.run_dir.joinpath("attempts.jsonl").read_text().splitlines()[-1].count("word199") == 0


def test_a_reply_that_copies_the_failing_code_is_forked_where_the_model_was_unsure(repo, serve):
    server = serve(forking(fenced(UNSURE, "names.py"), REST + "```"), has_logprobs=True)
    result = fleet_agent.fix(repo(NAMES | {"names.py": RIGHT.replace("word[0]", "word[-1]")}), parallel=1)
    assert (result.status, result.attempts, changed_lines(result)[1:]) == ("solved", 1, FIXED_LINES[1:])
    assert any(request["messages"][-1]["content"].endswith("word[0") for request in server.requests)


@pytest.mark.parametrize(
    ("edit", "lines"),
    [
        (Edit("m.py", "  a = 1\n  b = 2\n", "  a = 1\n  b = 3\n"), {"b = 3"}),
        (Edit("m.py", "Old words.", "New words."), set()),
        (Define("m.py", 'def f():\n  """One.\n  Two.\n  """\n  # why\n\n  a = 1\n'), {"def f():", "a = 1"}),
        (Write("m.js", "/*\n one\n*/\n// two\nlet a = 1\n"), {"let a = 1"}),
    ],
)
def test_only_code_that_an_edit_writes_and_does_not_quote_can_be_forked(edit, lines):
    assert code_lines([edit], {"m.py": '"""Title.\n\nNew words.\n"""\n', "gone.py": None}) == lines


def test_a_fork_goes_on_to_the_blocks_after_its_own(repo, serve):
    other = fenced("LIMIT = 3\n", "limits.py")
    serve(forking(fenced(UNSURE, "names.py") + other, REST + "```\n" + other), has_logprobs=True)
    tests = "\ndef test_limit():\n    from limits import LIMIT\n    assert initials('A B C')[:LIMIT] == 'ABC'\n"
    files = NAMES | {"limits.py": "LIMIT = 1\n", "test_names.py": NAMES["test_names.py"] + tests}
    result = fleet_agent.fix(repo(files), parallel=1, generators="conversation")
    assert result.status == "solved" and "+LIMIT = 3" in changed_lines(result)


@pytest.mark.parametrize(
    ("kind", "is_gpt_oss"),
    [("ollama", False), ("llama-server", False), ("vllm", False), ("ollama", True), ("llama-server", True)],
)
def test_each_server_forks_at_a_token_and_keeps_the_thoughts(repo, serve, kind, is_gpt_oss):
    write = forking(Said(fenced(UNSURE), "Each word."), REST + "```")
    server = serve(write, kind=kind, has_logprobs=True, is_gpt_oss=is_gpt_oss)
    result = fleet_agent.fix(repo(NAMES), parallel=1)
    assert (result.status, result.steering, changed_lines(result)) == ("solved", "logprobs", FIXED_LINES)
    [begun] = [m for request in server.requests for m in request["messages"][-1:] if m["content"].endswith("word[0")]
    assert "Each word." in begun.values()


@pytest.mark.parametrize(("kind", "is_gpt_oss"), [("llama-server", False), ("vllm", True)])
def test_a_call_that_cannot_be_continued_is_forked_between_turns(repo, serve, kind, is_gpt_oss):
    def write(request):
        turns = sum(message["role"] == "assistant" for message in request["messages"])
        if turns == 0:
            return calling("read", path="test_names.py")
        if turns > 1:
            return "I see no more."
        line = (RIGHT if request["seed"] else UNSURE).partition("\n")[2].strip()
        return calling("edit", path="names.py", old="return name[0]", new=line)

    serve(continuing(write), kind=kind, has_logprobs=True, is_gpt_oss=is_gpt_oss)
    result = fleet_agent.fix(repo(NAMES), parallel=1)
    last = Run(result.run_dir).attempts[-1]
    assert (result.status, last.how, last.fork) == ("solved", "reply 2 of a forked conversation", None)


def test_a_fork_in_a_tool_call_keeps_the_thoughts(repo, serve):
    line = UNSURE.partition("\n")[2].strip()
    call = Said(thinking="Each word.", calls=[("edit", {"path": "names.py", "old": "return name[0]", "new": line})])
    rest = REST.strip() + '"}}\n</tool_call>'
    server = serve(forking(call, rest), kind="ollama", has_logprobs=True)
    result = fleet_agent.fix(repo(NAMES), parallel=1)
    assert (result.status, result.steering, changed_lines(result)) == ("solved", "logprobs", FIXED_LINES)
    begun = [request["messages"][-1] for request in server.requests]
    assert [m["thinking"] for m in begun if m["content"].endswith("word[0")] == ["Each word."]


@pytest.mark.parametrize(("lost", "can_fork"), [("", True), ("a + ", False)])
def test_a_call_whose_tokens_have_a_gap_is_not_forked(lost, can_fork):
    arguments = json.dumps({"path": "m.py", "old": "x", "new": "a + b"})
    written = f'<tool_call>\n{{"name": "edit", "arguments": {arguments}}}\n</tool_call>'.replace(lost, "")
    call = ToolCall(id="1", name="edit", arguments=arguments)
    assert bool(forkable_tokens(Reply(text="", calls=[call], call_tokens=[Token(text=written, top=())]))) == can_fork


def test_no_fork_starts_in_a_docstring(repo, serve):
    code = 'def initials(name):\n    """Letters.\n\n    The {first|last} of each.\n    """\n    return name[-1]\n'
    server = serve(forking(fenced(code), REST), has_logprobs=True)
    assert fleet_agent.fix(repo(NAMES), parallel=1, generators="conversation").status == "unsolved"
    assert len(server.requests) > 4 and all(request["messages"][-1]["role"] == "user" for request in server.requests)


def test_a_run_that_forks_on_a_server_imports_no_model_library(repo, serve):
    server = serve(forking(fenced(UNSURE), REST + "```"), has_logprobs=True)
    program = (
        "import atexit, sys\n"
        "atexit.register(lambda: print('imported:', sorted({'torch', 'transformers'} & sys.modules.keys())))\n"
        "from fleet_agent.cli import main\n"
        "main()\n"
    )
    command = [sys.executable, "-c", program, "fix", repo(NAMES), "--server", server.url, "--parallel", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("imported: []\n")
    assert any(request["messages"][-1]["content"].endswith("word[0") for request in server.requests)


CHOICES = {"1": 0.4, "4": 0.15, "2": 0.2, "3": 0.25}  # not in order, so that only the priors can rank them


def teach(forks, prompt, taken, reward, choices=CHOICES, state=(), name="x", may_fork=True, rest=0):
    """Tell the forks of a reply that is one assignment, in which the model was unsure of the value."""
    start = State((Message(role="user", content=prompt),), {})
    top = tuple((text, math.log(share)) for text, share in choices.items())
    tokens = (Token(text=f"{name} = ", top=()), Token(text=taken, top=top, state=state))
    turn = Turn(start, tokens=(*tokens, *[Token(text="\n", top=())] * rest), reward=reward, has_failed=may_fork)
    return forks.learn(turn, {f"{name} = {taken}"})


def all_forks(forks):
    found = []
    while forks.has_fork:
        found.append("".join(token.text for token in forks.take().start))
    return found


def test_each_alternative_is_taken_once_and_the_likeliest_first():
    teach(forks := Forks("hidden"), "a", "1", 0.5)
    assert all_forks(forks) == ["x = 3", "x = 2", "x = 4"]


def test_a_very_unlikely_token_is_never_forked_to():
    teach(forks := Forks("hidden"), "a", "1", 0.5, {"1": 0.95, "2": 0.045, "3": 0.005})
    assert all_forks(forks) == ["x = 2"]


def test_the_fork_that_has_less_to_write_comes_first():
    forks = Forks("prefix")
    teach(forks, "a", "1", 0.5, rest=200)
    teach(forks, "a", "1", 0.5, name="y")
    assert all_forks(forks)[0] == "y = 3"


def test_a_stored_token_without_its_hidden_state_is_not_forked():
    calibration = Calibration(layer=1, thresholds=(0.1, 0.1), temperature=1.5, similarity=0.9)
    forks = Forks("hidden", lambda: calibration)
    teach(forks, "a", "1", 0.5, state=(99, 0))
    teach(forks, "a", "1", 0.5, name="y")
    assert all_forks(forks) == ["x = 3", "x = 2", "x = 4"]


def test_forks_start_from_the_reply_with_the_better_reward_and_spread_over_lines():
    forks = Forks("prefix")
    teach(forks, "a", "1", 0.4)
    teach(forks, "a", "1", 0.6, name="y")
    assert all_forks(forks)[:3] == ["y = 3", "x = 3", "y = 2"]


@pytest.mark.parametrize(
    ("likeness", "states", "reward", "first"),
    [
        ("logits", [(), ()], 0.0, "x = 2"),
        ("logits", [(), ()], 1.0, "x = 3"),
        ("hidden", [(), ()], 0.0, "x = 2"),
        ("hidden", [(99, 3), (99, 9)], 0.0, "x = 2"),
        ("hidden", [(99, 3), (3, 99)], 0.0, "x = 3"),
        ("prefix", [(), ()], 0.0, "x = 3"),
    ],
)
def test_a_token_that_failed_at_the_same_state_under_another_prompt_is_put_off(likeness, states, reward, first):
    forks = Forks(likeness)
    teach(forks, "a", "3", reward, CHOICES | {"1": 0.38}, states[0], may_fork=False)
    teach(forks, "b", "1", 0.5, CHOICES, states[1])
    assert all_forks(forks)[0] == first


@pytest.mark.parametrize("parallel", [1, 4])
@pytest.mark.parametrize(("restart_tokens", "forks_per_restart"), [(100, 5), (5000, 10)])
def test_forks_and_restarts_share_the_tokens_until_forks_would_take_all_attempts(
    parallel, restart_tokens, forks_per_restart
):
    branching, costs = Branching(Forks("hidden"), None, "fleet"), {"restart": restart_tokens, "fork": 20}
    branching.observe(later := Turn(State(()), parent=Turn(State(()))), Reply(text="", reply_tokens=restart_tokens))
    branching.learn(later, Evaluation(reward=0))
    turns = []
    for number in range(100):
        if number >= parallel:
            oldest = turns[number - parallel]
            branching.observe(oldest, Reply(text="", reply_tokens=costs[oldest.move]))
        turns.append(branching.next_turn(Turn(State(()))))
    between_restarts = "".join(turn.move[0] for turn in turns).split("r")[3:-1]  # once the estimates are known
    assert set(map(len, between_restarts)) == {forks_per_restart}


@pytest.mark.parametrize(
    ("gains", "logprobs", "chosen"),
    [((-0.5, 0.5), (0, 0), 1), ((0.5, -0.5), (0, 0), 0), ((0, 0), (-0.1, -0.9), 1), ((0, 0), (-0.9, -0.1), 0)],
)
def test_a_fork_between_turns_starts_where_the_reward_was_high_or_the_model_unsure(gains, logprobs, chosen):
    branching, first = Branching(Forks("hidden"), None, "fleet"), Turn(State(()))
    turns = [Turn(State((), replies=n), parent=first) for n in (1, 2)]
    for turn, gain, logprob in zip(turns, gains, logprobs, strict=True):
        branching.observe(turn, Reply(text="x", tokens=[Token(text="x", top=[("x", logprob)])]))
        branching.learn(turn, Evaluation(reward=0, gain=gain))
    fork = branching.next_turn(Turn(State(())))
    assert (fork.move, fork.state, fork.parent) == ("fork", turns[chosen].state, first)
    assert first.tally.visits == 2  # both rewards have reached the turn before


@pytest.mark.parametrize(("similarity", "first"), [(0.9, "x = 2"), (0.99, "x = 3")])
def test_the_calibration_says_how_alike_two_states_must_be(similarity, first):
    calibration = Calibration(layer=1, thresholds=(0.1, 0.1), temperature=1.5, similarity=similarity)
    forks = Forks("hidden", lambda: calibration)
    teach(forks, "a", "3", 0.0, state=(99, 0), may_fork=False)
    teach(forks, "b", "1", 0.5, state=(99, 30))
    assert all_forks(forks)[0] == first


def test_a_conversation_forks_on_real_hidden_states(small):
    chat, forks = InProcessChat(small, 1024, Generation()), Forks("hidden", lambda: small.calibration)

    def answer(turn):
        """Get the turn's reply, which fails. Return its text and its branching points as (position, state)."""
        start = "".join(token.text for token in turn.start)
        request = Request(messages=turn.state.messages, most_tokens=16, temperature=0, start=start, until="\n")
        reply = chat.reply(request, lambda _: None)
        turn.tokens, turn.reward, turn.has_failed = (*turn.start, *reply.tokens), 0.4, True
        return start + reply.text, forks.learn(turn, {(start + reply.text).splitlines()[2].strip()})

    def asking(question):
        begun = Token(text="```python\ndef score(items):\n    return", top=())
        return Turn(State((Message(role="user", content=question),)), start=(begun,))

    text, points = answer(first := asking("Write a Python function that scores a list."))
    assert points and all(first.tokens[position].state for position, _ in points)
    fork = forks.take()
    forked_text, _ = answer(fork)
    assert fork.start[:-1] == first.tokens[: fork.fork.position] and forked_text != text
    _, other_points = answer(asking("Write a Python function which scores a list."))
    assert other_points[0] == points[0]  # another prompt reaches the same state
