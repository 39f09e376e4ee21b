"""Push a patch to the fix branch. Each base branch has one."""

import os
import re
from contextlib import suppress
from pathlib import Path

from fleet_agent.core.baseline import Changes, source_of
from fleet_agent.core.file_kinds import is_auxiliary
from fleet_agent.delivery import commits
from fleet_agent.delivery.ci.job import CiJob
from fleet_agent.errors import EnvironmentFault
from fleet_agent.languages.registry import language_of
from fleet_agent.repo.git import GitError, git, git_succeeds, git_text
from fleet_agent.repo.git_log import is_shallow, untracked
from fleet_agent.repo.workspace import Workspace

_DENIED = re.compile(r"error: 40[13]|permission|not allowed|denied|authentication failed|could not read username", re.I)
_TRANSIENT = re.compile(r"error: (5\d\d|429)|timed out|connection reset|early eof|hung up|could not resolve", re.I)
_MAX_TRIES = 3
_FETCH_DEPTH = 50  # commits


class CannotPropose(Exception):
    """The patch is good, but this job cannot propose it. The message says why."""


def last_good(job: CiJob, repo: Path) -> str | None:
    """Return the commit before the push or pull request, fetching it if needed, or None if it is unknown."""
    if not job.forge:
        return None
    with suppress(GitError, EnvironmentFault, CannotPropose):
        if is_shallow(repo):
            head = git_text(repo, "rev-parse", "HEAD")
            _git_with_token(job, repo, "fetch", "--no-tags", f"--deepen={_FETCH_DEPTH}", "origin", head)
        if job.before:
            _fetch(job, repo, job.before)
            with suppress(GitError):  # the base may have moved on since the branch left it
                return git_text(repo, "merge-base", "HEAD", job.before)
            return job.before
    return None


def tested_tip(job: CiJob, workspace: Workspace, changes: Changes) -> str:
    """Return the commit to put the changes on. Raises CannotPropose if its files are not the tested ones."""
    repo = workspace.root
    tip, parents = workspace.head, commits.ancestry(repo, workspace.head)[1]
    if job.has_trial_merge and len(parents) == 2 and job.event_commit in ("", tip):
        # The checkout may be the branch's own tip, which may itself be a merge commit.
        own = job.tip or _remote_commit(job, repo, f"refs/heads/{job.base}")
        if tip != own:
            tip = parents[1]
            _fetch(job, repo, tip)
    commits.check_paths(workspace.repo, changes)
    for path in changes:
        try:
            committed = git(repo, "cat-file", "--filters", f"{tip}:{workspace.from_root(path)}")
        except GitError:
            committed = None
        if committed != workspace.original(path):
            raise CannotPropose(f"{path} on {job.base} is not the file that was tested")
    new = [path for path in untracked(workspace.repo) if path in workspace.files and not is_auxiliary(path)]
    for path, content in changes.items():
        sides = workspace.baseline.source(path), source_of(path, content)
        before, after = (set(language_of(path).imported(source, new)) for source in sides)
        if after - before:
            raise CannotPropose(f"the patch imports {min(after - before)}, which is not committed")
    return tip


def push(job: CiJob, workspace: Workspace, changes: Changes, message: str) -> None:
    """Push one commit to the fix branch. It replaces an earlier commit of ours, but nobody else's."""
    repo, ref = workspace.root, f"refs/heads/{job.branch}"
    new = commits.commit(workspace, changes, message, tested_tip(job, workspace, changes))
    old = _remote_commit(job, repo, ref)
    for tries_left in reversed(range(_MAX_TRIES)):
        if old:
            _fetch(job, repo, old, ref)
            if not commits.is_ours(repo, old):
                raise CannotPropose(
                    f"someone has committed to {job.branch}. Merge or delete that branch to get new fixes"
                )
            if commits.ancestry(repo, old)[:2] == commits.ancestry(repo, new)[:2]:
                return
        try:
            # The lease refuses the push if anyone has moved the branch since we looked.
            _git_with_token(
                job, repo, "push", "--no-verify", f"--force-with-lease={ref}:{old}", "origin", f"{new}:{ref}"
            )
            return
        except EnvironmentFault:
            seen, old = old, _remote_commit(job, repo, ref)
            if old == seen or not tries_left:
                raise


def _remote_commit(job: CiJob, repo: Path, ref: str) -> str:
    listed = dict(line.split()[::-1] for line in _git_with_token(job, repo, "ls-remote", "origin", ref).splitlines())
    return listed.get(ref, "")


def _fetch(job: CiJob, repo: Path, commit: str, ref: str = "") -> None:
    if not git_succeeds(repo, "cat-file", "-e", commit):
        _git_with_token(
            job, repo, "fetch", "--no-tags", *(["--depth=1"] if is_shallow(repo) else []), "origin", ref or commit
        )


def _git_with_token(job: CiJob, repo: Path, *arguments: str) -> str:
    env = {"GIT_TERMINAL_PROMPT": "0", "GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"}
    if job.token:
        # Pass the token in the environment, for this host only. The empty value clears the checkout's header.
        start, key = int(os.environ.get("GIT_CONFIG_COUNT") or 0), f"http.{job.server.rstrip('/')}/.extraheader"
        for index, value in enumerate(("", f"Authorization: Basic {job.basic_credentials}"), start):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        env["GIT_CONFIG_COUNT"] = str(start + 2)
    for _ in range(_MAX_TRIES):
        try:
            return git(repo, *arguments, env=env).decode(errors="replace")
        except GitError as error:
            message = job.scrub(str(error))
        if _DENIED.search(message):
            raise CannotPropose(f"this job may not push. Give it a token with write access.\n{message}")
        if not _TRANSIENT.search(message):
            break
    raise EnvironmentFault(f"{message}\nThe patch is kept as an artifact.")
