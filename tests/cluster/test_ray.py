"""Real Ray, with a real model."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from fleet_agent.cluster.connection import LOOPBACK, QUIET
from fleet_agent.runs.store import Run
from tests.support import CALC, COMMAND, ROOT, SMALL, invoke, lay_out, result_of

BUGS = {
    "add": ("a - b", 8),
    "multiply": ("a + b", 15),
    "largest": ("min(a, b)", 5),
    "difference": ("a * b", 2),
    "remainder": ("a // b", 2),
    "riddle": ("a", 1234567),
}
BENCH = ["--strategy", "fleet", "--attempts", "4", "--model", SMALL, "--json"]


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    folder = tmp_path_factory.mktemp("six")
    for name, (wrong, right) in BUGS.items():
        test = f"from m import {name}\ndef test_it():\n    assert {name}(5, 3) == {right}\n"
        files = {"m.py": f"def {name}(a, b):\n    return {wrong}\n", "test_m.py": test, "task.yaml": "tests: []"}
        lay_out(folder / name, files)
    return folder


@pytest.fixture
def ray_folder(monkeypatch):
    """Not under tmp_path, which is too long for a socket's name."""
    with tempfile.TemporaryDirectory() as folder:
        for name, value in {"TMPDIR": folder, "AUTH_MODE": "token", "AUTH_TOKEN": secrets.token_hex()}.items():
            monkeypatch.setenv(f"RAY_{name}", value)
        yield


@contextmanager
def started(*arguments):
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *arguments], env=os.environ | LOOPBACK, preexec_fn=heed, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(process, word):
    said = []
    assert any(said.append(line) or word in line for line in process.stderr), "".join(said)


def trials(folder):
    (journal,) = folder.glob("*.jsonl")
    rows = map(json.loads, journal.read_text().split("\n")[1:])
    return sorted((row["problem"], row["solved_at"], row["attempts"]) for row in rows)


def story(result):
    return [(attempt.key, attempt.verdict.reward) for attempt in Run(Path(result["run_dir"])).attempts]


def test_a_bench_on_two_nodes_gives_one_processs_trials_though_a_node_is_killed(six, tmp_path, ray_folder):
    alone = json.loads(invoke("bench", six, *BENCH, "--out", tmp_path / "alone").stdout)["strategies"]["fleet"]
    assert 0 < alone["solved_at"]["4"] < 6
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | QUIET | LOOPBACK}
    script = Path(__file__).with_name("two_nodes.py")
    with subprocess.Popen([sys.executable, script], **pipes) as nodes:
        ray = ["--ray", nodes.stdout.readline().strip(), "--workers", "2"]
        with started("bench", six, *BENCH, "--out", tmp_path / "ray", *ray) as bench:
            wait_for(bench, "/6 ")
            before = workers_of(nodes)
            print(file=nodes.stdin, flush=True)
            assert nodes.stdout.readline() == "killed\n" and len(trials(tmp_path / "ray")) < 6
            printed, said = bench.communicate()
        assert len(before) == 2 and len({parent for _, parent in before}) == 2, "a model worker ran on each node"
    assert bench.returncode == 0, said
    assert json.loads(printed)["strategies"]["fleet"]["solved_at"] == alone["solved_at"]
    assert trials(tmp_path / "ray") == trials(tmp_path / "alone")


def workers_of(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "ModelWorker" in " ".join(child.cmdline()):
                found.append((child.pid, child.ppid()))
    return found


def test_two_workers_on_one_task_make_one_processs_attempts_and_stay_on_loopback():
    task = [ROOT / "tasks/pages/task.yaml", "--model", SMALL, "--generators", "model", "--attempts", "5"]
    alone = result_of("solve", *task)
    with started("solve", *task, "--json", "--ray", "local", "--workers", "2") as process:
        wait_for(process, "attempt 1/")
        family = psutil.Process(process.pid).children(recursive=True)
        sockets, commands = [], []
        for member in family:
            with suppress(psutil.Error):
                sockets += member.net_connections()
                commands.append(" ".join(member.cmdline()))
        shared = json.loads(process.communicate()[0])
    assert story(shared) == story(alone) and len(story(alone)) > 3
    assert sum("ModelWorker" in command for command in commands) == 2
    assert not any("dashboard.py" in command for command in commands)
    addresses = {end.ip for connection in sockets for end in (connection.laddr, connection.raddr) if end}
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert [member for member in psutil.wait_procs(family, 60)[1] if member.status() != "zombie"] == []


def test_ctrl_c_leaves_each_running_task_resumable(six, tiny):
    riddle = six / "riddle/task.yaml"
    flags = [
        "--model",
        tiny,
        "--generators",
        "model",
        "--attempts",
        "9999",
        "--json",
        "--ray",
        "local",
        "--workers",
        "2",
    ]
    with started("solve", riddle, riddle, riddle, *flags) as process:
        wait_for(process, "loaded")
        wait_for(process, "loaded")
        process.send_signal(signal.SIGINT)
        results = list(map(json.loads, process.communicate()[0].splitlines()))
    assert process.returncode == 130
    assert [Run(Path(result["run_dir"])).result.status for result in results] == ["interrupted"] * 2


def test_a_cluster_that_is_not_there_is_named(repo):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = result_of("fix", repo(CALC), "--ray", f"127.0.0.1:{closed.getsockname()[1]}")
    assert result["exit_code"] == 3 and "No Ray cluster answers" in result["error"]
    assert result_of("fix", repo(CALC), "--ray", "nonsense")["exit_code"] == 2
    assert "need --ray" in invoke("fix", repo(CALC), "--workers", "2").stderr


def test_screening_spreads_over_the_sandbox_workers_under_a_long_temporary_folder(repo, tmp_path, monkeypatch):
    (long := tmp_path / ("long" * 12)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    task = [repo(CALC), "--generators", "templates"]
    alone = result_of("fix", *task)
    with started("fix", *task, "--json", "--ray", "local", "--sandbox-workers", "2") as process:
        wait_for(process, "attempt 1/")
        family = psutil.Process(process.pid).children(recursive=True)
        hosts = []
        for member in family:
            with suppress(psutil.Error):
                hosts += [member] if "SandboxWorker" in " ".join(member.cmdline()) and member.children() else []
        shared = json.loads(process.communicate()[0])
    assert len(hosts) == 2 and story(shared) == story(alone) and shared["status"] == "solved"


def test_a_ray_without_the_private_function_is_not_started(repo, monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    result = result_of("fix", repo(CALC), "--ray", "local")
    assert result["exit_code"] == 3 and "start_api_server" in result["error"]
