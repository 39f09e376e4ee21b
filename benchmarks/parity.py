"""Whether each test comes out in the sandbox as under plain pytest, and what the first look costs.

It runs the project's own tests outside any sandbox, so give it only projects that you trust.

Usage: python benchmarks/parity.py real-bugs.json --clones DIR
       VIRTUAL_ENV=ENV python benchmarks/parity.py REPO [-- PYTEST_ARGS]
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from fleet_agent.bench.cases import environment, find_clone, read_cases, rebuild
from fleet_agent.core.meter import Meter
from fleet_agent.errors import FleetError
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.sandbox.pool import Pool

WORDS = {"PASSED": "passed", "XPASS": "passed", "SKIPPED": "skipped", "XFAIL": "skipped"}


def compare(name: str, repo: Path, arguments: list[str]) -> None:
    began = time.perf_counter()
    context = intake.repo_context(repo, arguments, {"sandbox": "local"})
    with closing(Pool(context.sandboxes(lambda _: None), 1, Meter())) as pool:
        try:
            suite = inspect(context, pool, "local", lambda _: None).baseline.suite
        except FleetError as error:
            print(f"{name}: named to the user: {error}", flush=True)
            return
    ours, began = time.perf_counter() - began, time.perf_counter()
    python = Path(os.environ["VIRTUAL_ENV"], "bin/python")
    command = [python, "-m", "pytest", *arguments, "--verbosity=1", "--tb=no", "-p", "no:cacheprovider"]
    output = subprocess.run(command, cwd=repo, capture_output=True, text=True, check=False).stdout
    plain, outside = time.perf_counter() - began, {}
    for test, word in re.findall(r"^(\S+::.*?)(?: <- \S+)? (PASSED|XPASS|SKIPPED|XFAIL|FAILED|ERROR)\b", output, re.M):
        if outside.get(test) != "failing":
            outside[test] = WORDS.get(word, "failing")
    inside = {
        test: kind
        for kind in ("passed", "skipped", "failing")
        for test in getattr(suite, kind.replace("passed", "passing"))
    }
    named = {*suite.blocked, *suite.flaky}
    differing = [test for test in outside if inside.get(test) != outside[test] and test not in named]
    within = "within" if ours < 3 * plain + 5 else "OVER"
    print(
        f"{name}: {len(outside)} tests, {len(differing)} differ, {len(named)} named; "
        f"{ours:.1f} s against {plain:.1f} s, {within} 3 runs and 5 s",
        flush=True,
    )
    for test in differing[:6]:
        said = suite.failing[test].message[:200] if test in suite.failing else ""
        print(f"  {test}: {outside[test]} outside, {inside.get(test)} inside {said}")
    for test, cause in list(suite.blocked.items())[:3]:
        print(f"  {test}: {outside.get(test)} outside, and named: {cause}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--clones", type=Path)
    options = parser.parse_args()
    if options.source.is_dir():
        compare(options.source.name, options.source, options.arguments)
        return
    for case in read_cases(options.source) or ():
        with tempfile.TemporaryDirectory() as scratch:
            rebuild(case, find_clone(case, options.clones), repo := Path(scratch, "repo"))
            os.environ.update(VIRTUAL_ENV=str(environment(case)), PYTHONPATH=str(repo / case.pythonpath))
            compare(case.id, repo, case.pytest_args)


if __name__ == "__main__":
    main()
