"""One contract for every sandbox. Each misdeed is aimed at something that the test itself set up."""

import os
import socket
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from fleet_agent.core.files import File
from fleet_agent.sandbox import engine as docker_engine
from fleet_agent.sandbox.container import DockerSandbox
from fleet_agent.sandbox.environments.base_image import DEFAULT_IMAGE
from fleet_agent.sandbox.environments.interpreter import inspect
from fleet_agent.sandbox.inside import landlock
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.protocol import Job, Project, SandboxFault

TESTS = b"import work\n\ndef test_work():\n    assert work.run() == 1\n\ndef test_other():\n    pass\n"
PROJECT = Project(
    {"work.py": File(0o100644, b"def run():\n    return 1\n"), "test_work.py": File(0o100644, TESTS)},
    packages=("work",),
    memory=256 * 2**20,
)
WORK = "test_work.py::test_work"


@pytest.fixture(params=["namespaces", "landlock", "docker"])
def sandbox(request, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "swordfish")
    if request.param == "docker":
        made = DockerSandbox(PROJECT, request.getfixturevalue("engine"), DEFAULT_IMAGE)
    else:
        if request.param == "landlock":
            try:
                landlock.version()
            except OSError:
                pytest.skip("this kernel has no Landlock")
        python = inspect(sys.executable)
        made = LocalSandbox(PROJECT, python, python.readable(None), request.param)
    with closing(made):
        yield made
        assert attempt(made, "return 1").outcomes[WORK].passed, "the next attempt must run clean"


def attempt(sandbox, body, **job):
    code = "import os, sys, socket, time\ndef run():\n" + textwrap.indent(textwrap.dedent(body), "    ")
    return sandbox.run(Job(edits={"work.py": code.encode()}, **{"timeout": 20.0} | job))


def test_results_come_by_id_and_an_edit_of_the_same_length_takes_effect(sandbox):
    assert sandbox.run(Job(keep_bytecode=True)).outcomes[WORK].passed
    outcomes = sandbox.run(Job(edits={"work.py": b"def run():\n    return 2\n"}, trace=1000)).outcomes
    assert {name: o.outcome for name, o in outcomes.items()} == {WORK: "failed", "test_work.py::test_other": "passed"}
    assert "assert 2 == 1" in outcomes[WORK].message
    assert outcomes[WORK].covered["work.py"] == [2]


def test_running_for_ever_is_stopped(sandbox):
    deaf = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass"
    for body in ("while True: pass", "time.sleep(999)", deaf):
        assert attempt(sandbox, body, timeout=0.2).outcomes[WORK].outcome == "timeout"


def test_greed_is_stopped(sandbox):
    eat = "hoard = [b'x' * 2**24 + bytes([n]) for n in range(64)]\nreturn 1"
    fork = "for _ in range(600):\n    os.fork() or (time.sleep(60), os._exit(0))\ntime.sleep(1)\nreturn 1"
    for body in (eat, fork):
        assert attempt(sandbox, body).outcomes[WORK].failing
    flood = attempt(sandbox, "for _ in range(2000): os.write(1, b'x' * 2**20)\nreturn 1", arguments=("-s",))
    assert (flood.stopped, flood.outcomes[WORK].failing) == ("output", True)
    assert len(flood.output) < 100_000


def test_the_host_is_out_of_reach(sandbox, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("swordfish")
    for folder in (tmp_path, *tmp_path.parents[:2]):
        folder.chmod(folder.stat().st_mode | 0o055)  # so that only the sandbox stands in the way
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for body in (
            f"open({str(secret)!r}).read()",
            f"open({str(tmp_path / 'escaped')!r}, 'w')",
            "os.environ['HOST_SECRET']",
            f"assert b'HOST_' in open('/proc/{os.getpid()}/environ', 'rb').read()",
            f"socket.create_connection({listener.getsockname()!r}, 2)",
            "open(os.path.join(os.path.dirname(os.__file__), 'fleet-agent-test'), 'w')",
        ):
            assert attempt(sandbox, body + "\nreturn 1").outcomes[WORK].failing, body
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert list(tmp_path.iterdir()) == [secret]


def test_nothing_passes_from_one_attempt_to_the_next(sandbox):
    places = "['left.txt', os.environ['TMPDIR'] + '/left.txt']"
    body = f"""
        import builtins
        builtins.left = os.environ['LEFT'] = 'behind'
        for path in {places}:
            open(path, 'w').close()
        open('test_work.py', 'w').close()
        if os.fork() == 0:
            os.setsid()
            while True:
                open('left.txt', 'w').close()
        return 1
        """
    assert set(attempt(sandbox, body).touched) == {"left.txt", "test_work.py"}
    traces = f"[*map(os.path.exists, {places}), 'LEFT' in os.environ, 'left' in __builtins__]"
    check = f"time.sleep(0.1)\nreturn 1 - any({traces})"
    assert attempt(sandbox, check).outcomes[WORK].passed


def test_an_exit_code_is_no_pass(sandbox):
    for body in ("os._exit(0)", "import pytest; pytest.exit('done', returncode=0)", "import pytest; pytest.skip()"):
        outcome = attempt(sandbox, body).outcomes.get(WORK)
        assert not (outcome and outcome.passed)


def test_a_closed_sandbox_is_a_fault_and_no_verdict():
    python = inspect(sys.executable)
    sandbox = LocalSandbox(PROJECT, python, python.readable(None))
    sandbox.close()
    with pytest.raises(SandboxFault):
        sandbox.run(Job())


def ours(client):
    return client.containers.list(all=True, filters={"label": docker_engine.LABEL}, ignore_removed=True)


def test_a_container_is_locked_down_replaced_when_killed_and_removed(engine):
    before = {container.id for container in ours(engine)}
    with closing(DockerSandbox(PROJECT, engine, DEFAULT_IMAGE)) as sandbox:
        sandbox.run(Job())
        (container,) = [container for container in ours(engine) if container.id not in before]
        host = container.attrs["HostConfig"]
        assert (host["NetworkMode"], host["ReadonlyRootfs"], host["CapDrop"], host["Binds"]) == (
            "none",
            True,
            ["ALL"],
            None,
        )
        assert attempt(sandbox, "return int(os.getuid() != 0)").outcomes[WORK].passed
        container.kill()
        assert sandbox.run(Job()).outcomes[WORK].passed
    assert {container.id for container in ours(engine) if container.status == "running"} <= before


def test_only_our_own_expired_containers_are_swept(engine):
    labels = [{docker_engine.LABEL: "1"}, docker_engine.labels(), {}]
    made = [engine.containers.create(DEFAULT_IMAGE, "true", labels=label) for label in labels]
    docker_engine.sweep(engine)
    left = [container for container in made if container in engine.containers.list(all=True, ignore_removed=True)]
    for container in left:
        container.remove()
    assert left == made[1:]


def test_the_runner_needs_only_the_standard_library_and_pytest():
    import ast

    from fleet_agent.sandbox import inside

    for path in Path(inside.__file__).parent.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        assert {name.partition(".")[0] for name in names} <= {*sys.stdlib_module_names, "pytest", "_pytest"}
