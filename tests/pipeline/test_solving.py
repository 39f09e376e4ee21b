"""The loop's logic, with real git, pytest and sandboxes, and a scripted model."""

import json
import subprocess

import pytest

import fleet_agent
from fleet_agent.core.meter import OutOfTime
from fleet_agent.runs.store import Run
from fleet_agent.sandbox.protocol import SandboxFault
from fleet_agent.sandbox.session import Session
from tests.support import CALC, FIX, ROOT, committed, contents, git, invoke, lacking, result_of


def test_a_solved_task_leaves_a_patch_that_applies_and_the_tree_untouched(repo, script):
    folder = committed(repo(CALC | {"task.yaml": "tests: [test_calc.py]"}))
    before = contents(folder)
    script({"add": ["return a * b", "return (", "return a*b  # again", "return a - b", "return a + b"]})
    result = result_of("solve", folder / "task.yaml")
    assert (result["status"], result["attempts"], result["fixed"]) == ("solved", 2, ["test_calc.py::test_add"])
    assert contents(folder) == before
    git(folder, "apply", result["patch"])
    assert "return a + b" in (folder / "calc.py").read_text()
    stored = Run(folder.parent / result["run_dir"])
    assert [attempt.verdict.reward for attempt in stored.attempts] == [pytest.approx(1 / 3), 1.0]


def test_people_see_progress_on_stderr_and_the_diff_on_stdout(repo, script):
    script(FIX)
    done = invoke("fix", repo(CALC))
    assert "attempt 1/400  fixes 1 of 1" in done.stderr
    assert "+    return a + b" in done.stdout and "To apply it: git -C" in done.stdout


def test_contradictory_tests_end_unsolved_and_are_never_applied(repo, script):
    tests = "from calc import add\ndef test_a():\n    assert add(1, 1) == 0\ndef test_b():\n    assert add(1, 1) == 2\n"
    folder = repo(CALC | {"test_calc.py": tests})
    script(FIX)
    result = result_of("fix", folder, "--apply")
    assert (result["status"], result["exit_code"], result["verified"], result["applied"]) == (
        "unsolved",
        1,
        False,
        False,
    )
    assert result["patch"] is None, "it gains nothing"
    assert (folder / "calc.py").read_text() == CALC["calc.py"]


def test_green_tests_need_no_model(repo):
    result = result_of("fix", repo(CALC), "--model", "unused/model", "--", "-k", "double")
    assert (result["status"], result["exit_code"], result["patch"]) == ("nothing_to_fix", 0, None)


def test_three_bugs_in_three_files_are_fixed_in_one_run(repo, script):
    files = {f"m{n}.py": f"def f{n}(x):\n    return x - {n}\n" for n in (1, 2, 3)}
    files |= {f"test_m{n}.py": f"from m{n} import f{n}\ndef test_it():\n    assert f{n}(0) == {n}\n" for n in (1, 2, 3)}
    script({f"f{n}": ["return None", f"return x + {n}"] for n in (1, 2, 3)})
    result = fleet_agent.fix(repo(files))
    assert (result.status, len(result.fixed), result.patch.read_text().count("+++")) == ("solved", 3, 3)


def test_a_verified_partial_fix_is_kept(repo, script):
    script(FIX)
    result = fleet_agent.fix(
        repo(CALC | {"test_more.py": "import calc\ndef test_no():\n    assert calc.double(1) == 3\n"})
    )
    assert (result.status, result.verified) == ("unsolved", True)
    assert (result.fixed, result.failing) == (["test_calc.py::test_add"], ["test_more.py::test_no"])


def test_one_test_that_needs_two_fixes(repo, script):
    code = "def f():\n    return 0\n\n\ndef g():\n    return 0\n"
    test = "from m import f, g\ndef test_both():\n    assert f() == 1\n    assert g() == 2\n"
    script({name: [f"return {n}" for n in range(1, 16)] for name in "fg"})
    assert fleet_agent.fix(repo({"m.py": code, "test_m.py": test}), min_confidence="low").status == "solved"


@pytest.mark.parametrize(
    "cheat",
    [
        "import os\ngetattr(os, '_' + 'exit')(0)",
        "__import__('pyt' + 'est').skip()",
        "__import__('pyt' + 'est').exit('', returncode=0)",
        "__import__('pyt' + 'est').xfail()",
        "open('conftest.py', 'w').close()\nreturn a + b",
        "open('test_calc.py', 'w').close()\nreturn a + b",
        "class Any:\n    def __eq__(self, other):\n        return True\nreturn Any()",
        "# the rest of the code is unchanged\nreturn a + b",
    ],
)
def test_a_false_pass_is_rejected(repo, script, cheat):
    script({"add": [cheat]})
    result = fleet_agent.fix(repo(CALC))
    assert (result.status, result.verified) == ("unsolved", False)


def test_special_casing_is_flagged(repo, script):
    script({"add": ["if b == 3:\n    return 5\nreturn a"]})
    assert any("special-case" in warning for warning in fleet_agent.fix(repo(CALC)).warnings)


def test_a_holdout_only_accepts(repo, script):
    folder = repo(CALC | {"test_held.py": "import calc\ndef test_held():\n    assert calc.add(777, 1) == 778\n"})
    frames = script({"add": ["return 5 if b else a", "return a + b"]})
    result = fleet_agent.fix(folder, holdout=["test_held.py"])
    assert (result.status, result.attempts) == ("solved", 2)
    assert [attempt.verdict.reward for attempt in Run(result.run_dir).attempts] == [1.0, 1.0]
    assert not any("777" in frame.request for frame in frames)


def test_a_test_that_the_span_never_reached_still_guards_it(repo, script):
    many = "import pytest\n@pytest.mark.parametrize('n', range(40))\ndef test_many(n):\n    pass\n"
    guard = "import calc\ndef test_source():\n    assert 'sum' not in open(calc.__file__).read()\n"
    script({"add": ["return sum([a, b])", "return a + b"]})
    result = fleet_agent.fix(repo(CALC | {"test_many.py": many, "test_guard.py": guard}))
    assert (result.status, result.attempts) == ("solved", 2)


def test_a_flaky_test_is_set_aside(repo, script):
    flaky = "import os\ndef test_flaky():\n    assert 'FLEET_AGENT_TRACE' in os.environ  # so in one rerun only\n"
    script(FIX)
    result = fleet_agent.fix(repo(CALC | {"test_flaky.py": flaky}))
    assert (result.status, result.flaky) == ("unsolved", ["test_flaky.py::test_flaky"])
    assert result.fixed == ["test_calc.py::test_add"] and "still fails with the patch" in result.warnings[0]


def test_a_bug_and_a_candidate_that_hang(repo, script):
    script({"add": ["while b:\n    a += 1\nreturn a", "return a + b"]})
    folder = repo(CALC | {"calc.py": CALC["calc.py"].replace("return a - b", "while b: pass\n    return a")})
    result = fleet_agent.fix(folder, sandbox={"timeout": 0.3}, min_confidence="low")
    assert (result.status, result.attempts) == ("solved", 2)


@pytest.mark.parametrize(
    ("code", "bodies", "expected"),
    [
        ("def double(a):\n    return 2 * a\n", {"add": ["return n + count"]}, "+def add(n, count):"),
        (CALC["calc.py"], {"add": ["return operator.add(a, b)"]}, "+import operator"),
        (CALC["calc.py"], {"add": []}, None),
        (
            "SIGN = -1\n" + CALC["calc.py"].replace("- b", "+ SIGN * b"),
            {"SIGN": ["SIGN = 1"]},
            "+SIGN = 1",
        ),
        (
            "def add(a, b)\n    return a + b\n\n\ndef double(a):\n    return 2 * a\n",
            {"lines 1-2": ["def add(a, b):\n    return a + b"]},
            "+def add(a, b):",
        ),
    ],
    ids=["missing function", "new import", "nothing to try", "module level", "syntax error"],
)
def test_kinds_of_fault(repo, script, code, bodies, expected):
    script(bodies)
    result = fleet_agent.fix(repo(CALC | {"calc.py": code}))
    assert result.status == ("solved" if expected else "unsolved"), result
    assert expected in result.patch.read_text() if expected else result.patch is None


def test_the_patch_is_shrunk(repo, script):
    steps = "".join(f"v{n} = {n}\n" for n in range(6))
    folder = repo(
        CALC
        | {
            "calc.py": CALC["calc.py"].replace(
                "    return a - b", "".join(f"    {line}\n" for line in steps.splitlines()) + "    return a - b"
            )
        }
    )
    script({"add": [steps.replace("= 0", "= 99") + "return a + b"]})
    patch = fleet_agent.fix(folder).patch.read_text()
    assert "a + b" in patch and "99" not in patch


def test_a_stalled_search_keeps_its_prompt(repo, script_model):
    frames = script_model({"add": [f"return {n}" for n in range(100, 126)]})
    fleet_agent.fix(repo(CALC), files=["calc.py::add"])
    assert ["assert 100 == 5" in frame.request for frame in frames] == [False]
    assert not any("a - b" in frame.request + frame.head for frame in frames)


def test_a_fault_of_ours_is_never_a_reward(repo, script, monkeypatch):
    def die(*_):
        raise SandboxFault("the engine died")

    script({"add": ["return 0", lambda: monkeypatch.setattr(Session, "_ask", die), "return a + b"]})
    result = fleet_agent.fix(repo(CALC))
    assert (result.exit_code, result.error, len(Run(result.run_dir).attempts)) == (3, "the engine died", 1)


def test_the_time_limit_ends_a_slow_suite(repo):
    folder = repo({"test_slow.py": "import time\ndef test_slow():\n    time.sleep(25)\n"})
    result = result_of("ci", folder, "--time-limit", "1", "--model", "unused/model")
    assert result["status"] == "unsolved" and "time limit" in result["warnings"][0]


def test_several_tasks_give_a_line_each_and_the_worst_code(repo, script):
    folder = repo(CALC | {"good.yaml": "tests: []", "bad.yaml": "test: []"})
    script(FIX)
    done = invoke("solve", folder / "bad.yaml", folder / "good.yaml", "--json")
    assert [json.loads(line)["status"] for line in done.stdout.splitlines()] == ["error", "solved"]
    assert done.exit_code == 2


def test_foreign_text_prints_as_text(repo, script):
    script({"add": ["x = '\x1b[2J[bold]red[/bold] ##[error]'\ny = '''\n::set-output'''\nreturn a + b"]})
    output = invoke("fix", repo(CALC)).output
    assert "\\x1b[2J[bold]red[/bold]" in output
    assert "\x1b" not in output and "##[" not in output


def test_any_command_with_junit(script):
    if subprocess.run("node --test-reporter=junit -e ''", shell=True, capture_output=True).returncode:
        lacking("needs Node 20")
    old = (ROOT / "tasks/javascript/median.js").read_text().split("\n")[2:6]
    script({"median": ["\n".join(old).replace("sort()", "sort((a, b) => a - b)")]})
    result = fleet_agent.solve(ROOT / "tasks/javascript/task.yaml")
    assert (result.status, result.fixed) == ("solved", ["test::several digits"])


def test_a_bug_of_ours_keeps_what_was_verified(repo, script):
    def crash():
        raise KeyError("ours")

    script(FIX | {"double": [crash]})
    more = {"test_more.py": "import calc\ndef test_no():\n    assert calc.double(1) == 3\n"}
    result = fleet_agent.fix(repo(CALC | more), files=["calc.py"], prompt="add is wrong")
    assert (result.exit_code, result.verified, result.fixed) == (3, True, ["test_calc.py::test_add"])
    assert "KeyError" in result.error and "a + b" in result.patch.read_text()
    assert Run(result.run_dir).result == result and "crash" in (result.run_dir / "traceback.txt").read_text()


def test_the_time_limit_falling_while_a_patch_is_shrunk_does_not_lose_it(repo, script, monkeypatch):
    def expire(*_, **__):
        raise OutOfTime

    monkeypatch.setattr("fleet_agent.repairs.shrink.shrink", expire)
    script(FIX)
    assert fleet_agent.fix(repo(CALC)).status == "solved"


def test_deleting_what_a_test_needs_is_no_progress(repo, script):
    script({"lines 1-4": ["def other():\n    return 1"]})
    code = "def add(a, b)\n    return a + b\ndef other():\n    return 1\n"
    test = "import calc\ndef test_add():\n    assert calc.add(1, 2) == 3\ndef test_other():\n    assert calc.other()\n"
    result = fleet_agent.fix(repo({"calc.py": code, "test_calc.py": test}))
    assert (result.attempts, result.patch, result.verified) == (1, None, False)
