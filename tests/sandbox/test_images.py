"""Images that hold a project's real dependencies. The installers come from the package index."""

import hashlib
import os
import re
import subprocess
import sys
import zipfile
from unittest.mock import Mock

import pytest
from docker.errors import ImageNotFound

import fleet_agent
from fleet_agent.core.files import File
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.sandbox.environments.base_image import DEFAULT_IMAGE, base_image
from fleet_agent.sandbox.environments.images import project_image
from fleet_agent.sandbox.environments.requirements import read_requirements
from fleet_agent.sandbox.protocol import Project
from tests.sandbox.test_environments import environment
from tests.support import CALC, FIX, committed, git, invoke, result_of

SRC = {"src/calc.py": CALC["calc.py"], "tests/test_calc.py": CALC["test_calc.py"]}
BACKEND = "[build-system]\nrequires = ['flit_core']\nbuild-backend = 'flit_core.buildapi'\n"
# Each lock names a release of six that is older than its range allows, so that resolving anew would show.
LOCKED = "from importlib.metadata import version\n\ndef test_locked():\n    assert version('six') == '1.15.0'\n"


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    (tmp_path / "wheels").mkdir()
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    return tmp_path / "wheels"


def wheel(folder, name, version, *requires):
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", "")
        needed = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needed}")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


def uv(folder, *arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=folder, check=True)


def loosen(path):
    path.write_text(path.read_text().replace("==1.15.0", ">=1.15.0"))


def assert_fixed_with_nothing_else_failing(folder, script):
    script(FIX)
    result = fleet_agent.fix(folder, sandbox="docker")
    assert (result.status, result.fixed, result.skipped) == ("solved", ["tests/test_calc.py::test_add"], []), result


def test_docker_installs_a_uv_workspace_as_it_is_locked(repo, script, engine):
    root = """
        [project]
        name = "app"
        version = "1"
        requires-python = ">=3.11"
        dependencies = ["calc"]
        [tool.uv]
        dev-dependencies = ["six==1.15.0"]
        workspace.members = ["parts/*"]
        sources.calc.workspace = true
        """
    member = "[project]\nname = 'calc'\nversion = '1'\ndescription = ''\n" + BACKEND
    files = {"pyproject.toml": root, "parts/one/pyproject.toml": member, "parts/one/calc.py": CALC["calc.py"]}
    folder = repo(files | {"tests/test_calc.py": CALC["test_calc.py"], "tests/test_locked.py": LOCKED})
    uv(folder, "lock")
    loosen(folder / "pyproject.toml")
    assert_fixed_with_nothing_else_failing(folder, script)


def test_docker_installs_a_poetry_project_as_it_is_locked(repo, script, engine):
    manifest = """
        [tool.poetry]
        package-mode = false
        dependencies = {python = "^3.9", six = "==1.15.0"}
        group.test = {optional = true, dependencies = {toolz = "<0.12"}}
        """
    group = "\ndef test_group():\n    assert version('toolz') == '0.11.2'\n"
    folder = repo(SRC | {"pyproject.toml": manifest, "tests/test_locked.py": LOCKED + group})
    lock = ("tool", "run", "poetry", "lock")
    uv(folder, *lock)
    loosen(folder / "pyproject.toml")
    uv(folder, *lock)  # which keeps the locked release
    assert_fixed_with_nothing_else_failing(folder, script)


def test_docker_installs_a_pylock_file_and_takes_the_version_from_the_tag(repo, script, engine):
    manifest = """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        [project]
        name = "calc"
        dynamic = ["version"]
        dependencies = ["six==1.15.0"]
        [tool.setuptools_scm]
        """
    tagged = "\ndef test_tag():\n    assert version('calc') == '2.5.1'\n"
    folder = repo(SRC | {"pyproject.toml": manifest, "in.txt": "six==1.15.0", "tests/test_locked.py": LOCKED + tagged})
    uv(folder, "pip", "compile", "in.txt", "--python-version", "3.11", "--output-file", "pylock.toml")
    loosen(folder / "pyproject.toml")
    git(committed(folder), "tag", "v2.5.1")
    assert_fixed_with_nothing_else_failing(folder, script)


def test_docker_installs_a_hashed_requirements_file_beside_a_plain_one(repo, script, engine, wheels, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    old, *_ = (wheel(wheels, *each) for each in (("six", "1.15.0"), ("six", "2.0"), ("helper", "1.0")))
    hashed = f"six==1.15.0 --hash=sha256:{hashlib.sha256(old.read_bytes()).hexdigest()}\n"
    files = {"requirements.txt": hashed, "requirements-test.txt": "helper\nsix\n", "tests/conftest.py": "import helper"}
    assert_fixed_with_nothing_else_failing(repo(SRC | files | {"tests/test_locked.py": LOCKED}), script)


def test_docker_builds_an_image_from_what_is_declared_and_keeps_it(repo, script, engine, monkeypatch, wheels):
    wheel(wheels, "helper", "1.0")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    manifest = f"[dependency-groups]\ntest = ['helper']  # {os.urandom(8).hex()}\n"
    folder = repo(SRC | {"pyproject.toml": manifest, "tests/conftest.py": "import helper"})
    script(FIX)
    first = fleet_agent.fix(folder, apply=True)
    assert first.status == "solved", first
    tag = first.sandbox.removeprefix("docker (").removesuffix(")")
    image = engine.images.get(tag)
    assert not any("PIP_" in entry for entry in image.attrs["Config"]["Env"] or ())
    second = fleet_agent.fix(folder)
    assert (second.status, second.sandbox, engine.images.get(tag).id) == ("nothing_to_fix", first.sandbox, image.id)
    engine.images.remove(tag, force=True)


def test_a_failing_setup_step_is_named(repo, engine):
    result = fleet_agent.fix(repo(CALC), sandbox={"kind": "docker", "setup": "echo no luck; false"})
    assert result.exit_code == 3 and "no luck" in result.error and "pytest in its .venv" in result.error


def test_a_build_ends_at_the_time_limit(repo, engine):
    result = fleet_agent.fix(repo(CALC), sandbox={"kind": "docker", "setup": "sleep 3000"}, time_limit=3)
    assert result.exit_code == 3 and "time limit passed" in result.error


@pytest.mark.parametrize(
    ("event", "deadline", "said"), [({"status": "Downloading"}, 0, "time limit"), ({"error": "no tag"}, 1e18, "no tag")]
)
def test_a_pull_ends_at_the_time_limit_or_with_the_engines_error(event, deadline, said):
    client = Mock(**{"images.get.side_effect": ImageNotFound(""), "api.pull.return_value": [event]})
    with pytest.raises(EnvironmentFault, match=said):
        project_image(client, Project({}), read_requirements({}, {}), "image", (), print, deadline=deadline)


def test_a_failed_build_says_how_to_use_the_projects_own_environment(repo, engine):
    folder = repo(CALC | {"requirements.txt": "./no-such-wheel.whl\n"})
    (environment(folder) / "only_here.py").write_text("")
    error = result_of("diagnose", folder)["error"]
    assert "no-such-wheel" in error and f"{folder / '.venv'} has pytest" in error and "--sandbox local" in error
    setting, table = re.search(r"put `(.*)` under (\S+)", error).groups()
    repo({"pyproject.toml": f"{table}\n{setting}\n", "conftest.py": "import only_here"})
    assert result_of("diagnose", folder)["failing"] == ["test_calc.py::test_add"]


def test_auto_goes_on_to_local_when_docker_cannot_start_a_container(repo, engine, monkeypatch):
    monkeypatch.setattr("fleet_agent.sandbox.container.DockerSandbox._create", lambda self: "no-such-container")
    done = invoke("diagnose", repo(CALC))
    assert done.exit_code == 1 and "using the local sandbox: " in done.stderr and "test_add" in done.output
    assert invoke("diagnose", repo(CALC), "--sandbox", "docker").exit_code == 3


def needs(pyproject, **files):
    return read_requirements({name: File(0o100644, text.encode()) for name, text in files.items()}, pyproject)


def test_declared_needs():
    project = {"name": "p", "dependencies": ["a"], "optional-dependencies": {"test": ["b", "p[x]"], "docs": ["c"]}}
    groups = {"test": ["d", {"include-group": "more"}], "more": ["e", {"include-group": "test"}]}
    names = ("requirements.txt", "requirements-test.txt", "docs/requirements.txt")
    files = dict.fromkeys(names, "") | {".python-version": "3.10.4\n"}
    found = needs({"project": project, "dependency-groups": groups}, **files)
    assert (found.requirements, found.files, found.python) == (("a", "b", "d", "e"), names[:2], "==3.10.*")


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ({"test": [{"include-group": "gone"}]}, "`test` includes `gone`, which is not defined"),
        ({"test": [], "a-b": [], "A_B": []}, "`A_B` appears twice"),
    ],
)
def test_groups_that_no_installer_takes_are_bad_input(groups, cause):
    with pytest.raises(InputError, match=cause):
        needs({"dependency-groups": groups})


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["requirements-latest.txt", "requirements-dev.txt", "requirements-device.txt"], ["requirements-dev.txt"]),
        (["contest/requirements.txt", "requirements/development.txt"], ["requirements/development.txt"]),
        (["requirements-docker-test.txt", "requirements-dev.txt"], ["requirements-docker-test.txt"]),
        (["testrequirements.txt", "docs/test_requirements.txt"], ["testrequirements.txt"]),
    ],
)
def test_requirements_files_are_chosen_by_whole_words(names, chosen):
    assert list(needs({}, **dict.fromkeys(names, "")).files) == chosen


def test_pip_gets_the_test_dependencies_of_the_projects_that_it_installs():
    core = "[project]\nname = 'core'\noptional-dependencies.tests = ['a']\n[dependency-groups]\ndev = ['b']\n"
    files = {"libs/core/pyproject.toml": core, "libs/core/requirements-test.txt": ""}
    files["libs/other/pyproject.toml"] = "[project]\nname = 'other'\n[dependency-groups]\ntest = ['c']\n"
    found = needs({"project": {"name": "app", "dependencies": ["core"]}}, **files)
    assert (found.requirements, found.member_files) == (("a", "b"), (("libs/core", "requirements-test.txt"),))


def test_a_tools_table_picks_it_only_where_it_has_something_to_install():
    settings = {"tool": {"uv": {"exclude-newer": "2025-01-01"}}}
    assert [needs(p).installer for p in (settings, settings | {"project": {"name": "p"}})] == ["pip", "uv"]


def test_no_project_of_the_repository_is_asked_of_an_index():
    extras = {"test": ["My-App[pg]", "my.app", "core[fast]>=1"], "pg": ["psycopg"]}
    core = "[project]\nname = 'Core'\ndependencies = ['base', 'x']\noptional-dependencies.fast = ['y']\n"
    members = {"libs/core/pyproject.toml": core, "libs/base/pyproject.toml": "[project]\nname = 'base'\n"}
    found = needs({"project": {"name": "my_app", "optional-dependencies": extras}}, **members)
    assert (found.requirements, found.members) == (("psycopg", "x", "y"), ("./libs/core[fast]", "./libs/base"))


@pytest.mark.parametrize(
    ("wanted", "tag"),
    [("==3.12.3", "3.12.3"), (">=3.10,<3.10.5", "3.10.4"), ("^3.13", "3.13"), ("~3.10", "3.10"), ("3.9.*", "3.9")],
)
def test_the_base_image_has_the_python_that_is_asked_for(wanted, tag, engine):
    pyproject = {"tool": {"poetry": {"dependencies": {"python": wanted}}}}
    assert base_image(engine, needs(pyproject).python) == f"python:{tag}-slim"


@pytest.mark.parametrize(
    ("standard", "poetry", "tag"),
    [
        (">=3.9", ">=3.9, <3.11", "3.10"),
        (">=3.10", "~3.9 || ^3.13", "3.13"),
        ("^3.13", "*", "3.13"),
        ("", "3.10", "3.10.0"),  # Poetry refuses 3.10.1
        ("", ">= 3.9 < 3.10", "3.9"),
        (">=3.15", "", "3.15"),
        ("==3.16.*", "", "3.16"),
    ],
)
def test_the_base_image_suits_both_of_a_poetry_projects_ranges(standard, poetry, tag, engine):
    pyproject = {"project": {"requires-python": standard}, "tool": {"poetry": {"dependencies": {"python": poetry}}}}
    assert base_image(engine, needs(pyproject).python) == f"python:{tag}-slim"


@pytest.mark.parametrize(
    ("member", "group"), [(">=3.13", ">=3.9"), (">=3.9", ">=3.13")], ids=["a member's range", "a group's range"]
)
def test_the_base_image_suits_all_of_a_uv_workspace(member, group, engine):
    uv = {"workspace": {"members": ["part"]}, "dependency-groups": {"dev": {"requires-python": group}}}
    root = {"project": {"name": "p", "requires-python": ">=3.9"}, "dependency-groups": {"dev": []}, "tool": {"uv": uv}}
    files = {"part/pyproject.toml": f"[project]\nname = 'part'\nrequires-python = '{member}'\n"}
    assert base_image(engine, needs(root, **files).python) == "python:3.13-slim"


def test_the_default_image_is_judged_by_its_patch_release(engine):
    said = engine.containers.run(DEFAULT_IMAGE, ["python3", "--version"], network_mode="none", remove=True)
    release = said.decode().split()[1]
    assert base_image(engine, f">={release}") == DEFAULT_IMAGE
    assert base_image(engine, f">{release}") != DEFAULT_IMAGE


def test_a_python_that_no_image_has_is_bad_input(engine):
    with pytest.raises(InputError, match=r"sandbox\.image"):
        base_image(engine, "==2.7.*")
