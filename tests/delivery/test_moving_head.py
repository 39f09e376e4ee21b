"""A commit that the user makes during a run stays whole."""

import pytest

import fleet_agent
from tests.support import CALC, commit, committed, git, result_of

TRIPLE = {"calc.py": CALC["calc.py"] + "\n\ndef triple(a):\n    return 3 * a\n"}


def test_the_branch_starts_from_the_tested_commit_and_merges_with_the_users(repo, script):
    folder = committed(repo(CALC))
    tested = git(folder, "rev-parse", "HEAD")
    script({"add": [lambda: commit(folder, "Add triple", TRIPLE), "return a + b"]})
    result = fleet_agent.fix(folder, branch="patched", min_confidence="low")
    assert git(folder, "rev-parse", "patched^") == tested and "HEAD moved" in result.warnings[-1]
    git(folder, "merge", "--no-edit", "patched")
    assert (folder / "calc.py").read_text() == TRIPLE["calc.py"].replace("a - b", "a + b")


@pytest.mark.parametrize("files", [TRIPLE, {"notes.txt": "not for others yet"}], ids=["same file", "other file"])
def test_a_push_neither_undoes_nor_publishes_a_commit_made_during_the_run(repo, script, tmp_path, files):
    folder = committed(repo(CALC))
    git(tmp_path, "clone", "--quiet", "--bare", folder, origin := tmp_path / "origin.git")
    git(folder, "remote", "add", "origin", origin)
    script({"add": [lambda: commit(folder, "Later", files), "return a + b"]})
    result = result_of("ci", folder, "--push", "--min-confidence", "low")
    assert git(origin, "log", "--format=%s", result["branch"]).splitlines() == ["Fix test_add", "Start"]
    assert git(folder, "log", "-1", "--format=%s") == "Later"
