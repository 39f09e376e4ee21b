"""Whole runs with a scripted server: what the model is shown, and what becomes of its replies."""

import itertools
import threading
from pathlib import Path

import pytest

import fleet_agent
from fleet_agent.agent.notes import Notes
from fleet_agent.agent.state import State
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.runs.store import Run
from tests.chat_server import Said, calling, continuing, fenced, in_turn, last_said, swap
from tests.support import CALC, changed_lines, committed, git, invoke, result_of

OLD = 'def initials(name):\n    """Return the first letter of each word."""\n    return name[0]\n'
RIGHT = "def initials(name):\n    return ''.join(word[0] for word in name.split())\n"
WRONG = "def initials(name):\n    parts = name.split()\n    return parts[0][0] + parts[5][0]\n"
TESTS = "from names import initials\n\ndef test_one():\n    assert initials('Al') == 'A'\n\n"
NAMES = {"names.py": OLD, "test_names.py": TESTS + "def test_two():\n    assert initials('Al Bo Cy') == 'ABC'\n"}
FIXED_LINES = ["-    return name[0]", "+    return ''.join(word[0] for word in name.split())"]


def test_a_failure_is_the_next_turn_and_all_of_it_is_stored_reported_and_exported(repo, serve):
    write = ("write", {"path": "names.py", "text": OLD.replace("    return name[0]\n", RIGHT.partition("\n")[2])})
    server = serve(in_turn(fenced(WRONG), Said("Any number of <b>words</b>.", calls=(write,)), "VERDICT: accept"))
    result = fleet_agent.fix(repo(NAMES))
    assert (result.status, changed_lines(result), result.generators) == ("solved", FIXED_LINES, ["conversation"])
    first, _, second = (m["content"] for m in next(r for r in server.requests if r["messages"][1:])["messages"])
    assert OLD in first and "assert 'A' == 'ABC'" in first and "def test_two" in first
    assert "IndexError" in second and "parts = ['Al', 'Bo', 'Cy']" in second and "still in place" in second
    run = Run(result.run_dir)
    assert (result.model, result.steering, result.tokens.reply) == ("coder", "none", 10 * len(run.replies))
    assert len(run.requests[run.attempts[result.kept[0] - 1].exchange].messages) == 3
    invoke("report", result.run_dir)
    page = (result.run_dir / "report.html").read_text()
    assert "attempt 2, reward 1.00" in page and "IndexError" in page and "&lt;b&gt;words" in page
    rows = invoke("export", result.run_dir).stdout
    assert rows.count('"role": "user"') == 2 and '"tool_calls"' in rows and "Any number of" in result.explanation


def test_the_model_may_read_search_and_run_but_never_sees_what_is_held_out_or_secret(repo, serve, monkeypatch):
    monkeypatch.setenv("TOKEN", "plum-4471-variable")
    files = NAMES | {
        "docs/far.py": "def far_away():\n    return 'plum-4471-variable'\n",
        "test_held.py": "from names import initials\n\ndef test_held():\n    assert initials('Xu Yu') == 'XY'\n",
        ".env": "KEY=plum-4471-file\n",
    }
    files["test_names.py"] += "\ndef test_too():\n    assert initials('Xu Yu Zu') == 'XYZ'\n"
    asks = "READ far_away\nREAD .env\nREAD test_held.py\nREAD test_names.py\nFIND Xu\nFIND plum\nFIND name[0]"
    command = "grep -rao 'Xu Y.' .; git show HEAD:test_held.py; cat .env | rev; echo $TOKEN | rev; date +%N"
    generate = "python -c \"import names; open('ma' + 'de.py', 'w').write('A = %r' % names.initials('B C'))\""
    last = Said(fenced(RIGHT), calls=(("run", {"command": generate}),))
    server = serve(in_turn(asks, calling("run", command=command), last, "VERDICT: accept"))
    result = fleet_agent.fix(committed(repo(files)), holdout="test_held.py test_names.py::test_too", env=["TOKEN"])
    answer = last_said(server.requests[1])
    assert result.status == "solved" and "def far_away" in answer and "names.py:3:    return name[0]" in answer
    assert not any(secret in server.sent for secret in ("plum-4471", "1744-mulp", "Xu Yu"))
    assert "+A = 'BC'" in changed_lines(result) and result.requests == len(server.requests)
    assert fleet_agent.resume(result.run_dir).status == "solved" and result.requests == len(server.requests)


def test_no_template_follows_a_claim_that_the_test_is_wrong(repo, serve):
    printing = CALC | {"calc.py": CALC["calc.py"].replace("    return", "    print('seen', a * 111)\n    return")}
    server = serve(in_turn(calling("stop", reason="The test is wrong: add subtracts.")), "conversation,templates")
    done = invoke("fix", repo(printing), "--verbose")
    assert (done.exit_code, len(server.requests)) == (1, 1) and "seen 222" in server.sent
    assert "The model says\n  The test is wrong" in done.stdout and "stop: The test is wrong" in done.stderr
    assert "--update-tests" in done.stdout and "Nothing is left to try" not in done.stdout


def test_a_claim_that_the_test_is_wrong_is_reported_once():
    state = State((), (), explanation="I fixed the parser.\nThe test is wrong: it uses a removed class.")
    notes = Notes({"key": state}, stop_reason="The test is wrong: that class is gone.")
    explanation, _ = notes.on_patch(Conclusion("unsolved", kept=("key",)))
    assert explanation == "I fixed the parser.\nThe test is wrong: that class is gone."


def test_the_file_to_change_may_not_exist_yet(repo, serve):
    serve(in_turn(fenced(RIGHT, "names.py"), "VERDICT: accept"))
    result = fleet_agent.fix(repo({"test_names.py": NAMES["test_names.py"]}), files="names.py")
    assert (result.status, result.error) == ("solved", None)


def test_files_are_added_changed_and_deleted_and_an_untested_caller_is_kept(repo, serve):
    files = {
        "size.py": "def span(xs):\n    return max(xs) - min(xs)\n",
        "chart.py": "from size import span\n\n\ndef height(xs):\n    return span(xs) * 10\n",
        "test_measure.py": "from measure import bounds\n\ndef test_it():\n    assert bounds([4, 9, 6]) == (4, 9)\n",
    }
    reply = fenced("def bounds(xs):\n    return min(xs), max(xs)\n", "measure.py") + "DELETE size.py\n"
    reply += swap("chart.py", "from size import span\n", "from measure import bounds\n")
    serve(
        in_turn(
            reply
            + swap("", "    return span(xs) * 10\n", "    low, high = bounds(xs)\n    return (high - low) * 10\n"),
            "VERDICT: accept",
        )
    )
    folder = committed(repo(files))
    git(folder, "config", "user.name", "A"), git(folder, "config", "user.email", "a@example.invalid")
    assert fleet_agent.fix(folder, apply=True, branch="patched").status == "solved"
    assert git(folder, "diff", "--name-status", "main", "patched").split() == [
        *["M", "chart.py", "A", "measure.py", "D", "size.py"]
    ]
    assert not (folder / "size.py").exists() and "(high - low)" in (folder / "chart.py").read_text()


def test_a_doubtful_patch_goes_back_to_the_model_with_the_doubt(repo, serve):
    special = "def initials(name):\n    return 'ABC' if name == 'Al Bo Cy' else name[0]\n"
    server = serve(in_turn(fenced(special), fenced(RIGHT)))
    result = fleet_agent.fix(repo(NAMES))
    assert (result.status, changed_lines(result)) == ("solved", FIXED_LINES) and "may special-case" in server.sent


@pytest.mark.parametrize(
    ("expected", "verdict", "words"), [("'AB'", "reject, because no", "rejects"), ("'A-B'", "accept", "own test fails")]
)
def test_a_review_accepts_only_if_it_says_so_and_its_own_tests_pass(repo, serve, expected, verdict, words):
    check = f"from names import initials\n\ndef test_more():\n    assert initials('Al Bo') == {expected}\n"
    serve(lambda r: f"{fenced(check)}VERDICT: {verdict}" if "A patch to review" in last_said(r) else fenced(RIGHT))
    result = fleet_agent.fix(repo(NAMES), attempts=1)
    assert result.status == "unsolved" and words in "".join(result.warnings)


@pytest.mark.parametrize(
    ("leap", "year", "status"),
    [("year % 4 == 0", 1996, "solved"), ("year > 2023", 1996, "unsolved"), ("year > 2023", 2024, "unsolved")],
)
def test_a_patch_that_uses_a_tests_value_is_cleared_if_it_passes_the_models_other_tests(
    repo, serve, leap, year, status
):
    tests = "from cal import february\n\ndef test_it():\n    assert february({}) == 29\n"
    files = {"cal.py": "def february(year):\n    return 28\n", "test_cal.py": tests.format(2024)}
    edit = fenced(f"def february(year):\n    if {leap}:\n        return 29\n    return 28\n")
    serve(lambda r: fenced(tests.format(year)) + "VERDICT: accept" if "to review" in last_said(r) else edit)
    result = fleet_agent.fix(repo(files), attempts=1)
    assert result.status == status and ("special-case" in str(result.warnings)) == (status == "unsolved")
    assert result.new_tests == (["test_cal_review.py::test_it"] if status == "solved" else [])


def test_a_patch_that_answers_the_review_takes_the_place_of_the_first(repo, serve):
    def write(request):
        said = last_said(request)
        if "A patch to review" in said:
            return "VERDICT: accept" if "upper" in said else "VERDICT: reject, because initials are capitals"
        return fenced(RIGHT.replace("word[0]", "word[0].upper()") if "are capitals" in said else RIGHT)

    serve(write)
    result = fleet_agent.fix(repo(NAMES), parallel=1)
    assert result.status == "solved" and ".upper()" in changed_lines(result)[1]


def test_a_server_is_asked_several_things_at_once_and_never_more_than_the_limit(repo, serve):
    waiting, seen, arrivals, together = [], [], itertools.count(), threading.Barrier(3)

    def write(request):
        waiting.append(number := next(arrivals))
        seen.append(len(waiting))
        if 1 <= number <= 3:
            together.wait(60)
        waiting.remove(number)
        return fenced(WRONG.replace("5", str(5 + number)))

    serve(write)
    result = fleet_agent.fix(repo(NAMES), parallel=3, attempts=5, strategy="sampling")
    assert (result.status, result.attempts, max(seen)) == ("unsolved", 5, 3)


def test_a_fork_goes_on_from_the_other_token_in_new_code(repo, serve):
    @continuing
    def write(request):
        if request["messages"][-1]["role"] == "assistant":
            return "] for word in name.split())\n```"
        return "{It|This} is so." + fenced(RIGHT.replace("word[0]", "word[{-1|0}]"))

    server = serve(write, has_logprobs=True)
    result = fleet_agent.fix(repo(NAMES), parallel=1)
    fork = Run(result.run_dir).attempts[-1].fork
    assert (result.status, changed_lines(result), result.steering) == ("solved", FIXED_LINES, "logprobs")
    assert (fork.old, fork.new) == ("-1", "0") and "This is" not in server.sent


@pytest.mark.parametrize(
    ("billions", "more", "is_begun"),
    [(3, {}, True), (9, {}, False), (3, {"titles.py": "def title(name):\n    return name\n"}, False)],
)
def test_only_a_small_models_reply_about_one_file_is_begun_for_it(repo, serve, billions, more, is_begun):
    @continuing
    def write(request):
        return f"\n{RIGHT}```\nAnd so {{on|off}}" if last_said(request) == "names.py\n```python" else fenced(RIGHT)

    result = fleet_agent.fix(repo(NAMES | more), server=serve(write, llama_billions=billions, has_logprobs=True).url)
    reply = Run(result.run_dir).attempts[0].body
    assert (result.status, changed_lines(result)) == ("solved", FIXED_LINES)
    assert reply.startswith("names.py") == is_begun and "And so" not in reply


def test_a_fork_of_a_begun_reply_keeps_the_line_break_after_the_fence(repo, serve):
    @continuing
    def write(request):
        if last_said(request).endswith("word[0"):
            return "] for word in name.split())\n```"
        return "{\n|x}" + RIGHT.replace("word[0]", "word[{-1|0}]") + "```"

    server = serve(write, llama_billions=3, has_logprobs=True)
    result = fleet_agent.fix(repo(NAMES), parallel=1)
    assert (result.status, changed_lines(result)) == ("solved", FIXED_LINES)
    assert "names.py\n```python\ndef initials" in server.sent


def test_a_server_that_fails_ends_the_run_and_resume_asks_nothing_twice(repo, serve):
    server = serve(in_turn(fenced(WRONG), (500, "out of memory")))
    stopped = result_of("fix", repo(NAMES), "--parallel", 1)
    assert (stopped["exit_code"], stopped["attempts"]) == (3, 1) and f"{server.url} fails with 500" in stopped["error"]
    server.write, server.requests = in_turn("", fenced(RIGHT)), []
    result = fleet_agent.resume(stopped["run_dir"])
    assert (result.status, result.attempts, len(server.requests[0]["messages"])) == ("solved", 2, 3)


def test_a_prompt_that_is_too_long_is_made_shorter(repo, serve):
    padding = "".join(f"\n\ndef other_{n}(name):\n    return initials(name) + '{'x' * 700}'\n" for n in range(60))
    too_long = (400, "This model's maximum context length is 1000 tokens.")
    server = serve(lambda request: too_long if len(last_said(request)) > 4000 else fenced(RIGHT))
    assert fleet_agent.fix(repo(NAMES | {"names.py": OLD + padding})).status == "solved"
    assert len(last_said(server.requests[0])) > 4000
    server.write = lambda _: too_long
    assert "Even the shortest prompt" in fleet_agent.fix(repo(NAMES, "other")).error


def test_a_reply_that_is_cut_off_is_no_patch_and_thinking_that_never_ends_is_switched_off(repo, serve):
    server = serve(in_turn(("<think>" + fenced(RIGHT), "length"), (fenced(RIGHT), "length"), fenced(RIGHT)))
    result = fleet_agent.fix(repo(NAMES))
    assert (result.status, result.attempts) == ("solved", 1) and "cut off" in last_said(server.requests[2])
    assert [r.get("chat_template_kwargs", {}).get("enable_thinking") for r in server.requests[:2]] == [None, False]


def test_thoughts_with_no_opening_tag_are_switched_off_and_their_drafts_are_not_taken(repo, serve):
    thought = f"I could use <<<<<<< SEARCH, or ``` like so:{fenced(WRONG)}No.\n</think>\n"
    server = serve(lambda request: thought + fenced(RIGHT) if "chat_template_kwargs" in request else ("Hm", "length"))
    result = fleet_agent.fix(repo(NAMES))
    assert (result.status, result.attempts, result.warnings) == ("solved", 1, [])
    assert ["VERDICT" in last_said(request) for request in server.requests].count(True) == 2


def test_a_server_that_counts_the_longest_reply_gets_the_same_prompt_with_a_shorter_one(repo, serve):
    def write(request):
        if len(last_said(request)) // 4 + 1500 + request["max_tokens"] > 8192:
            return 400, "This model's maximum context length is 8192 tokens."
        return "VERDICT: reject, because I can" if "A patch to review" in last_said(request) else fenced(RIGHT)

    server = serve(write, context=8192)
    result = fleet_agent.fix(repo(NAMES), attempts=1)
    assert server.requests[0]["messages"] == server.requests[1]["messages"] and "I can" in result.warnings[0]


def test_a_patch_whose_review_failed_is_kept_as_doubtful_until_the_run_is_resumed(repo, serve):
    server = serve(lambda request: (500, "no memory") if "A patch to review" in last_said(request) else fenced(RIGHT))
    stopped = fleet_agent.fix(repo(NAMES), apply=True, parallel=1)
    assert (stopped.exit_code, stopped.verified, stopped.confidence, stopped.applied) == (3, True, "low", False)
    assert server.sent.count("A patch to review") == 5 and not invoke("export", stopped.run_dir).stdout
    server.write, server.models = in_turn("VERDICT: accept"), ("coder", "another")
    assert fleet_agent.resume(stopped.run_dir).status == "solved"


def test_a_run_says_if_no_reply_was_an_edit_and_never_credits_them_to_another_model(repo, serve):
    serve(in_turn("I do not know."))
    first = fleet_agent.fix(repo(NAMES), parallel=1)
    assert "None of the model's replies contained an edit" in first.warnings[0]
    other = serve(in_turn(fenced(RIGHT)), models=("small", "large"))
    second = result_of("resume", first.run_dir, "--server", other.url, "--model", "large", "--context-tokens", 4000)
    assert "began with coder, and not large" in second["error"]


def test_a_next_turn_that_is_too_long_does_not_end_the_run(repo, serve):
    def write(request):
        if request["messages"][1:]:
            return 400, "This model's maximum context length is 2048 tokens."
        return fenced(WRONG.replace("5", str(next(numbers))))

    numbers = itertools.count(5)
    serve(write, context=2048)
    result = fleet_agent.fix(repo(NAMES), parallel=1, attempts=8)
    assert (result.error, result.attempts) == (None, 8)


def test_a_task_with_only_words_finds_its_place(repo, serve):
    others = {
        f"app/part_{n}.py": "".join(f"def step_{n}_{k}(x):\n    return x\n" for k in range(80)) for n in range(20)
    }
    server = serve(lambda request: fenced(RIGHT) if OLD in last_said(request) else "Yes")
    task = {
        "repo": repo(others | {"people/names.py": OLD}),
        "prompt": "Only the first word gets its letter. All should.",
    }
    result = fleet_agent.solve(task, attempts=1)
    assert (result.status, changed_lines(result), result.judge) == ("unverified", FIXED_LINES, "coder itself")
    assert "step_7_7" not in server.sent


def test_a_rejected_patch_and_its_like_are_ruled_out_and_the_model_hears_why(repo, serve):
    alike = "def initials(name):\n    return ''.join([part[0] for part in name.split()])\n"
    upper = RIGHT.replace("word[0]", "word[0].upper()")
    server = serve(in_turn(fenced(RIGHT)))
    first = fleet_agent.fix(repo(NAMES), parallel=1)
    server.write = lambda request: fenced(upper if request["seed"] else alike)
    second = result_of("resume", first.run_dir, "--reject", "Initials are capitals.")
    assert second["status"] == "solved" and ".upper()" in Path(second["patch"]).read_text()
    assert "Their reason: Initials are capitals." in server.sent


@pytest.mark.parametrize(("name", "status"), [("van Gogh", "solved"), ("Al Gogh", "unsolved")])
def test_a_patch_that_differs_from_a_rejected_one_far_from_the_tests_needs_a_test_to_show_it(repo, serve, name, status):
    better = RIGHT.replace("split())", "split() if word != 'van')")
    check = f"from names import initials\n\ndef test_it():\n    assert 'v' not in initials('{name}')\n"
    server = serve(in_turn(fenced(RIGHT)))
    first = fleet_agent.fix(repo(NAMES), parallel=1)
    server.write = lambda r: fenced(check) + "VERDICT: accept" if "to review" in last_said(r) else fenced(better)
    second = fleet_agent.resume(first.run_dir, reject="A van is no name.")
    assert second.status == status
    assert (
        ("that you rejected" in str(second.warnings)) == ("was not accepted" in server.sent) == bool(second.exit_code)
    )


def test_a_rejection_is_not_stored_if_the_resume_is_refused(repo, no_model):
    first = fleet_agent.fix(folder := committed(repo(CALC)))
    git(folder, "branch", "taken")
    assert "exists already" in fleet_agent.resume(first.run_dir, reject="No.", branch="taken").error
    assert first.patch.exists() and not Run(first.run_dir).header.rejections


def test_the_model_is_told_of_a_test_that_its_edit_made_skip(repo, serve):
    skips = "import names, pytest\n\n@pytest.mark.skipif(hasattr(names, 'OFF'), reason='off')\ndef test_two():\n"
    files = {"names.py": OLD, "test_names.py": skips + "    assert names.initials('Al Bo') == 'AB'\n"}
    server = serve(in_turn(swap("names.py", "    return name[0]\n", "    return name[0]\nOFF = 1\n"), "STOP no idea"))
    assert fleet_agent.fix(repo(files), generators=["conversation"]).status == "unsolved"
    assert "was skipped, or did not run" in last_said(server.requests[1])
