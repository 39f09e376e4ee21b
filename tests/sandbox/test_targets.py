"""The oldest and the newest Python and pytest that a project may use."""

import shutil
import subprocess

import pytest

import fleet_agent
from fleet_agent.runs.store import Run
from tests.support import CALC, lacking

TESTS = """
import sys, unittest
import pytest
from api import total

def test_versions():
    assert sys.version.startswith({python!r}) and pytest.__version__.startswith({release!r})

@pytest.mark.parametrize("b", [0, 3])
def test_total(b):
    assert total(2, b) == 2 + b

class Sums(unittest.TestCase):
    def test_parts(self):
        for b in (1, 0):
            with self.subTest(b=b):
                self.assertEqual(total(1, b), 1 + b)
"""


@pytest.mark.parametrize(("python", "release"), [("3.9", "7.0"), ("3.14", "9.")])
def test_a_fault_is_located_and_fixed(repo, script, tmp_path, monkeypatch, python, release):
    if not shutil.which("micromamba"):
        lacking("needs micromamba, to get other Pythons")
    place = tmp_path / "environment"
    create = ["micromamba", "create", "-qy", "-p", place, "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, f"python={python}", "pip"], check=True)
    subprocess.run([place / "bin/python", "-m", "pip", "install", "-q", f"pytest=={release.rstrip('.')}.*"], check=True)
    monkeypatch.setenv("CONDA_PREFIX", str(place))
    script({"add": ["while True: pass", "return a + b * (b == 3)", "return a + b"]})
    api = "import calc\ntotal = lambda a, b: calc.add(a, b)\n"
    tests = TESTS.format(python=python, release=release)
    result = fleet_agent.fix(repo({"calc.py": CALC["calc.py"], "api.py": api, "test_api.py": tests}))
    assert result.status == "solved", result
    assert sorted(result.fixed) == ["test_api.py::Sums::test_parts", "test_api.py::test_total[3]"]
    assert [len(attempt.verdict.fixed) for attempt in Run(result.run_dir).attempts] == [0, 1, 2]
