"""Calling GitHub's or GitLab's REST API, with paging, retries and rate limits."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx2

from fleet_agent.delivery.ci.branch import CannotPropose
from fleet_agent.delivery.ci.job import CiJob

TRIES = 5
UNDOCUMENTED = (ValueError, KeyError, TypeError, AttributeError)  # what reading an answer of the wrong shape raises
_MAX_PAGES = 50
_LONGEST_WAIT = 120.0  # seconds


class Refused(Exception):
    """The forge did not do what was asked."""


class MayExist(Refused):
    """A request to create failed in a way that leaves open whether the thing now exists."""


def project_url(job: CiJob) -> str:
    if job.forge == "github":
        return f"{job.api.rstrip('/')}/repos/{job.project}"
    return f"{job.api.rstrip('/')}/projects/{quote(job.project, safe='')}"


def requests_url(job: CiJob) -> str:
    """Return the address of the project's pull or merge requests."""
    return f"{project_url(job)}/{'pulls' if job.forge == 'github' else 'merge_requests'}"


def pages(job: CiJob, url: str, query: dict[str, str], size: int = 100) -> Iterator[Any]:
    answer = call(job, "GET", url, params=query | {"per_page": str(size)})
    for _ in range(_MAX_PAGES):
        yield from answer.json()
        following = answer.links.get("next", {}).get("url", "")
        if not following.startswith(job.api.rstrip("/") + "/"):  # the token goes nowhere else
            return
        answer = call(job, "GET", following)


def call(job: CiJob, method: str, url: str, **options: Any) -> httpx2.Response:
    headers = {"User-Agent": "fleet-agent", "Authorization": f"Bearer {job.token}"}
    if job.forge == "github":
        headers |= {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    for attempt in range(TRIES):
        try:
            answer = httpx2.request(method, url, headers=headers, follow_redirects=True, timeout=30, **options)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            status, problem, wait = 599, type(error).__name__, None
        else:
            if answer.is_success:
                return answer
            status, problem, wait = answer.status_code, f"{answer.status_code} {answer.text[:300]}", _rate_limit(answer)
        if wait is not None and wait > _LONGEST_WAIT:
            raise Refused(f"its rate limit lifts only in {wait:.0f} s")
        if wait is None:
            if status == 403:
                raise CannotPropose(f"the token may not write to pull requests: {job.scrub(problem)}")
            if method == "POST" and (status >= 500 or (status in (409, 422) and "already exists" in problem)):
                raise MayExist(problem)
            if status < 500:
                break
        time.sleep(0.5 * 2**attempt if wait is None else wait)
    raise Refused(problem)


def _rate_limit(answer: httpx2.Response) -> float | None:
    """Return the seconds to wait, if this is a rate limit."""
    headers = answer.headers
    if answer.status_code not in (403, 429):
        return None
    with suppress(ValueError):
        if "Retry-After" in headers:
            return max(0.0, float(headers["Retry-After"]))
        for prefix in ("X-RateLimit", "RateLimit"):
            if headers.get(f"{prefix}-Remaining") == "0":
                return max(1.0, float(headers.get(f"{prefix}-Reset", "")) - time.time())
    return 60.0 if answer.status_code == 429 or "rate limit" in answer.text.lower() else None
