"""The world fails. Each fault is staged on a socket, a folder or a process that the test itself made."""

import json
import os
import resource
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import fleet_agent
from fleet_agent.delivery import patches
from fleet_agent.errors import EnvironmentFault
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runs.store import Run
from tests.support import CALC, COMMAND, committed, contents, save_tiny


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Relay(socketserver.ThreadingUnixStreamServer):
    """Stands between a run and the real engine, and can drop every connection as a dying engine does."""

    daemon_threads = True

    def __init__(self, path, engine):
        super().__init__(str(path), socketserver.BaseRequestHandler)
        self.engine, self.open, self.up = engine, [], True
        self.at_next_test = None  # called once, when a test's result is on its way. That result is lost

    def finish_request(self, near, address):
        with socket.socket(socket.AF_UNIX) as far, suppress(OSError):
            far.connect(self.engine)
            self.open.append(near)
            while self.up:
                source = select.select([near, far], [], [])[0][0]
                if not (chunk := source.recv(65536)):
                    return
                if source is far and b"test_add" in chunk and (trouble := self.at_next_test):
                    self.at_next_test = None
                    return trouble()
                (far if source is near else near).sendall(chunk)

    def drop(self, for_good):
        self.up = not for_good
        for connection in self.open:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("for_good", [False, True], ids=["restarts", "dies"])
def test_an_engine_that_goes_in_the_middle_of_a_test_gives_no_wrong_reward(
    repo, script, engine, monkeypatch, tmp_path_factory, for_good
):
    real = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
    path, dropped = tmp_path_factory.mktemp("e") / "s", []

    def drop_during_the_next_test():
        relay.at_next_test = lambda: dropped.append(relay.drop(for_good))

    with serving(Relay(path, real)) as relay:
        monkeypatch.setenv("DOCKER_HOST", f"unix://{path}")
        script({"add": ["return 1", drop_during_the_next_test, "return a + b"]})
        result = fleet_agent.fix(repo(CALC), sandbox="docker")
        if for_good:
            assert (result.exit_code, result.attempts) == (3, 1) and "doctor" in result.error
            relay.up = True
            script({"add": ["return 1", "return a + b"]})
            result = fleet_agent.resume(result.run_dir)
    assert dropped and result.status == "solved"
    assert [attempt.verdict.clears for attempt in Run(result.run_dir).attempts] == [False, True]


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_that_fills_ends_the_run_and_it_can_go_on(repo, script, tmp_path):
    bodies, folder = [f"return {n}" for n in range(10, 16)] + ["return a + b"], repo(CALC)
    with files_limited_to(3000) as fill:
        script({"add": [fill, *bodies]})
        result = fleet_agent.fix(folder, apply=True)
    assert result.exit_code == 3 and "Free some space" in result.error and 0 < result.attempts < 6
    assert (folder / "calc.py").read_text() == CALC["calc.py"]
    script({"add": bodies})
    resumed = fleet_agent.resume(result.run_dir)
    assert (resumed.status, resumed.attempts) == ("solved", 7)


def test_a_disk_that_fills_while_applying_leaves_the_tree_as_it_was(repo):
    folder = repo({"a.py": "a = 1234\n", "b.py": "b = 1\n"})
    workspace, before = Workspace(folder), contents(folder)
    with files_limited_to(100) as fill, pytest.raises(EnvironmentFault, match="Nothing was applied"):
        fill()
        patches.apply(workspace, {"a.py": b"a = 2\n", "new.py": b"c = 3\n", "b.py": b"b = 2\n" * 99})
    assert contents(folder) == before


class Hub(BaseHTTPRequestHandler):
    """Serves `server.folder` as any model, in the manner that the model's name asks for."""

    def do_GET(self):
        files, commit = {path.name: path.read_bytes() for path in self.server.folder.iterdir()}, "a" * 40
        name = self.path.partition("?")[0].rpartition("/")[2]
        if "/gated" in self.path or "/missing" in self.path:
            gated = "/gated" in self.path
            return self.answer(403 if gated else 404, b"", {"X-Error-Code": "GatedRepo" if gated else "RepoNotFound"})
        if name not in files:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        if name == "model.safetensors" and self.command == "GET" and self.server.broken:
            return self.answer(200, files[name][:999])
        self.answer(200, files[name], {"X-Repo-Commit": commit, "ETag": sha1(name.encode()).hexdigest()})

    do_HEAD = do_GET

    def answer(self, code, body, headers=()):
        self.send_response(code)
        for key, value in {"Content-Length": str(len(body)), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


def test_each_way_that_a_download_fails_is_named_and_a_broken_one_is_finished_later(tiny, tmp_path):
    locate = (
        "import sys\nfrom fleet_agent.errors import EnvironmentFault\n"
        "from fleet_agent.models.local.weights import locate\n"
        "try: print(locate(sys.argv[1], len)[0])\nexcept EnvironmentFault as error: print(error)"
    )
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Hub)) as hub:
        hub.folder, hub.broken = Path(tiny), True
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}

        def fetch(name, **more):
            return subprocess.check_output([COMMAND[0], "-c", locate, name], env=own | more, text=True).strip()

        assert "hf auth login" in fetch("own/gated")
        assert "has no model own/missing" in fetch("own/missing")
        assert "Cannot download" in fetch("own/model", HF_HUB_OFFLINE="1")
        assert "Cannot download" in fetch("own/model")
        hub.broken = False
        folder = fetch("own/model")
        assert Path(folder, "model.safetensors").read_bytes() == Path(tiny, "model.safetensors").read_bytes()
        assert fetch("own/model", HF_HUB_OFFLINE="1") == folder


def test_a_model_that_is_too_large_is_refused_before_it_is_read(repo, tmp_path):
    model = save_tiny(tmp_path / "model")
    header = json.dumps({"weight": {"dtype": "F32", "shape": [2**41], "data_offsets": [0, 2**43]}}).encode()
    Path(model, "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(Path(model, "model.safetensors"), 8 + len(header) + 2**43)  # sparse
    result = fleet_agent.fix(repo(CALC), model=model, generators="model")
    assert result.exit_code == 3 and "needs 4096 GiB" in result.error and "smaller --model" in result.error


def test_two_runs_share_a_repository_a_run_folder_and_a_cold_cache(repo, tmp_path):
    folder, model = committed(repo(CALC)), save_tiny(tmp_path / "model")
    command = [
        *COMMAND,
        "fix",
        folder,
        "--model",
        model,
        "--generators",
        "model",
        "--attempts",
        "3",
        "--json",
        "--out",
        folder / "runs",
    ]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    one, other = (Run(Path(json.loads(process.communicate()[0])["run_dir"])) for process in processes)
    assert one.folder != other.folder and one.result.error is None
    assert [attempt.key for attempt in one.attempts] == [attempt.key for attempt in other.attempts] != []
