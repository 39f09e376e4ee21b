"""Finding a Docker engine, and labelling and sweeping what we make in it."""

import os
import tarfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import docker
from docker.errors import DockerException

from fleet_agent.sandbox.protocol import SandboxFault

LABEL = "fleet-agent.expires"
_LIFETIME = 24 * 3600
# The SDK lets the errors of its HTTP library through, and those are OSErrors.
ENGINE_ERRORS = (DockerException, OSError)


def connect() -> Any:
    """Return a client for the engine that DOCKER_HOST or the context names, else for a rootless or Podman one."""
    sockets = []
    if "DOCKER_HOST" not in os.environ and (runtime := os.environ.get("XDG_RUNTIME_DIR")):
        sockets = [f"{runtime}/docker.sock", f"{runtime}/podman/podman.sock"]
    problem: Exception | None = None
    for path in [None, *filter(os.path.exists, sockets)]:
        try:
            client = docker.DockerClient(f"unix://{path}") if path else docker.from_env()
            client.ping()
            return client
        except ENGINE_ERRORS as error:
            problem = problem or error
    denied = "PermissionError" in str(problem)
    advice = ": this user may not open its socket. Join the `docker` group" if denied else ". Start it"
    raise SandboxFault(f"Cannot connect to Docker{advice}, set DOCKER_HOST, or use --sandbox local.") from problem


def labels() -> dict[str, str]:
    return {LABEL: str(int(time.time()) + _LIFETIME)}


def sweep(client: Any) -> None:
    """Remove our own containers that a killed run left, once they have expired."""
    with suppress(*ENGINE_ERRORS):
        for container in client.api.containers(all=True, filters={"label": LABEL}):
            expires = container["Labels"][LABEL]
            if expires.isdigit() and int(expires) < time.time():
                client.api.remove_container(container["Id"], force=True, v=True)


def archive(members: Iterable[tuple[tarfile.TarInfo, Iterable[bytes]]], deadline: float) -> Iterator[bytes]:
    """Yield a tar archive piece by piece, from each member's header and the pieces of its content."""
    for header, pieces in members:
        yield header.tobuf()
        for piece in pieces:
            if time.monotonic() > deadline:
                raise SandboxFault("The time limit passed while files were being sent to Docker.")
            yield piece
        yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


@contextmanager
def faults(doing: str, advice: str = "Run `fleet-agent doctor` to see what is wrong.") -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise SandboxFault(
            f"Docker could not {doing}: {getattr(error, 'explanation', None) or error}\n{advice}"
        ) from error
