"""A suite that is red for the user is never called green."""

from contextlib import closing
from dataclasses import replace

import pytest

import fleet_agent
from fleet_agent.pipeline import inspection
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.runs.store import Run
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.protocol import Job
from tests.support import CALC, FIX, changed_lines, result_of

pytestmark = pytest.mark.usefixtures("no_model")
POLLUTER = {
    "shop.py": "RATE = 20\n\ndef tax(net):\n    return net * RATE // 100\n",
    "test_z.py": "import shop\nshop.RATE = 5\n\ndef test_reduced():\n    pass\n",
}
# The run's number decides, so that the outcome is repeatable.
DICE = "import os\n\ndef test_dice():\n    assert os.environ['RUN'] in {!r}\n"
MANAGE = {"manage.py": "from django.core.management import execute_from_command_line\n"}
CASE = "from unittest import TestCase\nclass Bins(TestCase):\n    def test_bins(self):\n        self.fail()\n"


@pytest.fixture
def numbered_runs(monkeypatch):
    """Tells each run of the tests its number, in RUN."""
    run, count = LocalSandbox.run, iter(range(10**6))

    def numbered(sandbox, job):
        return run(sandbox, replace(job, variables={"RUN": str(next(count))}))

    monkeypatch.setattr(LocalSandbox, "run", numbered)


def test_a_test_that_another_files_import_breaks_is_failing(repo):
    test = "import shop\n\ndef test_full():\n    assert shop.tax(100) == 20\n"
    result = result_of("diagnose", repo(POLLUTER | {"test_a.py": test}))
    assert (result["failing"], result["flaky"]) == (["test_a.py::test_full"], [])


def test_a_file_that_only_another_files_import_breaks_is_judged_in_that_company(repo, script):
    files = {
        "shop.py": "NAMES = []\n\ndef add(name):\n    NAMES.append(name)\n    return NAMES[0]\n",
        "test_a.py": "import shop\nshop.add('a')\n\ndef test_a():\n    pass\n",
        "test_b.py": "import shop\nassert shop.add('b') == 'b'\n\ndef test_b():\n    pass\n",
    }
    script({"add": [f"NAMES.append(name)\nreturn {value}" for value in ("min(NAMES)", "NAMES[-1]")]})
    result = fleet_agent.fix(repo(files), files=["shop.py::add"], min_confidence="low")
    assert [attempt.verdict.clears for attempt in Run(result.run_dir).attempts] == [False, True]


@pytest.mark.parametrize(
    ("passes_in", "quick"),
    [(["0", "2", "3"], 10), (["1", "5"], 10), (["1", "5"], 0)],
    ids=["the first run", "a rerun", "a rerun of a slow suite"],
)
def test_a_test_that_passes_only_now_and_then_stops_the_run(repo, numbered_runs, monkeypatch, passes_in, quick):
    monkeypatch.setattr(inspection, "_QUICK_SECONDS", quick)
    result = fleet_agent.fix(repo({"test_dice.py": DICE.format(passes_in)}))
    assert result.exit_code == 3 and "in some runs" in result.error and "test_dice.py::test_dice" in result.error


def test_a_test_that_turns_out_flaky_in_the_last_check_stops_the_run(repo, numbered_runs, script):
    test = "import calc, os\n\ndef test_dice():\n    assert calc.add(2, 3) == 5 or int(os.environ['RUN']) > 2\n"
    test += "    assert os.environ['PYTHONHASHSEED'] == '0'\n"
    script(FIX)
    result = fleet_agent.fix(repo({"calc.py": CALC["calc.py"], "test_dice.py": test}))
    assert result.exit_code == 3 and "in some runs" in result.error


def test_a_test_that_fails_only_under_our_tracing_is_no_failure(repo):
    test = "import threading\n\ndef test_untraced():\n    assert threading._trace_hook is None\n"
    assert fleet_agent.fix(repo({"test_it.py": test})).status == "nothing_to_fix"


def test_a_patch_is_doubtful_while_a_flaky_test_keeps_the_suite_red(repo, numbered_runs, script):
    script(FIX)
    result = fleet_agent.fix(repo(CALC | {"test_dice.py": DICE.format(["1"])}), min_confidence="low")
    assert changed_lines(result) == ["-    return a - b", "+    return a + b"]
    assert result.confidence == "low" and "test_dice: it is flaky, and still fails" in "".join(result.warnings)


@pytest.mark.parametrize(
    "files",
    [
        {"depot/test_bins.py": "raise RuntimeError('Requested setting DEBUG, but settings are not configured.')"},
        {"depot/tests.py": CASE},
        {"depot/tests.py": CASE, "test_plain.py": "def test_plain():\n    pass\n"},
    ],
    ids=["not set up", "no tests found", "the rest is green"],
)
def test_a_django_project_is_told_how_to_run_its_tests(repo, files):
    result = fleet_agent.fix(repo(MANAGE | files))
    assert (result.exit_code, result.screened) == (3, 0) and '--command "python manage.py test"' in result.error


def test_a_template_that_a_test_renders_is_not_read_by_the_test(repo):
    test = "from jinja2 import Environment, FileSystemLoader\ndef test_it():\n"
    test += "    page = Environment(loader=FileSystemLoader('.')).get_template('page.html').render()\n"
    test += "    assert page == open('expected.html').read()\n"
    context = repo_context(repo({"page.html": "a", "expected.html": "b", "test_it.py": test}), [], {})
    with closing(context.sandboxes(print)()) as sandbox:
        (outcome,) = sandbox.run(Job(watch=True)).outcomes.values()
    assert outcome.readers == {"page.html": "", "expected.html": "test_it.py"}
