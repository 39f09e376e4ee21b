"""How fast screening is on real bugs, and whether it agrees with running the tests from files.

Usage: python benchmarks/screening.py real-bugs.json --clones DIR [--sandbox docker] [--edits N] [--compare N]
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from fleet_agent.bench.cases import Case, environment, find_clone, read_cases, rebuild
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.meter import Meter
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.repairs.queues import template_queues
from fleet_agent.repairs.screener import Screener
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite import screen

BATCH = 64


def measure(case: Case, repo: Path, options: argparse.Namespace) -> tuple[float, Counter[str]]:
    """Return edits a second at the likeliest function, with the collection, and counts of agreement."""
    os.environ.update(VIRTUAL_ENV=str(environment(case)), PYTHONPATH=str(repo / case.pythonpath))
    sandbox: dict[str, object] = {"kind": options.sandbox}
    if options.sandbox == "docker":
        packages = " ".join(["pytest", *case.requirements])
        sandbox |= {"image": "fleet-agent-sandbox:1", "setup": f"python3 -m pip install --upgrade {packages}"}
    context, meter = intake.repo_context(repo, case.pytest_args, {"sandbox": sandbox}), Meter()
    with closing(Pool(context.sandboxes(lambda _: None), 1, meter)) as pool:
        found = inspect(context, pool, options.sandbox, lambda _: None)
        baseline, jobs = found.baseline, found.suite.jobs
        sites = context.locator.sites(baseline, found.change)
        candidates: list[Candidate] = []
        began = time.perf_counter()
        for source in template_queues(baseline, sites, found.change):
            if len(candidates) < options.edits:
                asked = source.generator.ask(baseline, options.edits - len(candidates))
                candidates += [candidate for candidate in asked if screen.can_swap(candidate, baseline.suite, jobs)]
        screener = Screener(found.suite)
        batches = [candidates[start : start + BATCH] for start in range(0, len(candidates), BATCH)]
        screened = [seen for batch in batches for seen in screener.screen(batch)]
        rate = len(candidates) / (time.perf_counter() - began)
        counts: Counter[str] = Counter()
        # Every edit that passes the failing tests is compared, and an even spread of the rest.
        step = max(1, len(candidates) // max(1, options.compare))
        for number, (candidate, fast) in enumerate(zip(candidates, screened, strict=True)):
            if options.compare and (number % step == 0 or fast.clears):
                slow = pool.run(lambda box, one=candidate: screen.from_files(one, baseline.suite, jobs, box))
                verdicts = ["passes" if seen.passed == seen.total > 0 else "fails" for seen in (fast, slow)]
                counts[" / ".join(verdicts)] += 1
                if verdicts[0] != verdicts[1]:
                    print(f"  {case.id}: screened {verdicts[0]}, from files {verdicts[1]}: {candidate.origin.how}")
    return rate, counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--clones", type=Path)
    parser.add_argument("--sandbox", default="local")
    parser.add_argument("--edits", type=int, default=300, help="to screen for each bug")
    parser.add_argument("--compare", type=int, default=0, help="of those, to run from files as well")
    parser.add_argument("--only", default="", help="a prefix of the bugs' ids")
    options = parser.parse_args()
    rates, total = [], Counter[str]()
    for case in read_cases(options.data) or ():
        if case.id.startswith(options.only):
            with tempfile.TemporaryDirectory() as scratch:
                rebuild(case, find_clone(case, options.clones), repo := Path(scratch, "repo"))
                rate, counts = measure(case, repo, options)
            rates.append(rate)
            total += counts
            print(f"{case.id}: {rate:.0f} edits a second {dict(counts) or ''}", flush=True)
    print(f"median: {statistics.median(rates):.0f} edits a second. Screened / from files: {dict(total)}")


if __name__ == "__main__":
    main()
