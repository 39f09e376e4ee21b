"""What we ran is what the user runs: the sandbox, `--apply` and `git apply` all give the same files."""

import shutil
import stat
import subprocess
import sys
from contextlib import closing

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fleet_agent.core.files import File
from fleet_agent.delivery.patches import apply, make_patch
from fleet_agent.repo.patch_file import write_file
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.environments.interpreter import inspect
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.protocol import Job, Project
from tests.support import committed, git, lay_out

# Each file's kind, whether it can be run, and its content.
LISTING = (
    "for path in $(find . -path ./.git -prune -o ! -type d -print | sort); do echo FILE $path; "
    "if [ -L $path ]; then readlink $path; else [ -x $path ] && echo runs; cksum < $path; fi; done"
)
paths = st.sampled_from(["a.py", "run.sh", "pkg/b.py", "pkg/data/c.txt"])
contents = st.sampled_from([b"", b"x = 1\n", b"x = 2\n", b"x = 1\r\n", b"x = 1", b"\0\xff"])
files = st.builds(File, st.sampled_from([stat.S_IFREG | 0o644, stat.S_IFREG | 0o755]), contents)
trees = st.dictionaries(paths, st.none() | files)


def listing(folder):
    return subprocess.run(["sh", "-c", LISTING], cwd=folder, capture_output=True, text=True, check=True).stdout


def with_files(folder, tree):
    for path, file in tree.items():
        write_file(folder / path, file)
    return folder


@settings(max_examples=8, phases=[Phase.generate])
@given(head=trees, uncommitted=trees, patch=trees)
def test_the_files_that_are_tested_are_those_that_the_user_gets(tmp_path_factory, head, uncommitted, patch):
    folder = lay_out(tmp_path_factory.mktemp("repo"), {"README": "Start\n"})
    (folder / "link").symlink_to("README")
    with_files(committed(with_files(folder, head)), uncommitted)
    by_git = shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "repo", symlinks=True)
    workspace, python = Workspace(folder), inspect(sys.executable)
    changes = workspace.changes_to({**patch, "README": File(stat.S_IFREG | 0o644, b"Patched\n")})

    with closing(LocalSandbox(Project(workspace.files), python, python.readable(None))) as sandbox:
        sandbox.run(Job(command="echo left by an earlier run > a.py"))
        tested = sandbox.run(Job(command=LISTING, edits=changes)).output
    (diff := by_git.parent / "patch.diff").write_bytes(make_patch(workspace, changes))
    git(by_git, "apply", diff)
    apply(workspace, changes)
    assert "FILE ./link" in tested and tested.strip() == listing(folder).strip() == listing(by_git).strip()
