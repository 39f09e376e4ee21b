"""The command line. Nothing here imports torch before a model is needed."""

import signal

import click

from fleet_agent.cli.bench import bench
from fleet_agent.cli.calibrate import calibrate
from fleet_agent.cli.ci import ci
from fleet_agent.cli.diagnose import diagnose
from fleet_agent.cli.doctor import doctor
from fleet_agent.cli.init import init
from fleet_agent.cli.mcp import mcp
from fleet_agent.cli.options import Commands
from fleet_agent.cli.searching import fix, resume, solve
from fleet_agent.cli.stored import export, report, runs
from fleet_agent.cli.verify import verify
from fleet_agent.pipeline.machine import share_cores


class _Interrupted(KeyboardInterrupt):
    """Raised on a signal. After a plain KeyboardInterrupt passes through `exec`, Python ignores our exit code."""


def _interrupt(number: int, frame: object) -> None:
    raise _Interrupted


@click.group(
    cls=Commands,
    commands=[fix, diagnose, verify, resume, report, runs, doctor, init, solve, ci, mcp, export, calibrate, bench],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="fleet-agent")
def main() -> None:
    """Fix failing tests with a model that runs on your own machine.

    \b
    Check your setup:  fleet-agent doctor --server URL
    Then fix a bug:    fleet-agent fix --server URL
    """
    share_cores()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):  # an ignored signal stays ignored
            signal.signal(number, _interrupt)
