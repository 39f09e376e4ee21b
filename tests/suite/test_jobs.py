from fleet_agent.config.task import Task
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.suite.jobs import Jobs


def test_there_is_time_for_a_shared_fixture_that_a_skipped_test_set_up():
    skipped = Outcome(id="t.py::first", outcome="skipped", fixture_seconds=8.0)
    failing = Outcome(id="t.py::second", outcome="failed", seconds=0.01)
    suite = SuiteResult({failing.id: failing}, skipped={skipped.id: skipped})
    assert Jobs(Task(tests=["t.py"])).some(suite, {}, [failing.id]).fixtures > 8
