"""pytest. It has no command: the sandbox runs it in a warm process, and a plugin records the results."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from fleet_agent.core.outcome import Outcome
from fleet_agent.languages.registry import is_test_or_settings
from fleet_agent.runners.junit import junit_cases
from fleet_agent.runners.output import Files, Output
from fleet_agent.runners.runner import Runner

TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests|conftest)\.py$")
_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


class Pytest(Runner):
    test_file = r"(^|/)(test_[^/]*|[^/]*_test)\.py$"
    suffixes = (".py",)

    def new_test_path(self, files: Files, beside: PurePosixPath, name: str) -> PurePosixPath:
        return beside.parent / (f"{name}_test.py" if beside.name.endswith("_test.py") else f"test_{name}.py")

    def detect(self, files: Files, arguments: Sequence[str] = ()) -> str | None:
        has_tests = any(TEST_FILE.search(path) and re.search(rb"(?i)test", files[path]) for path in files)
        has_settings = any(re.search(rb"^\[(tool.)?pytest", files.get(path, b""), re.M) for path in _SETTINGS)
        return "" if has_tests or has_settings else None


class PytestStep(Runner):
    """pytest as one step of a longer command, where its JUnit XML gives a result for each test."""

    program = "pytest"
    may_hide_findings = False

    def script(self, command: str) -> str:
        options = '--junitxml="$FLEET_REPORT" -o junit_family=xunit1 --continue-on-collection-errors'
        return self.with_options(re.sub(r" (-x|--exitfirst|--maxfail=\d+)(?!\S)", "", command), options)

    def read(self, output: Output) -> Iterator[Outcome]:
        for case in junit_cases(output):
            file, owner = output.path(case.get("file", "")), case.get("classname", "")
            classes = [part for part in owner.split(".") if part[:1].isupper()]
            name = "::".join([file or owner, *classes, case.get("name", "")]) if owner else file
            problem = next(iter([*case.findall("failure"), *case.findall("error")]), None)
            if problem is None:
                outcome = "passed" if case.find("skipped") is None else "skipped"
                yield output.outcome(name, outcome, file, in_source=not is_test_or_settings(file))
                continue
            text = problem.text or ""
            message = "\n".join(re.findall(r"(?m)^E +(.*)", text)) or problem.get("message", "")
            error = re.match(r"[\w.]*?(\w*(?:Error|Exception))\b", message)
            yield output.outcome(
                name,
                "failed" if owner else "broken",
                file,
                message,
                line=int(case.get("line", -1)) + 1,
                error=error[1] if error else "AssertionError",
                frames=output.places(text),
                in_source=not is_test_or_settings(file),
            )
