"""What running a candidate tells for free, where no test was written for it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from fleet_agent.config.task import Task
from fleet_agent.core.baseline import Changes
from fleet_agent.diagnosis import failures
from fleet_agent.diagnosis.site import Site
from fleet_agent.errors import FleetError
from fleet_agent.judge.untested.examples import examples_in, generated_calls
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Job
from fleet_agent.suite.suite import Suite

CRASH = "!"  # starts an entry of a behaviour where the call gave no value
_FILE = "test_fleet_agent_checks.py"
_SECONDS, _IMPORT_SECONDS = 1.0, 30.0
# An input's test always fails: its message is how the value comes out of the sandbox.
_TESTS = """
import importlib, math

class Gave(Exception):
    pass

def call(source):
    return eval(source, vars(importlib.import_module({module!r})))

def same(got, wanted):
    if isinstance(wanted, float) and isinstance(got, (int, float)):
        return math.isclose(got, wanted, rel_tol=1e-6, abs_tol=1e-9)
    if isinstance(wanted, (list, tuple)) and type(got) is type(wanted):
        return len(got) == len(wanted) and all(map(same, got, wanted))
    return got == wanted

def test_imports():
    call("None")
"""
_EXAMPLE = """
def test_example_{number}():
    got = call({call!r})
    assert same(got, {expected}), {call!r} + " gave " + repr(got)[:200] + ", not " + {expected!r}
"""
_INPUT = """
def test_input_{number}():
    raise Gave(repr(call({call!r}))[:200])
"""


@dataclass(frozen=True)
class Observed:
    passed: int  # hard checks: it imports, each example holds, and the existing tests still pass
    total: int
    failure: str
    behaviour: tuple[str, ...]


class Checks:
    def __init__(
        self, task: Task, workspace: Workspace, modules: Mapping[str, str], pool: Pool, say: Callable[[str], None]
    ) -> None:
        self._pool = pool
        self._names = {path: name for name, path in reversed(list(modules.items()))}
        self._intact: Callable[[Changes], bool] | None = None  # whether the existing tests still pass
        if any(re.search(r"(^|/)(test_[^/]*|[^/]*_test)\.py$", path) for path in workspace.files):
            say("running the repository's existing tests")
            try:
                suite = Suite(task, workspace, modules, pool)
            except FleetError as error:
                say(f"the existing tests cannot be used: {str(error).splitlines()[0]}")
            else:
                green = replace(suite.first, failing={})
                self._intact = suite.sufficiency(green, ()) if green.passing else None

    def observe(self, site: Site, changes: Changes) -> Observed:
        importable = site.span.source.path in self._names
        passed, total, failure, behaviour = self._probe(site, changes) if importable else (0, 0, "", ())
        if self._intact:
            intact = self._intact(changes)
            passed, total = passed + intact, total + 1
            failure = failure or ("" if intact else "an existing test no longer passes")
        return Observed(passed, total, failure, behaviour)

    def _probe(self, site: Site, changes: Changes) -> tuple[int, int, str, tuple[str, ...]]:
        span = site.span
        plain = span.kind == "function" and span.name.isidentifier()
        examples = examples_in(f"{site.context.prompt}\n{span.head}", span.name) if plain else []
        calls = generated_calls(span.name, span.node, examples) if plain else []
        code = _TESTS.format(module=self._names[span.source.path])
        code += "".join(_EXAMPLE.format(number=n, call=e.call, expected=e.expected) for n, e in enumerate(examples))
        code += "".join(_INPUT.format(number=n, call=call) for n, call in enumerate(calls))
        hard = [f"{_FILE}::test_imports", *(f"{_FILE}::test_example_{n}" for n in range(len(examples)))]
        soft = [f"{_FILE}::test_input_{n}" for n in range(len(calls))]
        job = Job(
            ("--noconftest", "-c", "/dev/null", "--rootdir", ".", _FILE),
            edits={**changes, _FILE: code.encode(errors="backslashreplace")},
            stop_if_failed=(*hard, *soft),
            timeout=_SECONDS,
            limits={hard[0]: _IMPORT_SECONDS},
        )
        outcomes = self._pool.run(lambda sandbox: sandbox.run(job)).outcomes
        failed = [name for name in hard if not (name in outcomes and outcomes[name].passed)]
        failure = failures.summary(outcomes[failed[0]]).partition("\n")[0] if failed and failed[0] in outcomes else ""
        seen = [outcomes.get(name) for name in soft]
        behaviour = tuple(
            failures.summary(o).removeprefix("Gave: ") if o and o.error == "Gave" else CRASH + (o.error if o else "")
            for o in seen
        )
        if failed and not failure:
            failure = "it did not run"
        return len(hard) - len(failed), len(hard), failure, behaviour
