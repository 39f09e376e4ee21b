"""Detect Django tests that need `manage.py test`, and give misleading results under plain pytest."""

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
    """Raise if pytest failed because Django is not set up, or did not collect the project's Django tests."""
    files = workspace.baseline.originals
    managers = [path for path in files if path.rpartition("/")[2] == "manage.py" and b"django" in files[path]]
    if not managers:
        return
    is_set_up = any(_SETS_UP.search(files[path]) for path in files if path.endswith(_SETTINGS))
    causes = [
        f"{name or 'conftest.py'} fails because Django is not set up"
        for name, test in suite.failing.items()
        if _NO_SETTINGS in test.message or (not is_set_up and _NOT_SET_UP.search(test.message))
    ]
    # If pytest collected nothing at all, one of the two signs is enough.
    may_miss_tests = (is_whole and not is_set_up) if suite.order else (is_whole or not is_set_up)
    if may_miss_tests and not suite.failing:
        collected = {name.partition("::")[0] for name in (*suite.order, *suite.skipped)}
        uncollected = [path for path in files if _TEST_FILE.search(path) and path not in collected]
        causes += [f"pytest does not collect {path}" for path in uncollected if _TEST_CASE.search(files[path])]
    if causes:
        manager = min(managers, key=len)
        folder = manager.removesuffix("manage.py")
        command = shlex.join(["python", manager, "test", *filter(None, [folder])])
        raise EnvironmentFault(
            f"This Django project's tests need {manager}: {causes[0]}.\n"
            f'Run them with: --command "{command}"\n'
            "Or install pytest-django, and set DJANGO_SETTINGS_MODULE and `python_files` in pytest's settings."
        )
