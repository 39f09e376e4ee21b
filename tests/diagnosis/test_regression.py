"""Narrowing a change to the hunks that break the tests, in few runs."""

from dataclasses import replace

import pytest

from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.diagnosis import regression
from fleet_agent.repo.workspace import Workspace
from tests.support import committed, lay_out

GOOD = "".join(f"def f{n}():\n    return {n}\n\n\n" for n in range(8))
BROKEN = GOOD.replace("return ", "return -")


@pytest.mark.parametrize(
    ("ran", "is_slow", "culprits", "runs"),
    [([22], False, 1, 2), ([22], True, 1, 2), ([], False, 1, 6), ([], True, 8, 2), ([2], False, 1, 7)],
)
def test_the_hunks_that_the_tests_ran_are_tried_first(repo, monkeypatch, ran, is_slow, culprits, runs):
    monkeypatch.setattr(regression, "_SLOW_RUN", -1 if is_slow else 10**6)
    workspace = Workspace(lay_out(committed(repo({"m.py": GOOD})), {"m.py": BROKEN}))
    test = Outcome(id="t", outcome="failed", file="test_m.py", covered={"m.py": ran})
    tried = []

    def passes(changes, names):
        tried.append(changes)
        return names if b"return 5" in changes["m.py"] else []

    baseline = replace(workspace.baseline, suite=SuiteResult(failing={"t": test}))
    change = regression.find_change(workspace, baseline, None, passes)
    assert "    return -5\n" in [hunk.new for hunk in change.culprits]
    assert (len(change.culprits), len(tried)) == (culprits, runs)
