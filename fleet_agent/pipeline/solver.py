"""Run tasks from start to end. Each gets a stored run, and a result however it ends."""

import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version

from fleet_agent.core.conclusion import Conclusion
from fleet_agent.core.meter import Meter, OutOfTime
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.errors import EnvironmentFault, FleetError, InputError
from fleet_agent.pipeline import pipeline
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.host import Host
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.pipeline.job import Job
from fleet_agent.pipeline.machine import Machine
from fleet_agent.runs.messages import first_few
from fleet_agent.runs.observer import Observer
from fleet_agent.runs.records import EXIT_CODES, FORMAT, Header, Result, Status, failure, interruption
from fleet_agent.runs.store import Run, dump
from fleet_agent.sandbox.environments import interpreter

_NO_TIME = "The time limit passed before the tests had run."


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. `result` says where it is stored, for `resume`."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


class Solver(Host):
    """Runs tasks one after another."""

    def __init__(self, observer: Observer | None = None, *, machine: Machine | None = None) -> None:
        super().__init__(observer, machine=machine)
        self._call_lock, self._cancel_lock = threading.Lock(), threading.Lock()

    @contextmanager
    def call(self) -> Iterator[None]:
        """Wrap one call of the API. Only one runs at a time, and `cancel` ends it."""
        with self._call_lock:
            self.meter = Meter()
            interpreter.inspect.cache_clear()  # the user may have installed something since the last call
            try:
                yield
            finally:
                self.machine.end_call(start_spare=not self.meter.is_cancelled)

    def cancel(self) -> None:
        with self._cancel_lock:
            self.meter.is_cancelled = True
        self.machine.close_sandboxes()

    def solve(
        self, context: RepairContext, delivery: Delivery, run: Run | None = None, reject: str | None = None
    ) -> Result:
        """Run the task, and store its result.

        Raises FleetError only before a run is made or changed. After that, an error is in the result.
        With `reject`, the run's last patch is permanently rejected for that reason.
        """
        self._start_meter(context)
        delivery.check(context.task.repo)
        run = _check_unchanged(run, context) if run else Run.create(_header(context), delivery.out)
        if reject is not None:
            run.reject(reject)
        with run.locked(context.visible(context.workspace.baseline).mask):
            run.amend(task=context.stored_task, format=FORMAT, apply=delivery.apply, branch=delivery.branch)
            (run.folder / "result.json").unlink(missing_ok=True)
            result = _run_pipeline(Job(self, context, run), delivery)
            try:
                run.write("result.json", dump(result))
            except FleetError as error:
                result = failure(error, result)
        if result.status == "interrupted":
            raise Interrupted(result)
        return result

    def diagnose(self, context: RepairContext) -> Result:
        """Run the first stage alone, with no model and no stored run."""
        self._start_meter(context)
        say = self.observer.say
        with closing(self.pool(context)) as pool:
            sandbox = pool.run(lambda sandbox: sandbox.description)
            say(f"sandbox: {sandbox}")
            try:
                found = inspect(context, pool, sandbox, say)
            except OutOfTime:
                raise EnvironmentFault(f"{_NO_TIME} Raise --time-limit.") from None
        suite = found.baseline.suite
        status: Status = "unsolved" if suite.failing else "nothing_to_fix"
        return Result(
            status=status,
            exit_code=EXIT_CODES[status],
            seconds=round(time.monotonic() - self.meter.began, 2),
            timings=self.meter.timings(),
            failing=list(suite.failing),
            flaky=sorted(suite.flaky),
            skipped=found.skipped,
            warnings=[
                *context.workspace.notes[:10],
                *found.warnings,
                *found.findings_in_tests(suite.failing.values()),
            ],
            diagnosis=found.diagnosis,
            task=context.origin.name,
            sandbox=sandbox,
        )

    def _start_meter(self, context: RepairContext) -> None:
        with self._cancel_lock:
            self.meter = Meter(context.began + context.task.seconds, self.meter.is_cancelled, began=context.began)


def _run_pipeline(job: Job, delivery: Delivery) -> Result:
    """Run the pipeline, and return a result however it ends."""
    try:
        with closing(job):
            return pipeline.verify(job) if job.run.header.job == "verify" else pipeline.fix(job, delivery)
    except KeyboardInterrupt:
        return interruption(_partial_result(job))
    except OutOfTime:
        job.limit = "time"
        return job.write_up(Conclusion("unsolved", warnings=(_NO_TIME,)))
    except (FleetError, OSError) as error:
        return interruption(_partial_result(job)) if job.meter.is_cancelled else failure(error, _partial_result(job))
    except Exception as error:  # a bug in fleet-agent must not lose a verified patch
        log = job.run.folder / "traceback.txt"
        with suppress(FleetError):
            job.run.write(log.name, traceback.format_exc().encode(errors="replace"))
        message = (
            f"fleet-agent failed with {type(error).__name__}: {error}\nThat is a bug. Please report it with {log}."
        )
        return failure(EnvironmentFault(message), _partial_result(job))


def _partial_result(job: Job) -> Result:
    """Return the best result that an interrupted or failed job has."""
    with suppress(Exception):
        if job.results:
            return job.write_up(job.results.conclusion())
    return job.write_up(Conclusion("unsolved"))


def _header(context: RepairContext) -> Header:
    return Header(
        version=version("fleet-agent"),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        origin=context.origin.name,
        task=context.stored_task,
        files=context.workspace.digests(context.task.priors),
        job=context.job,
        earlier=context.earlier,
    )


def _check_unchanged(run: Run, context: RepairContext) -> Run:
    then, now = run.header.files, context.workspace.digests(context.task.priors)
    if changed := sorted(path for path in then.keys() | now.keys() if then.get(path) != now.get(path)):
        raise InputError(f"{first_few(changed, 3)} changed since the run began. Undo that, or start a new run.")
    return run
