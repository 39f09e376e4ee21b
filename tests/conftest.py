import gc
import os
import sys
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import platformdirs
import pytest
from hypothesis import settings

from fleet_agent.pipeline.solver import Solver
from fleet_agent.sandbox import fork_servers
from fleet_agent.sandbox.environments import interpreter
from tests.chat_server import chat_server
from tests.support import NO_MODEL, ROOT, SMALL, Scripted, ScriptedGenerator, lacking, lay_out, save_tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.register_profile("fuzz", derandomize=False, deadline=None, max_examples=5000, database=None)
settings.load_profile("seeded")
os.environ.setdefault("HF_HOME", str(platformdirs.user_cache_path("huggingface")))
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
_QUICK = {
    f"test_{name}.py"
    for names in (
        "architecture parsers recipes tasks edits patches editing intent servers languages merging",
        "suspicions invariants evasions reports memory export summary",
    )
    for name in names.split()
}
_SLOW_FIXTURES = {"small", "small_gguf", "tiny"}
_SLOWEST_FILES = {"test_examples.py", "test_ray.py", "test_compilers.py", "test_resume.py", "test_priors.py"}
# One process runs all the tests that use such a fixture, so that it is built once.
_COSTLY_FIXTURES = ("small_gguf", "solver", "pair", "traced")
_ENGINE = os.environ.get("DOCKER_HOST")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Start the slowest tests first, so that no core waits for one at the end.

    Tests count the engine's containers, so those that use it take turns even when others run in parallel.
    """
    items.sort(key=lambda item: item.path.name not in _SLOWEST_FILES)
    for item in items:
        if "engine" in item.fixturenames or "docker" in item.name:
            item.add_marker(pytest.mark.xdist_group("engine"))
        elif "llama.cpp" in item.name:  # it asks for the fixture only when it runs
            item.add_marker(pytest.mark.xdist_group("small_gguf"))
        elif costly := [name for name in _COSTLY_FIXTURES if name in item.fixturenames]:
            item.add_marker(pytest.mark.xdist_group(costly[0]))
        elif item.path.name in _QUICK and not _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.quick)


def pytest_collection_finish():
    """Keep the garbage collector from walking through torch and the other imported libraries again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_machine(tmp_path_factory):
    """No test reads the user's settings, writes to their folders, or finds a Docker engine by chance."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("FLEET_AGENT_", "GITHUB_", "GITLAB_", "CI_", "GH_", "VIRTUAL_ENV", "CONDA_PREFIX")):
                patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        patch.setenv("DOCKER_HOST", f"unix://{home}/no-engine.sock")
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        yield


@pytest.fixture(scope="session", autouse=True)
def inspect_our_python_once():
    """Each run asks again what is installed in the project's Python. Our own does not change during the tests."""
    ours, inspect = interpreter.inspect(sys.executable), interpreter.inspect.__wrapped__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            interpreter, "inspect", cache(lambda python: ours if python == sys.executable else inspect(python))
        )
        yield


@pytest.fixture(autouse=True)
def private_runs(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(autouse=True)
def shared_fork_servers(request, monkeypatch):
    """Runs share their sandboxes' fork servers, as the calls of one `Agent` do, unless a test is marked otherwise."""
    if request.node.get_closest_marker("own_fork_servers"):
        monkeypatch.setattr(fork_servers, "_kept", {})
        yield
        fork_servers.release()
    else:
        monkeypatch.setattr(fork_servers, "release", lambda: None)
        monkeypatch.setattr(fork_servers, "_MAX_KEPT", 16)
        yield


@pytest.fixture
def engine(monkeypatch):
    """A client of the real Docker engine, which the test's runs now find too."""
    from fleet_agent.sandbox.engine import ENGINE_ERRORS, connect
    from fleet_agent.sandbox.environments.base_image import DEFAULT_IMAGE
    from fleet_agent.sandbox.protocol import SandboxFault

    monkeypatch.setenv("DOCKER_HOST", _ENGINE) if _ENGINE else monkeypatch.delenv("DOCKER_HOST")
    try:
        client = connect()
        client.images.get(DEFAULT_IMAGE)
    except (SandboxFault, *ENGINE_ERRORS):
        lacking(f"needs a Docker engine with {DEFAULT_IMAGE}: see sandbox/")
    return client


@pytest.fixture
def repo(tmp_path):
    return lambda files, name="repo": lay_out(Path(tmp_path, name), files)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def small():
    from fleet_agent.models.local.loading import load

    return load(SMALL, "cpu")


@pytest.fixture(scope="session")
def small_gguf(tmp_path_factory):
    if not find_spec("llama_cpp"):
        lacking("needs the gguf extra")
    from fleet_agent.models.local import loading, profiles
    from tests.models.local.conversion import convert

    path = str(convert(SMALL, tmp_path_factory.mktemp("gguf") / "small.gguf"))
    loading.load(path, "cpu", sample=profiles.Sample([(ROOT / "tasks/ranges/ranges.py").read_text()]))
    return path


@pytest.fixture
def script(monkeypatch):
    """Makes every search follow a script, with no model. Returns the list of the generators that have been asked."""

    def follow(bodies):
        def generators(solver, writer, sites, is_only):
            return [ScriptedGenerator(site, bodies, seen) for site in sites]

        seen = []
        monkeypatch.setenv("FLEET_AGENT_GENERATORS", "model")
        monkeypatch.setenv("FLEET_AGENT_MODEL", "unused/model")
        monkeypatch.setattr(Solver, "model_generators", generators)
        monkeypatch.setattr(Solver, "may_converse", False)
        return seen

    return follow


@pytest.fixture
def script_model(monkeypatch, tiny):
    """Makes a tiny model's strategy follow a script. Returns the list of the prompts that it is given."""

    def follow(bodies):
        seen = []
        monkeypatch.setenv("FLEET_AGENT_GENERATORS", "model")
        monkeypatch.setenv("FLEET_AGENT_MODEL", tiny)
        monkeypatch.setattr(Solver, "strategy", lambda self, task: lambda frame: Scripted(frame, bodies, seen))
        return seen

    return follow


@pytest.fixture
def no_model(monkeypatch):
    """Leaves every generator on but the model."""
    monkeypatch.setenv("FLEET_AGENT_GENERATORS", NO_MODEL)


@pytest.fixture(params=["local", "docker"])
def either_sandbox(request, monkeypatch):
    if request.param == "docker":
        request.getfixturevalue("engine")
    monkeypatch.setenv("FLEET_AGENT_SANDBOX", request.param)
    return request.param


@pytest.fixture
def serve(monkeypatch):
    """Starts a scripted model server, which every run then uses. Returns it."""
    monkeypatch.setattr("fleet_agent.models.servers.server.FIRST_WAIT", 0.01)
    with ExitStack() as stack:

        def start(write, generators="conversation", **traits):
            server = stack.enter_context(chat_server(write, **traits))
            monkeypatch.setenv("FLEET_AGENT_SERVER", server.url)
            monkeypatch.setenv("FLEET_AGENT_GENERATORS", generators)
            return server

        yield start
