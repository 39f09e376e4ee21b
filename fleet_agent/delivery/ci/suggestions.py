"""Post a patch as review suggestions on a pull request's own lines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fleet_agent.core.source import differences, split_lines
from fleet_agent.delivery.ci import added_lines, rest
from fleet_agent.delivery.ci.branch import CannotPropose
from fleet_agent.delivery.ci.job import CiJob
from fleet_agent.delivery.ci.markdown import code_block

_MAX_SUGGESTIONS = 8


@dataclass(frozen=True)
class Suggestion:
    """`text` replaces the lines from `first` to `last`."""

    path: str
    first: int
    last: int
    text: str

    def block(self, forge: str) -> str:
        extent = f":-{self.last - self.first}+0" if forge == "gitlab" else ""
        lines = "".join(line.rstrip("\r\n") + "\n" for line in split_lines(self.text))
        return code_block(lines, f"suggestion{extent}")


def suggest(job: CiJob, tip: str, files: Mapping[str, tuple[str, str]], verdict: str) -> None:
    """Post all of the patch or none. `files` has each one's old and new text, by its path from the root."""
    url = f"{rest.requests_url(job)}/{job.request}"
    try:
        post = _on_github if job.forge == "github" else _on_gitlab
        post(job, url, tip, files, verdict)
    except rest.RequestFailed as error:
        raise CannotPropose(job.scrub(str(error))) from error
    except rest.MALFORMED_RESPONSE_ERRORS as error:
        raise CannotPropose(f"the git host returned a malformed response ({type(error).__name__})") from error


def _on_github(job: CiJob, url: str, tip: str, files: Mapping[str, tuple[str, str]], verdict: str) -> None:
    request = rest.call(job, "GET", url).json()
    _check_tip(request["head"]["sha"], tip)
    changed = added_lines.changed_files(job, url, request, files)
    added = {path: added_lines.on_github(entry) for path, entry in changed.items()}
    posted = {(item["path"], item.get("line"), item["body"]) for item in rest.pages(job, f"{url}/comments", {})}
    comments = []
    for suggestion, body in _bodies(job, _suggestions(files, added), verdict):
        if (suggestion.path, suggestion.last, body) not in posted:
            comment = {"path": suggestion.path, "line": suggestion.last, "side": "RIGHT", "body": body}
            if suggestion.first < suggestion.last:
                comment |= {"start_line": suggestion.first, "start_side": "RIGHT"}
            comments.append(comment)
    if comments:
        review = {"commit_id": tip, "event": "COMMENT", "body": verdict, "comments": comments}
        rest.call(job, "POST", f"{url}/reviews", json=review)


def _on_gitlab(job: CiJob, url: str, tip: str, files: Mapping[str, tuple[str, str]], verdict: str) -> None:
    request = rest.call(job, "GET", url).json()
    commits = request["diff_refs"]
    _check_tip(commits["head_sha"], tip)
    changed = added_lines.changed_files(job, url, request, files)
    notes = [note for thread in rest.pages(job, f"{url}/discussions", {}) for note in thread["notes"]]
    posted = {(p.get("new_path"), p.get("new_line"), n["body"]) for n in notes if (p := n.get("position"))}
    added = {path: added_lines.on_gitlab(job, entry, commits) for path, entry in changed.items()}
    for suggestion, body in _bodies(job, _suggestions(files, added), verdict):
        if (suggestion.path, suggestion.last, body) not in posted:
            paths = {"old_path": changed[suggestion.path]["old_path"], "new_path": suggestion.path}
            position = {**commits, **paths, "position_type": "text", "new_line": suggestion.last}
            rest.call(job, "POST", f"{url}/discussions", json={"body": body, "position": position})


def _check_tip(head: str, tested: str) -> None:
    if head != tested:
        raise CannotPropose("the pull request has moved on since this job began")


def _bodies(job: CiJob, suggestions: Sequence[Suggestion], verdict: str) -> Iterator[tuple[Suggestion, str]]:
    for number, suggestion in enumerate(suggestions, 1):
        part = f" This is part {number} of {len(suggestions)}: accept them together." if len(suggestions) > 1 else ""
        yield suggestion, f"{verdict}{part}\n\n{suggestion.block(job.forge)}"


def _suggestions(files: Mapping[str, tuple[str, str]], added: Mapping[str, set[int]]) -> list[Suggestion]:
    found = []
    for path, texts in files.items():
        added_here, (old, new) = added.get(path, set()), map(split_lines, texts)
        for start, end, new_start, new_end in differences(old, new):
            first, last, text = start + 1, end, "".join(new[new_start:new_end])
            if start == end and start in added_here:  # a suggestion cannot only insert, so include a neighbouring line
                first, text = start, old[start - 1] + text
            elif start == end:
                last, text = first, text + "".join(old[start:first])
            if not added_here.issuperset(range(first, last + 1)):
                raise CannotPropose(
                    f"the patch changes {path}:{first}, which is not one of the pull request's own lines"
                )
            found.append(Suggestion(path, first, last, text))
    if len(found) > _MAX_SUGGESTIONS or len({(each.path, each.last) for each in found}) < len(found):
        raise CannotPropose("the patch has too many parts")
    return found
