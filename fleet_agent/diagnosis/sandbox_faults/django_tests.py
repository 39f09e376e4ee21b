"""Tests that are made for `manage.py test`, and that say nothing about the code under plain pytest."""

import re
import shlex

from fleet_agent.core.outcome import SuiteResult
from fleet_agent.errors import EnvironmentFault
from fleet_agent.repo.workspace import Workspace

_TEST_FILE = re.compile(r"(^|/)test[^/]*\.py$")
_TEST_CASE = re.compile(rb"^class \w+\(.*TestCase\b(?s:.*?)^\s+(async )?def test", re.M)
_NO_SETTINGS = "settings are not configured"
_NOT_SET_UP = re.compile(r"AppRegistryNotReady|no such table|unable to open database|HTTP_HOST header: 'testserver'")
_SETS_UP = re.compile(rb"pytest[-_]django|django_db|setup_databases|^DJANGO_SETTINGS_MODULE *[=:]", re.M)
_SETTINGS = (".ini", ".toml", ".cfg", ".txt", "conftest.py")


def check_runner(workspace: Workspace, suite: SuiteResult, is_whole: bool) -> None:
    """Raise if pytest failed for lack of Django's set-up or, asked for the whole suite, passed over Django's tests."""
    files = workspace.baseline.originals
    managers = [path for path in files if path.rpartition("/")[2] == "manage.py" and b"django" in files[path]]
    if not managers:
        return
    is_set_up = any(_SETS_UP.search(content) for path, content in files.items() if path.endswith(_SETTINGS))
    causes = [
        f"{name or 'conftest.py'} fails because Django is not set up"
        for name, test in suite.failing.items()
        if _NO_SETTINGS in test.message or (not is_set_up and _NOT_SET_UP.search(test.message))
    ]
    if not suite.failing and ((is_whole and not is_set_up) if suite.order else (is_whole or not is_set_up)):
        collected = {name.partition("::")[0] for name in (*suite.order, *suite.skipped)}
        unseen = [path for path in files if _TEST_FILE.search(path) and path not in collected]
        causes += [f"pytest does not collect {path}" for path in unseen if _TEST_CASE.search(files[path])]
    if causes:
        manager = min(managers, key=len)
        folder = manager.removesuffix("manage.py")
        command = shlex.join(["python", manager, "test", *filter(None, [folder])])
        raise EnvironmentFault(
            f"This Django project's tests need {manager}: {causes[0]}.\n"
            f'Name the runner: --command "{command}"\n'
            "Or install pytest-django, and set DJANGO_SETTINGS_MODULE and `python_files` in pytest's settings."
        )
