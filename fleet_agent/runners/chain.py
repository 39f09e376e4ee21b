"""Commands with several steps, such as `eslint . && tsc && jest`. Each step is parsed by its own runner.

A failing check does not stop the later steps. Otherwise its fix would be blamed for the failures that it uncovers.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fleet_agent.core.outcome import Outcome
from fleet_agent.runners.any_command import AnyCommand
from fleet_agent.runners.findings import Finding, failed_build
from fleet_agent.runners.junit import junit_outcomes
from fleet_agent.runners.linters import Linters
from fleet_agent.runners.output import Output
from fleet_agent.runners.pytest import PytestStep
from fleet_agent.runners.runner import Runner, program_pattern
from fleet_agent.runners.shell import folder_after, in_folders, relative, steps_of

_OTHER_TESTS = "unittest|mocha|ava|tap|jasmine"
# Each step starts by writing a report that contains only `_NEXT`, and ends by printing its exit code.
_NEXT = "next step"
_ENDED = re.compile(r"\n\(step ended with code (\d+)\)\n")
_FUNCTIONS = rf"""fleet_report=$FLEET_REPORT fleet_code=0
fleet_begin() {{ FLEET_REPORT=$fleet_report.$1; printf '{_NEXT}' > "$FLEET_REPORT"; }}
fleet_end() {{ printf '\n(step ended with code %s)\n' $1; [ $1 -lt $fleet_code ] || fleet_code=$1; return $1; }}"""


class OtherCheck(AnyCommand):
    """A test runner without its own parser, or an unknown last step."""

    may_hide_findings = False


class Preparation(AnyCommand):
    """An unknown step, such as `cd web` or `make`. Later steps may need it, so its failure stops them."""

    def read(self, output: Output) -> Iterator[Outcome]:
        yield from junit_outcomes(output)
        if output.code and (frames := output.trace(output.tail)):
            yield failed_build([Finding(*frames[-1], output.tail)], output)


_OTHER_CHECK, _PREPARATION, _PYTEST = OtherCheck(), Preparation(), PytestStep()


@dataclass(frozen=True)
class Chain(Runner):
    steps: tuple[tuple[str, Runner], ...]
    program: str
    compiles: bool
    lints: bool
    test_file: str

    def script(self, command: str) -> str:
        lines = [_FUNCTIONS]
        for number, (step, runner) in enumerate(self.steps):
            stop = " || exit $fleet_code" if runner is _PREPARATION else ""
            lines += [f"fleet_begin {number:03}", runner.script(step), f"fleet_end $?{stop}"]
        return "\n".join([*lines, "exit $fleet_code"])

    def for_files(self, command: str, test_files: Sequence[str]) -> str:
        """Adapt the first step that can run other files, and keep the steps that prepare for it."""
        folder = "."
        preparations: list[str] = []
        for step, runner in self.steps:
            if adapted := runner.for_files(step, [relative(path, folder) for path in test_files]):
                way_back = in_folders({".": ""}, start=folder)
                return " && ".join(filter(None, [*preparations, adapted, way_back]))
            if runner is _PREPARATION:
                preparations.append(step)
            folder = folder_after(step, folder)
        return ""

    def fix_script(self, command: str) -> str:
        linters = Linters()
        steps = (step for step, runner in self.steps if runner is _PREPARATION or linters.recognises(step))
        return linters.fix_script(" && ".join(steps))

    def parts(self, output: Output) -> Iterator[tuple[Runner, Output]]:
        reports: list[list[str]] = []  # of each step that began
        for report in output.reports:
            if report == _NEXT:
                reports.append([])
            elif reports:
                reports[-1].append(report)
        pieces = _ENDED.split(output.printed)
        codes = [*map(int, pieces[1::2]), output.code]
        folder = "."
        for (step, runner), printed, code, own in zip(self.steps, pieces[::2], codes, reports, strict=False):
            yield runner, replace(output, printed=printed, code=code, reports=own, folder=folder)
            folder = folder_after(step, folder)

    def lacks(self, output: Output) -> str:
        for runner, part in self.parts(output):
            if part.code and (advice := runner.lacks(part)):
                return advice if part.folder == "." else f"{advice} in {part.folder}"
        return ""


def chained(command: str, main: Runner, runners: Sequence[Runner], takes_files: bool) -> Runner:
    """Return a `Chain` if the command is several steps joined only by `&&`, and otherwise `main`.

    With `takes_files`, test files given as arguments are passed to the steps that they belong to.
    """
    texts = steps_of(command)
    if len(texts) < 2:
        return main
    steps = []
    for text, following in zip(texts, [*texts[1:], ""], strict=True):
        is_last_in_folder = not following or following.startswith("cd ..")
        steps.append((text, _runner_of(text, runners, is_last_in_folder)))
    return Chain(tuple(steps), main.program, main.compiles, main.lints, main.test_file if takes_files else "")


def _runner_of(step: str, runners: Sequence[Runner], is_last_in_folder: bool) -> Runner:
    if step.startswith("cd "):
        return _PREPARATION
    if known := next((runner for runner in (_PYTEST, *runners) if runner.recognises(step)), None):
        return known
    return _OTHER_CHECK if is_last_in_folder or re.search(program_pattern(_OTHER_TESTS), step) else _PREPARATION
