"""The action, the templates and the script that they run."""

import json
import os
import subprocess
import sys

import yaml

from tests.chat_server import chat_server, fenced, in_turn
from tests.support import CALC, ROOT, committed

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
WORKFLOW = yaml.safe_load((ROOT / "templates/github-workflow.yml").read_text())
FIRST_ON_NODE_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6}


def test_the_actions_step_installs_no_torch_and_that_install_works_with_a_server(repo, tmp_path):
    folder = committed(repo(CALC | {"calc.py": CALC["calc.py"].replace("return a - b", "n = a + b\n    return nn")}))
    source = tmp_path / "source"  # a copy, since pip builds in place
    source.mkdir()
    subprocess.run(["cp", "-r", "fleet_agent", "scripts", "pyproject.toml", "README.md", source], cwd=ROOT, check=True)
    (step,) = (step for step in ACTION if step.get("id") == "search")
    env = dict.fromkeys(step["env"], "") | {"PYTHON": sys.executable, "PYTEST_ARGS": "-k add"}
    env |= {"GITHUB_ACTION_PATH": str(source), "RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
    subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=folder, env=os.environ | env, check=True)
    assert (tmp_path / "output").read_text().count("status=") == 1
    assert "status=solved" in (tmp_path / "output").read_text()
    assert list(tmp_path.glob("fleet-agent/lib/*/site-packages/click"))
    assert not list(tmp_path.glob("fleet-agent/lib/*/site-packages/torch"))
    sizes = (path.lstat().st_size for path in (tmp_path / "fleet-agent").rglob("*"))
    assert sum(sizes) < 200e6

    def fix(*flags):
        command = [tmp_path / "fleet-agent/bin/fleet-agent", "fix", repo(CALC, "bug"), "--json", *flags]
        return json.loads(subprocess.run(command, capture_output=True).stdout)

    assert "pip install ." in fix("--generators", "model")["error"]
    with chat_server(in_turn(fenced("def add(a, b):\n    return a + b\n"), "VERDICT: accept")) as server:
        assert fix("--server", server.url)["fixed"] == ["test_calc.py::test_add"]


def test_what_only_a_hosted_runner_would_show():
    used = {
        s["uses"]: s for s in (*ACTION, *WORKFLOW["jobs"]["fix"]["steps"]) if s.get("uses", "").startswith("actions/")
    }
    for name, step in used.items():
        path, _, version = name.partition("@v")
        assert int(version) >= FIRST_ON_NODE_24[path.split("/")[1]]
        assert "cache" not in path or "runner.arch" in step["with"]["key"]
        assert "upload" not in path or "github.server_url" in step["if"]
    assert "github.ref }}" in WORKFLOW["concurrency"]["group"]  # a fork's `main` is then not the upstream's
