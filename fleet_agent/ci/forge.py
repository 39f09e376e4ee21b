"""Opening or updating the one pull request of a fix branch, on GitHub or GitLab."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import requests

from fleet_agent.ci.branch import Withheld
from fleet_agent.ci.job import CiJob
from fleet_agent.errors import EnvironmentFault

_TRIES, _MAX_PAGES = 5, 50
_LONGEST_WAIT = 120.0  # seconds


class _MayExist(Exception):
    """A request to create failed in a way that leaves open whether the thing now exists."""


def propose(job: CiJob, title: str, body: str, draft: bool) -> str:
    """Return the pull request's URL. GitHub's REST API can make a draft only of a new one."""
    if job.forge == "github":
        url, update = f"{job.api.rstrip('/')}/repos/{job.project}/pulls", "PATCH"
        query = {"state": "open", "head": f"{job.project.partition('/')[0]}:{job.branch}", "base": job.base}
        text, ends = {"title": title, "body": body}, {"head": job.branch, "base": job.base}
        opening: dict[str, object] = {"draft": True} if draft else {}
    else:
        url, update = f"{job.api.rstrip('/')}/projects/{quote(job.project, safe='')}/merge_requests", "PUT"
        ends = {"source_branch": job.branch, "target_branch": job.base}
        text, query = {"title": f"Draft: {title}" if draft else title, "description": body}, {"state": "opened", **ends}
        opening = {}
    problem = ""
    try:
        for attempt in range(_TRIES):
            existing = next((item for item in _pages(job, url, query) if _is_the_one(job, item)), None)
            try:
                if existing:
                    answer = _call(job, update, f"{url}/{existing.get('iid') or existing['number']}", json=text)
                else:
                    answer = _call(job, "POST", url, json=text | ends | opening)
                made = answer.json()
                return str(made.get("html_url") or made["web_url"])
            except _MayExist as error:
                problem = str(error)
                time.sleep(0.5 * 2**attempt)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"its answer is not what its API documents ({type(error).__name__})"
    raise _fault(job, problem)


def _is_the_one(job: CiJob, item: Any) -> bool:
    """A fork may have a branch of the same name."""
    if job.forge == "github":
        source = (item["head"].get("repo") or {}).get("full_name", job.project)
        return (item["head"]["ref"], source.lower()) == (job.branch, job.project.lower())
    return bool(item["source_branch"] == job.branch and item.get("source_project_id") == item.get("target_project_id"))


def _pages(job: CiJob, url: str, query: dict[str, str]) -> Iterator[Any]:
    answer = _call(job, "GET", url, params=query | {"per_page": "100"})
    for _ in range(_MAX_PAGES):
        yield from answer.json()
        following = answer.links.get("next", {}).get("url", "")
        if not following.startswith(job.api.rstrip("/") + "/"):  # the token goes nowhere else
            return
        answer = _call(job, "GET", following)


def _call(job: CiJob, method: str, url: str, **options: Any) -> requests.Response:
    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:  # a plain header would lose to .netrc
        request.headers["Authorization"] = f"Bearer {job.token}"
        return request

    headers = {"User-Agent": "fleet-agent"}
    if job.forge == "github":
        headers |= {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    for attempt in range(_TRIES):
        try:
            answer = requests.request(method, url, headers=headers, auth=sign, timeout=30, **options)
        except requests.RequestException as error:
            status, problem, wait = 599, type(error).__name__, None
        else:
            if answer.ok:
                return answer
            status, problem, wait = answer.status_code, f"{answer.status_code} {answer.text[:300]}", _rate_limit(answer)
        if wait is not None and wait > _LONGEST_WAIT:
            raise _fault(job, f"its rate limit lifts only in {wait:.0f} s")
        if wait is None:
            if status == 403:
                raise Withheld(f"the token may not open pull requests: {job.scrub(problem)}")
            if method == "POST" and (status >= 500 or (status in (409, 422) and "already exists" in problem)):
                raise _MayExist(problem)
            if status < 500:
                break
        time.sleep(0.5 * 2**attempt if wait is None else wait)
    raise _fault(job, problem)


def _rate_limit(answer: requests.Response) -> float | None:
    """Seconds to wait, if this is a rate limit."""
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


def _fault(job: CiJob, problem: str) -> EnvironmentFault:
    return EnvironmentFault(
        f"{job.branch} is pushed, but {job.forge} did not take the pull request: {job.scrub(problem)}\n"
        "Check the token, and run the job again."
    )
