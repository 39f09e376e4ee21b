import re

import pytest

from fleet_agent.cli.results import show
from fleet_agent.delivery.ci import markdown
from fleet_agent.delivery.commit_message import commit_message
from fleet_agent.diagnosis.causes import Cause
from fleet_agent.runs.records import Alternative, Result
from fleet_agent.runs.summary import sections

PATCH = """\
diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -2 +2,2 @@
-    return a - b
+    total = a + b
+    return total
diff --git a/new.py b/new.py
new file mode 100644
--- /dev/null
+++ b/new.py
@@ -0,0 +1 @@
+x = 1
"""
TEST = "test_calc.py::test_add"
SKIPPED = "There was no time for 5 tests."


@pytest.fixture
def result(tmp_path):
    (patch := tmp_path / "patch.diff").write_text(PATCH)
    cause = Cause(
        error="assert -1 == 5\nmore", file="test_calc.py", line=4, tests=[TEST], suspects=[], commit="ab Oops"
    )
    facts = {"patch": patch, "root": tmp_path, "run_dir": tmp_path, "diagnosis": [cause], "attempts": 1}
    return lambda status, **more: Result(status=status, exit_code=0, **facts | more)


@pytest.fixture
def solved(result, tmp_path):
    found = Alternative(attempt=1, patch=tmp_path, evidence=["Written by the model", "add(2, 3) now gives 5"])
    checks = {"verified": True, "reviewed": True, "confidence": "medium", "tests_run": 3, "fixed": [TEST]}
    gaps = {"unchecked": ["No test runs new.py:1."], "not_run": [SKIPPED], "warnings": [SKIPPED, "HEAD moved."]}
    return result("solved", explanation="It subtracted.\n\nNow a != b.", candidates=[found], kept=[1], **checks, **gaps)


def test_a_solved_result_has_the_parts_of_a_pull_request(solved):
    assert {section.title: section.lines for section in sections(solved)} == {
        "Cause": ["test_calc.py:4: assert -1 == 5", "Introduced by ab Oops"],
        "Fix": ["It subtracted.", "Now a != b.", "Written by the model"],
        "Files": ["calc.py (+2 -1)", "new.py (+1 -0)"],
        "Checked": [
            f"Now passes: {TEST}",
            "3 tests ran with the patch in a fresh sandbox, and none broke.",
            "The model reviewed the patch and accepted it.",
            "add(2, 3) now gives 5",
        ],
        "Not checked": [SKIPPED, "No test runs new.py:1."],
        "Warnings": ["HEAD moved."],
    }


def test_the_terminal_the_ci_summary_and_the_commit_say_the_same(solved, capsys):
    show(solved, as_json=False)
    views = [capsys.readouterr().out, markdown.describe(solved, 60_000), commit_message(solved)]
    lines = [line for section in sections(solved) if section.title != "Files" for line in section.lines]
    assert [line for view in views for line in lines if line not in view] == []
    assert views[2].startswith("Fix test_add\n\n")


@pytest.mark.parametrize(
    ("status", "facts", "said", "unsaid"),
    [
        ("interrupted", {}, "final check did not finish|To continue: fleet-agent resume", "FAIL|Still failing|apply"),
        ("unsolved", {"limit": "time"}, "final check did not finish|--time-limit 60", "FAIL|Still failing|apply"),
        ("interrupted", {"searched": False}, "Interrupted after 0 s.\n", "ran|resume"),
        ("unsolved", {"failing": [TEST], "explanation": "I give up."}, "says\n  I give up.|--prompt", "Fix\n|apply"),
        ("unsolved", {"failing": [TEST], "limit": "attempts"}, "not a verified fix|--attempts 2", "none broke"),
        ("unsolved", {"verified": True, "confidence": "low"}, "DOUBTFUL|--reject", "To continue|To apply"),
        ("unverified", {}, "no test confirms|To apply it", "Closest|Checked"),
    ],
)
def test_any_other_result_says_how_far_it_got_and_what_to_do(result, capsys, status, facts, said, unsaid):
    show(ended := result(status, **facts), as_json=False)
    shown = capsys.readouterr().out
    assert [part for part in said.split("|") if part not in shown] == []
    assert not re.search(unsaid, shown + markdown.describe(ended, 60_000))


@pytest.mark.parametrize(
    "text",
    ["[skip ci]", "[[CI SKIP]]", "[no\nci]", "***NO_CI***", "fixes #1", "gh-1", "@all", "https://x/1", "skip-checks:"],
)
def test_the_models_words_in_a_commit_trigger_nothing_on_a_git_host(result, text):
    message = commit_message(result("solved", verified=True, explanation=f"x['a'] {text}", fixed=[text]))
    assert "x['a']" in message and " ".join(text.split()) not in " ".join(message.split())
    assert "[CI SKIP]" not in message


def test_an_unsolved_run_says_if_no_reply_had_a_usable_edit(result):
    def tried(**more):
        unsolved = result("unsolved", patch=None, failing=[TEST], tokens={"reply": 900}, **more)
        return [line for section in sections(unsolved) for line in section.lines if "no edit" in line]

    assert tried(attempts=0) and not tried(attempts=1)
