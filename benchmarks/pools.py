"""For each case, the edits that need no model and pass its tests, and the maintainers' own fix.

With these stored, choices and doubts are compared offline.
"""

import os
import pickle
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from fleet_agent.bench.case_trials import normalised, passes_hidden_test
from fleet_agent.bench.cases import Case, InjectedBug, RealBug, commit_files, environment, find_clone, rebuild
from fleet_agent.config.folders import write_atomically
from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.meter import Meter
from fleet_agent.judge.evidence import Evidence, gather
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.repairs.queues import EditQueue, edit_queues
from fleet_agent.repairs.screener import Screener
from fleet_agent.repo.change import Change
from fleet_agent.repo.workspace import is_product_code
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite import screen

EDITS, SECONDS, PASSING, BATCH, HOPELESS = 4000, 20, 12, 128, 3.5


@dataclass
class Passed:
    evidence: Evidence
    right: bool  # by the hidden test or, for an injected bug, by restoring the commit's code


@dataclass(eq=False)
class CasePool:
    case: Case
    baseline: Baseline
    change: Change
    passing: list[Passed]  # in the order of their costs
    theirs: Evidence | None  # of the maintainers' fix


def collect(case: Case, repo: Path, wanted: Changes) -> CasePool:
    """`wanted` has the source files as the maintainers left them. A wider fix has no way to label other edits."""
    os.environ.update(VIRTUAL_ENV=str(environment(case)), PYTHONPATH=str(repo / case.pythonpath))
    context, meter = intake.repo_context(repo, case.pytest_args, {"sandbox": "local"}), Meter()
    with closing(Pool(context.sandboxes(lambda _: None), 1, meter)) as pool:
        found = inspect(context, pool, "local", lambda _: None)
        baseline, change, suite, jobs = found.baseline, found.change, found.baseline.suite, found.suite.jobs
        sites = list(context.locator.sites(baseline, change))
        kinds = ("names", "history", "templates") if isinstance(case, RealBug | InjectedBug) else ()
        sources = edit_queues(kinds, baseline, sites, change, found.suite, context.locator.permits)
        likeliest = _likeliest(baseline, sources)
        asked = [c for c in likeliest if c.origin.cost < 6 or screen.can_swap(c, suite, jobs)][:EDITS]
        screener, screened, cleared = Screener(found.suite), {}, []
        deadline, size = time.monotonic() + SECONDS, 8
        while asked and time.monotonic() < deadline and len(cleared) < PASSING:
            batch, asked = sorted(asked[:size], key=lambda c: (c.origin.site, c.edits)), asked[size:]
            screened |= dict(zip(batch, screener.screen(batch), strict=True))
            cleared = sorted({c.key: c for c in screened if screened[c].clears}.values(), key=lambda c: c.origin.cost)
            asked = [c for c in asked if not cleared or c.origin.cost < cleared[0].origin.cost + 2 * HOPELESS]
            size = min(BATCH, 2 * size)
        theirs = Candidate.of_changes(baseline, wanted, Origin("patch", "", "", tuple(suite.failing), reasoned=True))
        tried = [*cleared[:PASSING], theirs]
        *scored, own = zip(tried, map(found.suite.score, tried), strict=True)
        kept = [(c, seen) for c, seen in scored if len(seen.fixed) == len(suite.failing) and seen.clears]
        evidence = gather(kept, found.suite, change) if kept else []
        of_theirs = gather([own], found.suite, change)[0] if own[1].clears else None
    passing = [Passed(each, _is_right(case, repo, each.candidate, wanted)) for each in evidence]
    return CasePool(case, baseline, change, passing, of_theirs)


def _is_right(case: Case, repo: Path, candidate: Candidate, wanted: Changes) -> bool:
    if isinstance(case, RealBug):
        return passes_hidden_test(case, repo, candidate.changes)
    now, goal = (replace(candidate.baseline, changes=changes) for changes in (candidate.changes, wanted))
    return all(
        normalised(now.source(p).content) == normalised(goal.source(p).content) for p in {*wanted, *candidate.changes}
    )


def _likeliest(baseline: Baseline, sources: list[EditQueue]) -> list[Candidate]:
    found = [c for source in sources for _ in range(EDITS // 1000) for c in source.generator.ask(baseline, 1000)]
    return sorted(found, key=lambda candidate: (not candidate.origin.certain, candidate.origin.cost))


def pool_of(case: Case, folder: Path, clones: Path | None) -> CasePool:
    """Return the case's pool from the folder, making it first if it is not there."""
    path = folder / f"{case.id}.pickle"
    if not path.exists():
        clone = find_clone(case, clones)
        files = commit_files(case.commit if isinstance(case, InjectedBug) else case.fix_commit, clone)
        with tempfile.TemporaryDirectory() as scratch:
            rebuild(case, clone, repo := Path(scratch, "repo"))
            wanted = {name: content for name, content in files.items() if is_product_code(name)}
            write_atomically(path, pickle.dumps(collect(case, repo, wanted)))
    return pickle.loads(path.read_bytes())
