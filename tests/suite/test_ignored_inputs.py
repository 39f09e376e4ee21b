"""What the user's own run has and the sandbox's lacks: ignored files, and extensions built from the patch."""

import pytest

import fleet_agent
from fleet_agent.diagnosis.sandbox_faults.extensions import check_extensions
from fleet_agent.errors import EnvironmentFault
from fleet_agent.repo.workspace import Workspace
from tests.support import committed


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("grep -qs 7 out/codes.txt", "--include out"),  # only the code names it
        ("cat out/codes.txt && false", "--include out"),  # a bug lies behind it
        ("echo out; false", None),
    ],
)
def test_a_failure_for_lack_of_an_ignored_file_stops_the_run(repo, check, said):
    files = {".gitignore": "out\n*.log\n", "check.sh": check, "out/codes.txt": "7", "other.log": "x"}
    result = fleet_agent.diagnose(committed(repo(files)), command="sh check.sh")
    assert result.error.endswith(said) if said else result.status == "unsolved", result.error


@pytest.mark.parametrize(
    ("files", "command", "patched", "stops"),
    [
        ({"fast.abi3.so": "x"}, "", "fast.c", True),
        ({"pyproject.toml": "[tool.maturin]"}, "python -m pytest -q", "src/lib.rs", True),
        ({"fast.abi3.so": "x"}, "make && pytest", "fast.c", False),
        ({"fast.abi3.so": "x"}, "", "shop.py", False),
        ({"setup.py": "setup()"}, "", "tool.c", False),
    ],
)
def test_a_patch_to_an_extension_needs_a_command_that_builds_it(repo, files, command, patched, stops):
    workspace = Workspace(repo(files))
    if stops:
        with pytest.raises(EnvironmentFault, match=patched):
            check_extensions(workspace, command, [patched])
    else:
        check_extensions(workspace, command, [patched])
