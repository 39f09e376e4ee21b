"""The `ci` command."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fleet_agent.cli import options
from fleet_agent.cli.progress import Progress
from fleet_agent.cli.searching import finish, run_with_progress
from fleet_agent.cli.terminal import write_raw
from fleet_agent.delivery.ci import artifacts
from fleet_agent.delivery.ci.branch import last_good
from fleet_agent.delivery.ci.job import PREFIX, detect
from fleet_agent.errors import FleetError
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.solver import Solver
from fleet_agent.repo.git_log import branch_of
from fleet_agent.runs.records import Result, failure


@click.command(cls=options.WithPytestArguments)
@options.repository
@options.search
@options.verbose
@click.option("--apply", is_flag=True, help="Write the patch into the checkout, if it is solved.")
@click.option("--push", is_flag=True, help="Push a verified patch to the branch fleet-agent/BASE.")
@click.option("--pull-request", is_flag=True, help="Push, and open or update one pull or merge request.")
@click.option("--suggest", is_flag=True, help="Post the patch as review suggestions on the pull request.")
@click.option("--only-solved", is_flag=True, help="Do not push or suggest a patch that fixes only some tests.")
@click.option("--base", metavar="BRANCH", help="The branch whose tests fail. Default: from the CI system.")
def ci(
    repo: Path,
    pytest_args: list[str],
    out: Path | None,
    as_json: bool,
    verbose: bool,
    apply: bool,
    push: bool,
    pull_request: bool,
    suggest: bool,
    only_solved: bool,
    base: str | None,
    **settings: Any,
) -> None:
    """Run `fix` in a CI job, and optionally open a pull request."""
    from fleet_agent.delivery.ci.pull_request import PullRequestDelivery

    progress, job = Progress(verbose=verbose), detect(os.environ)

    def work() -> Result:
        context = intake.repo_context(repo, pytest_args, settings, lambda: last_good(job, context.task.repo))
        branches = [base or "", job.base, branch_of(context.task.repo)]
        if own := next((name for name in branches if name.startswith(PREFIX)), None):
            return Result(
                status="nothing_to_fix", exit_code=0, warnings=[f"{own} is a fix branch, so nothing was run."]
            )
        known = replace(job, base=next(filter(None, branches), ""))
        delivery = PullRequestDelivery(
            out,
            apply,
            job=known,
            push=push or pull_request,
            pull_request=pull_request,
            suggest=suggest,
            only_solved=only_solved,
        )
        return Solver(progress).solve(context, delivery)

    result = run_with_progress(progress, work, str(repo))
    try:
        artifacts.write_files(result)
        artifacts.tell_github(result, os.environ)
    except (FleetError, OSError) as error:
        result = failure(error, result)
    if job.forge == "github":
        for line in artifacts.annotations(result):
            write_raw(line, sys.stderr if as_json else sys.stdout)  # the runner reads both
    finish(result, as_json)
