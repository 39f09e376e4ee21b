from dataclasses import replace

import pytest

from fleet_agent.config.task import Task
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import Outcome
from fleet_agent.sandbox.protocol import Report
from fleet_agent.suite.hash_seed import may_depend_on_hashes
from fleet_agent.suite.jobs import Jobs
from fleet_agent.suite.triage import suite_of


def test_there_is_time_for_a_shared_fixture_whose_first_user_was_set_aside():
    first = Outcome(id="t.py::first", outcome="skipped", fixture_seconds=8.0)
    failing = Outcome(id="t.py::second", outcome="failed", seconds=0.01)
    suite = replace(suite_of(Report({first.id: first, failing.id: failing})), skipped={})
    assert Jobs(Task(tests=["t.py"])).some(suite, {}, [failing.id]).fixtures > 8


@pytest.mark.parametrize(
    ("line", "expected"),
    [("list({a, b})", True), ("set(a)", True), ("seen.pop()", True), ("f'[{a}] {b}'", False), ("{a: b}", False)],
)
def test_only_a_patch_that_uses_a_set_may_depend_on_the_hash_seed(line, expected):
    old = b"seen = {1, 2}\n"
    assert may_depend_on_hashes(Baseline({"m.py": old}), {"m.py": old + line.encode()}) == expected
