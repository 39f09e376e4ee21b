"""The whole product, with a real model."""

import json
import subprocess

import pytest

import fleet_agent
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.pipeline.intake import task_context
from fleet_agent.pipeline.solver import Solver
from tests.support import CALC, COMMAND, MEDIUM, ROOT, SMALL, invoke

EXAMPLES = sorted(path.parent.name for path in ROOT.glob("tasks/*/task.yaml"))


@pytest.fixture(scope="module")
def solver():
    return Solver()


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != "pages"])  # which has the next test
def test_every_example_is_solved(solver, name):
    settings = {"model": MEDIUM, "min_confidence": "low"}  # so small a model is seldom sure
    settings |= {"attempts": 1} if name == "no-tests" else {}  # it has no pass to wait for
    result = solver.solve(task_context(ROOT / "tasks" / name / "task.yaml", settings), Delivery())
    assert result.status == ("unverified" if name == "no-tests" else "solved"), result


def test_the_first_example_needs_a_search_and_gives_one_patch_in_both_sandboxes(engine):
    def run(sandbox):
        done = subprocess.run(
            [ROOT / "scripts/example", "--json", "--sandbox", sandbox], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    local, docker = run("local"), run("docker")
    assert local["sandbox"].startswith("local") and docker["sandbox"].startswith("docker")
    assert (local["attempts"], local["screened"]) == (docker["attempts"], docker["screened"])
    assert local["generators"] == ["model"] and local["ruled_out"]["pages.py::page_count"] > 1
    assert (ROOT / local["patch"]).read_bytes() == (ROOT / docker["patch"]).read_bytes()


@pytest.mark.parametrize("strategy", ["fleet", "fleet-logits", "paper", "sampling"])
def test_contradictory_tests_end_unsolved_with_no_program_tried_twice(repo, strategy):
    code = "def score(a, b):\n    pass\n"  # open enough that sampling has more than one answer
    tests = "from calc import score\ndef test_it():\n    assert score(4, 7) == 2\n    assert score(4, 7) == 3\n"
    result = fleet_agent.fix(repo({"calc.py": code, "test_calc.py": tests}), model=SMALL, strategy=strategy, attempts=3)
    lines = (result.run_dir / "attempts.jsonl").read_text().splitlines()
    assert (result.status, result.exit_code) == ("unsolved", 1)
    assert len({json.loads(line)["body"] for line in lines}) == result.attempts > 1


def test_a_closed_stdout_changes_no_exit_code(repo):
    command = [*COMMAND, "fix", repo(CALC), "--", "-k", "double"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 0


def test_doctor_says_what_works_and_how_to_fix_the_rest(tiny):
    checks = {
        check["name"]: check for check in json.loads(invoke("doctor", "--json", "--model", tiny).stdout)["checks"]
    }
    assert {name for name, check in checks.items() if check["state"] != "ok"} == {"sandbox docker"}
    assert invoke("doctor").exit_code == 0
    insisting = invoke("doctor", "--sandbox", "docker")
    assert insisting.exit_code == 3 and "Start it" in insisting.stdout
