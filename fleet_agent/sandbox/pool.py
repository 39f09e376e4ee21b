"""Sandboxes that work in parallel, and while the model decodes."""

import math
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from fleet_agent.core.meter import Meter, OutOfTime
from fleet_agent.sandbox.protocol import Job, Report, Sandbox, SandboxFault, SandboxMaker

Value = TypeVar("Value")
Masked = Callable[[Job, Report], Report]  # takes the secrets out of a report
_MAX_WORKERS = 8
_MAX_BYTES = 2**30  # that all the copies together may take, where they are held in memory


def pool_size(project_bytes: int, has_overlay: Callable[[], bool]) -> int:
    """Return the number of workers. `has_overlay` is called only for a large project."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted, fitting = min(cores, _MAX_WORKERS), _MAX_BYTES // (4 * project_bytes + 1)
    return wanted if fitting >= wanted or has_overlay() else max(1, fitting)


@dataclass
class _Compiled:
    bytecode: dict[str, bytes] = field(default_factory=dict)
    cache: str = ""


class _PooledSandbox:
    """A sandbox whose jobs end at the time limit, and which starts with what the first run compiled."""

    def __init__(self, sandbox: Sandbox, pool: "Pool", compiled: _Compiled) -> None:
        self._sandbox, self._pool, self._compiled, self._is_new = sandbox, pool, compiled, True
        self.description, self.close = sandbox.description, sandbox.close

    def run(self, job: Job) -> Report:
        """Run the job. Raises OutOfTime if the time limit cuts it short."""
        self._pool.check_deadline()
        job, compiled = replace(job, total=min(job.total, self._pool.seconds_left)), self._compiled
        if self._is_new:
            job = replace(job, bytecode=dict(compiled.bytecode), cache=compiled.cache)
        with self._pool.meter.active("tests") as period:
            report = self._sandbox.run(job)
            period.start = time.monotonic() - report.seconds  # starting the sandbox is our own work
        self._is_new = False
        compiled.bytecode.update(report.bytecode)
        compiled.cache = report.cache or compiled.cache
        if report.stopped == "time":
            self._pool.check_deadline()
        return self._pool.masked(job, report)


class Worker:
    """Two sandboxes, each made on first use. Any other job would end the collection that screening keeps warm."""

    def __init__(self, pool: "Pool") -> None:
        self._pool = pool

    @cached_property
    def for_files(self) -> Sandbox:
        return self._pool.open()

    @cached_property
    def for_screening(self) -> Sandbox:
        return self._pool.open()


class Pool:
    def __init__(
        self, fresh: SandboxMaker, size: int, meter: Meter, masked: Masked = lambda job, report: report
    ) -> None:
        self.size, self._make_sandbox, self.meter, self.masked = size, fresh, meter, masked
        self._compiled = _Compiled()
        self._open: list[Sandbox] = []
        self._lock, self._closed = threading.Lock(), False
        self._threads = ThreadPoolExecutor(size)
        self._work = threading.local()  # in a worker's thread, the `deadline` under which its work was submitted
        self.start_over(0)

    @property
    def seconds_left(self) -> float:
        """The time until the deadline that the work was submitted under, even if it was extended later."""
        return min(self.meter.deadline, getattr(self._work, "deadline", math.inf)) - time.monotonic()

    def check_deadline(self) -> None:
        self.meter.check_cancelled()
        if self.seconds_left <= 0:
            raise OutOfTime

    def start_over(self, seed: int) -> None:
        """Continue in new sandboxes, whose hash seeds count from this one. No work may be in progress."""
        for sandbox in self._open:
            sandbox.close()
        self._seed = seed
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()  # so that a warm one is taken before a new one
        for _ in range(self.size):
            self._idle.put(Worker(self))

    def open(self, seed: int = 0) -> Sandbox:
        """Return a fresh sandbox, whose jobs end at the time limit and which is closed with the pool at the latest."""
        with self._lock:
            if self._closed:
                raise SandboxFault("The sandbox is closed.")
            self._open.append(sandbox := _PooledSandbox(self._make_sandbox(self._seed + seed), self, self._compiled))
        return sandbox

    def submit(self, work: Callable[[Worker], Value]) -> Future[Value]:
        deadline = self.meter.deadline

        def take() -> Value:
            self._work.deadline = deadline
            worker = self._idle.get()
            try:
                return work(worker)
            finally:
                self._idle.put(worker)

        return self._threads.submit(take)

    def run(self, work: Callable[[Sandbox], Value]) -> Value:
        """Do the work in a warm sandbox, and wait for it."""
        return self.submit(lambda worker: work(worker.for_files)).result()

    def close(self) -> None:
        """Close every sandbox, which ends its job, and wait for the threads."""
        with self._lock:
            self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for sandbox in self._open:
            sandbox.close()
        self._threads.shutdown()
