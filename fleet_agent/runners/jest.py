"""Jest."""

import re
from collections.abc import Iterator

from fleet_agent.core.outcome import Outcome
from fleet_agent.runners.node import javascript_outcome
from fleet_agent.runners.node_scripts import missing_package, package_of
from fleet_agent.runners.output import Files, Output
from fleet_agent.runners.runner import Runner, json_lines

_OUTCOMES = {"passed": "passed", "failed": "failed"}


class Jest(Runner):
    program = r"jest(\.js)?|react-scripts test"
    test_file = r"\.(test|spec)\.[cm]?[jt]sx?$"
    may_hide_findings = False

    def detect(self, files: Files) -> str | None:
        return "jest" if package_of(files).needs("jest") else None

    def script(self, command: str) -> str:
        options = '--json --outputFile="$FLEET_REPORT" --testLocationInResults --watchAll=false'
        cache = "" if "--cacheDirectory" in command else ' --cacheDirectory="${JEST_CACHE:-$TMPDIR}"'
        return self.with_options(re.sub(r" --(watch(All)?|json|outputFile[= ]\S+)(?!\S)", "", command), options + cache)

    def read(self, output: Output) -> Iterator[Outcome]:
        for suite in (suite for report in json_lines("\n".join(output.reports)) for suite in report["testResults"]):
            file, tests = output.path(suite["name"]), suite["assertionResults"]
            for test in tests:
                name = " > ".join(filter(None, [*test["ancestorTitles"], test["title"]]))
                line = (test.get("location") or {}).get("line") or output.line_of(file, re.escape(test["title"]))
                stack = self.failure(output, f"{file} > {name}") or "\n".join(test["failureMessages"] or ())
                yield javascript_outcome(
                    output, f"{file}::{name}", _OUTCOMES.get(test["status"], "skipped"), file, stack, line
                )
            if suite["status"] == "failed" and not any(test["status"] == "failed" for test in tests):
                stack = self.failure(output, f"{file} [ {file} ]") or suite["message"]
                yield javascript_outcome(output, file, "broken", file, stack.replace("● Test suite failed to run", ""))

    def failure(self, output: Output, heading: str) -> str:
        """Return a fuller account of a failure than the report has, if one was printed."""
        return ""

    def lacks(self, output: Output) -> str:
        return missing_package(output)
