"""Why tests go red on an ordinary day: the diagnosis, the user's own change, and fixes that the error spells out."""

import json
import subprocess
import sys

import pytest

import fleet_agent
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import Outcome
from fleet_agent.repairs.error_fixes.awaits import missing_awaits
from tests.support import CALC, changed_lines, commit, committed, git, invoke, lay_out, result_of

pytestmark = pytest.mark.usefixtures("no_model")
MONEY = "def fmt(cents, sign='$'):\n    return f'{sign}{cents / 100:.2f}'\n"
SHOP = {
    "shop/__init__.py": "",
    "shop/money.py": MONEY
    + (
        "\n\nclass Till:\n    def __init__(self):\n        self.sum = 0\n"
        "\n    def take(self, n):\n        self.sum += n\n"
    ),
    "shop/bill.py": (
        "from .money import Till, fmt\n\n\ndef line(n):\n    till = Till()\n"
        "    till.take(n)\n    return fmt(till.sum, sign='E')\n"
    ),
    "shop/export.py": (
        "from shop import money\n\n\ndef untested(n):\n    till = money.Till()\n"
        "    till.take(n)\n    return money.fmt(till.sum, 'E')\n"
    ),
    "test_shop.py": "from shop.bill import line\n\n\ndef test_line():\n    assert line(250) == 'E2.50'\n",
}
PRICE = {
    "money.py": "def price(amount):\n    return f'${amount:.2f}'\n",
    "test_money.py": (
        "from money import price\n\n\ndef test_price():\n"
        '    assert price(3) == "$3.00"\n    assert price(0) == "$0.00"\n'
    ),
}
DELIBERATE = {"money.py": "def price(amount):\n    return f'USD {amount:.2f}'\n"}


def changed(old, new):
    return {"shop/money.py": SHOP["shop/money.py"].replace(old, new)}


@pytest.mark.parametrize(
    "work",
    [
        changed("fmt", "format_cents"),
        changed("take", "receive"),
        changed("self.sum", "self.total"),
        changed("Till", "Register"),
        changed("sign", "currency"),
        changed("cents, sign='$'", "sign, cents"),
        changed(MONEY, "") | {"shop/text.py": MONEY},
        {"shop/money.py": None, "shop/cash.py": SHOP["shop/money.py"]},
    ],
    ids=["function", "method", "attribute", "class", "keyword", "order", "moved function", "moved module"],
)
def test_a_change_is_finished_in_untested_callers_too(repo, work):
    folder = committed(repo(SHOP))
    for path, text in work.items():
        (folder / path).unlink() if text is None else (folder / path).write_text(text)
    result = fleet_agent.fix(folder, apply=True)
    assert (result.status, result.confidence, result.generators) == ("solved", "high", ["history"]), result
    assert all(text is None or (folder / path).read_text() == text for path, text in work.items())
    untested = {
        "test_export.py": "from shop.export import untested\ndef test_it():\n    assert untested(5) == 'E0.05'\n"
    }
    assert invoke("diagnose", lay_out(folder, untested)).exit_code == 0


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "def f(items):\n    rest = list(items)\n    return heapq.nsmallest(2, rset)\n",
            ["+import heapq", "+    return heapq.nsmallest(2, rest)"],
        ),
        ("def f(items):\n    return sorted(Counter(items))[:2]\n", ["+from collections import Counter"]),
        ("def f(items):\n    return first_two(sorted(items))\n", ["+from util import first_two"]),
        (
            "def f(items):\n    found = []\n    found.extnd(sorted(items)[:2])\n    return found\n",
            ["+    found.extend(sorted(items)[:2])"],
        ),
        (
            "from util import first_two\ndef f(items):\n    return first_two(itmes=sorted(items))\n",
            ["+    return first_two(items=sorted(items))"],
        ),
        (
            "from collections import Sequence, deque\ndef f(items):\n    return sorted(items)[:2]\n",
            ["+from collections.abc import Sequence"],
        ),
        (
            "from uitl import first_two\ndef f(items):\n    return first_two(sorted(items))\n",
            ["+from util import first_two"],
        ),
        (
            (
                "import asyncio\nasync def get(x):\n    return x\nasync def g(x):\n"
                "    return sorted(get(x))[:2]\ndef f(x):\n    return asyncio.run(g(x))\n"
            ),
            ["+    return sorted(await get(x))[:2]"],
        ),
    ],
    ids=[
        "two at once",
        "standard name",
        "project name",
        "attribute",
        "keyword",
        "moved name",
        "module",
        "await",
    ],
)
def test_what_the_error_spells_out_is_fixed(repo, monkeypatch, code, expected):
    monkeypatch.setenv("FLEET_AGENT_GENERATORS", "names")
    files = {"top.py": code, "util.py": "def first_two(items):\n    return items[:2]\n"}
    result = fleet_agent.fix(
        repo(files | {"test_top.py": "from top import f\ndef test_f():\n    assert f([3, 1, 2]) == [1, 2]\n"})
    )
    assert (result.status, result.confidence) == ("solved", "high"), result
    assert set(expected) <= set(changed_lines(result))


def test_a_keyword_that_a_dependency_has_changed_is_read_from_its_real_signature(repo):
    code = "import textwrap\n\n\ndef f(text):\n    return textwrap.fill(text, first_indent='> ')\n"
    test = "from m import f\ndef test_f():\n    assert f('a') == '> a'\n"
    assert "initial_indent='> '" in fleet_agent.fix(repo({"m.py": code, "test_m.py": test})).patch.read_text()


def test_a_fix_without_the_model_never_imports_torch(repo, monkeypatch):
    monkeypatch.delenv("FLEET_AGENT_GENERATORS")
    folder = repo(
        {"m.py": "def f():\n    return math.pi\n", "test_m.py": "import m\ndef test_f():\n    assert m.f() > 3\n"}
    )
    program = (
        f"import fleet_agent, sys; r = fleet_agent.fix({str(folder)!r}); "
        f"print(r.status, repr(r.model), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["solved", "''", "False"]


def test_a_mistake_in_new_work_is_fixed_and_the_rest_of_the_work_stays(repo):
    test = "from rank import best\ndef test_best():\n    assert best(['ccc', 'z', 'bb'], len) == 'ccc'\n"
    folder = committed(
        repo({"rank.py": "def best(rows, key):\n    return sorted(rows, key=key)[-1]\n", "test_rank.py": test})
    )
    lay_out(
        folder,
        {"rank.py": "def best(rows, key):\n    if not rows:\n        return None\n    return sorted(rows)[-1]\n"},
    )
    assert changed_lines(fleet_agent.fix(folder)) == [
        "-    return sorted(rows)[-1]",
        "+    return sorted(rows, key=key)[-1]",
    ]


def test_undoing_a_commit_is_said_and_the_other_reading_is_offered(repo):
    folder = commit(committed(repo(PRICE)), "Name the currency", DELIBERATE)
    result = fleet_agent.fix(folder, min_confidence="low")
    assert (result.status, result.confidence) == ("solved", "low")
    assert "undoes" in result.warnings[0] and "Name the currency" in result.warnings[0]
    assert '+    assert price(0) == "USD 0.00"' in result.test_patch.read_text()
    held = result_of("fix", folder, "--apply", "--branch", "patched")
    assert (held["status"], held["applied"], held["branch"]) == ("unsolved", False, None) and held["patch"]
    assert result_of("fix", folder, "--update-tests", "--apply")["status"] == "solved"
    assert git(folder, "diff", "--name-only") == "test_money.py"


def test_a_reworded_error_is_not_brought_back_with_confidence(repo):
    code = "def half(n):\n    raise ValueError('bad input')\n"
    test = (
        "import pytest, m\ndef test_it():\n    with pytest.raises(ValueError, match='bad input'):\n        m.half(1)\n"
    )
    folder = committed(repo({"m.py": code, "test_m.py": test}))
    commit(folder, "Reword", {"m.py": code.replace("bad input", "n is odd (1)")})
    result = fleet_agent.fix(folder)
    assert result.confidence == "low" and "Reword" in result.warnings[0]
    assert r"match='n is odd \\(1\\)'" in result.test_patch.read_text()


def test_conflict_markers_in_a_data_file_stop_the_run_unless_it_is_a_tests(repo):
    merged = "<<<<<<< HEAD\n1\n=======\n2\n>>>>>>> other\n"
    result = invoke("fix", repo(CALC | {"rates.json": merged, "tests/sample.json": merged}))
    assert result.exit_code == 2 and "at rates.json:1." in result.output


def test_tests_that_use_an_old_name_are_stale(repo):
    folder = committed(repo(PRICE))
    lay_out(folder, {"money.py": PRICE["money.py"].replace("price", "as_dollars")})
    result = fleet_agent.fix(folder)
    assert result.confidence != "high" and "+from money import as_dollars" in result.test_patch.read_text()


@pytest.mark.parametrize("how", ["branch", "commits", "flag"])
def test_the_diagnosis_names_the_hunk_and_the_commit(repo, how):
    others = {f"other{n}.py": "A = 1\n" for n in range(5)}
    folder = committed(repo(PRICE | others))
    if how == "branch":
        git(folder, "switch", "--quiet", "--create", "topic")
    commit(folder, "Name the currency", DELIBERATE | dict.fromkeys(others, "A = 2\n"))
    commit(folder, "Something else", {"other0.py": "A = 3\n"})
    result = result_of("diagnose", folder, *(["--base", "HEAD~2"] if how == "flag" else []))
    (cause,) = result["diagnosis"]
    assert (result["exit_code"], cause["file"], cause["line"], cause["suspects"]) == (
        1,
        "test_money.py",
        5,
        ["money.py::price"],
    )
    assert cause["commit"].endswith(" Name the currency") and "USD" in cause["hunk"] and "other" not in cause["hunk"]


def test_many_broken_files_are_one_cause(repo):
    folder = repo({"lib.py": "from os import nothing\n"} | {f"test_{n}.py": "import lib\n" for n in range(15)})
    done = invoke("diagnose", folder)
    assert (
        done.exit_code == 1
        and done.stdout.startswith("lib.py:1: ImportError")
        and "15 failing tests, 1 cause" in done.stdout
    )


def test_bad_input_stops_at_once(repo):
    assert "commit 'nowhere' was not found" in result_of("fix", committed(repo(CALC)), "--base", "nowhere")["error"]
    folder = repo({"calc.py": "def add(a, b):\n<<<<<<< HEAD\n    return 1\n=======\n    return 2\n>>>>>>> other\n"})
    result = result_of("fix", folder)
    assert (result["exit_code"], result["run_dir"]) == (2, None) and "conflict markers at calc.py:2" in result["error"]


def test_an_unsolved_run_leaves_the_diagnosis_what_was_ruled_out_and_sound_advice(repo):
    folder = repo(CALC | {"test_calc.py": "from calc import add\ndef test_it():\n    assert add(1, 2) == 'x' == 'y'\n"})
    done = invoke("fix", folder)
    assert done.exit_code == 1 and "diff --git" not in done.stdout and "resume" not in done.stdout
    assert done.stdout.count("test_calc.py:3: AssertionError") == 1 and "edits of calc.py::add" in done.stdout
    assert json.loads(invoke("runs", "--json").stdout)["task"] == str(folder)
    timed = invoke(
        "fix", repo({"test_calc.py": "import time\ndef test_it():\n    time.sleep(20)\n"}), "--time-limit", "1"
    )
    assert "--time-limit 60" in timed.stdout and "--file" not in timed.stdout and "--attempts" not in timed.stdout


def test_still_failing_names_the_test_and_not_its_file(repo):
    tests = "import m\ndef test_a():\n    assert m.PI > 3\ndef test_b():\n    assert m.PI == 'x' == 'y'\n"
    result = fleet_agent.fix(repo({"m.py": "PI = math.pi\n", "test_m.py": tests}), generators="names")
    assert (result.fixed, result.failing) == (["test_m.py::test_a"], ["test_m.py::test_b"])


def test_a_name_is_not_imported_from_a_package_that_the_project_does_not_use(repo):
    files = {"m.py": "def f():\n    return PluginManager\n", "test_m.py": "import m\ndef test_f():\n    assert m.f()\n"}
    assert fleet_agent.fix(repo(files), generators="names").patch is None


def test_a_missing_export_is_seen_through_the_packages_own_getattr(repo):
    init = "from .money import Till\n\n\ndef __getattr__(name):\n    raise AttributeError(name)\n"
    test = "import shop\n\ndef test_it():\n    assert shop.fmt(5) == '$0.05'\n"
    result = fleet_agent.fix(repo(SHOP | {"shop/__init__.py": init, "test_shop.py": test}))
    assert (result.confidence, changed_lines(result)) == ("high", ["+from .money import fmt"])


@pytest.mark.parametrize(
    ("line", "message", "is_certain"),
    [
        ("get(1)", "assert 0", True),
        ("d.get(1)", "assert 0", False),
        ("x = d.get(1)", "assert 0", False),
        ("x = get(1)", "<coroutine object>", True),
    ],
)
def test_an_await_is_certain_only_with_more_to_go_by_than_a_name(line, message, is_certain):
    code = f"async def get(key):\n    pass\nasync def f(d):\n    {line}\n"
    test = Outcome(id="t", outcome="failed", message=message, covered={"m.py": [4]})
    assert {draft.certain for draft in missing_awaits(Baseline({"m.py": code.encode()}), [test])} == {is_certain}


@pytest.mark.parametrize(
    ("statement", "used", "untested", "expected"),
    [
        ("from datetime import datetime", "datetime.datetime(5, 1, 1).year", "0", ["+import datetime"]),
        (
            "from datetime import datetime",
            "datetime.datetime(5, 1, 1).year",
            "datetime.now()",
            ["+    return datetime(5, 1, 1).year"],
        ),
        (
            "from datetime import datetime",
            "datetime.timedelta(5).days",
            "datetime.now()",
            ["+import datetime", "+    return datetime.datetime.now()"],
        ),
        ("import datetime", "datetime.fromordinal(5).day", "datetime.now()", ["+from datetime import datetime"]),
        (
            "import datetime",
            "datetime.fromordinal(5).day",
            "datetime.timedelta(1)",
            ["+    return datetime.datetime.fromordinal(5).day"],
        ),
        ("import copy", "copy(5)", "copy.deepcopy([])", ["+    return copy.copy(5)"]),
    ],
)
def test_a_module_and_its_member_of_the_same_name_are_told_apart_in_untested_code(
    repo, statement, used, untested, expected
):
    code = f"{statement}\n\n\ndef f():\n    return {used}\n\n\ndef untested():\n    return {untested}\n"
    result = fleet_agent.fix(repo({"m.py": code, "test_m.py": "from m import f\ndef test_f():\n    assert f() == 5\n"}))
    assert (result.status, result.generators) == ("solved", ["names"]), result
    assert [line for line in changed_lines(result) if line.startswith("+")] == expected
