"""A delivery that pushes a verified patch and proposes it."""

from dataclasses import dataclass, field
from pathlib import Path

from fleet_agent.ci import branch, forge, markdown
from fleet_agent.ci.job import CiJob
from fleet_agent.code.git import GitError, git
from fleet_agent.code.workspace import Workspace
from fleet_agent.delivery.deliver import Delivery, commit_message
from fleet_agent.errors import FleetError, InputError
from fleet_agent.evaluate.goal import Conclusion
from fleet_agent.runs.records import Result, failure


@dataclass(frozen=True)
class PullRequestDelivery(Delivery):
    job: CiJob = field(default_factory=CiJob)
    push: bool = False
    pull_request: bool = False

    def check(self, repo: Path) -> None:
        job = self.job
        if not self.push or job.from_fork:
            return
        if not job.base:
            raise InputError("Cannot tell which branch this checkout belongs to. Name it with --base.")
        try:
            git(repo, "check-ref-format", f"refs/heads/{job.branch}")
            git(repo, "remote", "get-url", "origin")
        except GitError as error:
            raise InputError(
                f"--push needs a git remote named origin, and a valid --base (got {job.base!r})."
            ) from error
        if self.pull_request and not (job.project and job.token):
            raise InputError(
                "--pull-request needs a GitHub Actions or GitLab CI job, and a token in "
                "GITHUB_TOKEN, GITLAB_TOKEN or FLEET_AGENT_TOKEN."
            )

    def deliver(self, workspace: Workspace, conclusion: Conclusion, result: Result) -> Result:
        result = super().deliver(workspace, conclusion, result)
        if not (self.push and result.verified) or result.error or conclusion.withheld:
            return result
        job, message = self.job, commit_message(result)
        try:
            if job.from_fork:
                raise branch.Withheld("this is a pull request from a fork, whose token is read-only")
            branch.push(job, workspace, conclusion.changes, message)
            result = result.model_copy(update={"branch": job.branch})
            if self.pull_request:
                body = markdown.describe(result, markdown.PULL_REQUEST_BYTES)
                url = forge.propose(job, message.partition("\n")[0], body, draft=result.confidence == "low")
                result = result.model_copy(update={"pull_request": url})
        except branch.Withheld as reason:
            return result.model_copy(
                update={"warnings": [*result.warnings, f"The patch is left as an artifact: {reason}"]}
            )
        except FleetError as error:
            return failure(error, result)
        return result
