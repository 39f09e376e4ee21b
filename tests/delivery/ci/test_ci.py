import json
import re
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fleet_agent.delivery.ci import branch, markdown
from fleet_agent.runs.records import Result
from tests.delivery.ci.forge_server import TOKEN, Forge
from tests.support import CALC, FIX, committed, contents, git, invoke, lay_out, result_of

BRANCH = "fleet-agent/main"
LOW = ("--min-confidence", "low")


class World:
    """A bare origin with a red commit, a person's clone of it, and a forge."""

    def __init__(self, folder, forge):
        self.folder, self.forge, self.jobs = folder, forge, 0
        self.person = committed(lay_out(folder / "person", CALC))
        self.commit({"README": "two commits, so that a shallow clone lacks one"})
        self.origin = folder / "origin.git"
        git(folder, "clone", "--quiet", "--bare", self.person, self.origin)
        git(self.person, "remote", "add", "origin", self.origin)
        self.github = {"GITHUB_ACTIONS": "true", "GITHUB_REPOSITORY": "owner/project", "GITHUB_REF": "refs/heads/main"}
        self.github |= {"GITHUB_API_URL": forge.url, "GITHUB_SERVER_URL": forge.url, "GITHUB_TOKEN": TOKEN}
        self.github |= {"GITHUB_OUTPUT": str(folder / "output"), "GITHUB_STEP_SUMMARY": str(folder / "summary")}
        self.gitlab = {"GITLAB_CI": "true", "CI_PROJECT_ID": "7", "CI_COMMIT_BRANCH": "main", "GITLAB_TOKEN": TOKEN}
        self.gitlab |= {"CI_API_V4_URL": forge.url, "CI_SERVER_URL": forge.url}

    def commit(self, files):
        git(lay_out(self.person, files), "add", "--all")
        git(self.person, "commit", "--quiet", "--message=Work")

    def checkout(self, branch="main"):
        self.jobs += 1
        job = self.folder / f"job{self.jobs}"
        git(self.folder, "clone", "--quiet", "--depth=1", "--branch", branch, self.origin.as_uri(), job)
        git(job, "checkout", "--quiet", "--detach")
        return job

    def run(self, env=None, flag="--pull-request", branch="main", more=()):
        return result_of("ci", self.checkout(branch), flag, *more, env=env or self.github)

    def branches(self):
        return dict(line.split()[::-1] for line in git(self.origin, "show-ref", "--heads").splitlines())


@pytest.fixture
def world(tmp_path, script):
    script(FIX)
    with Forge() as forge:
        yield World(tmp_path, forge)
        forge.shutdown()


@pytest.mark.parametrize("name", ["github", "gitlab"])
def test_from_a_red_commit_to_one_branch_and_one_request_twice(world, name):
    env, before = getattr(world, name), world.branches()
    world.forge.open(BRANCH, "main", source="stranger/project")
    first, pushed = world.run(env), world.branches()
    second = world.run(env)
    assert (first["status"], first["branch"], first["pull_request"]) == ("solved", BRANCH, second["pull_request"])
    assert world.branches() == pushed == before | {f"refs/heads/{BRANCH}": pushed[f"refs/heads/{BRANCH}"]}
    assert git(world.origin, "rev-parse", f"{BRANCH}^") == before["refs/heads/main"]
    strangers, ours = world.forge.requests
    assert ours["updated"] and "updated" not in strangers
    text = ours["body" if name == "github" else "description"]
    assert "test_calc.py::test_add" in text and "+    return a + b" in text and "fresh sandbox" in text
    assert not any(TOKEN.encode() in content for content in contents(Path(first["run_dir"])).values())

    world.commit({"README": "the base moves on"})
    git(world.person, "push", "--quiet", "origin", "main")
    world.run(env)
    assert git(world.origin, "rev-parse", f"{BRANCH}^") == git(world.person, "rev-parse", "HEAD")
    assert len(world.forge.requests) == 2


def test_artifacts_summary_outputs_and_annotations(world):
    job = world.checkout()
    done = invoke("ci", job, env=world.github)
    outputs = dict(line.split("=", 1) for line in (world.folder / "output").read_text().splitlines())
    run = Path(outputs["run-dir"])
    assert (done.exit_code, outputs["status"], outputs["patch"]) == (0, "solved", str(run / "patch.diff"))
    assert json.loads((run / "result.json").read_text())["status"] == "solved"
    assert [case.get("name") for case in ElementTree.parse(run / "junit.xml").iter("testcase")] == ["test_add"]
    assert "Solved" in (run / "report.html").read_text() and "```diff" in (world.folder / "summary").read_text()
    assert "::notice file=calc.py,line=1,title=fleet-agent::Solved" in done.stdout
    assert git(job, "status", "--porcelain", "--ignored") == "" and len(world.branches()) == 1


@pytest.mark.parametrize("how", [[], ["--amend", "--no-edit"]], ids=["on top", "amended"])
def test_a_persons_commit_is_never_overwritten(world, how):
    world.run(flag="--push")
    git(world.person, "fetch", "--quiet")
    git(world.person, "checkout", "--quiet", BRANCH)
    git(lay_out(world.person, {"README": "mine"}), "commit", "--quiet", "--all", *(how or ["--message=Mine"]))
    git(world.person, "push", "--quiet", "--force")
    before, result = world.branches(), world.run()
    assert world.branches() == before and not world.forge.requests
    assert result["exit_code"] == 0 and "someone has committed" in result["warnings"][0]


def test_a_pull_requests_fix_goes_on_its_own_tip_and_not_on_the_trial_merge(world):
    git(world.person, "checkout", "--quiet", "-b", "topic")
    world.commit({"topic.txt": "x"})
    git(world.person, "checkout", "--quiet", "-b", "trial", "main")
    git(world.person, "merge", "--quiet", "--no-ff", "--no-edit", "topic")
    git(world.person, "push", "--quiet", "origin", "topic", "trial")
    world.run(world.github | {"GITHUB_REF": "refs/pull/1/merge", "GITHUB_HEAD_REF": "topic"}, branch="trial")
    assert git(world.origin, "rev-parse", "fleet-agent/topic^") == git(world.origin, "rev-parse", "topic")
    assert world.forge.requests[0]["base"]["ref"] == "topic"


def test_nothing_is_proposed_from_a_fix_branch_a_fork_or_a_failure(world, script):
    event = lay_out(world.folder, {"event": json.dumps({"pull_request": {"head": {"repo": {"full_name": "a/fork"}}}})})
    own = world.run(world.github | {"GITHUB_REF": f"refs/heads/{BRANCH}"})
    assert (own["exit_code"], own["run_dir"]) == (0, None)
    fork = world.run(world.github | {"GITHUB_EVENT_PATH": str(event / "event")})
    assert fork["exit_code"] == 0 and Path(fork["patch"]).exists() and "read-only" in fork["warnings"][0]
    script({"add": ["return 5"]})
    assert world.run()["exit_code"] == 1
    assert len(world.branches()) == 1 and not world.forge.requests


def test_a_refused_push_leaves_the_artifact(world):
    hook = lay_out(world.origin, {"hooks/pre-receive": "#!/bin/sh\necho Permission denied >&2; exit 1\n"})
    (hook / "hooks/pre-receive").chmod(0o755)
    result = world.run()
    assert (result["exit_code"], result["branch"]) == (0, None) and "may not push" in result["warnings"][0]


def test_what_is_transient_is_retried_without_a_duplicate(world):
    limited = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()))}
    world.forge.trouble += [("GET", 503, {}, False), ("GET", 403, limited, False)]
    world.forge.trouble += [("POST", 429, {"Retry-After": "0"}, False), ("POST", 502, {}, True)]
    assert world.run()["pull_request"].endswith("/pull/1")
    assert len(world.forge.requests) == 1 and not world.forge.trouble


def test_a_forge_that_refuses_is_reported_without_the_token(world):
    done = invoke("ci", world.checkout(), "--pull-request", env=world.github | {"GITHUB_TOKEN": "wrong-secret"})
    assert done.exit_code == 3 and "401" in done.stderr
    assert "wrong-secret" not in done.output + (world.folder / "summary").read_text()


def test_a_missing_token_or_base_is_found_before_the_search(world):
    for env, cause in ((world.github | {"GITHUB_TOKEN": ""}, "a token"), ({"CI": "true"}, "--base")):
        result = world.run(env)
        assert (result["exit_code"], result["run_dir"]) == (2, None) and cause in result["error"]


def test_foreign_text_is_neither_markup_nor_too_long(tmp_path):
    hostile = "```\n````\n@everyone <img src=x> [a](b)\n/close\n" * 5000
    (tmp_path / "patch").write_text(hostile)
    names = hostile.split("\n")
    result = Result(status="solved", exit_code=0, patch=tmp_path / "patch", fixed=names, failing=names, warnings=names)
    text = markdown.describe(result, markdown.PULL_REQUEST_BYTES)
    assert len(text) < 65536
    assert not re.search("[@<[]|/close", re.sub(r"^(`{5})\w+\n.*?\n\1$", "", text, flags=re.S | re.M))


@pytest.mark.parametrize("name", ["github", "gitlab"])
def test_a_shallow_clone_is_deepened_to_name_the_commit_and_a_doubtful_patch_is_a_draft(world, name):
    world.commit({"calc.py": CALC["calc.py"].replace("a - b", "a + b")})
    good = git(world.person, "rev-parse", "HEAD")
    world.commit({"calc.py": CALC["calc.py"]})
    world.commit({"README": "later"})
    git(world.person, "push", "--quiet", "origin", "main")
    event = lay_out(world.folder, {"event": json.dumps({"before": good})}) / "event"
    result = world.run(getattr(world, name) | {"GITHUB_EVENT_PATH": str(event), "CI_COMMIT_BEFORE_SHA": good}, more=LOW)
    assert result["diagnosis"][0]["commit"].startswith(git(world.person, "rev-parse", "HEAD^")[:7])
    (request,) = world.forge.requests
    assert result["confidence"] == "low" and (request.get("draft") or request["title"].startswith("Draft: "))
    text = request["body" if name == "github" else "description"]
    assert text.index("Cause") < text.index("undoes") < text.index("```diff")


def test_where_github_has_no_drafts_the_title_says_so(world):
    world.commit({"calc.py": CALC["calc.py"].replace("a - b", "a + b")})
    event = lay_out(world.folder, {"event": json.dumps({"before": git(world.person, "rev-parse", "HEAD")})}) / "event"
    world.commit({"calc.py": CALC["calc.py"]})
    git(world.person, "push", "--quiet", "origin", "main")
    world.forge.takes_drafts = False
    assert world.run(world.github | {"GITHUB_EVENT_PATH": str(event)}, more=LOW)["exit_code"] == 0
    assert world.forge.requests[0]["title"].startswith("Draft: ")


def test_a_second_job_that_pushes_the_same_fix_first_is_no_error(world, monkeypatch):
    look = branch._remote_commit

    def overtaken(*arguments):
        seen = look(*arguments)
        monkeypatch.setattr(branch, "_remote_commit", look)
        world.run(world.github | {"GIT_AUTHOR_DATE": "2020-01-01T00:00:00Z"}, flag="--push")
        return seen

    monkeypatch.setattr(branch, "_remote_commit", overtaken)
    result = world.run()
    assert (result["exit_code"], result["branch"]) == (0, BRANCH)
    assert git(world.origin, "log", "-1", "--format=%as", BRANCH) == "2020-01-01"


@pytest.mark.parametrize("event_says", [True, False])
def test_a_pull_requests_own_tip_may_be_a_merge(world, event_says):
    git(world.person, "checkout", "--quiet", "-b", "topic", "main^")
    world.commit({"topic.txt": "x"})
    git(world.person, "merge", "--quiet", "--no-edit", "main")
    git(world.person, "push", "--quiet", "origin", "topic")
    tip = git(world.person, "rev-parse", "HEAD")
    event = lay_out(world.folder, {"event": json.dumps({"pull_request": {"head": {"sha": tip}}})}) / "event"
    env = {"GITHUB_REF": "refs/pull/1/merge", "GITHUB_HEAD_REF": "topic", "GITHUB_EVENT_PATH": str(event) * event_says}
    world.run(world.github | env, branch="topic")
    assert git(world.origin, "rev-parse", "fleet-agent/topic^") == tip


@pytest.mark.parametrize("name", ["github", "gitlab"])
def test_a_patch_to_the_requests_own_lines_is_suggested_once(world, name):
    env = {"GITHUB_REF": "refs/pull/41/merge", "GITHUB_HEAD_REF": "main", "CI_MERGE_REQUEST_IID": "41"}
    env, forge = getattr(world, name) | env, world.forge
    forge.tip, forge.diffs = git(world.person, "rev-parse", "HEAD"), {"calc.py": "@@ -1,1 +1,2 @@\n+def\n return"}
    assert "not one of the pull request's own lines" in world.run(env, "--suggest")["warnings"][0]
    forge.diffs = {"calc.py": "@@ -1,2 +1,2 @@\n def\n-old\n+new"}
    assert [world.run(env, "--suggest")["warnings"] for _ in range(2)] == [[], []]
    (comment,) = forge.comments
    extent, line = ("", comment["line"]) if name == "github" else (":-0+0", comment["position"]["new_line"])
    assert line == 2 and comment["body"].endswith(f"```suggestion{extent}\n    return a + b\n```")
    forge.tip = "another"
    assert "moved on" in world.run(env, "--suggest")["warnings"][0] and len(world.branches()) == 1


def test_a_suggestion_keeps_the_files_tabs(world):
    world.commit({"calc.py": CALC["calc.py"].replace("    ", "\t")})
    git(world.person, "push", "--quiet", "origin", "main")
    world.forge.tip, world.forge.diffs = (
        git(world.person, "rev-parse", "HEAD"),
        {"calc.py": "@@ -1,2 +1,2 @@\n def\n-old\n+new"},
    )
    world.run(world.github | {"GITHUB_REF": "refs/pull/41/merge", "GITHUB_HEAD_REF": "main"}, "--suggest")
    assert world.forge.comments[0]["body"].endswith("suggestion\n\treturn a + b\n```")


def test_a_patch_that_needs_an_uncommitted_file_is_not_pushed(world, script):
    script({"add": ["from helper import total\nreturn total([a, b])"]})
    result = result_of("ci", lay_out(world.checkout(), {"helper.py": "total = sum\n"}), "--push", env=world.github)
    assert "imports helper.py, which is not committed" in result["warnings"][-1] and len(world.branches()) == 1


def test_a_partial_fix_can_be_kept_back(world):
    world.commit({"test_more.py": "from calc import double\n\ndef test_more():\n    assert double(1) == 7\n"})
    git(world.person, "push", "--quiet", "origin", "main")
    assert [world.run(flag="--push", more=more)["branch"] for more in (["--only-solved"], [])] == [None, BRANCH]
