"""Which tests are set aside when a session-scoped fixture reads a variable that the sandbox withholds."""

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
