import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import fleet_agent
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.errors import InputError
from fleet_agent.pipeline.intake import run_context, task_context
from fleet_agent.pipeline.solver import Solver
from fleet_agent.repairs.small_model.generator import SharedModel
from fleet_agent.runs import priors
from fleet_agent.runs.store import Run
from fleet_agent.search import priors as search_priors
from fleet_agent.search import puct
from fleet_agent.search.priors import Lesson, Priors
from tests.support import CALC, FIX, SMALL, lay_out

BUGGY = '''def total(prices, count):
    """The sum of the first few prices."""
    result = 0
    for price in prices[:count + 4]:
        result += price
    return result
'''
TEST = """
from m import total
def test_it():
    assert total([1, 2, 4, 8], 2) == 15
    assert total([1, 2, 4, 8], 0) == 3
"""


def test_a_task_that_was_solved_is_solved_sooner_after_an_edit_and_a_resumed_run_keeps_its_priors(tmp_path):
    repo, solver = lay_out(tmp_path / "repo", {"m.py": BUGGY, "test_m.py": TEST}), Solver()
    task = {"repo": repo, "tests": [], "model": SMALL, "generators": "model", "priors": repo / "priors.safetensors"}

    def solve(**more):
        solver.priors_seen.clear()
        return solver.solve(task_context(task, more), Delivery())

    cut_short, first = solve(attempts=1), solve()
    run = Run(cut_short.run_dir)
    resumed = solver.solve(run_context(run, {"attempts": 32}), Delivery(), run)
    assert (first.status, resumed.status, resumed.attempts) == ("solved", "solved", first.attempts)
    learned = task["priors"].read_bytes()
    assert solver.solve(run_context(run, {}), Delivery(), Run(run.folder)).status == "solved"
    assert task["priors"].read_bytes() == learned, "a run teaches once"
    lay_out(repo, {"m.py": BUGGY.replace("result", "amount")})
    again = solve()
    assert again.status == "solved" and again.attempts < first.attempts


def test_the_task_prior_takes_the_place_of_a_half():
    tried, model = {1: puct.Tally(1, 0.5), 2: puct.Tally(1, 0.5)}, {1: 0.5, 2: 0.45, 3: 0.05}
    assert (puct.select(tried, model), puct.select(tried, model, {2: 0.75})) == (1, 2)


def test_it_is_bounded_and_keeps_what_won(monkeypatch):
    monkeypatch.setattr(search_priors, "MAX_STATES", 4)
    known, states = Priors(0.9), torch.eye(16)
    known.absorb([Lesson(states[0], 7, True), Lesson(states[0], 7, False)])
    known.absorb([Lesson(state, 1, False) for state in states] + [Lesson(states[0], n, False) for n in range(8, 99)])
    assert len(known.dsu) == 4 and len(known.at(states[0])) == search_priors.MAX_TOKENS
    assert (known.at(states[0])[7], known.at(states[1]), known.at(states[15])) == (0.75, {}, {1: 0.25})


def test_writers_at_once_lose_nothing(small, tmp_path):
    path, states = tmp_path / "new" / "priors", torch.eye(24)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda state: priors.teach(path, small, [Lesson(state, 5, True)]), states))
    assert [priors.read(path, small).at(state) for state in states] == [{5: 0.75}] * 24


def test_format_1_opens_and_another_models_file_is_refused(small, tmp_path):
    stored = shutil.copy(Path(__file__).with_name("stored") / "priors-1.safetensors", tmp_path / "priors")
    ours = replace(small, identity=small.identity.model_copy(update={"revision": "fixture"}))
    ours = replace(ours, calibration=replace(ours.calibration, layer=3))
    assert priors.read(stored, ours).at(torch.eye(8)[0]) == {5: 0.75, 6: 0.25}
    with pytest.raises(InputError, match="layer 3"):
        priors.read(stored, small)


def test_a_file_that_holds_something_else_is_left_alone(repo, script_model):
    script_model(FIX)
    folder = repo(CALC | {"notes.txt": "mine"})
    result = fleet_agent.fix(folder, priors=folder / "notes.txt")
    assert result.exit_code == 2 and "not a priors file" in result.error
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_pass_that_the_holdout_refuses_is_no_win(repo, script_model, monkeypatch):
    wins = []
    monkeypatch.setattr(SharedModel, "lessons", lambda self, kept: wins.extend(key in kept for key, _ in self._choices))
    script_model({"add": ["return 5 if b else a", "return a + b"]})
    folder = repo(CALC | {"test_held.py": "import calc\ndef test_held():\n    assert calc.add(777, 1) == 778\n"})
    assert fleet_agent.fix(folder, holdout=["test_held.py"], priors=folder.parent / "priors").status == "solved"
    assert wins == [False, True]
