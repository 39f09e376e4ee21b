"""The final check also runs the tests that the task leaves out."""

from contextlib import closing

import pytest

from fleet_agent.core.meter import Meter
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite import other_tests

AGE = {
    "age.py": "def adult(age):\n    return age >= 21\n",
    "tests/unit/test_age.py": "from age import adult\ndef test_edge():\n    assert adult(18)\n",
    "tests/api/test_signup.py": "from age import adult\ndef test_child():\n    assert not adult(9)\n",
}
RIGHT, WRONG = ({"age.py": f"def adult(age):\n    return {body}\n".encode()} for body in ("age >= 18", "True"))
CHILD = "tests/api/test_signup.py::test_child"
SLOW = "tests/a/test_slow.py"


def verdicts(folder, arguments, patches, **settings):
    """Returns each patch's objection, and the verifier."""
    context = repo_context(folder, arguments, settings)
    with closing(Pool(context.sandboxes(print), 1, Meter())) as pool:
        found = inspect(context, pool, "local", print)
        verifier, failing = found.suite.verifier, list(found.baseline.suite.failing)
        return [verifier.verify(found.baseline, patch, failing).objection for patch in patches], verifier


@pytest.mark.parametrize(
    ("arguments", "settings", "red"),
    [
        (["tests/unit"], {}, "tests/api/test_red.py::test_red."),
        (["-k", "edge"], {}, "tests/api/test_red.py::test_red."),
        ([], {"command": "! grep -q 21 age.py", "files": ["age.py"]}, "tests/unit/test_age.py::test_edge and 1 more."),
    ],
    ids=["a folder", "a keyword", "a command"],
)
def test_only_a_test_that_passes_without_the_patch_can_refuse_it(repo, arguments, settings, red):
    folder = repo(AGE | {"tests/api/test_red.py": "def test_red():\n    assert False\n"})
    objections, verifier = verdicts(folder, arguments, [WRONG, RIGHT], **settings)
    assert (objections, verifier.tests_run) == ([f"it breaks {CHILD}", ""], 2)
    (note,) = verifier.notes
    assert f"does not pass without the patch: {red}" in note


def test_a_patch_that_keeps_another_file_from_being_imported_is_refused(repo):
    files = {"age.py": AGE["age.py"] + "LIMIT = 1\n", "test_limit.py": "from age import LIMIT\ndef test_it(): pass\n"}
    assert verdicts(repo(AGE | files), ["tests/unit"], [RIGHT])[0] == ["it breaks test_limit.py::test_it"]


def test_holdout_tests_stay_hidden_and_deselected_ones_are_named(repo):
    held = {"test_held.py": "from age import adult\ndef test_held():\n    assert adult(19)\n"}
    objections, verifier = verdicts(repo(AGE | held), ["--deselect", CHILD], [WRONG], holdout="test_held.py")
    assert (objections, verifier.notes) == ([""], [f"The final check left out what you deselected: {CHILD}."])


def test_tests_that_name_the_module_go_first_and_those_that_time_leaves_out_are_named(repo, monkeypatch):
    monkeypatch.setattr(other_tests, "_MOST_SECONDS", 4.0)
    slow = "import time\ndef test_a():\n    time.sleep(25)\ndef test_b():\n    pass\n"
    objections, verifier = verdicts(repo(AGE | {SLOW: slow}), ["tests/unit"], [WRONG, RIGHT])
    assert objections == [f"it breaks {CHILD}", ""]
    assert verifier.notes == [f"The project's other tests had 4 s, which left out {SLOW}::test_a and 1 more."]
