"""pytest. It needs no command, since the sandbox runs it in a warm process, where a plugin records the results."""

import re

from fleet_agent.runners.output import Files
from fleet_agent.runners.runner import Runner

TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests|conftest)\.py$")
_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


class Pytest(Runner):
    test_file = r"(^|/)(test_[^/]*|[^/]*_test)\.py$"

    def detect(self, files: Files) -> str | None:
        has_tests = any(TEST_FILE.search(path) and re.search(rb"(?i)test", files[path]) for path in files)
        has_settings = any(re.search(rb"^\[(tool.)?pytest", files.get(path, b""), re.M) for path in _SETTINGS)
        return "" if has_tests or has_settings else None
