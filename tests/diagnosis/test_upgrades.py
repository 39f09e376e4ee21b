"""Dependencies whose version has changed, and what the model is told of them."""

from dataclasses import replace

import pytest

import fleet_agent
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.diagnosis.upgrades import find_upgrades
from fleet_agent.repo.workspace import Workspace
from tests.chat_server import fenced, in_turn
from tests.support import commit, committed, git, lay_out

PYTHON = "a.py", "from my_lib.fields import Field\n"


@pytest.mark.parametrize(
    ("manifest", "form", "old", "new", "code"),
    [
        ("requirements.txt", "my-lib{0}\nunused{0}\n", "==1.10.2", "==2.7", PYTHON),
        ("pyproject.toml", 'version = "1"\ndependencies = ["unused{0}", "my-lib[a]{0}"]\n', ">=1,<2", ">=2,<3", PYTHON),
        ("pyproject.toml", '[tool.poetry.dependencies]\nmy-lib = "{0}"\n', "^1.10", "^2.0", PYTHON),
        (
            "package.json",
            '{{"dependencies": {{"my-lib": "{0}"}}}}',
            "^1.0.0",
            "~2.1.0",
            ("a.js", "import x from 'my-lib'"),
        ),
        (
            "go.mod",
            "require example.com/my-lib {0}\n",
            "v1.2.0",
            "v1.9.0",
            ("a.go", 'package a\nimport "example.com/my-lib"'),
        ),
        ("Cargo.toml", 'my-lib = {{ version = "{0}" }}\n', "0.8", "0.9", ("a.rs", "use my_lib::Rng;\n")),
    ],
)
def test_only_what_the_failing_code_imports_is_named(tmp_path, manifest, form, old, new, code):
    def upgrades():
        workspace, test = Workspace(tmp_path), Outcome(id="t", outcome="failed", frames=((code[0], 1),))
        return find_upgrades(workspace, replace(workspace.baseline, suite=SuiteResult({"t": test})), None)

    committed(lay_out(tmp_path, {manifest: form.format(old), code[0]: code[1]}))
    assert upgrades() == ()
    lay_out(tmp_path, {manifest: form.format(new)})
    assert upgrades() == (f"my-lib went from {old} to {new} in {manifest} (your uncommitted work).",)
    name = git(commit(tmp_path, "Upgrade", {}), "log", "-1", "--format=%h")
    commit(tmp_path, "Later", {"notes.txt": "x"})
    assert upgrades() == (f"my-lib went from {old} to {new} in {manifest} ({name} Upgrade).",)
    lay_out(tmp_path, {manifest: form.format(old)})  # the oldest commit has this version too
    assert upgrades() == (f"my-lib went from {new} to {old} in {manifest} (your uncommitted work).",)


def test_the_model_is_shown_the_upgrades_commit(repo, serve):
    code = "from pydantic import Field\n\ndef word():\n    return Field({}='a+')\n"
    tests = "from m import word\n\ndef test_word():\n    assert word().metadata[0].pattern == 'a+'\n"
    folder = committed(repo({"m.py": code.format("regex"), "test_m.py": tests, "requirements.txt": "pydantic<2\n"}))
    server = serve(in_turn(fenced(code.format("pattern"))))
    commit(folder, "Move to pydantic 2", {"requirements.txt": "pydantic>=2\n"})
    assert fleet_agent.fix(folder, generators="conversation").status == "solved"
    first = server.requests[0]["messages"][0]["content"]
    assert "pydantic went from <2 to >=2 in requirements.txt" in first and "Move to pydantic 2" in first


def test_an_upgrade_from_before_the_failing_test_was_written_is_not_named(repo):
    folder = committed(repo({"requirements.txt": "my-lib==1\n", PYTHON[0]: PYTHON[1]}))
    commit(folder, "Upgrade", {"requirements.txt": "my-lib==2\n"})
    lay_out(folder, {"test_a.py": "import a\n"})
    workspace, test = Workspace(folder), Outcome(id="t", outcome="failed", file="test_a.py", frames=(("a.py", 1),))
    assert find_upgrades(workspace, replace(workspace.baseline, suite=SuiteResult({"t": test})), None) == ()
