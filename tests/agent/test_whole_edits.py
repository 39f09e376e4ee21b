"""A capable model's edit of several places, from its reply to the user's tree."""

from pathlib import Path

import pytest

import fleet_agent
from tests.chat_server import fenced, in_turn, swap
from tests.support import commit, committed, git, lay_out, result_of

DUMP, LOAD = "def dump(xs):\n    return ','.join(xs)\n", "def load(text):\n    return text.split(',')\n"
CODEC = {
    "codec.py": f"{DUMP}\n\nWIDTH = 3\n\n\n{LOAD}",
    "test_codec.py": "from codec import dump\n\ndef test_it():\n    assert dump('ab').partition(';')[2] == 'b'\n",
}
BOTH = fenced(f"{DUMP}\n{LOAD}".replace("','", "';'"))
MEAN = "def mean(xs):\n    if not xs:\n        return None\n    return sum(xs) / len(xs)\n"
MEAN_TEST = "from stats import mean\n\ndef test_mean():\n    assert mean([1, 3]) == 2\n"


def accepted(*replies):
    """Return a writer that gives these replies in turn, and accepts each patch that it reviews."""
    write = in_turn(*replies)
    return lambda request: "VERDICT: accept" if "VERDICT" in request["messages"][-1]["content"] else write(request)


def test_a_hunk_that_no_test_needs_is_delivered_and_answers_a_rejection(repo, serve):
    server = serve(accepted(fenced(DUMP.replace("','", "';'"))))
    first = fleet_agent.fix(repo(CODEC), parallel=1, min_confidence="low")
    server.write = accepted(BOTH)
    second = result_of("resume", first.run_dir, "--reject", "Fix load too.")
    assert second["status"] == "solved" and "+    return text.split(';')" in Path(second["patch"]).read_text()


def test_a_check_that_moves_to_a_helper_in_another_file_is_no_dropped_branch(repo, serve):
    check = "    if not xs:\n        raise ValueError(xs)\n"
    test = (
        "from checks import validate\nfrom stats import top\n\ndef test_it():\n    validate([1])\n    assert top([2])\n"
    )
    reply = fenced(f"def validate(xs):\n{check}", "checks.py")
    serve(
        accepted(reply + fenced("from checks import validate\n\ndef top(xs):\n    validate(xs)\n    return max(xs)\n"))
    )
    result = fleet_agent.fix(repo({"stats.py": f"def top(xs):\n{check}    return max(xs)\n", "test_checks.py": test}))
    assert (result.error, result.status, result.warnings) == (
        None,
        "solved",
        [],
    ) and "+    validate(xs)" in result.patch.read_text()


@pytest.mark.parametrize(("pattern", "status"), [("*_test.py", "solved"), ("check_*.py", "unsolved")])
def test_a_reported_regression_may_be_undone_and_is_never_nothing_to_fix(repo, serve, pattern, status):
    settings = f"[pytest]\npython_files = {pattern}\n"
    folder = committed(repo({"stats.py": MEAN, pattern.replace("*", "stats"): MEAN_TEST, "pytest.ini": settings}))
    commit(folder, "Tidy", {"stats.py": MEAN.replace("None", "0")})
    test = fenced(MEAN_TEST.replace("[1, 3]) == 2", "[]) is None"))
    server = serve(lambda r: test if "Do not fix the problem" in r["messages"][0]["content"] else fenced(MEAN))
    result = fleet_agent.fix(folder, prompt="mean([]) gives 0. It should give None.", parallel=1)
    assert result.status == status and ("The problem came with this change" in server.sent) == (status == "solved")


def test_a_file_that_moves_keeps_its_bytes_and_mode_and_a_branch_keeps_what_git_stores(repo, serve):
    script, other = "# coding: latin-1\r\nCITY = 'Zürich'\r\n".encode("latin-1"), b"import old\r\nX = 1\r\n"
    test = "import new, other\n\ndef test_it():\n    assert new.CITY[1] == '\\xfc'\n"
    folder = repo({"old.py": script, "other.py": other, "test_new.py": test})
    (folder / "old.py").chmod(0o755)
    committed(folder)
    git(folder, "config", "core.fileMode", "false"), git(folder, "config", "core.autocrlf", "input")
    (folder / "other.py").chmod(0o777)
    rename = "```diff\ndiff --git a b\nrename from old.py\nrename to new.py\n```\n"
    serve(accepted(rename + swap("other.py", "import old\n", "import new\n")))
    assert fleet_agent.fix(folder, apply=True, branch="moved").status == "solved"
    assert ((folder / "new.py").read_bytes(), (folder / "new.py").stat().st_mode & 0o777) == (script, 0o755)
    assert git(folder, "ls-tree", "--format=%(objectmode)", "moved", "new.py", "other.py").split() == [
        "100755",
        "100644",
    ]
    assert git(folder, "diff", "--numstat", "main", "moved", "--", "other.py").split()[:2] == ["1", "1"]


@pytest.mark.parametrize(("more", "status"), [("", "unsolved"), (fenced("X = 1\nY = 2\n", "kept.py"), "solved")])
def test_uncommitted_work_may_move_and_may_not_be_deleted(repo, serve, more, status):
    folder = lay_out(
        committed(repo(CODEC | {"old/tool.py": "X = 1\n"})),
        {"old/tool.py": "X = 1\nY = 2\n", "old/__pycache__/a.pyc": ""},
    )
    serve(accepted(BOTH + more + "DELETE old/tool.py\n"))
    result = fleet_agent.fix(folder, apply=True, attempts=1)
    assert (result.status, (folder / "old").exists()) == (status, status == "unsolved")
    assert ("uncommitted `Y = 2`" in str(result.warnings)) == (status == "unsolved")


def test_a_folder_that_the_patch_empties_is_gone_for_the_tests_as_for_git(repo, serve):
    test = "import os\n\ndef test_folder():\n    assert os.path.isdir('old')\n"
    serve(accepted(BOTH + "DELETE old/tool.py\n", fenced("X = 1\n", "old/tool.py")))
    result = fleet_agent.fix(committed(repo(CODEC | {"old/tool.py": "X = 1\n", "test_old.py": test})), parallel=1)
    assert result.status == "solved" and "tool.py" not in result.patch.read_text()


def test_outside_git_no_line_is_committed(repo, serve):
    serve(accepted(BOTH + "DELETE draft.py\n"))
    result = fleet_agent.fix(repo(CODEC | {"draft.py": "X = 1\n"}), apply=True, attempts=1)
    assert not result.applied and "uncommitted `X = 1`" in result.warnings[0]


def test_a_stub_is_filled_in_without_a_doubt(repo, serve):
    serve(accepted(fenced(MEAN)))
    stub = "def mean(xs):\n    raise NotImplementedError\n"
    assert fleet_agent.fix(repo({"stats.py": stub, "test_stats.py": MEAN_TEST}), attempts=1).status == "solved"


@pytest.mark.parametrize(("subject", "status"), [("Simplify unique", "solved"), ("Sort the names", "unsolved")])
def test_a_result_may_be_brought_back_if_its_commit_did_not_mean_to_change_it(repo, serve, subject, status):
    code = "def unique(xs):\n    return {}\n"
    test = "from m import unique\n\ndef test_it():\n    assert unique([3, 1, 3]) == [3, 1]\n"
    folder = committed(
        repo({"m.py": code.format("[x for n, x in enumerate(xs) if x not in xs[:n]]"), "test_m.py": test})
    )
    serve(accepted(fenced(code.format("list(dict.fromkeys(xs))"))))
    assert (
        fleet_agent.fix(commit(folder, subject, {"m.py": code.format("sorted(set(xs))")}), attempts=1).status == status
    )


def test_a_data_file_that_the_code_names_is_shown_and_may_be_given_whole(repo, serve):
    test = "from m import greet\n\ndef test_it():\n    assert greet().count('Ada') == 1\n"
    code = "def greet():\n    return open('data/hello.txt').read().format(name='Ada')\n"
    serve(accepted("data/hello.txt\n```\nHello, {name}.\n```\n"))
    result = fleet_agent.fix(repo({"m.py": code, "data/hello.txt": "Hello, you.\n", "test_m.py": test}), attempts=1)
    assert result.status == "solved"
