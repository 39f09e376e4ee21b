"""Every sandbox shows the snapshot on disk as it was taken, whatever a job or the user does afterwards."""

import gc
import os
import pickle
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.files import Store
from fleet_agent.errors import EnvironmentFault
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.container import DockerSandbox
from fleet_agent.sandbox.environments.base_image import DEFAULT_IMAGE
from fleet_agent.sandbox.environments.interpreter import inspect
from fleet_agent.sandbox.inside import landlock
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.protocol import Job, Project
from tests.pipeline.test_faults import files_limited_to

FILES = {"top.txt": "top\n", "a/one.txt": "one\n", "a/b/c/two.txt": "two\n", "a/b/empty": "", "old/gone.txt": "gone\n"}
LISTING = "find . | sort; find . -type f | sort | xargs cat; stat -c '%a %Y' top.txt"
DEEDS = {
    "echo more >> a/one.txt": {"a/one.txt"},
    ": <> a/one.txt": set(),
    "rm a/b/c/two.txt": {"a/b/c/two.txt"},
    "mv top.txt a/one.txt": {"top.txt", "a/one.txt"},
    "rm top.txt; mkdir -p top.txt/inner": {"top.txt"},
    "rm -r a/b; echo file > a/b": {"a/b", "a/b/c", "a/b/c/two.txt", "a/b/empty"},
    "rm -r a/b/c; mkdir a/b/c; echo new > a/b/c/new": {"a/b/c/two.txt", "a/b/c/new"},
    "cp -p top.txt $TMPDIR/was; echo pot > top.txt; touch -r $TMPDIR/was top.txt": {"top.txt"},
    "mv a z": {"a", "a/one.txt", "a/b", "a/b/c", "a/b/c/two.txt", "a/b/empty"},
    "chmod 0 a": None,  # Landlock ignores it
}


@pytest.mark.parametrize("kind", ["namespaces", "landlock", "docker"])
def test_each_job_starts_from_the_snapshot(repo, request, kind):
    folder = repo(FILES)
    os.utime(folder / "top.txt", (0, 1234))
    (folder / "top.txt").chmod(0o700)
    workspace = Workspace(folder).with_files({"old/gone.txt": None, "a/one.txt": b"laid\n"})
    (folder / "top.txt").write_text("changed by the user\n")
    project, python = Project(workspace.files, store=workspace.store), inspect(sys.executable)
    if kind == "docker":
        sandbox = DockerSandbox(project, request.getfixturevalue("engine"), DEFAULT_IMAGE)
    else:
        if kind == "landlock":
            try:
                landlock.version()
            except OSError:
                pytest.skip("this kernel has no Landlock")
        sandbox = LocalSandbox(project, python, python.readable(None), kind)
    paths = ". ./a ./a/b ./a/b/c ./a/b/c/two.txt ./a/b/empty ./a/one.txt ./top.txt"

    def shown(command, **job):
        (outcome,) = sandbox.run(Job(command=f"{command}; false", **job)).outcomes.values()
        return " ".join(outcome.message.split())

    with closing(sandbox):
        first = shown(LISTING)
        assert f"{paths} two laid top 700 1234" in first
        for command, touched in DEEDS.items():
            report = sandbox.run(Job(command=command))
            assert report.code == 0 and touched in (None, set(report.touched)), (command, report)
            assert shown(LISTING) == first, command
        search = "find /fleet /private /stored -type f 2>/dev/null | xargs grep -l 't[w]o$' | wc -l | sed s/^/found=/"
        assert "found=0" in shown(search, edits={"a/b/c/two.txt": None})
        assert shown(LISTING) == first
    assert workspace.original("top.txt") == b"top\n" and (folder / "a/one.txt").read_text() == "one\n"


def test_a_file_that_nothing_reads_takes_no_memory(repo):
    folder = repo({"code.py": "x = 1\n", "film.bin": bytes(20 * 2**20)})
    tracemalloc.start()
    try:
        workspace = Workspace(folder)
        baseline = Baseline(workspace.baseline.originals, {"code.py": None, "new.py": b"y = 22\n"})
        sizes = {path: baseline.size(path) for path in baseline.files}
        assert "film.bin" in baseline.files and "code.py" not in baseline.files
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sizes == {"film.bin": 20 * 2**20, "new.py": 7} and peak < 4 * 2**20


def test_digests_are_those_of_stored_runs_and_a_pickled_file_needs_no_disk(repo):
    workspace = Workspace(repo({"a.txt": b"abc", "priors": b""}))
    assert workspace.digests(workspace.repo / "priors") == {"a.txt": "ba7816bf8f01cfea"}
    sent, root = pickle.dumps(workspace.files), Path(workspace.store.root)
    del workspace
    gc.collect()
    assert not root.parent.exists() and pickle.loads(sent)["a.txt"].content == b"abc"


def test_only_abandoned_snapshots_are_swept(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    living, abandoned = Store(), tmp_path / "fleet-agent-snapshot-killed"
    (abandoned / "files").mkdir(parents=True)
    for folder in tmp_path.iterdir():
        os.utime(folder, (0, 0))
    Store()
    assert list(tmp_path.iterdir()) == [Path(living.root).parent]


def test_a_finished_runs_large_snapshot_does_not_wait_for_the_garbage_collector():
    earlier = Store()
    earlier.size, earlier.cycle, root = 2**30, earlier, Path(earlier.root)
    del earlier
    Store()
    assert not root.exists()


def test_a_full_disk_is_named_and_no_file_is_left_out_for_it(repo):
    folder = repo({"large.bin": bytes(10**6)})
    with files_limited_to(10**5) as fill, pytest.raises(EnvironmentFault, match="TMPDIR"):
        fill()
        Workspace(folder)


def test_copying_ends_at_the_time_limit(repo):
    with pytest.raises(EnvironmentFault, match="time limit"):
        Workspace(repo(FILES), deadline=0)
