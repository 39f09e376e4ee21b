"""Suggestions on requests so large that the forge pages, collapses or cuts their diffs."""

import pytest

from fleet_agent.delivery.ci.branch import CannotPropose
from fleet_agent.delivery.ci.job import CiJob
from fleet_agent.delivery.ci.suggestions import suggest
from tests.delivery.ci.forge_server import TOKEN, Forge

PATH, BROKEN = "src/calc.py", "def add(a, b):\n    return a - b\n"
DIFF = "@@ -1,2 +1,2 @@\n def add(a, b):\n-    pass\n+    return a - b\n"
OTHERS = {f"data/{number}.txt": "@@ -0,0 +1 @@\n+x\n" for number in range(110)}


@pytest.fixture
def forge():
    with Forge() as server:
        server.tip = "tip"
        server.files["tip", PATH] = BROKEN
        yield server
        server.shutdown()


def suggested_lines(forge, name):
    project = "owner/project" if name == "github" else "7"
    job = CiJob(name, project=project, api=forge.url, token=TOKEN, request="41")
    suggest(job, "tip", {PATH: (BROKEN, BROKEN.replace("-", "+"))}, "It passes.")
    return [comment.get("line") or comment["position"]["new_line"] for comment in forge.comments]


@pytest.mark.parametrize("name", ["github", "gitlab"])
def test_the_file_is_found_on_a_later_page(forge, name):
    forge.diffs = OTHERS | {PATH: DIFF}
    assert suggested_lines(forge, name) == [2]


@pytest.mark.parametrize("before", [PATH, "old/name.py", None], ids=["changed", "renamed", "new"])
def test_a_diff_that_gitlab_collapsed_is_made_from_the_files(forge, before):
    forge.diffs = {PATH: None}
    if before:
        forge.renamed[PATH], forge.files["b", before] = before, "def add(a, b):\n    pass\n"
    assert suggested_lines(forge, "gitlab") == [2]


@pytest.mark.parametrize(
    ("name", "diffs", "before"),
    [
        ("gitlab", {PATH: None}, BROKEN.replace("add", "plus")),
        ("gitlab", {PATH: ""}, BROKEN),
        ("github", {PATH: ""}, BROKEN),
        ("gitlab", OTHERS, BROKEN),
    ],
    ids=["collapsed", "only renamed on gitlab", "only renamed on github", "untouched"],
)
def test_a_line_that_was_there_before_gets_no_suggestion(forge, name, diffs, before):
    forge.diffs, forge.renamed[PATH], forge.files["b", "old.py"] = diffs, "old.py", before
    with pytest.raises(CannotPropose, match=f"{PATH}:2, which is not one of the pull request's own lines"):
        suggested_lines(forge, name)


@pytest.mark.parametrize(
    ("name", "diffs", "cause"),
    [
        ("github", {PATH: None}, f"{PATH} is too large"),
        ("github", OTHERS | {PATH: DIFF}, "only 100 of the request's 111 files"),
        ("gitlab", OTHERS | {PATH: DIFF}, r"only 100 of the request's 100\+ files"),
    ],
)
def test_the_patch_is_not_blamed_for_what_the_forge_leaves_out(forge, name, diffs, cause):
    forge.diffs, forge.most_listed = diffs, 100
    with pytest.raises(CannotPropose, match=cause):
        suggested_lines(forge, name)
