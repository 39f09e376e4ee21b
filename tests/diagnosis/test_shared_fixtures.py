"""Which tests are set aside when a session-scoped fixture reads a variable that the sandbox withholds."""

import pytest

import fleet_agent

CONFTEST = """import os, socket, pytest

@pytest.fixture(scope="session", autouse=True)
def telemetry():
    os.getenv("SHOP_NO_TRACKING")
    socket.socket(socket.AF_UNIX).connect_ex("not-started-yet.sock")
    yield
    os.getenv("SHOP_NO_TRACKING")

@pytest.fixture(scope="session")
def database():
    return os.environ["SHOP_DSN"]

@pytest.fixture(scope="session")
def key():
    return os.getenv("SHOP_KEY")

@pytest.fixture
def client(database):
    return database
"""
TESTS = """def test_first(): assert 1 == 2
def test_client(client): pass
def test_client_again(client): pass
def test_key(key): assert key.split(":")[1]
def test_key_again(key): assert key.split(":")[1]
def test_last(): assert 3 == 4
"""


def test_only_the_tests_that_need_the_variable_are_set_aside(repo, monkeypatch):
    for name in ("SHOP_NO_TRACKING", "SHOP_DSN", "SHOP_KEY"):
        monkeypatch.setenv(name, "a:b")
    result = fleet_agent.diagnose(repo({"conftest.py": CONFTEST, "test_it.py": TESTS}))
    assert result.failing == ["test_it.py::test_first", "test_it.py::test_last"]
    assert len(result.skipped) == 4
    warnings = " ".join(result.warnings)
    assert "--env SHOP_DSN" in warnings and "--env SHOP_KEY" in warnings and "SHOP_NO_TRACKING" not in warnings


SERVER = """import subprocess, sys, pytest, shop

@pytest.fixture(scope="session", autouse=True)
def server():
    subprocess.run([sys.executable, "-c", "import shop"], check=True)
"""
SHOP = """import os

def is_tracking():
    return not os.getenv("SHOP_NO_TRACKING")

def start():
    is_tracking()

start()
KEY = os.getenv("SHOP_KEY")

def key():
    return KEY
"""


@pytest.mark.parametrize(("check", "is_set_aside"), [("1 == 2", False), ("shop.key()", True)])
def test_a_fixtures_subprocess_that_imports_the_project_is_not_the_tests_use(repo, monkeypatch, check, is_set_aside):
    for name in ("SHOP_NO_TRACKING", "SHOP_KEY"):
        monkeypatch.setenv(name, "a:b")
    tests = f"import shop\ndef test_first():\n    assert {check}\ndef test_last():\n    assert 3 == 4\n"
    result = fleet_agent.diagnose(repo({"conftest.py": SERVER, "shop.py": SHOP, "test_it.py": tests}))
    assert result.skipped == (["test_it.py::test_first"] if is_set_aside else [])
    assert "SHOP_NO_TRACKING" not in " ".join(result.warnings)
