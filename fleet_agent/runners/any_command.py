"""The fallback for commands that no other runner recognises, such as `make check`."""

import shlex
from collections.abc import Iterable, Sequence

from fleet_agent.core.outcome import Outcome
from fleet_agent.languages.javascript import SUFFIXES
from fleet_agent.runners.findings import KNOWN_FORMATS, as_outcomes, parse_findings
from fleet_agent.runners.junit import junit_outcomes
from fleet_agent.runners.node_packages import PNPM_WORKSPACE, members, package_of
from fleet_agent.runners.output import Files, Output
from fleet_agent.runners.runner import Runner


class AnyCommand(Runner):
    suffixes, manifest = SUFFIXES, "package.json"

    def detect(self, files: Files, arguments: Sequence[str] = ()) -> str | None:
        """Return the command that runs the package's `test` script, or else those of its workspace members."""
        if package_of(files).has_test_script:
            command = "npm test"
        elif any(member.has_test_script for member in members(files).values()):
            command = "pnpm -r test" if PNPM_WORKSPACE in files else "npm test --workspaces --if-present"
        else:
            return None
        return f"{command} -- {shlex.join(arguments)}" if arguments else command

    def read(self, output: Output) -> Iterable[Outcome]:
        return [*junit_outcomes(output), *as_outcomes(parse_findings(output, KNOWN_FORMATS), output)]
