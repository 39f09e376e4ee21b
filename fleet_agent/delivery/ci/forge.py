"""Open or update the fix branch's pull request, on GitHub or GitLab."""

import time
from typing import Any

from fleet_agent.delivery.ci import rest
from fleet_agent.delivery.ci.job import CiJob
from fleet_agent.errors import EnvironmentFault

_NO_DRAFTS = "draft pull requests are not supported"  # in a private repository on some plans


def propose(job: CiJob, title: str, body: str, draft: bool) -> str:
    """Open or update the pull request, and return its URL. On GitHub, only a new one can be made a draft."""
    draft_title, url = f"Draft: {title}", rest.requests_url(job)
    if job.forge == "github":
        query = {"state": "open", "head": f"{job.project.partition('/')[0]}:{job.branch}", "base": job.base}
        update_method, text, branches = "PATCH", {"title": title, "body": body}, {"head": job.branch, "base": job.base}
        create_options: dict[str, object] = {"draft": True} if draft else {}
    else:
        update_method, branches, create_options = "PUT", {"source_branch": job.branch, "target_branch": job.base}, {}
        text, query = {"title": draft_title if draft else title, "description": body}, {"state": "opened", **branches}
    problem = ""
    for attempt in range(rest.MAX_TRIES):
        try:
            if existing := next((item for item in rest.pages(job, url, query) if _is_ours(job, item)), None):
                response = rest.call(
                    job, update_method, f"{url}/{existing.get('iid') or existing['number']}", json=text
                )
            else:
                response = rest.call(job, "POST", url, json=text | branches | create_options)
            request = response.json()
            return str(request.get("html_url") or request["web_url"])
        except rest.MayHaveSucceeded as error:
            problem = str(error)
            time.sleep(0.5 * 2**attempt)
        except rest.RequestFailed as error:
            problem = str(error)
            if not (create_options and _NO_DRAFTS in problem.lower()):
                break
            create_options, text = {}, text | {"title": draft_title}
        except rest.MALFORMED_RESPONSE_ERRORS as error:
            problem = f"it returned a malformed response ({type(error).__name__})"
            break
    raise EnvironmentFault(
        f"{job.branch} is pushed, but {job.forge} did not accept the pull request: {job.scrub(problem)}\n"
        "Check the token, and run the job again."
    )


def _is_ours(job: CiJob, item: Any) -> bool:
    """Return whether the pull request is from our fix branch, and not from a fork's branch of that name."""
    if job.forge == "github":
        source = (item["head"].get("repo") or {}).get("full_name", job.project)
        return (item["head"]["ref"], source.lower()) == (job.branch, job.project.lower())
    return bool(item["source_branch"] == job.branch and item.get("source_project_id") == item.get("target_project_id"))
