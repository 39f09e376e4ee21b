"""Joining a Ray cluster, or starting a private one that reaches nothing but loopback."""

import logging
import os
import pkgutil
import secrets
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import version
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from fleet_agent.errors import EnvironmentFault, InputError

# Ray reads these when it is imported, and its own processes inherit them.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DISABLE_IMPORT_WARNING": "1"}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_OBJECT_STORE = 2 * 2**30  # room for the largest repository that we take
_MAX_TEMP_PATH = 20


def without_api_server() -> AbstractContextManager[Any]:
    """Disable Ray's API server, which queries cloud metadata addresses even with the dashboard and statistics off.

    Ray has no setting to leave it out, and nothing that we use needs it.
    """
    _private("ray._private.node.Node.start_api_server")
    return mock.patch("ray._private.node.Node.start_api_server")


def _off_stdout() -> AbstractContextManager[Any]:
    """Send Ray's notices to stderr. It reports a dead node on stdout, which holds our patch or JSON."""
    print_to_stdstream = _private("ray._private.worker.print_to_stdstream")

    def to_stderr(data: dict[str, Any], *more: Any, **named: Any) -> None:
        print_to_stdstream(data | {"is_err": True}, *more, **named)

    return mock.patch("ray._private.worker.print_to_stdstream", to_stderr)


def _private(name: str) -> Any:
    """Return a private function of Ray's. The `ray` extra pins a release that has it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise EnvironmentFault(
            f"Ray {version('ray')} lacks {name}, which is needed to turn off its API server.\n"
            "Install the release that is tested: pip install '.[ray]' in the clone."
        ) from error


def _session_folder() -> tempfile.TemporaryDirectory[str]:
    """Return a folder for Ray's sockets, whose paths may have only 103 bytes."""
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= _MAX_TEMP_PATH else "/tmp"
    return tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True)


@contextmanager
def connected(address: str) -> Iterator[None]:
    private = address == "local"
    secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}  # against this machine's other users
    if not private:
        _check_reachable(address)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, QUIET | (LOOPBACK | secret if private else {})))
        import ray

        stack.enter_context(_off_stdout())
        options: dict[str, Any] = {}
        if private:
            stack.enter_context(without_api_server())
            folder = stack.enter_context(_session_folder())
            options = {"include_dashboard": False, "_temp_dir": folder, "object_store_memory": _OBJECT_STORE}
        stack.callback(ray.shutdown)
        ours = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
        except Exception as error:  # Ray's errors share no base class
            cause = str(error).strip().partition("\n")[0]
            raise EnvironmentFault(f"Cannot use Ray at {address}: {cause}\nLeave out --ray to run here.") from error
        finally:
            signal.signal(signal.SIGTERM, ours)  # Ray's own would exit without a result
        yield


def _check_reachable(address: str) -> None:
    """Fail at once if nothing listens at the address. Ray itself would retry for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not (parts.hostname and parts.port):
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError as error:
        raise InputError(f"--ray takes `local`, `auto` or a head node's HOST:PORT, and not {address!r}.") from error
    except OSError as error:
        raise EnvironmentFault(
            f"No Ray cluster answers at {address}: {error.strerror or error}.\nStart it, or use --ray local."
        ) from error
