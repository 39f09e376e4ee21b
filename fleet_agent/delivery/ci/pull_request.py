"""Deliver a verified patch by pushing it, opening a pull request or posting review suggestions."""

from dataclasses import dataclass, field
from pathlib import Path

from fleet_agent.core.baseline import source_of
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.delivery import commits
from fleet_agent.delivery.ci import branch, forge, markdown, suggestions
from fleet_agent.delivery.ci.job import CiJob
from fleet_agent.delivery.commit_message import commit_message
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.errors import FleetError, InputError
from fleet_agent.repo.git import git_succeeds
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runs.records import Result, failure

_FROM_FORK = "this is a pull request from a fork, whose token is read-only"

_TOKEN_ADVICE = (
    "a token in GITHUB_TOKEN, GITLAB_TOKEN or FLEET_AGENT_TOKEN.\n"
    "On GitLab, a protected variable reaches only protected branches."
)


@dataclass(frozen=True)
class PullRequestDelivery(Delivery):
    job: CiJob = field(default_factory=CiJob)
    push: bool = False
    pull_request: bool = False
    suggest: bool = False
    only_solved: bool = False  # do not propose a partial fix, because a longer search follows

    @property
    def makes_commit(self) -> bool:
        return self.push and not self.job.from_fork

    def check(self, repo: Path) -> None:
        job = self.job
        if self.suggest and job.request and not job.from_fork and not job.token:
            raise InputError(f"--suggest needs {_TOKEN_ADVICE}")
        if not self.makes_commit:
            return
        commits.check_repository(repo, "--push")
        if not job.base:
            raise InputError("Cannot tell which branch this checkout belongs to. Pass it with --base.")
        has_origin = git_succeeds(repo, "remote", "get-url", "origin")
        if not has_origin or not git_succeeds(repo, "check-ref-format", f"refs/heads/{job.branch}"):
            raise InputError(f"--push needs a git remote named origin, and a valid --base (got {job.base!r}).")
        if self.pull_request and not (job.project and job.token):
            raise InputError(f"--pull-request needs a GitHub Actions or GitLab CI job, and {_TOKEN_ADVICE}")

    def deliver(self, workspace: Workspace, conclusion: Conclusion, result: Result) -> Result:
        result = super().deliver(workspace, conclusion, result)
        if not result.verified or result.error or conclusion.withheld or (self.only_solved and result.failing):
            return result
        if self.suggest and self.job.request:
            result = self._suggest(workspace, conclusion, result)
        return self._propose(workspace, conclusion, result) if self.push else result

    def _suggest(self, workspace: Workspace, conclusion: Conclusion, result: Result) -> Result:
        files = {
            workspace.from_root(path): (workspace.baseline.source(path).exact_text, source_of(path, content).exact_text)
            for path, content in conclusion.changes.items()
        }
        outcome = "the tests pass" if result.status == "solved" else "some of the failing tests pass"
        verdict = f"With fleet-agent's patch, {outcome}. Its confidence is {result.confidence}."
        try:
            if self.job.from_fork:
                raise branch.CannotPropose(_FROM_FORK)
            if any(None in (content, workspace.original(path)) for path, content in conclusion.changes.items()):
                raise branch.CannotPropose("the patch adds or deletes a file, which a suggestion cannot do")
            suggestions.suggest(self.job, branch.tested_tip(self.job, workspace, conclusion.changes), files, verdict)
        except (branch.CannotPropose, FleetError) as reason:
            return result.with_warning(f"Nothing was suggested: {reason}")
        return result

    def _propose(self, workspace: Workspace, conclusion: Conclusion, result: Result) -> Result:
        job, message = self.job, commit_message(result, commits.uncommitted_files(workspace, conclusion.changes))
        try:
            if job.from_fork:
                raise branch.CannotPropose(_FROM_FORK)
            branch.push(job, workspace, conclusion.changes, message)
            result = result.model_copy(update={"branch": job.branch})
            if self.pull_request:
                body = markdown.describe(result, markdown.PULL_REQUEST_BYTES)
                url = forge.propose(job, message.partition("\n")[0], body, draft=result.confidence == "low")
                result = result.model_copy(update={"pull_request": url})
        except branch.CannotPropose as reason:
            return result.with_warning(f"The patch is left as an artifact: {reason}")
        except FleetError as error:
            return failure(error, result)
        return result
