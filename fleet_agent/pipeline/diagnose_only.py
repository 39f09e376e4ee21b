"""The first step of `fix` alone: a diagnosis, with no model, no search and no stored run."""

import time
from contextlib import closing

from fleet_agent.core.meter import OutOfTime
from fleet_agent.errors import EnvironmentFault
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.pipeline.solver import Solver
from fleet_agent.runs.records import EXIT_CODES, Result, Status
from fleet_agent.sandbox.pool import Pool


def diagnose(context: RepairContext, solver: Solver) -> Result:
    began, say = time.monotonic(), solver.observer.say
    meter = solver.start_meter(context.task)
    with closing(Pool(solver.machine.tracked(context, say, meter.deadline), 1, meter)) as pool:
        sandbox = pool.run(lambda sandbox: sandbox.description)
        say(f"sandbox: {sandbox}")
        try:
            found = inspect(context, pool, sandbox, say)
        except OutOfTime:
            raise EnvironmentFault("The time limit passed before the tests had run. Raise --time-limit.") from None
    suite = found.baseline.suite
    status: Status = "unsolved" if suite.failing else "nothing_to_fix"
    return Result(
        status=status,
        exit_code=EXIT_CODES[status],
        seconds=round(time.monotonic() - began, 2),
        failing=list(suite.failing),
        flaky=sorted(suite.flaky),
        skipped=found.skipped,
        warnings=[*context.workspace.notes[:10], *found.warnings],
        diagnosis=found.diagnosis,
        task=context.origin.name,
        sandbox=sandbox,
    )
