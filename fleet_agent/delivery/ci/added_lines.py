"""Find the lines that a pull request adds to a file. A suggestion may replace only those."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from fleet_agent.delivery.ci import rest
from fleet_agent.delivery.ci.branch import CannotPropose
from fleet_agent.delivery.ci.job import CiJob
from fleet_agent.repo.git import git, git_text

_DIFFS_PER_PAGE = 30  # some self-managed releases of GitLab answer 500 to more


def changed_files(job: CiJob, url: str, request: Mapping[str, Any], paths: Collection[str]) -> dict[str, Any]:
    """Return the forge's entry for each of the paths that the request changes."""
    if job.forge == "github":
        listed = {item["filename"]: item for item in rest.pages(job, f"{url}/files", {})}
        total = request["changed_files"]
    else:
        listed = {item["new_path"]: item for item in rest.pages(job, f"{url}/diffs", {}, _DIFFS_PER_PAGE)}
        total = request["changes_count"]  # such as "1000+", where the list is cut
    if str(total) != str(len(listed)) and (unlisted := sorted(set(paths) - listed.keys())):
        raise CannotPropose(
            f"{job.forge} lists only {len(listed)} of the request's {total} files, and not {unlisted[0]}"
        )
    return {path: listed[path] for path in paths if path in listed}


def on_github(entry: Mapping[str, Any]) -> set[int]:
    is_only_renamed = entry["status"] == "renamed" and not entry["changes"]
    if "patch" not in entry and not is_only_renamed:
        raise CannotPropose(f"the request's diff of {entry['filename']} is too large for github to show")
    return set(_added_lines(entry.get("patch", "")))


def on_gitlab(job: CiJob, entry: Mapping[str, Any], commits: Mapping[str, str]) -> set[int]:
    """Return the lines that the request adds. A collapsed diff is empty, so it is recomputed from the files."""
    if entry["diff"]:
        return set(_added_lines(entry["diff"]))
    old = b"" if entry["new_file"] else _gitlab_file(job, entry["old_path"], commits["base_sha"])
    return set(_added_lines(_diff(old, _gitlab_file(job, entry["new_path"], commits["head_sha"]))))


def _gitlab_file(job: CiJob, path: str, commit: str) -> bytes:
    url = f"{rest.project_url(job)}/repository/files/{quote(path, safe='')}/raw"
    return rest.call(job, "GET", url, params={"ref": commit}).content


def _diff(old: bytes, new: bytes) -> str:
    """Diff with git, as GitLab does. Another algorithm could pick different lines where some are repeated."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "old").write_bytes(old)
        (folder / "new").write_bytes(new)
        git(folder, "init", "--quiet")
        blobs = git_text(folder, "hash-object", "-w", "--no-filters", "old", "new").split()
        plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--diff-algorithm=myers", "--unified=0")
        return git(folder, "diff", *plain, *blobs).decode(errors="replace")


def _added_lines(diff: str) -> Iterator[int]:
    number = 0
    for line in diff.split("\n"):
        if header := re.match(r"@@ -\S+ \+(\d+)", line):
            number = int(header[1])
        elif number and line.startswith(("+", " ")):
            if line[0] == "+":
                yield number
            number += 1
