import subprocess
from itertools import permutations

import pytest

import fleet_agent
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.delivery.patches import make_patch
from fleet_agent.repo.patch_file import earlier_files, read_patch
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runs.records import Result
from tests.support import CALC, FIX, committed, contents, git, lay_out

CODE = CALC["calc.py"]
FIXED = {"calc.py": CODE.replace("a - b", "a + b").encode()}
STYLES = {
    "crlf": CODE.replace("\n", "\r\n").encode(),
    "bom": CODE.encode("utf-8-sig"),
    "latin-1": ("# coding: latin-1\n# caf\xe9\n" + CODE).encode("latin-1"),
    "tabs": CODE.replace("    ", "\t").encode(),
    "no last newline": CODE.rstrip().encode(),
    "form feed and mixed endings": ("\f\n# a\r\n" + CODE).encode(),
}


@pytest.mark.parametrize("content", STYLES.values(), ids=STYLES)
def test_every_other_byte_survives_in_the_patch_the_branch_and_the_tree(repo, script, content):
    folder = repo(CALC | {"calc.py": content})
    (folder / "calc.py").chmod(0o755)
    committed(folder)
    script(FIX)
    result = fleet_agent.fix(folder, apply=True, branch="patched")
    assert (folder / "calc.py").read_bytes() == content.replace(b"a - b", b"a + b")
    assert git(folder, "diff", "patched") == ""
    git(folder, "apply", "--reverse", result.patch)
    assert git(folder, "status", "--porcelain") == ""


def test_a_branch_leaves_the_checkout_and_index_alone(repo, script):
    folder = committed(repo(CALC))
    repo({"staged.txt": "x"})
    git(folder, "add", "staged.txt")
    before = contents(folder)
    script(FIX)
    result = fleet_agent.fix(folder, branch="patched")
    assert before.items() <= contents(folder).items()
    assert git(folder, "diff", "--name-only", "main", "patched") == "calc.py"
    assert "uncommitted" in result.warnings[0]
    git(folder, "branch", "work/one")
    for name in ("patched", "patched/more", "work"):
        assert "exists already" in fleet_agent.fix(folder, branch=name).error


def delivered(workspace, changes, **how):
    result = Result(status="solved", exit_code=0, verified=True, fixed=["test_calc.py::test_add[skip ci]", "fixes #1"])
    return Delivery(**how).deliver(workspace, Conclusion("solved", changes, verified=True), result)


@pytest.mark.parametrize(
    ("meanwhile", "is_applied", "said"),
    [
        ("echo '# mine' >> calc.py", False, "calc.py changed"),
        ("git switch -qc other", False, "You left main"),
        ("git switch -q --detach", False, "You left main"),
        ("echo '# mine' >> test_calc.py", True, "test_calc.py changed"),
    ],
)
def test_what_the_user_does_during_the_search_is_kept_and_named(repo, meanwhile, is_applied, said):
    workspace = Workspace(folder := committed(repo(CALC)))
    subprocess.run(meanwhile, shell=True, cwd=folder, check=True)
    before = contents(folder)
    assert not delivered(workspace, FIXED, apply=True, is_watching=True).applied and contents(folder) == before
    result = delivered(workspace, FIXED, apply=True)
    assert (result.applied, contents(folder) != before) == (is_applied, is_applied)
    assert said in (result.error or result.warnings[0])


@pytest.mark.parametrize(
    ("saved", "patched", "is_applied"),
    [
        (CODE + "a = 1\nb = 2\nc = 3\n", CODE, False),
        (CODE.replace("2 * a", "3 * a"), CODE, False),
        (CODE.replace("    return 2 * a\n", ""), CODE, False),
        (CODE + "total = totl\n", CODE + "total = add\n", True),
        (CODE, CODE.replace("a - b", "a + b"), True),
    ],
)
def test_watching_never_reverts_what_was_saved(repo, saved, patched, is_applied):
    folder = lay_out(committed(repo(CALC)), {"calc.py": saved})
    delivered(Workspace(folder), {"calc.py": patched.encode()}, apply=True, is_watching=True)
    assert (folder / "calc.py").read_text() == (patched if is_applied else saved)


@pytest.mark.parametrize(
    ("before", "meanwhile", "lacks"),
    [
        ("echo '# mine' >> calc.py", "echo new > later.py", None),
        ("echo 'X = 1' > helper.py", ":", "helper.py"),
        ("touch __init__.py", ":", "__init__.py"),
        ("rm test_calc.py", ":", "test_calc.py"),
        ("echo '# mine' >> test_calc.py", "git checkout -q .", "test_calc.py"),
        (
            "echo 't* filter=x' > .git/info/attributes; git config filter.x.process ./none; touch -d 2001-01-01 *",
            ":",
            None,
        ),
    ],
)
def test_a_commit_is_called_verified_only_if_it_is_the_tested_tree(repo, before, meanwhile, lacks):
    folder = committed(repo(CALC))
    subprocess.run(before, shell=True, cwd=folder, check=True)
    workspace = Workspace(folder)
    subprocess.run(meanwhile, shell=True, cwd=folder, check=True)
    delivered(workspace, FIXED, branch="x")
    message = git(folder, "log", "-1", "--format=%B", "x")
    assert ("verified" in message, f"not here: {lacks}." in message) == (not lacks, bool(lacks))
    assert "test_calc.py::test_add skip ci\n" in message and "fixes # 1\n" in message


KINDS = ["rm -f f", "rm -f f; echo a > f", "rm -f f; echo a > f; chmod +x f", "rm -f f; ln -s calc.py f"]


@pytest.mark.parametrize(("old", "new"), list(permutations(KINDS, 2)))
def test_a_patch_carries_every_change_of_mode_and_type(repo, old, new):
    folder = repo(CALC)
    subprocess.run(old, shell=True, cwd=folder, check=True)
    before = Workspace(committed(folder))
    subprocess.run(f"{new}; git add -A", shell=True, cwd=folder, check=True)
    after, diff = Workspace(folder), git(folder, "diff", "HEAD")
    assert make_patch(before, read_patch(before, diff.encode(), "")).decode().strip() == diff
    assert make_patch(after, earlier_files(after, "HEAD")).decode().strip() == git(
        folder, "diff", "-R", "--src-prefix=b/", "--dst-prefix=a/", "HEAD"
    )


def test_a_project_in_a_subfolder_with_an_awkward_name_and_a_new_file(repo, script):
    top = committed(repo({"mon café/test_new.py": "from new import one\ndef test_one():\n    assert one() == 1\n"}))
    script({"one": ["():\n    return 1"]})
    result = fleet_agent.solve({"repo": top / "mon café", "files": "new.py::one", "tests": []})
    git(result.root, "apply", result.patch)
    assert (top / "mon café/new.py").read_text() == "def one():\n    return 1\n"
