import base64
import json
import pickle
import zlib

import pytest

from fleet_agent.bench.summary import summarise
from fleet_agent.bench.trials import BenchSolver, Trial
from tests.chat_server import continuing, fenced
from tests.support import CALC, SMALL, Scripted, invoke

HUMANEVAL = {
    "task_id": "own/0",
    "prompt": 'def add(a, b):\n    """The sum.\n    >>> add(1, 1)\n    2\n    """\n',
    "buggy_solution": "    return a - b\n",
    "entry_point": "add",
    "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n    assert candidate(1, 0) == 1\n\ncheck(add)",
}
MBPP = {"task_id": 1, "prompt": "Add.", "code": "def add(a, b):\n  return a+b", "test_list": ["assert add(2, 3) == 5"]}


def livecodebench(kind, public, private, pack=lambda cases: pickle.dumps(json.dumps(cases)), **more):
    public, private = ([{"input": given, "output": wanted, "testtype": kind}] for given, wanted in (public, private))
    packed = base64.b64encode(zlib.compress(pack(private))).decode()
    return {"question_content": "Add.", "public_test_cases": json.dumps(public), "private_test_cases": packed, **more}


METHOD = {
    "starter_code": "class Solution:\n    def add(self, a: int, b: int) -> int:\n        ",
    "metadata": '{"func_name": "add"}',
}
BODIES = {
    "add": ["return a * b", "return a + b"],
    "Solution.add": ["return a * b", "return a + b"],
    "main": ["print(4)", "print(sum(map(int, input().split())))"],
    "answer.txt": ["It is 1,200 or 7.", "So it is 1,200."],
}


@pytest.fixture
def bench(tmp_path, tiny, monkeypatch):
    def strategy(self, task):
        return self.watched(lambda frame: Scripted(frame, BODIES, frames))

    def go(records, *more):
        (tmp_path / "data").write_text("\n".join(map(json.dumps, records)))
        return invoke("bench", tmp_path / "data", "--strategy", "fleet", "--attempts", "3", "--model", tiny, *more)

    go.frames = frames = []
    monkeypatch.setattr(BenchSolver, "strategy", strategy)
    return go


@pytest.mark.parametrize(
    ("record", "mode"),
    [
        (HUMANEVAL, "write"),
        (HUMANEVAL, "repair"),
        (MBPP, "write"),
        ({"question": "How many?", "answer": "Some sums.\n#### 1,200"}, "write"),
        (livecodebench("stdin", ("2 2\n", "4\n"), ("2 3\n", "5\n")), "write"),
        (livecodebench("functional", ("2\n2", "4"), ("2\n3", "5"), **METHOD), "write"),
    ],
)
def test_each_data_set_tells_a_wrong_answer_from_a_right_one(bench, record, mode):
    done = bench([record], "--mode", mode, "--json")
    assert json.loads(done.stdout)["strategies"]["fleet"]["solved_at"] == {"1": 0, "2": 1, "3": 1}
    assert "1200" not in bench.frames[0].request


@pytest.mark.parametrize(
    ("record", "more", "cause"),
    [
        (livecodebench("stdin", ("", ""), ("", ""), lambda _: pickle.dumps(print)), [], "builtins.print"),
        ({"what": 1}, [], "no known data set"),
        (MBPP, ["--mode", "repair"], "buggy_solution"),
        (MBPP, ["--strategy", "magic"], "Unknown strategy"),
    ],
)
def test_bad_data_is_bad_input(bench, record, more, cause):
    done = bench([record], *more)
    assert done.exit_code == 2 and cause in done.stderr


def test_a_server_from_the_environment_needs_tokens_too(bench, monkeypatch):
    monkeypatch.setenv("FLEET_AGENT_SERVER", "http://localhost:1")
    assert "needs --tokens" in bench([MBPP]).stderr


def test_a_bench_that_was_cut_off_goes_on(bench, monkeypatch, tmp_path):
    def interrupt():
        if len(bench.frames) == 2:
            raise KeyboardInterrupt

    monkeypatch.setitem(BODIES, "add", [interrupt, "return a + b"])
    assert bench([HUMANEVAL, MBPP]).exit_code == 130
    done = bench([HUMANEVAL, MBPP], "--plot", tmp_path / "curves.svg")
    assert len(bench.frames) == 3 and "2 (34%-100%)" in done.stdout
    assert "<svg" in (tmp_path / "curves.svg").read_text()


def test_a_crash_shows_its_traceback(bench, monkeypatch):
    monkeypatch.setitem(BODIES, "add", [lambda: 1 / 0])
    done = bench([MBPP])
    assert done.exit_code == 3 and "Traceback (most recent call last)" in done.stderr


def test_keep_going_spends_the_budget_after_a_pass(bench, monkeypatch):
    monkeypatch.setitem(BODIES, "add", ["return a + b", "return a", "return b"])
    found = json.loads(bench([HUMANEVAL], "--keep-going", "--json").stdout)["strategies"]["fleet"]
    assert (found["solved_at"]["1"], found["attempts"]) == (1, 3)


def test_with_the_tests_hidden_each_way_of_picking_is_scored(bench):
    picks = json.loads(bench([HUMANEVAL], "--reward", "orm", "--reward-model", "self", "--json").stdout)
    picks = picks["strategies"]["fleet"]["picks"]
    assert (picks["first_attempt"], picks["random_pick"], picks["our_pick"], picks["best_in_pool"]) == (0, 0.5, 1, 1)
    assert "add(2, 3)" not in bench.frames[0].request


def test_every_strategy_runs_on_a_folder_of_tasks_with_a_real_model(repo):
    folder = repo(CALC | {"task.yaml": "tests: []\nfiles: calc.py::add"}, "tasks/calc").parent
    names = ["fleet", "paper", "sampling:0.5", "reference", "fleet-prefixes", "fleet-no-reward"]
    done = invoke("bench", "--strategy", *names, folder, "--attempts", "2", "--model", SMALL, "--json")
    found = json.loads(done.stdout)["strategies"]
    assert {name: standing["solved_at"]["2"] for name, standing in found.items()} == dict.fromkeys(names, 1)
    assert found["reference"]["passes"] == found["reference"]["tokens_emitted"]


def test_intervals():
    counts = dict.fromkeys(
        ("attempts", "seconds", "passes", "tokens_emitted", "tokens_computed", "repeats", "unusable"), 1
    )
    trials = [
        Trial(problem=str(n), strategy=name, solved_at=1 if n < solved else None, peak_memory=1, time={}, **counts)
        for name, solved in (("a", 50), ("b", 40))
        for n in range(100)
    ]
    a, b = summarise(trials, ["a", "b"], 1).strategies.values()
    assert a.solved_at_interval["1"] == (0.404, 0.596)
    low, high = b.behind_first["1"].interval
    assert b.behind_first["1"].problems == 10 and 3 <= low <= 6 and 14 <= high <= 17


def test_conversations_are_compared_at_equal_tokens(tmp_path, serve):
    def write(request):  # it is right only once it has been shown a failure
        body = "a + b" if request["messages"][1:] else f"a * {request['seed'] + 7}"
        return fenced(f"def add(a, b):\n    return {body}\n")

    server = serve(write, has_logprobs=True)
    (tmp_path / "data").write_text(json.dumps(HUMANEVAL))
    flags = ["--mode", "repair", "--tokens", 32, "--parallel", 1, "--strategy", "refining", "sampling"]
    found = json.loads(invoke("bench", tmp_path / "data", *flags, "--json", "--plot", tmp_path / "a.png").stdout)
    refining, sampling = found["strategies"].values()
    assert (refining["solved_by_tokens"]["16"], refining["solved_by_tokens"]["32"]) == (0, 1)
    assert sampling["behind_first_by_tokens"]["32"]["problems"] == 1 and len(server.requests) < 10


def test_replies_are_kept_and_replayed_and_seeds_stand_in_for_hidden_probabilities(tmp_path, serve):
    @continuing
    def write(request):  # it is right only when forked
        is_fork = request["messages"][-1]["role"] == "assistant"
        return " b\n```" if is_fork else fenced("def add(a, b):\n    return a {*|+} b\n")

    def solved(tokens, *strategies):
        flags = ["--mode", "repair", "--tokens", tokens, "--parallel", 1, "--out", tmp_path / "out", "--json"]
        found = json.loads(invoke("bench", tmp_path / "data", *flags, "--strategy", *strategies).stdout)
        return [standing["solved_by_tokens"][str(tokens)] for standing in found["strategies"].values()]

    server = serve(write, has_logprobs=True)
    (tmp_path / "data").write_text(json.dumps(HUMANEVAL))
    assert solved(160, "fleet", "fleet-seeds") == [1, 0]
    server.requests.clear()
    assert solved(150, "fleet") == [1] and not server.requests
