"""Call GitHub's or GitLab's REST API, with paging, retries and rate limits."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx2

from fleet_agent.delivery.ci.branch import CannotPropose
from fleet_agent.delivery.ci.job import CiJob

MAX_TRIES = 5
MALFORMED_RESPONSE_ERRORS = (ValueError, KeyError, TypeError, AttributeError)
_MAX_PAGES = 50
_MAX_WAIT = 120.0  # seconds


class RequestFailed(Exception):
    """The git host refused the request, or could not be reached."""


class MayHaveSucceeded(RequestFailed):
    """A request to create something failed, but may have created it anyway."""


def project_url(job: CiJob) -> str:
    if job.forge == "github":
        return f"{job.api.rstrip('/')}/repos/{job.project}"
    return f"{job.api.rstrip('/')}/projects/{quote(job.project, safe='')}"


def requests_url(job: CiJob) -> str:
    """Return the address of the project's pull or merge requests."""
    return f"{project_url(job)}/{'pulls' if job.forge == 'github' else 'merge_requests'}"


def pages(job: CiJob, url: str, query: dict[str, str], size: int = 100) -> Iterator[Any]:
    response = call(job, "GET", url, params=query | {"per_page": str(size)})
    for _ in range(_MAX_PAGES):
        yield from response.json()
        next_url = response.links.get("next", {}).get("url", "")
        if not next_url.startswith(job.api.rstrip("/") + "/"):  # never send the token to another host
            return
        response = call(job, "GET", next_url)


def call(job: CiJob, method: str, url: str, **options: Any) -> httpx2.Response:
    headers = {"User-Agent": "fleet-agent", "Authorization": f"Bearer {job.token}"}
    if job.forge == "github":
        headers |= {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    for attempt in range(MAX_TRIES):
        try:
            response = httpx2.request(method, url, headers=headers, follow_redirects=True, timeout=30, **options)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            status, problem, wait = 599, type(error).__name__, None
        else:
            if response.is_success:
                return response
            status, problem, wait = (
                response.status_code,
                f"{response.status_code} {response.text[:300]}",
                _rate_limit(response),
            )
        if wait is not None and wait > _MAX_WAIT:
            raise RequestFailed(f"its rate limit resets in {wait:.0f} s")
        if wait is None:
            if status == 403:
                raise CannotPropose(f"the token may not write to pull requests: {job.scrub(problem)}")
            if method == "POST" and (status >= 500 or (status in (409, 422) and "already exists" in problem)):
                raise MayHaveSucceeded(problem)
            if status < 500:
                break
        time.sleep(0.5 * 2**attempt if wait is None else wait)
    raise RequestFailed(problem)


def _rate_limit(response: httpx2.Response) -> float | None:
    """Return the seconds to wait, if this is a rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    with suppress(ValueError):
        if "Retry-After" in headers:
            return max(0.0, float(headers["Retry-After"]))
        for prefix in ("X-RateLimit", "RateLimit"):
            if headers.get(f"{prefix}-Remaining") == "0":
                return max(1.0, float(headers.get(f"{prefix}-Reset", "")) - time.time())
    return 60.0 if response.status_code == 429 or "rate limit" in response.text.lower() else None
