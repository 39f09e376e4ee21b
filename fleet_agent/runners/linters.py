"""Linters, type checkers and formatters that only check."""

import re
from collections.abc import Iterable

from fleet_agent.core.outcome import Outcome
from fleet_agent.runners.findings import (
    ARROW_FORMAT,
    KNOWN_FORMATS,
    PLAIN_FORMAT,
    UNFORMATTED_MESSAGE,
    Finding,
    as_outcomes,
    parse_findings,
)
from fleet_agent.runners.junit import junit_outcomes
from fleet_agent.runners.output import Output
from fleet_agent.runners.runner import Runner, program_pattern

_FORMATTERS = "ruff format|black|isort|prettier|cargo fmt"
_UNPARSED_LINTERS = "biome|oxlint|xo|standard|next lint|svelte-check|pyrefly|bandit"  # only their exit code is used
# One finding to a line, whatever the project's settings say.
_SETTINGS = "export RUFF_OUTPUT_FORMAT=concise MYPY_FORCE_TERMINAL_WIDTH=10000"
_UNFORMATTED = re.compile(
    r"^(?:[Ww]ould reformat:? |\[warn\] |Diff in |ERROR: (?=.* Imports are incorrectly sorted))(.+?\.\w+)(?=[: ]|$)",
    re.M,
)
# Substitutions that turn a tool's check command into its fix command.
_FIXES = {
    program_pattern("ruff check"): r"\g<0> --fix --no-unsafe-fixes",
    program_pattern("eslint|golangci-lint run"): r"\g<0> --fix",
    program_pattern("cargo clippy"): r"\g<0> --fix --allow-dirty --allow-no-vcs",
    rf"({program_pattern('ruff format|black|isort|cargo fmt')}[^&;|]*?) --check(-only)?": r"\1",
    rf"({program_pattern('prettier')}[^&;|]*?) (--check|-c)\b": r"\1 --write",
}


class Linters(Runner):
    program = (
        r"mypy|(based)?pyright|ty check|ruff|flake8|pylint|(vue-)?tsc|eslint"
        rf"|go vet|staticcheck|golangci-lint|cargo (clippy|check)|{_FORMATTERS}"
    )
    lints = True

    def script(self, command: str) -> str:
        """Ask for one finding to a line. Print a note if warnings count, since ESLint may not say so."""
        note = 'echo "Warnings count, because of --max-warnings"\n' if "--max-warnings" in command else ""
        return f"{_SETTINGS}\n{note}{command}"

    def fix_script(self, command: str) -> str:
        fixing = command
        for check, fix in _FIXES.items():
            fixing = re.sub(check, fix, fixing)
        if fixing == command:
            return ""
        fixing = fixing.replace("&&", ";")
        formats_first = re.search(f"{program_pattern(_FORMATTERS)}.* --fix", fixing)
        return f"({fixing}); {fixing}" if formats_first else fixing  # a linter's fix may leave the code unformatted

    def read(self, output: Output) -> Iterable[Outcome]:
        found = parse_findings(output, (*KNOWN_FORMATS, ARROW_FORMAT, PLAIN_FORMAT))
        unformatted = dict.fromkeys(filter(None, map(output.path, _UNFORMATTED.findall(output.text))))
        found += [Finding(path, 1, UNFORMATTED_MESSAGE) for path in unformatted]
        return [*junit_outcomes(output), *as_outcomes(found, output)]


def runs_a_linter(command: str) -> bool:
    return bool(re.search(program_pattern(f"{Linters.program}|{_UNPARSED_LINTERS}"), command))
