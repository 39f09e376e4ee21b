"""What a trace holds, and what it proves."""

from contextlib import closing
from dataclasses import replace

import pytest

from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.outcome import RUN_ONCE, Outcome, SuiteResult
from fleet_agent.judge.changed_code import ChangedCode
from fleet_agent.judge.coverage import Coverage, lines_not_run
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.sandbox.protocol import Job, Report
from fleet_agent.suite.triage import TRACE, with_watch_details
from tests.support import lay_out

SHOP = """\
def after_library():
    return 2
def in_thread():
    return 4
def in_teardown():
    return 6
def in_subprocess():
    return 8
def busy():
    for n in range(100_000):
        n += 1
    return 12
def unused():
    return 14
"""
TESTS = """
import fractions, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import pytest, shop

POOL = ThreadPoolExecutor(1)
POOL.submit(int).result()
Path("prices.csv").read_text()

@pytest.fixture
def closed():
    yield
    shop.in_teardown()

def test_import():
    import lazy
    lazy.rate()

def test_library():
    list(map(fractions.Fraction, range(30_000)))
    shop.after_library()

def test_elsewhere(closed):
    POOL.submit(shop.in_thread).result()
    subprocess.run([sys.executable, "-c", "import shop; shop.in_subprocess()"], check=True)
    shop.busy()

def test_template():
    assert Path("views/mail.txt").read_text() == ""
"""
LAZY = "def table():\n    return 1\nTABLE = table()\ndef rate():\n    return TABLE\n"
FILES = {"shop.py": "", "lazy.py": LAZY, "test_it.py": TESTS, "views/mail.txt": "Dear", "prices.csv": "1"}
EDITS = {"shop.py": SHOP.encode()}
JOB = Job(edits=EDITS, trace=TRACE)


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    return repo_context(lay_out(tmp_path_factory.mktemp("repo"), FILES), [], {})


@pytest.fixture(scope="module")
def run(context):
    with closing(context.sandboxes(print)()) as sandbox:
        yield lambda job: {name.partition("::")[2]: test for name, test in sandbox.run(job).outcomes.items()}


@pytest.fixture(scope="module")
def traced(run):
    return run(JOB)


@pytest.fixture
def candidate(context):
    return Candidate.of_changes(context.workspace.baseline, EDITS, Origin("patch", "", "", ()))


def test_lines_that_run_at_import_belong_to_no_test(traced):
    assert traced["test_import"].covered["lazy.py"] == [5]


def test_only_a_line_that_nothing_ran_is_reported(traced, candidate):
    assert {4, 6, 8} <= set(traced["test_elsewhere"].covered["shop.py"])
    assert 12 in traced["test_elsewhere"].untraced["shop.py"]
    assert [line.place for line in lines_not_run(ChangedCode(candidate), Coverage(traced))] == ["shop.py:14"]
    assert Coverage(traced).is_whole


def test_a_trace_that_was_cut_short_proves_nothing(run):
    outcomes = run(replace(JOB, trace_total=1))
    assert outcomes["test_import"].trace_is_whole and not outcomes["test_library"].trace_is_whole
    assert not Coverage(outcomes).is_whole


def test_a_failing_test_names_the_data_that_it_read(run):
    job = replace(JOB, watch=True, only=("test_it.py::test_template",))
    assert run(job)["test_template"].opened == ("views/mail.txt",)


def test_a_shared_fixtures_lines_are_set_up_and_a_subprocesss_are_not():
    first = Outcome(id="t", outcome="failed", covered={"shop.py": [2]}, trace_is_whole=True)
    steps = {0: {"database.py": [7]}, 5: {"shop.py": [2], "command.py": [3]}}
    alone = first.model_copy(update={"covered": steps[0] | steps[5], "by_step": steps})
    merged = with_watch_details(SuiteResult(failing={"t": first}), Report({"t": alone})).failing["t"]
    assert merged.by_step[RUN_ONCE] == {"database.py": [7], "shop.py": []}
