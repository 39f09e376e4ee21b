"""The supported runners. To add one, write its class and list it in `RUNNERS`."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_agent.runners.any_command import AnyCommand
from fleet_agent.runners.cargo import CargoTest
from fleet_agent.runners.chain import chained
from fleet_agent.runners.django import DjangoTest
from fleet_agent.runners.go import GoTest
from fleet_agent.runners.jest import Jest
from fleet_agent.runners.linters import Linters, runs_a_linter
from fleet_agent.runners.node import NodeTest
from fleet_agent.runners.node_scripts import expand_scripts
from fleet_agent.runners.output import Files
from fleet_agent.runners.pytest import Pytest
from fleet_agent.runners.runner import Runner
from fleet_agent.runners.vitest import Vitest

PYTEST, ANY_COMMAND = Pytest(), AnyCommand()
# The first one that detects a project runs its tests.
RUNNERS: tuple[Runner, ...] = (
    PYTEST,
    DjangoTest(),
    CargoTest(),
    GoTest(),
    ANY_COMMAND,
    Vitest(),
    Jest(),
    NodeTest(),
    Linters(),
)


@dataclass(frozen=True)
class Plan:
    """How a task's tests are run."""

    runner: Runner = PYTEST
    script: str = ""  # empty for pytest
    fix_script: str = ""
    has_linter: bool = False  # a linter or a type checker runs, alone or beside tests


def detected_command(files: Files, arguments: Sequence[str] = ()) -> str:
    """Return the command that runs the project's tests, or "" to use pytest."""
    if any(".py" in argument for argument in arguments):
        return ""
    for runner in RUNNERS:
        if (command := runner.detect(files, arguments)) is not None:
            return command
    return ""


def plan_for(command: str | None, files: Files) -> Plan:
    if not command:
        return Plan()
    text = expand_scripts(command, files)
    runner = next((runner for runner in RUNNERS if runner.recognises(text)), None)
    enters_members = text.count("cd ") > command.count("cd ")
    if not runner and not enters_members:
        return Plan(ANY_COMMAND, command, has_linter=runs_a_linter(text))
    runner = chained(text, runner or ANY_COMMAND, RUNNERS, takes_files=enters_members)
    return Plan(runner, runner.script(text), runner.fix_script(text), runs_a_linter(text))
