"""The weights by which the model's splices are ranked."""

import pickle
import tempfile
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
from logit import Contest, Weights, fit, held_out

from fleet_agent.bench.problems import Coding
from fleet_agent.config.fitted import WEIGHTS
from fleet_agent.config.folders import write_atomically
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.meter import Meter
from fleet_agent.models.local.loading import Model, load
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.repairs.screener import Screener
from fleet_agent.repairs.small_model.seed import Seed
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.repairs.small_model.splice import Splice
from fleet_agent.repairs.small_model.splicing import Splicer
from fleet_agent.sandbox.pool import Pool
from fleet_agent.search.memory import Memory

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
START, SPREAD, FOLDS = WEIGHTS["splices"], 0.3, 4
SPLICES, READ, TOLD = 100, 16, (0, 1, 2, 4, 8)


@cache
def model() -> Model:
    return load(MODEL)


def collect(problem: Coding, folder: Path, fold: str) -> list[Contest]:
    """Screen the best splices. After the first 0, 1, 2, 4 and 8 have failed, which of the rest is the fix?"""
    for name, text in problem.files.items():
        (folder / name).write_text(text)
    task = {**problem.task, "repo": folder, "sandbox": {"kind": "local", "timeout": 1}}
    context, meter = intake.task_context(task, {}), Meter()
    with closing(Pool(context.sandboxes(lambda _: None), 1, meter)) as pool:
        found = inspect(context, pool, "local", lambda _: None)
        if not found.baseline.suite.failing:
            return []
        site = context.locator.sites(found.baseline, found.change)[0]
        splicer, splices = best_splices(SitePrompt(model(), site, set()))
        origin = Origin("model", site.span.label, "splice", site.group)
        candidates = [Candidate(found.baseline, splice.edit.edits, origin) for splice in splices]
        screener = Screener(found.suite)
        verdicts = screener.screen(candidates)
    return contests_of(splicer, splices, verdicts, fold)


def best_splices(frame: SitePrompt) -> tuple[Splicer, list[Splice]]:
    engine, memory = frame.model.engine, Memory(frame.model.calibration.similarity)
    engine.forget()
    splicer, steps = Splicer(memory), engine.score(frame.prompt, [frame.old])[0]
    splicer.add(Seed(frame, memory, frame.old, steps))
    splicer.take()
    splicer.look_ahead(splicer.leaders(READ))
    return splicer, splicer.leaders(SPLICES)


def contests_of(splicer: Splicer, splices: list[Splice], verdicts: list[Evaluation], fold: str) -> list[Contest]:
    right, contests = np.array([verdict.clears for verdict in verdicts]), []
    for told in range(min(right.argmax(), TOLD[-1]) + 1 if right.any() else 0):
        if told in TOLD:
            rest = splices[told:]
            rows = [splice.features | {"feedback": splicer.feedback(splice)} for splice in rest]
            bonuses = [s.score - sum(START[name] * value for name, value in s.features.items()) for s in rest]
            features = np.array([[row.get(name, 0.0) for name in START] for row in rows], dtype=float)
            contests.append(Contest(fold, -np.array(bonuses), -features, right[told:]))
        splicer.learn(splices[told], verdicts[told])
    for contest in contests:
        contest.share = 1 / len(contests)
    return contests


def contests_for(problem: Coding, number: int, folder: Path) -> list[Contest]:
    """Return the problem's contests from the folder, making them first if they are not there."""
    path = folder / f"splices-{number}.pickle"
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            write_atomically(path, pickle.dumps(collect(problem, Path(scratch), str(number % FOLDS))))
    return pickle.loads(path.read_bytes())


def rank(contest: Contest, weights: Weights) -> int:
    costs = contest.offsets + contest.features @ np.array(list(weights.values()))
    return 1 + int((costs < costs[contest.right].min()).sum())


def fit_splices(problems: Sequence[Coding], folder: Path) -> Weights:
    pools = list(filter(None, (contests_for(problem, n, folder) for n, problem in enumerate(problems))))
    contests = [contest for pool in pools for contest in pool]
    folds = {fold: held_out(contests, START, SPREAD, fold) for fold in map(str, range(FOLDS))}
    for name, weights in (("present", dict.fromkeys(folds, START)), ("held-out", folds)):
        ranks = [rank(pool[0], weights[pool[0].repo]) for pool in pools]
        tops = [sum(found <= most for found in ranks) for most in (1, 3, 8)]
        print(f"splices, {name} weights: of {len(pools)} with a fix, it is in the first 1, 3 and 8 for {tops}")
    return fit(contests, START, SPREAD)
