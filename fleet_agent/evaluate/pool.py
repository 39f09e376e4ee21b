"""Sandboxes that work side by side, and while the model decodes."""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

from fleet_agent.evaluate.jobs import Bounded
from fleet_agent.meter import Meter
from fleet_agent.sandbox.protocol import Job, Sandbox, SandboxFault, SandboxMaker

Done = TypeVar("Done")
_MOST_WORKERS = 8
_MOST_BYTES = 2**30  # that all the copies together may take, since they are held in memory


def pool_size(project_bytes: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, _MOST_WORKERS, _MOST_BYTES // (4 * project_bytes + 1)))


class Worker:
    """Two sandboxes, each made on first use. Any other job would end the collection that screening keeps warm."""

    def __init__(self, pool: "Pool") -> None:
        self._pool = pool

    @cached_property
    def for_files(self) -> Sandbox:
        sandbox = self._pool.open()
        if self._pool.warm_up:
            sandbox.run(self._pool.warm_up)
        return sandbox

    @cached_property
    def for_screening(self) -> Sandbox:
        return self._pool.open()


class Pool:
    def __init__(self, fresh: SandboxMaker, size: int, meter: Meter) -> None:
        self.size, self._fresh, self._meter = size, fresh, meter
        self.warm_up: Job | None = None  # fills a new sandbox's bytecode cache
        self._open: list[Sandbox] = []
        self._lock, self._closed = threading.Lock(), False
        self._threads = ThreadPoolExecutor(size)
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()  # so that a warm one is taken before a new one
        for _ in range(size):
            self._idle.put(Worker(self))

    def open(self, seed: int = 0) -> Sandbox:
        """Return a fresh sandbox, whose jobs end at the time limit and which is closed with the pool at the latest."""
        with self._lock:
            if self._closed:
                raise SandboxFault("The sandbox is closed.")
            self._open.append(sandbox := Bounded(self._fresh(seed), self._meter))
        return sandbox

    def submit(self, work: Callable[[Worker], Done]) -> Future[Done]:
        def take() -> Done:
            worker = self._idle.get()
            try:
                return work(worker)
            finally:
                self._idle.put(worker)

        return self._threads.submit(take)

    def run(self, work: Callable[[Sandbox], Done]) -> Done:
        """Do the work in a warm sandbox, and wait for it."""
        return self.submit(lambda worker: work(worker.for_files)).result()

    def close(self) -> None:
        """Closing a sandbox ends its job, so this does not wait for long."""
        with self._lock:
            self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for sandbox in self._open:
            sandbox.close()
        self._threads.shutdown()
