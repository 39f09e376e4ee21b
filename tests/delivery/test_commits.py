"""--branch in git's corner cases."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fleet_agent
from tests.support import CALC, FIX, ROOT, commit, committed, git, lacking, lay_out

TYPO = CALC["calc.py"].replace("return a - b", "total = a + b\n    return totl")


def test_a_hook_in_a_linked_worktree_commits_the_fix_in_its_own_place(repo, tmp_path):
    main = committed(repo({f"svc/{name}": text for name, text in (CALC | {"calc.py": TYPO}).items()}))
    git(main, "worktree", "add", "--quiet", linked := tmp_path / "linked")
    hook = f"#!/bin/sh\n{sys.executable} -m fleet_agent fix svc --branch x --generators names\n"
    (lay_out(main, {".git/hooks/pre-commit": hook}) / ".git/hooks/pre-commit").chmod(0o755)
    commit(linked, "Note", {"note": "x"})
    assert git(main, "diff", "--name-status", "main", "x") == "M\tsvc/calc.py"
    assert git(linked, "show", "--name-only", "--format=") == "note"


def test_the_pre_commit_hook_applies_a_sure_fix_and_stops_the_commit(repo, tmp_path):
    hooks = committed(repo({".pre-commit-hooks.yaml": (ROOT / ".pre-commit-hooks.yaml").read_text()}, "hooks"))
    folder = committed(repo(CALC | {"calc.py": TYPO}))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PRE_COMMIT_HOME": str(tmp_path)}
    command = ["pre-commit", "try-repo", hooks, "fleet-agent-fix", "--all-files"]
    assert [subprocess.run(command, cwd=folder, env=env).returncode for _ in range(2)] == [1, 0]
    assert "return total" in (folder / "calc.py").read_text()


def test_another_users_checkout_gets_gits_own_reason(repo, script):
    if os.getuid():
        lacking("needs root, to give a folder away")
    folder = committed(repo(CALC))
    os.chown(folder, 12345, 12345)
    script(FIX)
    refused = fleet_agent.fix(folder, branch="x")
    assert (refused.exit_code, refused.run_dir) == (2, None) and "safe.directory" in refused.error
    plain = fleet_agent.fix(folder)
    assert plain.status == "solved" and "safe.directory" in plain.warnings[0]


def test_a_fault_in_a_submodule_stops_branch_before_the_search(repo, script):
    inner = committed(repo({"calc.py": CALC["calc.py"]}, "inner"))
    folder = committed(repo({"test_calc.py": CALC["test_calc.py"].replace("from calc", "from shared.calc")}))
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", "--quiet", inner, "shared")
    script(FIX)
    result = fleet_agent.fix(folder, branch="x")
    assert (result.exit_code, result.attempts) == (2, 0) and "in the submodule shared" in result.error
    assert fleet_agent.fix(folder, apply=True).applied


@pytest.mark.parametrize("key_exists", [True, False])
def test_the_commit_is_signed_if_git_is_set_to_sign(repo, script, tmp_path, key_exists):
    folder = committed(repo(CALC))
    if key_exists:
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    for name, value in {"commit.gpgsign": "true", "gpg.format": "ssh", "user.signingkey": tmp_path / "key"}.items():
        git(folder, "config", name, value)
    script(FIX)
    result = fleet_agent.fix(folder, branch="x")
    if key_exists:
        assert "BEGIN SSH SIGNATURE" in git(folder, "cat-file", "commit", "x")
    else:
        assert (result.exit_code, result.run_dir) == (3, None) and "cannot sign" in result.error
