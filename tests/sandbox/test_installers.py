"""An image's install commands, run by the real uv, Poetry and pip in a temporary folder, on wheels made here."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from fleet_agent.config.settings import read_pyproject
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.environments.images import _INSTALLERS
from fleet_agent.sandbox.environments.installers import ENVIRONMENT, SCRATCH, install_steps
from fleet_agent.sandbox.environments.requirements import read_requirements
from tests.sandbox.test_images import wheel
from tests.support import lay_out

APP = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.11'\n"
PART = APP.replace("app", "part")


class Build:
    """Stands for the container of a build. The Python that ours was made from stands for the base image's."""

    def __init__(self, folder):
        self.project, self.wheels = folder / "project", folder / "wheels"
        self.environment, self.scratch = folder / "environment", folder / "scratch"
        lay_out(folder, {"base/pytest.py": "", "wheels/README": "", "scratch/README": ""})
        (folder / "base/python3").symlink_to(Path(sys.executable).resolve())
        for name in ("one", "two", "three", "four"):
            wheel(self.wheels, name, "1.0")
            wheel(self.wheels, name, "2.0")
        wheel(self.wheels, "plugin", "1.0", "one")
        wheel(self.wheels, "plugin", "2.0", "one>=2")
        self.variables = os.environ | {name: self._moved(value) for name, value in _INSTALLERS.items()}
        self.variables |= {
            "PATH": f"{self.environment}/bin:{folder}/base:{os.environ['PATH']}",
            "PYTHONPATH": f"{folder}/base",
            "VIRTUAL_ENV": str(self.environment),
            "PIP_FIND_LINKS": str(self.wheels),
            "UV_FIND_LINKS": str(self.wheels),
            "UV_OFFLINE": "1",
        }

    def lock(self, files):
        command = [find_uv_bin(), "lock", "--quiet", "--python", sys.executable]
        subprocess.run(command, cwd=lay_out(self.project, files), env=self.variables, check=True)

    def pylock(self, markers, head=""):
        """Return a pylock.toml with release 1.0 of each package."""
        text = f"lock-version = '1.0'\ncreated-by = 'a test'\n{head}\n"
        for name, marker in markers.items():
            path = self.wheels / f"{name}-1.0-py3-none-any.whl"
            text += f"[[packages]]\nname = '{name}'\nversion = '1.0'\n" + (f'marker = "{marker}"\n' if marker else "")
            text += (
                f"wheels = [{{path = '{path}', hashes.sha256 = '{hashlib.sha256(path.read_bytes()).hexdigest()}'}}]\n"
            )
        return text

    def install(self, files):
        """Return the installed releases. Only an installer comes from the index, and only if a range is asked for."""
        lay_out(self.project, files)
        needs = read_requirements(Workspace(self.project, ()).files, read_pyproject(self.project))
        for step in install_steps(needs, has_pytest=True):
            gets_tool = "pip --python" in step.command
            if gets_tool and not needs.installer_versions:
                (self.scratch / "tools/bin").mkdir(parents=True)
                (self.scratch / "tools/bin/uv").symlink_to(find_uv_bin())
                continue
            variables = self.variables | ({} if gets_tool else {"PIP_NO_INDEX": "1"})
            command = ["sh", "-c", self._moved(step.command)]
            done = subprocess.run(command, cwd=self.project, env=variables, capture_output=True, text=True)
            assert not done.returncode, f"{step.command}\n{done.stdout}{done.stderr}"
        return {path.stem for path in self.environment.glob("lib/*/site-packages/*.dist-info")}

    def _moved(self, text):
        return text.replace(ENVIRONMENT, str(self.environment)).replace(SCRATCH, str(self.scratch))


@pytest.fixture
def build(tmp_path):
    return Build(tmp_path)


def test_uv_is_of_the_required_version(build):
    manifest = APP + "[dependency-groups]\ntest = ['one']\n[tool.uv]\nrequired-version = '>=0.8,<0.9'\n"
    assert build.install({"pyproject.toml": manifest}) == {"one-2.0"}


def test_uvs_own_settings_file_overrules_pyproject_and_may_name_one_release(build):
    files = {"pyproject.toml": "[tool.uv]\nrequired-version = '>=0.9'\n", "uv.toml": "required-version = '0.8.0'\n"}
    assert build.install(files | {"pylock.toml": build.pylock({"one": ""})}) == {"one-1.0"}


def test_poetry_is_of_the_required_version_and_gets_all_test_dependencies(build):
    manifest = f"""
        [tool.poetry]
        package-mode = false
        requires-poetry = "~2.1 || ^99"
        [tool.poetry.group.Tests]
        optional = true
        dependencies.one.path = "{build.wheels}/one-1.0-py3-none-any.whl"
        """
    assert build.install({"pyproject.toml": manifest, "requirements-test.txt": "two"}) == {"one-1.0", "two-2.0"}


def test_each_member_of_a_workspace_gets_its_test_dependencies(build):
    build.lock(
        {
            "pyproject.toml": "[tool.uv.workspace]\nmembers = ['./parts/*']\nexclude = ['parts/old']\n",
            "parts/a/pyproject.toml": PART
            + "optional-dependencies.Tests = ['one']\n[dependency-groups]\nTEST = ['two']",
            "parts/b/pyproject.toml": APP,
            "parts/b/requirements-test.txt": "../../../wheels/three-2.0-py3-none-any.whl",
            "parts/old/pyproject.toml": APP.replace("app", "old") + "[dependency-groups]\ntesting = ['four']",
            "parts/a/sample/pyproject.toml": APP.replace("app", "sample") + "[dependency-groups]\ntesting = ['four']",
        }
    )
    assert build.install({}) == {"one-2.0", "two-2.0", "three-2.0"}


@pytest.mark.parametrize(
    ("sets", "settings", "installed"),
    [
        ("dev = ['two']", "", {"two-2.0"}),
        ("dev = ['one==2.0']", "conflicts = [[{group = 'test'}, {group = 'dev'}]]", set()),
        ("Tests = ['one==2.0']", "conflicts = [[{group = 'test'}, {group = 'TESTS'}]]", set()),
        (
            "new = ['one==2.0']\nall = [{include-group = 'new'}]\nlint = ['two']",
            "default-groups = 'all'\nconflicts = [[{group = 'test'}, {group = 'new'}]]",
            {"two-2.0"},
        ),
        (
            "[project.optional-dependencies]\ndev = ['one==2.0']",
            "conflicts = [[{group = 'test'}, {package = 'app', extra = 'dev'}]]",
            set(),
        ),
    ],
    ids=["no conflict", "dev", "two for tests", "through an include", "an extra"],
)
def test_what_conflicts_with_the_test_group_is_left_out(build, sets, settings, installed):
    build.lock({"pyproject.toml": f"{APP}[dependency-groups]\ntest = ['one==1.0']\n{sets}\n[tool.uv]\n{settings}\n"})
    assert build.install({}) == {"one-1.0", *installed}


def test_a_requirements_file_beside_uv_with_no_lock_keeps_its_pins(build):
    manifest = APP + "dependencies = ['one']\n[tool.uv]\npackage = false\n"
    assert build.install({"pyproject.toml": manifest, "requirements-test.txt": "one<2\ntwo"}) == {"one-1.0", "two-2.0"}


def test_a_requirements_file_does_not_overrule_a_lock(build):
    build.lock({"pyproject.toml": APP + "dependencies = ['one']\n[dependency-groups]\ndev = ['three']\n"})
    stale = {"requirements.txt": "gone", "requirements-dev.txt": "gone", "requirements-test.txt": "one<2\ntwo"}
    assert build.install(stale) == {"one-2.0", "two-2.0", "three-2.0"}


def test_a_pylock_without_the_test_group_gets_releases_that_suit_it(build):
    files = {"pyproject.toml": "[dependency-groups]\ntest = ['plugin']\n", "pylock.toml": build.pylock({"one": ""})}
    assert build.install(files) == {"one-1.0", "plugin-1.0"}


def test_a_pylocks_own_test_group_and_extra_are_installed_with_its_defaults(build):
    head = "extras = ['tests']\ndependency-groups = ['test', 'docs']\ndefault-groups = ['default']"
    groups = {"one": "default", "two": "test", "four": "docs"}
    markers = {name: f"'{group}' in dependency_groups" for name, group in groups.items()}
    lock = build.pylock(markers | {"three": "'tests' in extras"}, head)
    assert build.install({"pylock.toml": lock}) == {"one-1.0", "two-1.0", "three-1.0"}


def test_pip_finds_the_dev_file_and_groups_in_any_spelling(build):
    groups = "[dependency-groups]\nTest = ['one', {include-group = 'Web.Tools'}]\nweb_tools = ['two']\n"
    files = {"pyproject.toml": groups, "requirements-dev.txt": "three", "requirements-latest.txt": "four"}
    assert build.install(files) == {"one-2.0", "two-2.0", "three-2.0"}
