"""The screen passes the right edit where a shared or a warm process differs from a new one."""

from contextlib import closing

import pytest

from fleet_agent.core.candidate import Candidate, Origin, smallest_edit
from fleet_agent.core.meter import Meter
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.repairs.screener import Screener
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite import screen

CODE = "def total(n):\n    return n - 5\n"
# The rest of the module, the tests, and whether edits are still swapped in.
KINDS = {
    "subtests": ("", "def test_it(subtests):\n    with subtests.test():\n        assert m.total(5) == 9\n", True),
    "state on self": (
        "",
        "class TestIt:\n    ok = True\n    def test_it(self):\n        self.ok &= m.total(5) == 9\n"
        "        assert self.ok\n",
        True,
    ),
    "state on the class": (
        "",
        "class TestIt:\n    wrong = set()\n    def test_it(self):\n        if m.total(5) != 9:\n"
        "            self.wrong.add(5)\n        assert not self.wrong\n",
        True,
    ),
    "state in the project": (
        "ok = True\ndef check():\n    global ok\n    ok &= total(5) == 9\n    return ok\n",
        "def test_it():\n    assert m.check()\n",
        True,
    ),
    "hypothesis": (
        "",
        "from hypothesis import given, settings, strategies as st\nclass TestIt:\n    @settings(max_examples=3)\n"
        "    @given(st.booleans())\n    def test_it(self, n):\n        assert m.total(n) == n + 4\n",
        True,
    ),
    "a guard that must run first": (
        "seen = []\n",
        "def test_first():\n    assert not m.seen and m.total(0)\ndef test_it():\n    assert m.total(5) == 9\n"
        "    m.seen.append(1)\n",
        True,
    ),
    "stored at import": (
        "ONE = total(1)\nTWO = [ONE]\n",
        "def test_it():\n    assert m.total(5) + m.TWO[0] == 14\n",
        False,
    ),
    "a warmed cache": (
        "import functools\n@functools.cache\ndef kept(n):\n    return total(n)\nkept(1)\n",
        "def test_it():\n    assert m.kept(5) + m.kept(1) == 14\n",
        False,
    ),
    "a parameter": (
        "",
        "import pytest\n@pytest.mark.parametrize('one', [m.total(1)], ids=['x'])\n"
        "def test_it(one):\n    assert m.total(5) + one == 14\n",
        False,
    ),
    "a hook": (
        "",
        "def pytest_generate_tests(metafunc):\n    metafunc.parametrize('one', [m.total(1)], ids=['x'])\n"
        "def test_it(one):\n    assert m.total(5) + one == 14\n",
        False,
    ),
    "stored, and never read": ("ONE = total(1)\n", "def test_it():\n    assert m.total(5) == 9\n", False),
    "a thread from import": (
        "from concurrent.futures import ThreadPoolExecutor\nPOOL = ThreadPoolExecutor(1)\nPOOL.submit(int).result()\n",
        "def test_it():\n    assert m.POOL.submit(m.total, 5).result() == 9\n",
        False,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_right_edit_clears(repo, kind):
    rest, tests, swapped = KINDS[kind]
    code = CODE + rest
    context, meter = repo_context(repo({"m.py": code, "test_m.py": "import m\n" + tests}), [], {}), Meter()
    with closing(Pool(context.sandboxes(print), 1, meter)) as pool:
        found = inspect(context, pool, "local", print)
        suite, jobs = found.baseline.suite, found.suite.jobs
        origin = Origin("test", "", "", tuple(suite.failing))
        edits = [smallest_edit("m.py", code, code.replace("n - 5", f"n + {number}")) for number in (2, 3, 4, 6)]
        candidates = [Candidate(found.baseline, (edit,), origin) for edit in edits]
        screened = Screener(found.suite).screen(candidates)
    assert [seen.clears for seen in screened] == [False, False, True, False]
    assert screen.is_screened_by_swapping(candidates[0], suite, jobs) == swapped
