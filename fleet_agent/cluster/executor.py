"""Running several jobs, one after another here or in parallel on a cluster. Imports Ray only for a cluster."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TypeVar

from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.pipeline.machine import Machine

Job = TypeVar("Job")
Worker = TypeVar("Worker")
Done = TypeVar("Done")


@dataclass(frozen=True)
class Executor:
    address: str | None = None  # `local`, a cluster's address, or None for this process alone
    workers: int | None = None
    sandbox_workers: int | None = None

    def __post_init__(self) -> None:
        if self.address is None and (self.workers or self.sandbox_workers):
            raise InputError("--workers and --sandbox-workers need --ray local, or --ray ADDRESS.")
        if self.address is not None and not find_spec("ray"):
            raise EnvironmentFault("--ray needs the ray extra: pip install '.[ray]' in the clone.")

    def each(
        self, jobs: Sequence[Job], make_worker: Callable[[Machine, bool], Worker], do: Callable[[Worker, Job], Done]
    ) -> Generator[Done, None, None]:
        """Yield `do` of each job, in order. `make_worker` takes a machine, and whether it is the only one.

        On Ctrl-C each running job gets KeyboardInterrupt, and no new one starts.
        """
        stopping = threading.Event()
        with self._machines(len(jobs), stopping) as machines:
            workers = [make_worker(machine, len(machines) == 1) for machine in machines]
            if len(workers) == 1:
                yield from (do(workers[0], job) for job in jobs)
            else:
                yield from _in_parallel(jobs, workers, do, stopping)

    @contextmanager
    def _machines(self, jobs: int, stopping: threading.Event) -> Iterator[Sequence[Machine]]:
        if self.address is None or not jobs:
            yield [Machine()]
            return
        from fleet_agent.cluster.connection import connected

        with connected(self.address):
            from fleet_agent.cluster.remote import machines

            yield machines(jobs, self.workers, self.sandbox_workers, stopping)


def _in_parallel(
    jobs: Sequence[Job], workers: Sequence[Worker], do: Callable[[Worker, Job], Done], stopping: threading.Event
) -> Iterator[Done]:
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def take(job: Job) -> Done:
        worker = idle.get()
        try:
            return do(worker, job)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(workers))

    def stop() -> None:
        threads.shutdown(wait=False, cancel_futures=True)
        stopping.set()
        threads.shutdown()

    waiting: list[Future[Done]] = [threads.submit(take, job) for job in jobs]
    try:
        while waiting:
            done = waiting[0].result()
            del waiting[0]
            yield done
    except KeyboardInterrupt:
        stop()
        yield from (future.result() for future in waiting if not future.cancelled())
        raise
    finally:
        stop()
