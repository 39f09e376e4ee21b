import json

from hypothesis import given
from hypothesis import strategies as st

from fleet_agent.sandbox.protocol import Job
from fleet_agent.sandbox.reports import COMMAND_ID, read_reply

REPLY = {"events": "", "output": "", "code": 0, "stopped": "", "touched": [], "reports": [], "seconds": 0.1}
values = st.recursive(st.none() | st.integers() | st.text(max_size=5), lambda inner: st.lists(inner, max_size=3))
events = st.fixed_dictionaries(
    {"event": st.sampled_from(["start", "result", "collected", "no_pytest"]) | values},
    optional=dict.fromkeys(["id", "ids", "outside_imports", "frames", "covered", "line", "outcome"], values),
)


@given(st.lists(events.map(json.dumps) | values.map(json.dumps) | st.text()))
def test_garbage_from_the_tested_code_is_neither_a_crash_nor_a_pass(lines):
    report = read_reply(REPLY | {"events": "\n".join(lines)}, Job(edits={"a.py": b""}))
    assert not any(outcome.passed for outcome in report.outcomes.values())


def test_a_failure_stands_against_a_later_pass():
    lines = [json.dumps({"event": "result", "id": "t", "outcome": outcome}) for outcome in ("failed", "passed")]
    assert read_reply(REPLY | {"events": "\n".join(lines)}, Job()).outcomes["t"].failing


def test_junit_gives_a_result_for_each_case():
    xml = """<testsuite><testcase classname="c" name="a"/><testcase name="b"><failure message="no"/></testcase>
    <testcase name="s"><skipped/></testcase></testsuite>"""
    outcomes = read_reply(REPLY | {"reports": [xml, "<not xml"], "code": 1}, Job(command="x")).outcomes
    assert {name: o.outcome for name, o in outcomes.items()} == {
        "c::a": "passed",
        "b": "failed",
        "s": "skipped",
        COMMAND_ID: "failed",
    }
