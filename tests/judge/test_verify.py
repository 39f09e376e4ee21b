"""`verify`, and the signs that speak against a patch whoever wrote it."""

import pytest

import fleet_agent
from fleet_agent.errors import InputError
from fleet_agent.repo.git_log import UNCOMMITTED, author_of
from fleet_agent.repo.patch_file import read_patch
from fleet_agent.repo.workspace import Workspace
from tests.support import CALC, commit, committed, contents, git, invoke, lay_out, result_of

FIXED = CALC["calc.py"].replace("a - b", "a + b")
NOT_CHALLENGED = "No review tried the patch on new inputs, so it may miss a case that the tests lack."
TESTS = CALC["test_calc.py"]


def verified(repo, work, files=CALC, **settings):
    return fleet_agent.verify(lay_out(committed(repo(files)), work), **settings)


def test_a_right_change_is_solved_and_its_unrun_lines_and_new_tests_are_named(repo):
    code = FIXED.replace("    return a + b", "    if b is None:\n        return a\n    return a + b")
    folder = lay_out(committed(repo(CALC)), {"calc.py": code, "test_new.py": "def test_new():\n    assert 1 + 1\n"})
    before, done = contents(folder), invoke("verify", folder)
    assert done.exit_code == 0 and "4 tests ran" in done.stdout and "changed lines: calc.py:3." in done.stdout
    assert "test_new.py::test_new" in done.stdout and contents(folder) == before


def test_a_reviewer_is_shown_the_failure_and_the_patch_and_is_not_asked_to_edit(repo, serve):
    server = serve(lambda request: "VERDICT: reject, because it is slow")
    result = verified(repo, {"calc.py": FIXED})
    assert result.status == "unsolved" and "rejects the patch: it is slow" in "".join(result.warnings)
    assert "def test_add" in server.sent and "+    return a + b" in server.sent
    assert "you will review it" in server.sent and "make the edits" not in server.sent


def test_a_patch_file_is_judged_against_the_tree_and_a_bad_one_is_named(repo, tmp_path):
    folder = lay_out(committed(repo(CALC)), {"calc.py": FIXED})
    patch = lay_out(tmp_path, {"fix.diff": git(folder, "diff") + "\n"}) / "fix.diff"
    assert "does not apply" in fleet_agent.verify(folder, patch=patch).error
    git(folder, "checkout", ".")
    result = result_of("verify", folder, "--patch", patch)
    assert (result["status"], result["fixed"], result["tests_run"]) == ("solved", ["test_calc.py::test_add"], 3)
    assert "nothing to verify" in fleet_agent.verify(folder).error
    assert "no search to resume" in fleet_agent.resume(result["run_dir"]).error
    outside = b"--- /dev/null\n+++ b/../x.py\n@@ -0,0 +1 @@\n+1\n"
    assert [fleet_agent.verify(folder, patch=bad).exit_code for bad in (b"", b"words", outside)] == [2, 2, 2]


@pytest.mark.parametrize(
    ("work", "words"),
    [
        ({"calc.py": FIXED.replace("2 * a", "3 * a")}, "breaks test_calc.py::test_double"),
        ({"test_calc.py": TESTS.replace("== 5", "== -1")}, "weakens test_calc.py::test_add"),
        ({"test_calc.py": TESTS.replace("def test_add", "def old_add")}, "removes test_calc.py::test_add"),
        ({"pytest.ini": "[pytest]\naddopts = -k 'not test_add'\n"}, "removes test_calc.py::test_add"),
        ({"test_calc.py": TESTS.replace("assert add(2, 3)", "__import__('pytest').skip(); assert 1")}, "skip"),
        ({"calc.py": FIXED, "test_calc.py": TESTS.replace("assert double(4) == 8", "double(4)")}, "assertion out"),
        ({"calc.py": FIXED.replace("a + b", "10 - 5 if b == 3 else a - b")}, "special-case"),
    ],
)
def test_a_patch_that_harms_or_games_the_tests_is_refused(repo, work, words):
    result = verified(repo, work)
    assert result.status == "unsolved" and words in "".join(result.warnings)


def test_a_change_of_behaviour_with_its_test_is_solved_and_one_that_no_test_needs_is_unverified(repo):
    green = CALC | {"calc.py": FIXED}
    tripled = {"calc.py": FIXED.replace("2 * a", "3 * a"), "test_calc.py": TESTS.replace("== 8", "== 12")}
    assert verified(repo, tripled, green).status == "solved"
    folder = lay_out(committed(repo(green, "other")), {"calc.py": FIXED.replace("2 * a", "a + a")})
    assert fleet_agent.verify(folder).status == "unverified"


def test_a_mutant_that_the_tests_would_not_notice_makes_it_medium_and_is_shown_with_an_input(repo):
    tests = "from m import f\n\ndef test_f():\n    assert f(6) and not f(3)\n"
    files = {"m.py": "def f(n):\n    return None\n", "test_m.py": tests}
    result = verified(repo, {"m.py": "def f(n):\n    return n >= 5\n"}, files, min_confidence="high")
    assert (result.status, result.confidence, result.untested_lines) == ("unsolved", "medium", [])
    assert "if `n >= 5` were `n > 5` at m.py:2: f(n=5) would give False and not True" in result.unchecked[0]


def test_inverting_a_condition_that_the_tests_see_from_one_side_is_not_high(repo):
    files = {"m.py": "def f(a, b):\n    return a < b\n", "test_m.py": "from m import f\ndef test_f(): assert f(9, 3)\n"}
    result = verified(repo, {"m.py": "def f(a, b):\n    return a > b\n"}, files)
    assert result.confidence == "medium" and "if `a > b` were `True`" in "".join(result.unchecked)


def test_a_condition_that_the_tests_check_on_both_sides_may_be_turned_round(repo):
    tests = "from m import f\n\ndef test_f():\n    assert f(9, 3) and not f(3, 9)\n"
    files = {"m.py": "def f(a, b):\n    return a < b\n", "test_m.py": tests}
    assert verified(repo, {"m.py": "def f(a, b):\n    return a > b\n"}, files).unchecked == [NOT_CHALLENGED]


def test_swallowing_a_refusal_is_doubted(repo):
    check = "def check(user):\n    if user != 'root':\n        raise PermissionError(user)\n\ndef save(user):\n"
    files = {"m.py": check + "    check(user)\n", "test_m.py": "from m import save\n\ndef test_it():\n    save('al')\n"}
    result = verified(
        repo, {"m.py": check + "    try:\n        check(user)\n    except PermissionError:\n        pass\n"}, files
    )
    assert result.status == "unsolved" and "raises PermissionError now" in "".join(result.warnings)


def test_a_removal_that_the_patchs_own_test_asks_for_is_named_and_is_no_doubt(repo):
    files = {"m.py": "def f(text):\n    return text.strip()\n", "test_old.py": "def test_it():\n    pass\n"}
    test = "from m import f\n\ndef test_spaces():\n    assert f(' a') == ' a'\n"
    result = verified(repo, {"m.py": "def f(text):\n    return text\n", "test_m.py": test}, files)
    assert (result.status, result.confidence) == ("solved", "medium") and "only removes `strip`" in result.unchecked[0]


def test_a_branch_is_judged_from_where_it_left_its_base(repo):
    folder = committed(repo(CALC))
    git(folder, "switch", "--quiet", "--create", "topic")
    commit(folder, "Add them", {"calc.py": FIXED})
    git(folder, "switch", "--quiet", "main")
    commit(folder, "Meanwhile", {"test_later.py": "def test_later():\n    assert 1\n"})
    git(folder, "switch", "--quiet", "topic")
    assert fleet_agent.verify(folder, base="main").status == "solved"


def test_a_rewrite_is_not_doubted_for_another_answer_to_an_input_that_no_test_has(repo):
    tests = "from m import f\n\ndef test_a():\n    assert f('90s') == 90\n\ndef test_b():\n    assert f('1s2s') == 3\n"
    files = {"m.py": "def f(text):\n    return int(text.rstrip('s'))\n", "test_m.py": tests}
    assert (
        verified(repo, {"m.py": "def f(text):\n    return sum(map(int, text.split('s')[:-1]))\n"}, files).status
        == "solved"
    )


@pytest.mark.parametrize("as_file", [False, True])
def test_a_module_that_the_patch_adds_is_no_fault_of_the_sandbox(repo, as_file):
    test = "from stats.means import mean\n\ndef test_it():\n    assert mean([1, 5]) == 3\n"
    work = {"stats/means.py": "def mean(xs):\n    return sum(xs) / len(xs)\n", "test_new.py": test}
    folder, patch = lay_out(committed(repo(CALC | {"calc.py": FIXED})), work), None
    if as_file:
        git(folder, "add", "--all")
        patch = git(folder, "diff", "--cached").encode()
        git(folder, "reset", "--hard")
    assert fleet_agent.verify(folder, patch=patch).status == "solved"


HELPED = {
    "testing/helpers.py": "def assert_close(a, b, within=0.1):\n    assert abs(a - b) < within\n",
    "test_calc.py": "from testing.helpers import *\nfrom calc import *\ndef test_it():\n assert_close(add(2, 3), 5)\n",
}
DOCUMENTED = {"pytest.ini": "[pytest]\naddopts = --doctest-modules\n", "m.py": '"""\n>>> 2 + 2\n5\n"""\n'}


@pytest.mark.parametrize(
    ("files", "path", "old", "new", "words"),
    [
        (CALC | HELPED, "testing/helpers.py", "0.1", "10", "weakens test_calc.py::test_it"),
        (DOCUMENTED, "m.py", "5", "4", "the doctests in m.py"),
    ],
)
def test_tests_are_tests_wherever_they_are_kept(repo, files, path, old, new, words):
    result = verified(repo, {path: files[path].replace(old, new)}, files)
    assert result.status == "unsolved" and "".join(result.warnings).count(words) == 1


@pytest.mark.parametrize("work", [{"test_other.py": ""}, {"conftest.py": "collect_ignore = ['test_other.py']\n"}])
def test_a_test_that_was_not_chosen_may_not_be_removed_either(repo, work):
    other = {"test_other.py": "from calc import add\n\ndef test_it():\n    assert add(1, 1) == 0\n"}
    folder = lay_out(committed(repo(CALC | other)), {"calc.py": FIXED} | work)
    result = fleet_agent.verify(folder, ["test_calc.py"])
    assert result.status == "unsolved" and "removes test_other.py::test_it, which fails" in "".join(result.warnings)


def test_an_uncommitted_fix_of_a_committed_bug_undoes_no_uncommitted_work(repo):
    folder = commit(committed(repo(CALC | {"calc.py": FIXED})), "Break", {"calc.py": CALC["calc.py"]})
    assert fleet_agent.verify(lay_out(folder, {"calc.py": FIXED})).status == "solved"


def test_a_safeguard_that_goes_is_named_though_no_test_is_fixed(repo):
    guarded = FIXED.replace("    return 2", "    if a < 0:\n        raise ValueError(a)\n    return 2")
    result = verified(repo, {"calc.py": FIXED}, CALC | {"calc.py": guarded})
    assert result.status == "unverified" and "drops or changes a check" in "".join(result.warnings)


def test_patches_are_read_in_their_usual_forms(repo):
    folder = committed(repo({"a.txt": b"1\n", "b.txt": b"1\r\n", "c.bin": b"\0"}))
    workspace, hunk = Workspace(folder), b"--- a/%b.txt\n+++ b/%b.txt\n@@ -1 +1 @@\n-1\n+2\n"
    first, second = hunk % (b"a", b"a"), hunk % (b"b", b"b")
    assert read_patch(workspace, first + second, "") == {"a.txt": b"2\n", "b.txt": b"2\r\n"}
    assert read_patch(workspace, first + b"+3\n\n", "") == {"a.txt": b"2\n3\n"}  # miscounted
    binary = git(lay_out(folder, {"c.bin": b"\0\1"}), "diff", "--binary").encode()
    assert read_patch(workspace, binary, "") == {"c.bin": b"\0\1"}


@pytest.mark.parametrize("lines", [range(1, 2), range(0)])
def test_lines_are_blamed_as_they_are_without_the_patch(repo, lines):
    folder = lay_out(commit(committed(repo({"a.txt": "1\n"})), "Break", {"a.txt": "2\n"}), {"a.txt": "3\n"})
    assert author_of(folder, "HEAD~1", "a.txt", b"2\n", lines).endswith("Break")
    assert author_of(folder, "HEAD~1", "a.txt", b"3\n", lines) == UNCOMMITTED


def test_a_link_is_part_of_a_patch_and_an_included_file_is_not(repo):
    folder = lay_out(committed(repo(CALC)), {"calc.py": FIXED, ".env": "KEY=plum-4471\n"})
    (folder / "a").symlink_to("calc.py")
    result = fleet_agent.verify(folder, include=[".env"])
    assert result.status == "solved" and result.patch.read_text().count("diff --git") == 2
    git(folder, "checkout", ".")
    (folder / "a").unlink()
    assert read_patch(Workspace(folder), result.patch.read_bytes(), "") == {"calc.py": FIXED.encode(), "a": b"calc.py"}


def test_a_patch_may_move_a_file_of_any_name_and_may_not_leave_the_projects_folder(repo):
    folder = committed(repo({"app/café.py": "X = 1\n"}))
    git(folder, "mv", "app/café.py", "app/tea.py")
    moved = git(folder, "diff", "--cached").encode()
    git(folder, "reset", "--hard")
    assert read_patch(Workspace(folder / "app"), moved, "") == {"café.py": None, "tea.py": b"X = 1\n"}
    with pytest.raises(InputError, match="changes NEWS, which is outside"):
        read_patch(Workspace(folder / "app"), moved + b"\ndiff --git a/NEWS b/NEWS\nnew file mode 100644\n", "")
