"""`fix --prompt` on a green suite."""

import json

from click.testing import CliRunner

import fleet_agent
from fleet_agent.cli import main
from fleet_agent.core.source import Source
from fleet_agent.pipeline.bug_report import through_first_test
from tests.chat_server import fenced, last_said

GREEN = {
    "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['.']\n",
    "stats.py": "def mean(xs):\n    return sum(xs) / len(xs)\n",
    "tests/test_stats.py": "from stats import mean\n\ndef test_mean():\n    assert mean([1, 3]) == 2\n",
}
REPORT = "The mean of nothing should be None.\nZeroDivisionError: division by zero"
TEST = "import pytest\nfrom stats import mean\n\ndef test_empty():\n    {}\n"
WANTED = TEST.format("assert mean([]) is None")
FIX = "def mean(xs):\n    if not xs:\n        return None\n    return sum(xs) / len(xs)\n"


def test_a_report_from_stdin_gets_a_test_that_fails_for_its_reason_and_then_a_fix(repo, serve):
    def write(request):
        said = last_said(request)
        if "Do not fix" in said:
            return fenced(WANTED.replace("mean([])", "maen([])"))
        return fenced(WANTED if "not for the reported reason" in said else FIX)

    serve(write)
    folder = repo(GREEN)
    arguments = ["fix", str(folder), "--json", "--apply", "--prompt", "-", "--", "tests/test_stats.py"]
    result = json.loads(CliRunner().invoke(main, arguments, input=REPORT).stdout)
    path = "tests/test_the_mean_nothing_should.py"
    assert (result["status"], result["new_tests"]) == ("solved", [f"{path}::test_empty"])
    assert (folder / path).read_text() == WANTED and (folder / "stats.py").read_text() == FIX
    assert "the model's own test" in "".join(result["warnings"])


def test_a_passing_test_of_the_wrong_behaviour_is_turned_round(repo, serve):
    def write(request):
        said = last_said(request)
        if "wrong as that is" in said:
            return fenced(TEST.format("pytest.raises(ZeroDivisionError, mean, [])"))
        return fenced(WANTED) if "That test passes" in said else fenced(FIX) if "Tests fail" in said else "No."

    serve(write)
    assert fleet_agent.fix(repo(GREEN), prompt=REPORT).status == "solved"


def test_with_no_reproduction_or_no_model_for_one_it_is_unsolved_and_says_why(repo, serve, tiny):
    folder = repo(GREEN)
    assert "too small" in fleet_agent.fix(folder, prompt=REPORT, model=tiny).warnings[0]
    serve(lambda request: fenced(TEST.format("assert mean([1]) == 1")) if request["seed"] == 0 else "No.")
    result = fleet_agent.fix(folder, prompt=REPORT)
    assert (result.status, result.patch) == ("unsolved", None) and "wrote no test that fails" in result.warnings[0]


def test_the_example_ends_with_a_test_and_not_with_another_name_that_starts_alike():
    first = "from app.test import TestCase\n\nclass TestIt(TestCase):\n    def test_a(self):\n        pass\n"
    source = Source("test_it.py", f"{first}\n    def test_b(self):\n        pass\n".encode())
    assert through_first_test(source) == first


def test_the_model_is_told_which_command_will_run_its_test(repo, serve):
    server = serve(lambda request: "No.")
    runner = "import unittest\nunittest.main('test_stats', argv=['manage.py', '-v'])\n"
    test = "import unittest\n\nclass T(unittest.TestCase):\n    def test_a(self):\n        pass\n"
    folder = repo({"manage.py": runner, "stats.py": GREEN["stats.py"], "test_stats.py": test})
    result = fleet_agent.fix(folder, prompt="mean crashes", command="python manage.py test test_stats")
    assert result.status == "unsolved", result
    assert "run by `python manage.py test test_mean_crashes`" in server.sent and "for pytest" not in server.sent
