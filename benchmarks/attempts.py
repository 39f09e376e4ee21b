"""What one attempt costs, against the project's own incremental test run after the same edit.

The project's own run is outside any sandbox, in a temporary copy. The edit only adds blank lines to FILE.

Usage: python benchmarks/attempts.py REPO FILE [--command TEXT] [--rounds N]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from fleet_agent.core.meter import Meter
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite.suite import Suite


def seconds(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo", type=Path)
    parser.add_argument("file")
    parser.add_argument("--command")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    context = repo_context(options.repo, [], {"sandbox": "local", "command": options.command})
    command, original = context.task.command, (options.repo / options.file).read_bytes()
    if not command:
        parser.error("this project's tests are for pytest: give --command")
    with tempfile.TemporaryDirectory() as scratch, closing(Pool(context.sandboxes(print), 1, Meter())) as pool:
        copy = shutil.copytree(options.repo, Path(scratch, "copy"), symlinks=True)
        variables = os.environ | {"PATH": f"{copy}/node_modules/.bin:{os.environ['PATH']}"}
        own_run = partial(subprocess.run, command, shell=True, cwd=copy, env=variables, capture_output=True)
        own_run()
        suite = Suite(context.task, context.workspace, context.modules, pool)
        own, ours = [], []
        for count in range(1, options.rounds + 1):  # in turn, so that the machine's load weighs on both
            content = b"\n" * count + original
            (copy / options.file).write_bytes(content)
            own.append(seconds(own_run))
            ours.append(seconds(partial(suite.run, suite.first, {options.file: content}, suite.first.order)))
    usual, attempt = statistics.median(own), statistics.median(ours)
    tests = len(suite.first.order) - 1
    print(f"{command}: {tests} tests, own run {usual:.2f} s, attempt {attempt:.2f} s, ratio {attempt / usual:.2f}")


if __name__ == "__main__":
    main()
