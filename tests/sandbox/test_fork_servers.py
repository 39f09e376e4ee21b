"""Sandboxes that are forked from one server share nothing, and a server that is dead or out of date is replaced."""

import shutil
import sys
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from fleet_agent.core.files import File
from fleet_agent.sandbox import fork_servers
from fleet_agent.sandbox.environments.interpreter import inspect
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.protocol import Job, Project, SandboxFault

pytestmark = pytest.mark.own_fork_servers


def sandbox_of(files=None, readable=(), python=None, seed=0):
    python = python or inspect(sys.executable)
    project = Project({path: File(0o100644, text.encode()) for path, text in (files or {}).items()})
    return closing(LocalSandbox(project, python, [*python.readable(None), *readable], "namespaces", seed))


def output(sandbox, command):
    return sandbox.run(Job(command=command)).output


def descendants():
    return set(psutil.Process().children(recursive=True))


def test_two_sandboxes_of_one_server_share_no_namespace_file_or_handle():
    spaces = "cd /proc/self/ns; readlink user mnt pid net ipc uts"
    with sandbox_of({"one.txt": "1"}) as one, sandbox_of({"other.txt": "2"}) as other:
        first, second = (set(output(sandbox, spaces).split()) for sandbox in (one, other))
        assert len(fork_servers._kept) == 1
        assert len(first) == len(second) == 6 and first.isdisjoint(second)
        assert output(one, "find /fleet /tmp /dev/shm -name '*.txt'") == "/fleet/project/project/one.txt\n"
        assert output(one, "cd /proc; echo [0-9]*").split()[0::2] == ["1"]  # the runner and this shell
        assert output(one, "ls -l /proc/$$/fd | grep -cE 'socket|/private|/files'") == "0\n"
        assert output(one, "grep -E 'Cap(Prm|Eff)|NoNewPrivs' /proc/self/status").split()[1::2] == [
            *["0" * 16] * 2,
            "1",
        ]


def test_each_hash_seed_has_its_server_and_only_a_few_are_kept():
    test = {"test_it.py": "def test_it():\n    assert not hash('text')\n"}

    def hash_under(seed):
        with sandbox_of(test, seed=seed) as sandbox:
            return sandbox.run(Job()).outcomes["test_it.py::test_it"].message

    before = descendants()
    hashes = [hash_under(seed) for seed in (0, 1, 2, 3, 4, 0)]
    assert len(set(hashes)) == 5 and hashes[0] == hashes[-1] and len(fork_servers._kept) == 4
    fork_servers.release()
    assert descendants() <= before


def test_a_sandbox_outlives_the_release_of_its_server_and_the_death_of_it():
    before = descendants()
    with sandbox_of() as sandbox:
        runner = output(sandbox, "readlink /proc/self/ns/pid")
        fork_servers.release()
        assert output(sandbox, "readlink /proc/self/ns/pid") == runner
    assert descendants() <= before
    with sandbox_of() as sandbox:
        sandbox.start()
        (launcher,) = set(psutil.Process().children()) - before
        launcher.children()[0].children()[0].kill()
        assert output(sandbox, "echo again") == "again\n"


def test_a_folder_that_is_installed_again_is_seen_as_it_is_now(repo):
    for version in ("old", "new"):
        folder = repo({"version": version}, "packages")
        with sandbox_of(readable=[str(folder)]) as sandbox:
            assert output(sandbox, f"cat {folder}/version") == version
        shutil.rmtree(folder)


def test_a_python_that_cannot_start_gives_its_own_message(repo):
    folder = repo({"python": "#!/bin/sh\necho no libpython >&2; exit 1\n"})
    (folder / "python").chmod(0o755)
    broken = replace(inspect(sys.executable), executable=str(folder / "python"))
    with sandbox_of(readable=[str(folder)], python=broken) as sandbox, pytest.raises(SandboxFault, match="libpython"):
        sandbox.run(Job())
