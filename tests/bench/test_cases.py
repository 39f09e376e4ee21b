"""bench on real and injected bugs, made here from a small history."""

import json
import os
import sys

import pytest

from benchmarks import pools
from fleet_agent.bench import case_trials
from fleet_agent.bench.cases import InjectedBug
from fleet_agent.bench.journal import Journal
from tests.support import CALC, NO_MODEL, commit, committed, git, invoke

GOOD = CALC["calc.py"].replace("a - b", "a + b")


@pytest.fixture
def bench(repo, tmp_path, monkeypatch):
    clone = committed(repo({"calc.py": CALC["calc.py"]}, "clones/owner/calc"))
    commit(clone, "Fix add", CALC | {"calc.py": GOOD})
    monkeypatch.setattr(case_trials, "environment", lambda case: case_trials.Path(sys.prefix))

    def go(records, *more):
        (tmp_path / "data.json").write_text(json.dumps([{"repo": "owner/calc", **record} for record in records]))
        flags = ["--clones", tmp_path / "clones", "--out", tmp_path / "out", "--generators", NO_MODEL, "--json"]
        return invoke("bench", tmp_path / "data.json", *flags, *more)

    go.parent, go.commit = git(clone, "rev-parse", "HEAD^", "HEAD").split()
    return go


def test_real_bugs_are_judged_by_their_hidden_tests_and_a_bench_goes_on_in_parts(bench):
    bug = {"fix_commit": bench.commit, "parent_commit": bench.parent, "test_files": ["test_calc.py"]}
    bug |= {"source_file": "calc.py", "function": "add"}
    hidden = "from calc import add\ndef test_it():\n    assert add(4, 4) == {}\n"
    bugs = [{**bug, "id": name, "hidden_test": hidden.format(total)} for name, total in (("a", 8), ("b", 9))]
    assert bench(bugs, "--part", "1/2").stderr.count("fleet:") == 1
    done = bench(bugs)
    found = json.loads(done.stdout)["strategies"]["fleet"]
    assert done.stderr.count("fleet:") == 1 and (found["right"], found["only_passes"], found["unsolved"]) == (1, 1, 0)
    first = found["cases"][0]
    assert (first["rank"], first["generators"]) == (1, ["templates"]) and "+    return a + b" in first["patch"]


def test_an_injected_bug_is_fixed_when_the_commit_is_restored(bench):
    at = GOOD.index("a + b")
    bug = {"id": "s", "commit": bench.commit, "spoil": [["calc.py", at, at + 1, "b"]]}
    (case,) = json.loads(bench([bug]).stdout)["strategies"]["fleet"]["cases"]
    assert (case["verdict"], case["undoes"]) == ("right", False)


def test_the_fit_collects_the_edits_that_pass_and_tells_the_right_one(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "environment", case_trials.environment)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # the fit sets the case's variables for good
    at = GOOD.index("a + b")
    bug = InjectedBug(id="s", repo="owner/calc", commit=bench.commit, spoil=[("calc.py", at, at + 1, "b")])
    pool = pools.pool_of(bug, tmp_path / "pools", tmp_path / "clones")
    right = [each.evidence.candidate.text("calc.py") for each in pool.passing if each.right]
    assert right == [GOOD] and pool.theirs


def test_a_stored_journal_of_injected_bugs_keeps_its_name(tmp_path):
    bug = InjectedBug(id="s", repo="owner/calc", commit="abcdef0", spoil=[("calc.py", 1, 2, "b")])
    assert Journal(tmp_path, [bug], case_trials.CaseTrial).path.name == "bench-41cd226bf310.jsonl"


def test_a_flag_that_needs_a_data_set_is_refused(bench):
    done = bench([{"id": "s", "commit": bench.commit, "spoil": []}], "--tokens", 64)
    assert done.exit_code == 2 and "need a data set" in done.stderr


def test_a_malformed_case_is_named(bench):
    done = bench([{"id": "../up", "commit": bench.commit, "spoil": []}])
    assert done.exit_code == 2 and "record 1 is malformed: `id`" in done.stderr
