"""Read the job's details from the environment of GitHub Actions or GitLab CI."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Literal

PREFIX = "fleet-agent/"


@dataclass(frozen=True)
class CiJob:
    forge: Literal["github", "gitlab", ""] = ""
    base: str = ""  # the branch whose tests fail
    project: str = ""
    server: str = ""
    api: str = ""
    token: str = field(default="", repr=False)
    from_fork: bool = False
    request: str = ""  # the number of the pull request that the job runs for
    has_trial_merge: bool = False  # the checkout may be a test merge, whose second parent is the branch's tip
    event_commit: str = ""  # the commit that a default checkout gives
    tip: str = ""  # the pull request's own last commit
    before: str = ""  # the commit that the push or the pull request started from

    @property
    def branch(self) -> str:
        return PREFIX + self.base

    @property
    def basic_credentials(self) -> str:
        user = "x-access-token" if self.forge == "github" else "oauth2"
        return base64.b64encode(f"{user}:{self.token}".encode()).decode()

    def scrub(self, text: str) -> str:
        """Return text from git or the forge without the token or a URL's password."""
        if self.token:
            text = text.replace(self.token, "***").replace(self.basic_credentials, "***")
        return re.sub(r"://[^/@\s]+@", "://***@", text)


def detect(env: Mapping[str, str]) -> CiJob:
    def first(*names: str) -> str:
        return next((env[name].strip() for name in names if env.get(name)), "")

    if first("GITLAB_CI"):
        source, target = first("CI_MERGE_REQUEST_SOURCE_PROJECT_ID"), first("CI_MERGE_REQUEST_PROJECT_ID")
        return CiJob(
            "gitlab",
            base=first("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CI_COMMIT_BRANCH"),
            project=first("CI_PROJECT_ID", "CI_PROJECT_PATH"),
            server=first("CI_SERVER_URL") or "https://gitlab.com",
            api=first("CI_API_V4_URL") or "https://gitlab.com/api/v4",
            token=first("FLEET_AGENT_TOKEN", "GITLAB_TOKEN"),
            from_fork=source != target,
            request=first("CI_MERGE_REQUEST_IID"),
            event_commit=_commit(first("CI_COMMIT_SHA")),
            tip=_commit(first("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA")),
            has_trial_merge=first("CI_MERGE_REQUEST_EVENT_TYPE") in ("merged_result", "merge_train"),
            before=_commit(first("CI_MERGE_REQUEST_DIFF_BASE_SHA", "CI_COMMIT_BEFORE_SHA")),
        )
    if first("GITHUB_ACTIONS", "GITHUB_REPOSITORY"):
        ref, project = first("GITHUB_REF"), first("GITHUB_REPOSITORY")
        pushed = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else ""
        event, merge = first("GITHUB_EVENT_PATH"), re.fullmatch(r"refs/pull/(\d+)/merge", ref)
        head = ("pull_request", "head")
        source = _from_event(event, *head, "repo", "full_name")  # empty for a fork that has been deleted
        return CiJob(
            "github",
            base=first("GITHUB_HEAD_REF") or pushed or ("" if ref else first("GITHUB_REF_NAME")),
            project=project,
            server=first("GITHUB_SERVER_URL") or "https://github.com",
            api=first("GITHUB_API_URL") or "https://api.github.com",
            token=first("FLEET_AGENT_TOKEN", "GITHUB_TOKEN", "GH_TOKEN"),
            from_fork=bool(_from_event(event, *head, "repo")) and source != project,
            request=merge[1] if merge else "",
            has_trial_merge=bool(merge),
            event_commit=_commit(first("GITHUB_SHA")),
            tip=_commit(_from_event(event, *head, "sha")),
            before=_commit(_from_event(event, "pull_request", "base", "sha") or _from_event(event, "before")),
        )
    return CiJob()


def _commit(name: str) -> str:
    """Return the text if it is a commit hash, or "". For a new branch, CI gives all zeros."""
    return name if re.fullmatch(r"[0-9a-f]{40,64}", name) and name.strip("0") else ""


def _from_event(event: str, *keys: str) -> str:
    """Return a value from the event file as text, or "" if it is missing. A null gives "None"."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(reduce(getitem, keys, json.loads(Path(event).read_bytes())))
    return ""
