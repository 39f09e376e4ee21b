"""The oldest and the newest Python and pytest that a project may use."""

import shutil
import subprocess
import textwrap
from contextlib import closing
from dataclasses import replace

import pytest

import fleet_agent
from fleet_agent.core.files import File
from fleet_agent.runs.store import Run
from fleet_agent.sandbox.environments.interpreter import inspect
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.protocol import Job, Project, Region, Screening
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
SHOP = """\
class Cart:
    def __init__(self, prices):
        self.prices = prices

def total(cart, rebate):
    prices = [price for price in cart.prices]
    return sum(prices) + rebate

def currency():
    return "EUR"

CURRENCY = currency()
"""
SHOP_TESTS = """\
import subprocess, sys
from shop import Cart, total

def test_rebate():
    cart = Cart([])
    assert total(cart, -2) == 2

def test_plain():
    assert total(Cart([3, 4]), 0) == 7

def test_child():
    subprocess.run([sys.executable, "-c", "import shop"], check=True)
"""
REBATE, PLAIN, CHILD = (f"test_shop.py::test_{name}" for name in ("rebate", "plain", "child"))
TARGETS = [
    pytest.param((python, release), id=python, marks=pytest.mark.xdist_group(python))  # so that each is made once
    for python, release in (("3.9", "7.0"), ("3.15", "9."))
]


@pytest.fixture(scope="module", params=TARGETS)
def target(request, tmp_path_factory):
    """An environment's folder, and how the versions of its Python and pytest begin."""
    if not shutil.which("micromamba"):
        lacking("needs micromamba, to get other Pythons")
    (python, release), place = request.param, tmp_path_factory.mktemp("target") / "environment"
    create = ["micromamba", "create", "-qy", "-p", place, "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, f"python={python}", "pip"], check=True)
    subprocess.run([place / "bin/python", "-m", "pip", "install", "-q", f"pytest=={release.rstrip('.')}.*"], check=True)
    return place, python, release


@pytest.fixture(scope="module")
def sandbox(target):
    python = inspect(str(target[0] / "bin/python"))
    files = {"shop.py": File(0o100644, SHOP.encode()), "test_shop.py": File(0o100644, SHOP_TESTS.encode())}
    with closing(LocalSandbox(Project(files, packages=("shop",)), python, python.readable(None))) as made:
        yield made


def screening(*bodies):
    """Each body is a new one for `total`."""
    texts = ("def total(cart, rebate):\n" + textwrap.indent(body, "    ") + "\n" for body in bodies)
    patches = [[Region("shop.py", 5, 7, text, "utf-8")] for text in texts]
    return Screening(patches, (REBATE,), (PLAIN,), lines={REBATE: 6}, stops_at=6)


def test_lines_and_values_are_recorded(sandbox):
    report = sandbox.run(Job(trace=100_000, watch=True))
    failed = report.outcomes[REBATE]
    assert (failed.error, failed.compared, failed.own_line) == ("AssertionError", ("-2", "2"), 6)
    assert {step: files["shop.py"] for step, files in failed.by_step.items()} == {5: [3], 6: [6, 7]}
    kinds = failed.values["shop.py"][5]
    assert kinds["rebate"] == ["=negative", "int"] and kinds["prices"] == kinds["cart.prices"] == ["=empty", "list"]
    assert {10, 12} <= set(report.outcomes[CHILD].covered["shop.py"])
    assert ("shop.py", 9) in report.import_calls


def test_a_crash_is_described_with_its_variables(sandbox):
    broken = SHOP.replace("+ rebate", "+ Cart(price=[]).prices[0]").encode()
    failed = sandbox.run(Job(edits={"shop.py": broken}, trace=100_000, watch=True)).outcomes[PLAIN]
    assert (failed.error, failed.frames[-1]) == ("TypeError", ("shop.py", 7))
    assert ("shop.py", 7, "prices = [3, 4]") in failed.variables and "prices" in failed.names


def test_patches_are_screened_by_swapping(sandbox):
    wrong = [f"return {number}" for number in (10, 11, 12)]  # enough of them to share a fork
    job = Job(screening=screening(*wrong, "return 1 // 0", "return 2", "return sum(cart.prices) - rebate"))
    results = sandbox.run(job).screened
    assert all(result.swapped for result in results)
    assert [result.failure.compared[0] for result in results[:3]] == ["10", "11", "12"]
    assert results[3].failure.error == "ZeroDivisionError"
    assert [(result.passed, result.broken) for result in results[4:]] == [(1, PLAIN), (1, "")]


def test_patches_are_probed_on_calls_near_the_tests(sandbox):
    alternatives = screening("return sum(cart.prices) - rebate", "return sum(cart.prices) + abs(rebate)")
    probed = sandbox.run(Job(screening=replace(alternatives, probe=True))).probed
    rows = dict(zip(probed.inputs, zip(*probed.results, strict=True), strict=True))
    assert rows["total(cart=Cart{'prices': []}, rebate=-2)", True, False] == ("-2", "-2", "2", "2")
    assert rows["total(cart=Cart{'prices': [3, 4]}, rebate=1)", False, True] == ("8", "8", "6", "8")


def test_a_fault_is_located_and_fixed(repo, script, monkeypatch, target):
    place, python, release = target
    monkeypatch.setenv("CONDA_PREFIX", str(place))

    script({"add": ["while True: pass", "return a + b * (b == 3)", "return a + b"]})
    api = "import calc\ntotal = lambda a, b: calc.add(a, b)\n"
    tests = TESTS.format(python=python, release=release)
    result = fleet_agent.fix(repo({"calc.py": CALC["calc.py"], "api.py": api, "test_api.py": tests}))
    assert result.status == "solved", result
    assert sorted(result.fixed) == ["test_api.py::Sums::test_parts", "test_api.py::test_total[3]"]
    assert [len(attempt.verdict.fixed) for attempt in Run(result.run_dir).attempts] == [0, 1, 2]
