"""Opening or updating the one pull request of a fix branch, on GitHub or GitLab."""

import time
from typing import Any

from fleet_agent.delivery.ci import rest
from fleet_agent.delivery.ci.job import CiJob
from fleet_agent.errors import EnvironmentFault

_NO_DRAFTS = "draft pull requests are not supported"  # in a private repository on some plans


def propose(job: CiJob, title: str, body: str, draft: bool) -> str:
    """Return the pull request's URL. GitHub's REST API can make a draft only of a new one."""
    marked, url = f"Draft: {title}", rest.requests_url(job)
    if job.forge == "github":
        query = {"state": "open", "head": f"{job.project.partition('/')[0]}:{job.branch}", "base": job.base}
        update, text, ends = "PATCH", {"title": title, "body": body}, {"head": job.branch, "base": job.base}
        opening: dict[str, object] = {"draft": True} if draft else {}
    else:
        update, ends, opening = "PUT", {"source_branch": job.branch, "target_branch": job.base}, {}
        text, query = {"title": marked if draft else title, "description": body}, {"state": "opened", **ends}
    problem = ""
    for attempt in range(rest.TRIES):
        try:
            if existing := next((item for item in rest.pages(job, url, query) if _is_ours(job, item)), None):
                answer = rest.call(job, update, f"{url}/{existing.get('iid') or existing['number']}", json=text)
            else:
                answer = rest.call(job, "POST", url, json=text | ends | opening)
            made = answer.json()
            return str(made.get("html_url") or made["web_url"])
        except rest.MayExist as error:
            problem = str(error)
            time.sleep(0.5 * 2**attempt)
        except rest.Refused as error:
            problem = str(error)
            if not (opening and _NO_DRAFTS in problem.lower()):
                break
            opening, text = {}, text | {"title": marked}
        except rest.UNDOCUMENTED as error:
            problem = f"its answer is not what its API documents ({type(error).__name__})"
            break
    raise EnvironmentFault(
        f"{job.branch} is pushed, but {job.forge} did not take the pull request: {job.scrub(problem)}\n"
        "Check the token, and run the job again."
    )


def _is_ours(job: CiJob, item: Any) -> bool:
    """Return whether the pull request is from our fix branch, and not from a fork's branch of that name."""
    if job.forge == "github":
        source = (item["head"].get("repo") or {}).get("full_name", job.project)
        return (item["head"]["ref"], source.lower()) == (job.branch, job.project.lower())
    return bool(item["source_branch"] == job.branch and item.get("source_project_id") == item.get("target_project_id"))
