"""`bench --history`."""

import json

import pytest

from fleet_agent.cli.bench_history import is_about_the_model
from tests.chat_server import fenced
from tests.support import commit, committed, contents, environment, git, invoke, lay_out

START = {
    "m.py": "def size(text):\n    return 1\n",
    "test_m.py": "from m import size\n\ndef test_one():\n    assert size('a') == 1\n",
}
FIX = {
    "m.py": "def size(text):\n    return len(text.split())\n",
    "test_m.py": START["test_m.py"] + "\ndef test_two():\n    assert size('a b') == 2\n",
}


def test_models_are_scored_on_the_log_against_the_maintainers_behaviour(repo, serve, tmp_path):
    bodies = {"good": "sum(1 for _ in text.split())", "poor": "text.count(' ') + 1"}
    server = serve(
        lambda request: fenced(f"def size(text):\n    return {bodies[request['model']]}\n"), models=tuple(bodies)
    )
    folder = commit(committed(repo(START)), "Count words", FIX)
    before, flags = contents(folder), ["bench", "--history", folder, "--out", tmp_path / "out"]
    table = invoke(*flags, "--model", "good").stdout
    assert "good" in table and "tokens" in table  # the last column fits in 80 characters
    rows = json.loads(invoke(*flags, "--model", "poor", "--json").stdout)["models"]
    rows = {name.removesuffix(" --generators conversation"): row for name, row in rows.items()}
    assert {name: (row["right"], row["wrong"]) for name, row in rows.items()} == {"good": (1, 0), "poor": (0, 1)}
    asked = len(server.requests)
    assert invoke(*flags, "--model", "poor").exit_code == 0 and len(server.requests) == asked  # it has resumed
    assert rows["good"]["tokens"] > 0 and "len(text.split())" not in server.sent and contents(folder) == before


@pytest.mark.parametrize(
    ("error", "stops_the_benchmark"),
    [
        ("The model server at http://localhost:1 cannot be reached.", True),
        ("The device ran out of memory. Choose a smaller --model, or --device cpu.", True),
        ("shop/models.py imports `yaml`, which is not installed where the tests run.", False),
        ("tests/test_model.py needs shop.model, from model/data.csv, which is not in the copy.", False),
    ],
)
def test_only_a_fault_of_the_model_stops_the_benchmark(error, stops_the_benchmark):
    assert is_about_the_model(error) == stops_the_benchmark


def test_a_history_with_no_usable_fix_gets_the_reason(repo, no_model):
    folder = committed(repo(START))
    assert "No recent commit" in invoke("bench", "--history", folder).stderr
    commit(folder, "Tidy", {name: text + "\n# tidied\n" for name, text in START.items()})
    said = invoke("bench", "--history", folder).stderr
    assert "none fails before and passes after" in said and "pass without its code too" in said
    git(folder, "clone", "--quiet", "--depth=1", folder.as_uri(), "shallow")
    assert "--unshallow" in invoke("bench", "--history", folder / "shallow").stderr


def test_an_editable_project_is_rebuilt_with_its_built_files_and_none_of_its_future(repo, serve):
    def laid(files):
        code = "import dep, _version\n" + files["m.py"]
        return {"code/m.py": code, "other/unused.py": "", ".gitignore": ".venv\n_version.py\n"}

    server = serve(lambda _: fenced("def size(text):\n    import later\n    return later.size(text)\n"))
    settings = {"pyproject.toml": '[tool.fleet-agent]\nmodel = "old"\n'}
    folder = committed(repo(laid(START) | settings | {"test_old.py": START["test_m.py"]}))
    (folder / "test_old.py").unlink()
    commit(folder, "Count words", laid(FIX) | {"test_m.py": FIX["test_m.py"]})
    commit(folder, "Later", {"code/later.py": FIX["m.py"], "pyproject.toml": ""})
    packages = environment(lay_out(folder, {"code/_version.py": ""}), folder / "other", folder / "code")
    assert "No module named 'dep'" in invoke("bench", "--history", folder).stderr
    (packages / "dep.py").write_text("")
    (row,) = json.loads(invoke("bench", "--history", folder, "--json", "--attempts", 2).stdout)["models"].values()
    assert row["unsolved"] == 1 and "No module named 'later'" in server.sent
