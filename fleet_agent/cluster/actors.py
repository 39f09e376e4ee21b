"""A pool of interchangeable Ray actors. If one dies, it is replaced and its call is repeated."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from fleet_agent.errors import EnvironmentFault, FleetError

_TRIES = 4
_START_SECONDS = 300.0


@dataclass(eq=False)
class _Member:
    actor: Any
    started: Any  # resolves once the actor runs
    replacement: bool = False


@dataclass(frozen=True)
class Call:
    index: int
    method: str
    arguments: tuple[Any, ...]
    member: _Member
    answer: Any


class Pool:
    def __init__(self, kind: str, start: Callable[[], Any], size: int, stopping: threading.Event) -> None:
        self._kind, self._start, self._stopping = kind, start, stopping
        self._lock = threading.Lock()
        self._members = [self._member() for _ in range(size)]

    def send(self, index: int, method: str, *arguments: Any) -> Call:
        """Send a call to that actor or, while it is being replaced, to the next running one."""
        members = self._members[index:] + self._members[:index]
        member = next((m for m in members if not m.replacement or ray.wait([m.started], timeout=0)[0]), members[0])
        return Call(index, method, arguments, member, getattr(member.actor, method).remote(*arguments))

    def receive(self, call: Call) -> Any:
        for _ in range(_TRIES):
            try:
                self._wait(call)
                return ray.get(call.answer)
            except RayTaskError as error:
                if isinstance(error.cause, FleetError | OSError):
                    raise error.cause from None
                raise
            except RayError as error:
                cause = str(error).strip().splitlines()[-1]
                with self._lock:
                    self._members = [
                        self._member(True) if member is call.member else member for member in self._members
                    ]
                call = self.send(call.index, call.method, *call.arguments)
        raise EnvironmentFault(
            f"A Ray {self._kind} worker died {_TRIES} times on the same call: {cause}\n"
            "Check that each node has this release of fleet-agent, and enough memory."
        )

    def ask(self, index: int, method: str, *arguments: Any) -> Any:
        return self.receive(self.send(index, method, *arguments))

    def broadcast(self, method: str, *arguments: Any) -> list[Any]:
        """Call every running actor, and return references to the results."""
        running = [member for member in self._members if ray.wait([member.started], timeout=0)[0]]
        return [getattr(member.actor, method).remote(*arguments) for member in running]

    def _member(self, replacement: bool = False) -> _Member:
        actor = self._start()
        return _Member(actor, actor.ping.remote(), replacement)

    def _wait(self, call: Call) -> None:
        waited = 0.0
        while not self._stopping.is_set():
            if ray.wait([call.answer], timeout=0.25)[0]:
                return
            waited += 0.25
            if waited > _START_SECONDS and not ray.wait([call.member.started], timeout=0)[0]:
                raise EnvironmentFault(f"The Ray cluster has no room for a {self._kind} worker. Lower --workers.")
        raise KeyboardInterrupt
