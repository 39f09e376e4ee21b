"""Node's own test runner, `node --test`."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fleet_agent.core.outcome import Outcome
from fleet_agent.languages.javascript import SUFFIXES
from fleet_agent.runners.node_packages import missing_package
from fleet_agent.runners.output import Files, Output
from fleet_agent.runners.runner import Runner, json_lines

# A reporter that writes each event as a line of JSON.
_REPORTER = """
export default async function* (events) {
  for await (const { type, data } of events) {
    const error = data?.details?.error, cause = error?.cause;
    const failure = error && { why: error.failureType, stack: String(cause?.stack ?? error.message) };
    yield JSON.stringify({ ...data, details: undefined, type, ...failure }) + "\\n";
  }
}
"""
_OPTIONS = '--test-reporter="$TMPDIR/reporter.mjs" --test-reporter-destination="$FLEET_REPORT"'


class JavaScriptRunner(Runner):
    test_file = r"\.(test|spec)\.[cm]?[jt]sx?$"
    suffixes, manifest = SUFFIXES, "package.json"
    may_hide_findings = False

    def lacks(self, output: Output) -> str:
        return missing_package(output)


class NodeTest(JavaScriptRunner):
    program = r"(node|tsx)( +[^\s&|;]+)*? +--test"

    def detect(self, files: Files, arguments: Sequence[str] = ()) -> str | None:
        uses = (b"node:test" in files[path] for path in files if re.search(r"\.[cm]?[jt]s$", path))
        return shlex.join(["node", "--test", *arguments]) if any(uses) else None

    def recognises(self, command: str) -> bool:
        """Do not match a command that asks for JUnit XML. The generic JUnit parser handles that."""
        return super().recognises(command) and "junit" not in command

    def script(self, command: str) -> str:
        command = self.with_options(re.sub(r" --test-reporter(-destination)?[= ]\S+", "", command), _OPTIONS)
        return f'printf %s {shlex.quote(_REPORTER)} > "$TMPDIR/reporter.mjs"\n{command}'

    def read(self, output: Output) -> Iterator[Outcome]:
        titles: list[str] = []  # of the current test and its parents
        errors: defaultdict[str, str] = defaultdict(str)
        for event in json_lines("\n".join(output.reports)):
            file = output.path(event.get("file") or "")
            if event["type"] == "test:stderr":
                errors[file] += event["message"]
            elif event["type"] == "test:start":
                titles[event["nesting"] :] = [event["name"]]
            elif event["type"] not in ("test:pass", "test:fail") or event.get("why") == "subtestsFailed":
                continue
            elif output.path(event["name"]) != file or not file:
                name = f"{file}::{' > '.join([*titles[: event['nesting']], event['name']])}"
                outcome = "failed" if "why" in event else "passed"
                if "skip" in event or "todo" in event:
                    outcome = "skipped"
                yield javascript_outcome(output, name, outcome, file, event.get("stack", ""), event.get("line", 0))
            elif "why" in event:
                yield javascript_outcome(output, file, "broken", file, errors[file] or event["stack"])
            elif b"node:test" not in output.files[file]:  # a plain script, which passes by exiting with 0
                yield output.outcome(file, "passed", file)


def javascript_outcome(output: Output, name: str, outcome: str, file: str, stack: str, line: int = 0) -> Outcome:
    """Return a test's outcome from a JavaScript error: a message followed by a stack trace."""
    message = re.sub(r"(?m)^[ \t]+(at|❯) .*(:\d+|\)).*\n?|^Node\.js v.*", "", output.plain(stack))  # noqa: RUF001
    kind = re.search(r"^[ \t]*(\w*Error)\b", message, re.M)
    if kind and "expect(" not in message.strip().partition("\n")[0]:
        error = kind[1]
    else:
        error = "AssertionError" if stack else ""
    return output.outcome(name, outcome, file, message, line=line, error=error, frames=output.trace(stack))
