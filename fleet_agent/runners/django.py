"""Django's own test runner, `manage.py test`."""

import re
import shlex
from collections.abc import Iterator, Sequence

from fleet_agent.core.outcome import Outcome
from fleet_agent.languages.registry import outline
from fleet_agent.runners.output import Output
from fleet_agent.runners.runner import Runner

# As unittest prints them. Before Python 3.11, the name in brackets ends at the class.
# The first test is on the same line as the last migration, because the "OK" between them is still buffered.
_STARTED = re.compile(r"\b(?P<method>\w+(?:\.\w+){0,30}) \((?P<dotted>[\w.]+)\)(?= \.\.\. |\n.* \.\.\. )")
_FAILED = re.compile(
    r"^={70}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (?P<method>[\w.]+) \((?P<dotted>[\w.]+)\)"
    r"(?P<details>(?s:.*?))(?=^={70}\n|^-{70}\nRan \d+ test)",
    re.M,
)
_SKIPPED = re.compile(r" \.\.\. (skipped |expected failure)")
_EXCEPTION = re.compile(r"^(?:[\w.]+\.)?(?P<error>[A-Z]\w*)(?:: |$)", re.M)
_IMPORT_FAILURE = "unittest.loader._FailedTest"


class DjangoTest(Runner):
    program = r"manage\.py +test"
    test_file = r"(^|/)test[^/]*\.py$"
    may_hide_findings = False

    def script(self, command: str) -> str:
        return self.with_options(re.sub(r" (--failfast|(-v|--verbosity)[= ]?\d)(?!\S)", "", command), "--verbosity 2")

    def for_files(self, command: str, test_files: Sequence[str]) -> str:
        start = re.match(rf"[^&|;]*?(?P<folder>[\w./-]*?){self.program}", command)
        if start is None or not all(path.endswith(".py") for path in test_files):
            return ""
        folder = start["folder"].removeprefix("./")
        modules = [path.removeprefix(folder).removesuffix(".py").replace("/", ".") for path in test_files]
        settings = re.findall(r" --(?:settings|testrunner|exclude-tag)[= ]\S+", command)
        return f"{start[0]}{''.join(settings)} {shlex.join(modules)}".strip()

    def read(self, output: Output) -> Iterator[Outcome]:
        """Yield the outcomes, but only if the run finished, because failures are listed at its end."""
        text = output.text
        if not re.search(r"^Ran \d+ tests? in ", text, re.M):
            return
        for failed in _FAILED.finditer(text):
            trace = failed["details"].rpartition("Traceback (most recent call last)")[2]
            raised = _EXCEPTION.search(trace)
            frames = output.trace(f"most recent call last{trace}")
            message, error = (trace[raised.start() :], raised["error"]) if raised else (failed["details"], "")
            yield _outcome(output, failed, "failed", message, error=error, frames=frames)
        started = list(_STARTED.finditer(text))
        ends = [*(following.start() for following in started[1:]), len(text)]
        for test, end in zip(started, ends, strict=False):
            yield _outcome(output, test, "skipped" if _SKIPPED.search(text, test.start(), end) else "passed")


def _outcome(output: Output, test: re.Match[str], outcome: str, message: str = "", **more: object) -> Outcome:
    """Return the outcome with a pytest-style id. A module that cannot be imported has its path as its id."""
    method, dotted_name = test["method"], test["dotted"]
    if dotted_name.startswith(_IMPORT_FAILURE):
        file = _file_of(output, method)
        return output.outcome(file or method, "broken", file, message, **more)
    module, _, owner = dotted_name.removesuffix(f".{method}").rpartition(".")
    file = _file_of(output, module)
    line = _line_of(output, file, owner, method)
    return output.outcome(f"{file or module}::{owner}::{method}", outcome, file, message, line=line, **more)


def _file_of(output: Output, module: str) -> str:
    return output.path(f"{module.replace('.', '/')}.py")


def _line_of(output: Output, file: str, owner: str, method: str) -> int:
    return next((found.lines.start for found in outline(output.source(file)) if found.name == f"{owner}.{method}"), 0)
