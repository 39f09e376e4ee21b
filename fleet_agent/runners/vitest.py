"""Vitest, whose report has the shape of Jest's."""

import re
import shlex
from collections.abc import Sequence

from fleet_agent.runners.jest import Jest
from fleet_agent.runners.node_packages import package_of
from fleet_agent.runners.output import Files, Output

_OPTIONS = '--run --reporter=default --reporter=json --outputFile.json="$FLEET_REPORT"'
# To check types, Vitest has tsc write a file into Vitest's own folder, which is read-only in the sandbox.
_MOVE_BUILD_INFO = """
const at = process.argv.indexOf("--tsBuildInfoFile") + 1;
if (at) process.argv[at] = `${require("os").tmpdir()}/${process.pid}.tsbuildinfo`;
"""
# The project's name is between bars or, where colours are on, between spaces.
_HEADING = re.compile(r"^ FAIL  (?:\|.*?\| | .*?  )?(?P<file>.+?)(?: > (?P<title>.*)| \[ .* \])?$", re.M)
_BLOCK = re.compile(r"(?P<headings>(?:^ FAIL  .*\n)+)(?P<error>(?:(?!⎯⎯| FAIL  ).*\n)*)", re.M)
_BEFORE_PATH = re.compile(r"(?<= )(?=[^\s/]\S*:\d+:\d+$)", re.M)
_QUOTED_CODE = re.compile(r"^ *\d*\|.*\n", re.M)


class Vitest(Jest):
    program = r"vitest(\.mjs)?( run)?"

    def detect(self, files: Files, arguments: Sequence[str] = ()) -> str | None:
        return shlex.join(["vitest", "run", *arguments]) if package_of(files).needs("vitest") else None

    def script(self, command: str) -> str:
        command = self.with_options(re.sub(r" --(run|watch|outputFile\S*=\S+)(?!\S)", "", command), _OPTIONS)
        preload = f'printf %s {shlex.quote(_MOVE_BUILD_INFO)} > "$TMPDIR/build-info.cjs"'
        return f'{preload}\nexport NODE_OPTIONS="$NODE_OPTIONS --require $TMPDIR/build-info.cjs"\n{command}'

    def printed_failures(self, output: Output, file: str) -> dict[str, str]:
        """Return the printed errors by title. The JSON report truncates values, and omits diffs and hook errors."""
        found: dict[str, str] = {}
        for block in _BLOCK.finditer(output.text):
            for heading in _HEADING.finditer(block["headings"]):
                if f"/{file}".endswith(f"/{heading['file']}"):
                    root = file.removesuffix(heading["file"])  # each project prints paths from its own root
                    error = root.join(_BEFORE_PATH.split(_QUOTED_CODE.sub("", block["error"])))
                    found.setdefault(heading["title"] or "", error)
        return found
