"""Jest."""

import re
import shlex
from collections.abc import Iterator, Sequence

from fleet_agent.core.outcome import Outcome
from fleet_agent.runners.node import JavaScriptRunner, javascript_outcome
from fleet_agent.runners.node_packages import package_of
from fleet_agent.runners.output import Files, Output
from fleet_agent.runners.runner import json_lines

_OUTCOMES = {"passed": "passed", "failed": "failed"}


class Jest(JavaScriptRunner):
    program = r"jest(\.js)?|react-scripts test"

    def detect(self, files: Files, arguments: Sequence[str] = ()) -> str | None:
        return shlex.join(["jest", *arguments]) if package_of(files).needs("jest") else None

    def script(self, command: str) -> str:
        options = '--json --outputFile="$FLEET_REPORT" --testLocationInResults --watchAll=false'
        cache = "" if "--cacheDirectory" in command else ' --cacheDirectory="${JEST_CACHE:-$TMPDIR}"'
        return self.with_options(re.sub(r" --(watch(All)?|json|outputFile[= ]\S+)(?!\S)", "", command), options + cache)

    def read(self, output: Output) -> Iterator[Outcome]:
        for suite in (suite for report in json_lines("\n".join(output.reports)) for suite in report["testResults"]):
            file, tests = output.path(suite["name"]), suite["assertionResults"]
            printed = self.printed_failures(output, file) if suite["status"] == "failed" else {}
            for test in tests:
                # Vitest puts the file's own name before that of a type test.
                groups = [title for title in test["ancestorTitles"] if not f"/{file}".endswith(f"/{title}")]
                name = " > ".join(filter(None, [*groups, test["title"]]))
                line = (test.get("location") or {}).get("line") or output.line_of(file, re.escape(test["title"]))
                outcome = _OUTCOMES.get(test["status"], "skipped")
                stack = printed.pop(name, "") if outcome == "failed" else ""
                stack = stack or "\n".join(test["failureMessages"] or ())
                yield javascript_outcome(output, f"{file}::{name}", outcome, file, stack, line)
            if suite["status"] == "failed" and not any(test["status"] == "failed" for test in tests):
                stack = "\n".join(printed.values()) or suite["message"]  # the file's own error, or a hook's
                yield javascript_outcome(output, file, "broken", file, stack.replace("● Test suite failed to run", ""))

    def printed_failures(self, output: Output, file: str) -> dict[str, str]:
        """Return the file's errors from the terminal output, by title, if they have more detail than the report."""
        return {}
