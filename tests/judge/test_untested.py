"""Tasks without tests."""

import math
from types import SimpleNamespace

import pytest
import torch

import fleet_agent
from fleet_agent.core.meter import Meter
from fleet_agent.errors import InputError
from fleet_agent.judge.untested.examples import examples_in, generated_calls
from fleet_agent.models.local.judges import Classifier, SelfJudge
from fleet_agent.runs.store import Run
from tests.support import CALC, save_tiny

HEAD = "AutoModelForSequenceClassification"
STUB = 'def size(n: int):\n    """The distance from zero.\n\n    >>> size(2)\n    2\n    """\n'


@pytest.fixture
def solve(repo, script_model, monkeypatch):
    """Solves with scripted bodies, under a judge that likes a body more the more often it says `+ 0`."""
    monkeypatch.setattr(SelfJudge, "scores", lambda self, request, answers: [a.count("+ 0") * 40.0 for a in answers])

    def go(bodies, files=(), **more):
        script_model(bodies if isinstance(bodies, dict) else {"size": bodies})
        task = {"repo": repo({"m.py": STUB, **dict(files)}), "prompt": "Write it.", "files": ["m.py"]}
        return fleet_agent.solve(task, reward_model="self", **more)

    return go


def test_a_failed_hard_check_never_outranks_a_pass(solve):
    result = solve(["return 7 + 0 + 0", "return 1 // 0 + 0", "return n"])
    assert (result.status, result.exit_code, result.verified) == ("unverified", 4, False)
    assert [candidate.attempt for candidate in result.candidates] == [3, 1, 2]
    assert "size(2) gave 7, not 2" in result.candidates[1].evidence[1]
    assert "+    return n" in result.patch.read_text() and "itself" in result.judge
    rewards = [attempt.verdict.reward for attempt in Run(result.run_dir).attempts]
    assert 0 < rewards[1] < rewards[0] < rewards[2] < 1


def test_agreement_on_generated_inputs_beats_a_lone_favourite(solve):
    result = solve(["return 2 + 0", "return abs(n)", "return max(n, -n)"])
    assert [candidate.attempt for candidate in result.candidates] == [2, 1]


def test_among_changes_to_old_code_the_judge_alone_does_not_displace_the_likeliest(solve):
    bodies = ["return abs(n)", "return max(n, -n) + 0"]
    assert solve(bodies).candidates[0].attempt == 2
    assert solve(bodies, {"m.py": STUB + "    return n\n"}).candidates[0].attempt == 1


def test_time_inside_another_part_counts_once(monkeypatch):
    clock, meter = iter([0, 1, 8, 10]), Meter()
    monkeypatch.setattr(
        "fleet_agent.core.meter.time", SimpleNamespace(perf_counter=lambda: next(clock), monotonic=lambda: 0)
    )
    with meter.timing("judge"), meter.timing("model"):
        pass
    assert meter.seconds == {"judge": 3, "model": 7}


def test_the_existing_tests_must_still_pass(solve):
    files = {
        "m.py": "def size(n):\n    return n\n",
        "test_m.py": "from m import size\ndef test_it():\n    assert size(3) == 3\n",
    }
    result = solve(["return -n + 0", "return abs(n)"], files)
    assert result.candidates[0].attempt == 2 and "existing test" in result.candidates[1].evidence[1]


def test_it_stops_when_the_choice_no_longer_changes(solve):
    assert solve([f"return n * {k} // {k}" for k in range(1, 30)]).attempts == 9


def test_each_unwritten_function_gets_its_turn(solve):
    result = solve(
        {"size": ["return n", "return 0"], "half": ["return n / 2"]}, {"m.py": STUB + "def half(n): ...\n"}, attempts=4
    )
    assert "+    return n\n" in result.patch.read_text() and "n / 2" in result.patch.read_text()


def test_the_judge_breaks_ties_and_overrules_no_test(solve, repo, script_model):
    script_model({"add": ["return 99 + 0 + 0 + 0", "return a", "return a + 0"]})
    crashing = {"calc.py": CALC["calc.py"].replace("a - b", "a if not b else b.nothing")}  # so that `a` comes nearer
    result = fleet_agent.fix(repo(CALC | crashing), reward_model="self", files="calc.py::add")
    assert result.status == "unsolved" and "+    return a + 0\n" in result.patch.read_text()


@pytest.fixture(scope="module")
def skywork_like(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("reward"), "qwen3", HEAD, num_labels=1, max_position_embeddings=300)


def test_a_classifier_scores_as_its_makers_do_batched_or_not(skywork_like):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(skywork_like)
    network = getattr(transformers, HEAD).from_pretrained(skywork_like)
    answers = ["short", "a good deal longer than that"]
    chats = [[{"role": "user", "content": "Ask"}, {"role": "assistant", "content": answer}] for answer in answers]
    # The chat ends in the token that pads, and the makers' way to read a row's end skips that.
    network.config.pad_token_id = tokenizer.eos_token_id
    expected = [network(**tokenizer.apply_chat_template(chat, return_tensors="pt")).logits.item() for chat in chats]
    assert Classifier(skywork_like, torch.device("cpu"), print).scores("Ask", answers) == pytest.approx(
        expected, abs=1e-4
    )


def test_a_long_request_is_trimmed_and_the_code_survives(skywork_like):
    judge = Classifier(skywork_like, torch.device("cpu"), print)
    one, other = judge.scores("word " * 9000, ["a" + "x" * 200, "b" + "x" * 200])
    assert one != other
    assert judge.scores("word " * 99, ["a" + "x" * 200]) == pytest.approx([one], abs=1e-4)


def test_a_real_classifier_and_a_real_self_judge(small):
    judge = Classifier("cross-encoder/ms-marco-MiniLM-L6-v2", torch.device("cpu"), print)
    apt, off = judge.scores("sort a list", ["def sort_list(items): return sorted(items)", "import socket"])
    assert apt > off
    scores = SelfJudge(small).scores("Add a and b.", ["return a + b", "return"])
    assert all(map(math.isfinite, scores)) and scores[0] != scores[1]


@pytest.mark.parametrize(("more", "cause"), [({"head": HEAD, "num_labels": 3}, "3 labels"), ({}, "LlamaForCausalLM")])
def test_a_wrong_kind_of_head_is_named(tmp_path, more, cause):
    with pytest.raises(InputError, match=cause):
        Classifier(save_tiny(tmp_path, **more), torch.device("cpu"), print)


def test_a_nan_score_is_an_error_and_the_attempts_are_kept(repo, script_model, skywork_like, monkeypatch):
    made, original = [], Classifier.__init__
    monkeypatch.setattr(Classifier, "__init__", lambda self, *given: made.append(self) or original(self, *given))
    script_model({"size": ["return n", lambda: made[0]._network.score.weight.data.fill_(math.nan), "return 2"]})
    task = {"repo": repo({"m.py": STUB}), "prompt": "Write it.", "files": ["m.py"], "reward_model": skywork_like}
    result = fleet_agent.solve(task)
    assert (result.exit_code, result.attempts, len(result.candidates)) == (3, 1, 1) and "NaN" in result.error


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (">>> f([1, 2], k='a)')\n    (1, 'b')\n", ["(1, 'b')"]),
        ("f(1) == 2.5, and f(2) => true. `f(3)` returns 'x'.", ["2.5", "True", "'x'"]),
        ("f(1) -> [1, 2] # both\nf(2) should return None", ["[1, 2]", "None"]),
        ("def f(x):\n    f(1)\n    2\n    f(y) == 3; g.f(1) == 4; f(5) is odd; f(6) == 1 + x", []),
    ],
)
def test_examples_are_read_from_prose(text, expected):
    assert [example.expected for example in examples_in(text, "f")] == expected


def test_generated_inputs_are_seeded_and_keep_their_shape():
    examples = examples_in("f([1, 2], k='ab') == 1", "f")
    calls = generated_calls("f", None, examples)
    assert calls == generated_calls("f", None, examples) and len(calls) == 16
    assert all(call.startswith("f([") and ", k='" in call for call in calls)
