"""Tests, manifests and formatting in a model's patch."""

import pytest

import fleet_agent
from fleet_agent.agent.context.visible import Hidden, Visible
from fleet_agent.agent.dialects.reply import actions_in
from fleet_agent.agent.edits.apply import apply_edits
from fleet_agent.agent.edits.conventions import formatted
from fleet_agent.core.baseline import Baseline
from fleet_agent.diagnosis.site import Scope
from fleet_agent.languages.manifests import added_dependencies, install_command
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runs.records import CommandResult
from tests.chat_server import fenced, in_turn, last_said, swap
from tests.support import lay_out

TEST = "from m import f\n\n\ndef test_f():\n    assert f() == 'a'\n"
OTHER = "def test_g():\n    assert f()\n"
PROJECT = '[project]\nname = "m"\ndependencies = []\n\n[tool.ruff.format]\nquote-style = "double"\n'
FILES = {
    "m.py": "import os\n\n\ndef f():\n    return os.sep\n\n\nUNTIDY = 'b'\n",
    "test_m.py": TEST,
    "pyproject.toml": PROJECT,
    "uv.lock": "",
}
FIX = fenced("def f():\n    return 'a'\n", "m.py")


@pytest.fixture(scope="module")
def visible(tmp_path_factory):
    more = {"a.test.js": "import a from './a';\ntest('a', () => {\n  a();\n});\n", "tests/a.snap": "a\n"}
    workspace = Workspace(lay_out(tmp_path_factory.mktemp("m"), FILES | more))
    return Visible(workspace.baseline, workspace, Hidden())


@pytest.mark.parametrize(
    ("reply", "is_addition"),
    [
        (fenced(OTHER, "tests/test_new.py"), True),
        (fenced(f"import os\n\n{OTHER}", "test_m.py"), True),
        (fenced(OTHER, "Add this to `test_m.py`:"), True),
        (fenced("test('b', () => {\n  a(1);\n});\n", "a.test.js"), True),
        (swap("test_m.py", "== 'a'\n", "is None\n"), False),
        (swap("test_m.py", "def test_f():\n", "@skip\ndef test_f():\n"), False),
        (swap("test_m.py", "def test_f():\n", "def test_f():\n    return\n"), False),
        (swap("test_m.py", "from m import f\n", "from other import f\n"), False),
        (swap("a.test.js", "  a();\n", "  a(2);\n"), False),
        (swap("tests/a.snap", "a\n", "a\nb\n"), False),
        ("DELETE test_m.py", False),
    ],
)
def test_tests_may_be_added_to_and_a_change_is_a_proposal(visible, reply, is_addition):
    edited = apply_edits(actions_in(FIX + reply), {}, visible, Scope(), {})
    assert (len(edited.texts), [e.is_proposal for e in edited.left_out]) == ((2, []) if is_addition else (1, [True]))
    assert len(apply_edits(actions_in(FIX + reply), {}, visible, Scope(update_tests=True), {}).texts) == 2


@pytest.mark.parametrize(
    ("path", "old", "new", "names"),
    [
        ("pyproject.toml", PROJECT, PROJECT.replace("[]", '["a-b[c]>=1"]'), ["a-b"]),
        ("pyproject.toml", PROJECT, PROJECT + '[dependency-groups]\ndev = ["a"]\n', ["a"]),
        ("pyproject.toml", PROJECT, PROJECT.replace("[]", '["a"]').replace("double", "single"), []),
        ("pyproject.toml", PROJECT, PROJECT.replace("[]", '["a @ https://example.org/a.zip"]'), []),
        ("requirements/base.txt", "a==1\n", "a==1\nb  # why\n", ["b"]),
        ("requirements.txt", "a==1\n", "a==2\nb\n", []),
        ("requirements.txt", "a==1\n", "--no-index\na==1\nb\n", []),
        ("web/package.json", '{"name": "w"}', '{"name": "w", "devDependencies": {"@a/b": "^1"}}', ["@a/b"]),
        ("package.json", "{}", '{"dependencies": {"a": "1"}, "scripts": {"test": "true"}}', []),
        ("package.json", "{}", '{"dependencies": {"a; ls": "1"}}', []),
        ("Cargo.toml", "[dependencies]\n", '[dependencies]\na = { version = "1", features = ["b"] }\n', ["a"]),
        ("go.mod", "module m\n", "module m\n\nrequire (\n\ta.org/b v1.0.0\n)\n", ["a.org/b"]),
        ("go.mod", "module m\n", "module m\nrequire a.org/b v1.0.0\nreplace a.org/b => ./b\n", []),
    ],
)
def test_a_manifest_may_gain_a_dependency_and_nothing_else(path, old, new, names):
    assert added_dependencies(path, old, new) == names


def test_the_command_is_that_of_the_workspaces_lock_file():
    assert install_command("web/package.json", ["a"], {"pnpm-lock.yaml"}) == "cd web && pnpm add a"


def test_a_patch_has_its_tests_its_dependency_and_the_projects_format(repo, serve):
    tests = fenced(f"from m import f\n\n\n{OTHER}", "test_new.py") + swap("test_m.py", "== 'a'\n", "in 'ab'\n")
    serve(in_turn(FIX + tests + swap("pyproject.toml", "[]\n", '["pytest"]\n')))
    result = fleet_agent.fix(repo(FILES))
    patch = result.patch.read_text()
    assert (result.status, result.new_tests) == ("solved", ["test_new.py::test_g"])
    assert '+    return "a"' in patch and '"pytest"' in patch and "-UNTIDY" not in patch and "test_m" not in patch
    assert "-import os" in patch
    assert '"site":"m.py' in (result.run_dir / "attempts.jsonl").read_text().replace(" ", "")
    assert not any("not seen to run" in warning for warning in result.warnings)
    assert "in 'ab'" in result.test_patch.read_text() and "uv.lock needs updating" in str(result.warnings)


def test_a_package_that_is_not_installed_stops_the_run_with_the_command(repo, serve):
    serve(in_turn(FIX + swap("pyproject.toml", "[]\n", '["absent-package"]\n')))
    result = fleet_agent.fix(repo(FILES))
    assert result.status == "error" and "uv add absent-package" in result.error


def test_a_new_test_may_not_be_what_makes_the_failing_test_pass(repo, serve):
    serve(in_turn(fenced("import m\n\nm.f = lambda: 'a'\n\n\n" + OTHER.replace("f()", "m.f()"), "test_a.py")))
    files = {"m.py": FILES["m.py"], "test_m.py": TEST}
    result = fleet_agent.fix(repo(files), command="python -m pytest -q", generators=["conversation"], attempts=1)
    assert result.status == "unsolved" and result.attempts == 1


def test_with_update_tests_the_models_change_to_a_test_is_part_of_the_patch(repo, serve):
    serve(in_turn(FIX + swap("test_old.py", "== '/'\n", "== 'a'\n")))
    old = "from m import f\n\n\ndef test_old():\n    assert str(f()) == '/'\n"
    result = fleet_agent.fix(repo({"m.py": FILES["m.py"], "test_m.py": TEST, "test_old.py": old}), update_tests=True)
    assert (result.status, result.test_patch) == ("solved", None) and "test_old.py" in result.patch.read_text()


@pytest.mark.parametrize(
    ("review", "status"),
    [(fenced(TEST + "    assert len(f()) != 7\n"), "solved"), ("", "unsolved")],
    ids=["tests", "words"],
)
def test_with_update_tests_an_obsolete_test_may_go_if_the_review_tests_the_patch(repo, serve, review, status):
    old = "from m import f\n\n\ndef test_old():\n    assert str(f()) == '/'\n"
    edit = FIX + swap(
        "test_old.py", "def test_old():\n    assert str(f()) == '/'\n", "def test_new():\n    assert f()\n"
    )
    serve(lambda request: f"{review}VERDICT: accept" if "VERDICT" in last_said(request) else edit)
    files = {"m.py": FILES["m.py"], "test_m.py": TEST, "test_old.py": old}
    result = fleet_agent.fix(repo(files), update_tests=True, attempts=1)
    assert result.status == status and ("renames test_old.py::test_old" in str(result.warnings)) == (not review)


def test_part_of_a_formatters_output_never_loses_code():
    old, edited = "import os\n\n\ndef f():\n    return os\n\n\nX = 'b'\n", "\n\ndef f():\n    return 'a'\n\n\nX = 'b'\n"
    baseline = Baseline({"m.py": old.encode(), "pyproject.toml": b"[tool.black]\n"})
    result = CommandResult(key="", command="", output="", written={"m.py": edited.lstrip().replace("'", '"')})
    assert formatted({"m.py": edited}, baseline, lambda *_: result) == {"m.py": edited.lstrip().replace("'a'", '"a"')}


def test_a_new_test_file_that_does_not_run_is_named(repo, serve):
    unrun = "class Checks:\n    def test_g(self):\n        assert False\n"
    serve(in_turn(FIX + fenced(unrun, "test_new.py")))
    result = fleet_agent.fix(repo(FILES))
    assert "The patch adds test_new.py, whose tests were not seen to run." in result.warnings
