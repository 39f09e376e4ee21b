"""Screening rejects only what running from files would reject."""

from contextlib import closing

import pytest

import fleet_agent
from fleet_agent.core.candidate import Candidate, Origin, smallest_edit
from fleet_agent.core.meter import Meter
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.repairs.screener import Screener
from fleet_agent.runs.store import Run
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Job, Region, Screening
from fleet_agent.suite import screen
from tests.support import CALC

CODE = """from __future__ import annotations
import functools, os

OFFSET = 0


def logged(function):
    @functools.wraps(function)
    def wrapper(*given: Unknown):
        return function(*given) + 0
    return wrapper


class Base:
    def size(self):
        return 1


class Box(Base):
    __side = 2

    @logged
    def size(self, extra=0):
        return super().size() * self.__side + extra + OFFSET
"""
TESTS = """
import os, box

def test_size():
    assert os.path.exists("data.txt") and box.Box().size() == 3

def test_type():
    assert type(box.Box().size()) is int
"""
# (old, new): whether it can be swapped in, and whether it passes.
EDITS = {
    ("* self", "+ self"): (True, True),
    ("* self", "- self"): (True, False),
    ("+ 0", "+ 1"): (True, True),
    ("+ extra", "+ 1.0"): (True, False),  # it breaks the other test
    ("return super()", "os.remove('data.txt')\n        return super()"): (True, False),
    ("return super()", "while True: pass\n        return super()"): (True, False),
    ("return super()", "list(iter(int, 1))\n        return super()"): (True, False),
    ("return super()", "any(iter(int, 1))\n        return super()"): (True, False),
    ("return super()", "os._exit(0)\n        return super()"): (True, False),
    ("return super()", "os.kill(os.getppid(), 9)\n        return super()"): (True, False),
    ("return super()", "return ) super()"): (True, False),
    ("super().size() * self.__side", "3"): (True, True),  # it no longer closes over its class
    ("+ OFFSET", "+ 1"): (True, True),
    ("OFFSET = 0", "OFFSET = 1"): (False, True),
    ("extra=0", "extra=1"): (False, True),
    ("return wrapper", "return lambda _: 3"): (False, True),  # it runs only at import
}


def test_each_way_of_swapping_and_of_going_wrong(repo, either_sandbox):
    context, meter = repo_context(repo({"box.py": CODE, "test_box.py": TESTS, "data.txt": ""}), [], {}), Meter()
    with closing(Pool(context.sandboxes(print), 1, meter)) as pool:
        found = inspect(context, pool, either_sandbox, print)
        suite, origin = found.baseline.suite, Origin("test", "", "", ("test_box.py::test_size",))
        edits = [smallest_edit("box.py", CODE, CODE.replace(old, new)) for old, new in EDITS]
        candidates = [Candidate(found.baseline, (edit,), origin) for edit in edits]
        screened = Screener(found.suite).screen(candidates)
    swaps = [screen.can_swap(candidate, suite, found.suite.jobs) for candidate in candidates]
    assert dict(zip(EDITS, zip(swaps, (seen.clears for seen in screened), strict=True), strict=True)) == EDITS


def test_the_size_of_the_pool_changes_no_result(repo, no_model, monkeypatch):
    folder, stories = repo(CALC | {"calc.py": CALC["calc.py"].replace("2 * a", "a * a * a")}), []
    for size in (1, 3):
        monkeypatch.setattr(RepairContext, "pool_size", size)
        run = Run(fleet_agent.fix(folder).run_dir)
        stories.append(([a.key for a in run.attempts], run.screened, run.result.patch.read_text()))
    assert stories[0] == stories[1] and len(stories[0][1]) > 60


@pytest.mark.parametrize("attempts", [1, 3])
def test_screening_has_a_budget_in_step_with_the_attempts(repo, no_model, attempts):
    test = "from calc import add\ndef test_it():\n    assert add(1, 2) == 'x' == 'y'\n"
    code = "def add(a, b):\n" + "".join(f"    a, b = a - b * {n}, max(a, b)\n" for n in range(9)) + "    return a\n"
    result = fleet_agent.fix(repo({"calc.py": code, "test_calc.py": test}), attempts=attempts)
    assert 50 * attempts <= result.screened < 50 * attempts + 64 and result.limit == "attempts"


KEEPERS = {
    "a cache": "import functools\n@functools.cache\ndef f(n):\n    return g(n)\n",
    "a counter": "calls = []\ndef f(n):\n    calls.append(n)\n    return g(n) + len(calls) - 1\n",
    "a cache of what the old code never gives": "kept = {}\ndef f(n):\n    found = g(n)\n"
    "    return found if found == 0 else kept.setdefault(n, found)\n",
    "nothing": "def f(n):\n    return g(n)\n",
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_what_one_edit_leaves_behind_does_not_reject_the_next(repo, keeper):
    code = KEEPERS[keeper] + "def g(n):\n    return n - 5\n"
    folder = repo({"m.py": code, "test_m.py": "from m import f\ndef test_f():\n    assert f(5) == 9\n"})
    context, meter = repo_context(folder, [], {}), Meter()
    with closing(Pool(context.sandboxes(print), 1, meter)) as pool:
        found = inspect(context, pool, "local", print)
        origin = Origin("test", "", "", ("test_m.py::test_f",))
        edits = [smallest_edit("m.py", code, code.replace("n - 5", f"n + {number}")) for number in range(8)]
        candidates = [Candidate(found.baseline, (edit,), origin) for edit in edits]
        screener = Screener(found.suite)
        screened = screener.screen(candidates)
    assert [seen.clears for seen in screened] == [number == 4 for number in range(8)]


HOME = """
import os, pytest, shutil, sqlite3, tempfile
HOME = tempfile.mkdtemp()
DATABASE = sqlite3.connect(tempfile.mkdtemp() + "/db")
DATABASE.execute("create table first (n)")

@pytest.fixture(scope="session", autouse=True)
def home():
    DATABASE.execute("create table second (n)")
    os.mkdir(HOME + "/storage")
    yield
    shutil.rmtree(HOME)
"""


def test_each_fork_finds_the_temporary_files_as_collection_left_them(repo):
    context = repo_context(repo({"conftest.py": HOME, "test_it.py": "def test_it(): pass"}), [], {})
    job = Job(screening=Screening([[]] * 3, ("test_it.py::test_it",)))
    with closing(context.sandboxes(print)()) as sandbox:
        assert [result.passed for result in sandbox.run(job).screened] == [1, 1, 1]


def test_a_probe_runs_no_other_program(repo):
    code = "import subprocess\ndef f(n):\n    return n and subprocess.call(['true'])\n"
    context = repo_context(repo({"m.py": code, "test_m.py": "from m import f\ndef test_f(): f(1)"}), [], {})
    patch = [Region("m.py", 2, 3, "def f(n):\n    return 7\n", "utf-8")]
    job = Job(screening=Screening([patch], ("test_m.py::test_f",), probe=True))
    with closing(context.sandboxes(print)()) as sandbox:
        old, _, new = sandbox.run(job).probed.results
    assert (set(old), set(new)) == ({"0", "!a run of another program"}, {"7"})
