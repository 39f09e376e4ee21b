"""The Docker sandbox: one locked-down container, kept warm, controlled through its standard streams."""

import os
import socket
import tarfile
import threading
import uuid
from contextlib import suppress
from typing import Any

from docker.errors import NotFound
from docker.utils.socket import STDOUT, SocketError, frames_iter

from fleet_agent.sandbox import engine
from fleet_agent.sandbox.inside.linux import NOBODY
from fleet_agent.sandbox.protocol import MAX_PROCESSES, Project
from fleet_agent.sandbox.session import BOOTSTRAP, Layout, Link, Session

_VOLUME = "/stored"
_BYTES_PER_FILE = 8192  # for the rest of its last page, its inode and the runner's record of it
_NOT_SCRATCH = {"/run": "mode=755", "/var/tmp": "ro"}  # Podman would make these writable


class DockerSandbox(Session):
    def __init__(self, project: Project, client: Any, image: str, seed: int = 0, network: str | None = None) -> None:
        super().__init__(project, seed)
        self._client, self._image, self._network = client, image, network
        self.description = f"docker ({image})"

    def _launch(self, deadline: float) -> Link:
        api = self._client.api
        advice = "The image must have python3, version 3.9 or later, on its PATH. See `fleet-agent doctor`."
        with engine.faults(f"start a container from {self._image}", advice):
            name = self._create()
            try:
                originals = self._upload(name, deadline)
                stream = api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
                api.start(name)
            except BaseException:
                self._remove(name)
                raise
        raw = getattr(stream, "_sock", stream)
        raw.settimeout(None)
        read_end, write_end = os.pipe()
        errors = bytearray()
        pump = threading.Thread(target=_demultiplex, args=(stream, write_end, errors), daemon=True)
        pump.start()

        def stop() -> str:
            self._remove(name)
            with suppress(OSError):
                raw.shutdown(socket.SHUT_RDWR)
            pump.join(5)
            stream.close()
            raw.close()
            return errors.decode(errors="replace")

        return Link(os.fdopen(read_end, "rb"), raw.sendall, stop, Layout(originals=originals, is_packed=True))

    def _upload(self, container: str, deadline: float) -> str:
        """Put the stored files in the container's volume, as one file that no search finds, and return its path."""
        folder, pack = tarfile.TarInfo("private"), tarfile.TarInfo(f"private/{uuid.uuid4().hex}")
        folder.type, folder.mode = tarfile.DIRTYPE, 0o711
        pack.size = sum(file.size for file in self._stored)
        members = [(folder, ()), (pack, (file.content for file in self._stored))]
        self._client.api.put_archive(container, _VOLUME, engine.archive(members, deadline))
        return f"{_VOLUME}/{pack.name}"

    def _create(self) -> str:
        api, memory = self._client.api, self.project.memory
        scratch = f"rw,exec,nosuid,nodev,size={memory},mode=1777"  # Podman takes no `uid=`
        files = [*self.project.files.values(), *self.project.surroundings.values()]
        ceiling = memory + sum(file.size + _BYTES_PER_FILE for file in files) + 128 * 2**20  # the copy is in memory too
        volumes = api.inspect_image(self._image)["Config"].get("Volumes") or {}
        host = api.create_host_config(
            network_mode=self._network or "none",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            mem_limit=ceiling,
            memswap_limit=ceiling,
            pids_limit=MAX_PROCESSES,
            tmpfs=dict.fromkeys(volumes, "ro") | _NOT_SCRATCH | {"/fleet": scratch, "/tmp": scratch},
            log_config={"type": "none"},
            init=False,
            auto_remove=True,
        )
        # With stdin attached and not detached, the engine closes it when we go, even by kill -9.
        # The runner then ends, and the container removes itself.
        created = api.create_container(
            self._image,
            entrypoint=["python3", "-c", BOOTSTRAP, "runner"],
            user=f"{NOBODY}:{NOBODY}",
            working_dir="/",
            hostname="localhost",
            environment=self.environment,
            volumes=[_VOLUME],
            stdin_open=True,
            labels=engine.labels(),
            healthcheck={"test": ["NONE"]},
            host_config=host,
            use_config_proxy=False,
        )
        return str(created["Id"])

    def _remove(self, name: str) -> None:
        api = self._client.api
        with suppress(*engine.ENGINE_ERRORS):
            try:
                api.remove_container(name, force=True, v=True)
            except NotFound:
                return
            except engine.ENGINE_ERRORS:  # it is already removing itself
                api.wait(name, timeout=10, condition="removed")


def _demultiplex(stream: Any, stdout: int, stderr: bytearray) -> None:
    with suppress(OSError, ValueError, SocketError), os.fdopen(stdout, "wb") as replies:
        for kind, chunk in frames_iter(stream, tty=False):
            if kind == STDOUT:
                replies.write(chunk)
                replies.flush()
            else:
                stderr[:] = (stderr + chunk)[-4096:]
