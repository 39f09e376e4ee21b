"""The time limit ends the work that was asked for before it."""

import math
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest

from fleet_agent.core.meter import Meter, OutOfTime
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.sandbox.environments.interpreter import inspect
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Job, Project
from tests.support import CALC


def test_time_added_for_the_last_checks_does_not_go_to_work_that_was_waiting(repo):
    meter = Meter(time.monotonic() + 1)
    with closing(Pool(repo_context(repo(CALC), [], {}).sandboxes(print), 1, meter)) as pool:
        waiting = [pool.submit(lambda worker: worker.for_files.run(Job(command="sleep 20"))) for _ in range(3)]
        meter.deadline = math.inf
        for future in waiting:
            with pytest.raises(OutOfTime):
                future.result(timeout=15)
        assert pool.run(lambda sandbox: sandbox.run(Job(command="true"))).code == 0


def test_a_slow_start_counts_against_the_job(repo):
    folder = repo({"python": f'#!/bin/sh\nsleep 2\nexec {sys.executable} "$@"\n'})
    (folder / "python").chmod(0o755)
    ours = inspect(sys.executable)
    slow = replace(ours, executable=str(folder / "python"))
    with closing(LocalSandbox(Project({}), slow, [*ours.readable(None), str(folder)])) as sandbox:
        assert sandbox.run(Job(command="sleep 2", total=3)).stopped == "time"
