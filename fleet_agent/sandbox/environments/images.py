"""Build the image that a project's tests run in, from its declared dependencies. Images are cached by content."""

import hashlib
import math
import os
import posixpath
import shlex
import stat
import tarfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from docker.errors import DockerException, ImageNotFound
from docker.types import Mount

from fleet_agent.core.files import File
from fleet_agent.errors import EnvironmentFault
from fleet_agent.sandbox import engine
from fleet_agent.sandbox.environments.base_image import DEFAULT_IMAGE, base_image
from fleet_agent.sandbox.environments.installers import ENVIRONMENT, SCRATCH, Step, install_steps
from fleet_agent.sandbox.environments.pip_settings import pip_settings
from fleet_agent.sandbox.environments.requirements import Requirements, build_inputs
from fleet_agent.sandbox.environments.toolchain_images import Recipe
from fleet_agent.sandbox.protocol import Project
from fleet_agent.sandbox.session import Layout

_BUILD_SECONDS = 3600
_HOME = "/opt/fleet-agent"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_INSTALLERS = {
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "UV_NO_CACHE": "1",
    "UV_PYTHON": f"{ENVIRONMENT}/bin/python3",
    "UV_PROJECT_ENVIRONMENT": ENVIRONMENT,
    "POETRY_CACHE_DIR": f"{SCRATCH}/cache",
    "POETRY_KEYRING_ENABLED": "false",
}
# Deletes the source, and keeps the files that the install added to it. The runner adds those to each copy.
_KEEP_BUILD_OUTPUT = f"""
cd {_HOME}/project && while IFS= read -r name; do rm -f -- "$name"; done < {SCRATCH}/listed
rm -rf build .eggs; find . -name __pycache__ -prune -exec rm -rf {{}} +
cd / && mv {_HOME}/project {_HOME}/built && chmod -R a+rX {_HOME} && rm -rf {SCRATCH}
"""
# Points editable installs at the copy. That does not exist when Python starts, so a plain .pth entry would be dropped.
# Every such path ends up in a string literal, so odd characters in it are escaped.
_REDIRECT_EDITABLE_INSTALLS = f"""
import pathlib, re, site, sys
as_code = lambda line: b"import sys; sys.path.append(%a)" % line[0].decode()
copy = "".join(c if c.isascii() and c.isalnum() or c in "/._-" else "%cU%08x" % (92, ord(c)) for c in sys.argv[1])
for folder in map(pathlib.Path, site.getsitepackages()):
    for path in (*folder.glob("*.pth"), *folder.glob("_*editable*.py")):
        text = re.sub(b"(?m)^{_HOME}/project.*", as_code, path.read_bytes())
        path.write_bytes(text.replace(b"{_HOME}/project", copy.encode()))
"""


def project_image(
    client: Any,
    project: Project,
    needs: Requirements,
    image: str | None,
    setup: Sequence[str],
    say: Callable[[str], None],
    toolchain: Recipe | None = None,
    deadline: float = math.inf,
) -> str:
    """Return the name of an image with the project's dependencies. If `image` is given, only `setup` is run."""
    if toolchain:
        image, setup = toolchain.settings(image, setup)
    base, files = image or base_image(client, needs.python), project.files
    base_id = _fetch(client, base, say, deadline)
    installs = [] if image else install_steps(needs, has_pytest=base == DEFAULT_IMAGE)
    steps = [*installs, *map(Step, setup)]
    if not steps:
        return base
    if installs:
        copy = posixpath.normpath(f"{Layout().parent}/{project.name}/{project.folder}")
        steps.append(Step(shlex.join(["python3", "-c", _REDIRECT_EDITABLE_INSTALLS, copy])))
    # A setup command may read any file that it names.
    named = [path for path in files if any(path in step for step in setup)]
    inputs = sorted({*build_inputs(files), *named, *(toolchain.inputs if toolchain else ())})
    digest = hashlib.sha256(repr((base_id, steps, [(path, files[path].digest) for path in inputs])).encode())
    tag = f"fleet-agent-project:{digest.hexdigest()[:16]}"
    with engine.faults("build the project's image"):
        try:
            client.api.inspect_image(tag)
        except ImageNotFound:
            say(f"building {tag} from {base}: this uses the network, and is cached")
            variables = toolchain.variables if toolchain else _venv_variables(client, base) if installs else {}
            _build(client, base, tag, files, steps, variables, say, deadline)
    return tag


def _venv_variables(client: Any, base: str) -> dict[str, str]:
    """Return the variables that activate the project's virtual environment."""
    known = dict(entry.partition("=")[::2] for entry in client.api.inspect_image(base)["Config"].get("Env") or ())
    return {"VIRTUAL_ENV": ENVIRONMENT, "PATH": f"{ENVIRONMENT}/bin:{known.get('PATH', _DEFAULT_PATH)}"}


def _fetch(client: Any, name: str, say: Callable[[str], None], deadline: float) -> str:
    advice = "Set `sandbox.image` to another, build one with sandbox/make-image, or use --sandbox local."
    with engine.faults(f"get the image {name}", advice):
        try:
            return str(client.images.get(name).id)
        except ImageNotFound:
            say(f"pulling {name}")
        for event in client.api.pull(name, stream=True, decode=True):
            _check_time(deadline, f"{name} was being pulled")
            if "error" in event:
                raise DockerException(event["error"])
        return str(client.images.get(name).id)


def _check_time(deadline: float, doing: str) -> None:
    if time.monotonic() >= deadline:
        raise EnvironmentFault(f"The time limit passed while {doing}. Raise --time-limit for this first run.")


def _build(
    client: Any,
    base: str,
    tag: str,
    files: Mapping[str, File],
    steps: Sequence[Step],
    variables: Mapping[str, str],
    say: Callable[[str], None],
    deadline: float,
) -> None:
    """Build the image. This is the only container with network access, and it runs no generated code."""
    pip = pip_settings(SCRATCH)
    environment = pip.environment | _INSTALLERS | dict(variables)
    local = client.api.base_url == "http+docker://localhost"
    seconds = math.ceil(min(_BUILD_SECONDS, max(0, deadline - time.monotonic())))  # every step ends with the container
    container = client.containers.create(
        base,
        entrypoint=["sleep", str(seconds)],
        user="0",
        labels=engine.labels(),
        network_mode="bridge" if client.api.networks(names=["bridge"]) else "host",
        mounts=[Mount(folder, folder, "bind", read_only=True) for folder in pip.folders if local],
        use_config_proxy=False,
        auto_remove=True,
    )
    try:
        contents = {f"{_HOME}/project/{path}": file for path, file in files.items()}
        extra = {**pip.files, f"{SCRATCH}/listed": os.fsencode("".join(f"{path}\n" for path in files))}
        contents |= {path: File(0o100644, data) for path, data in extra.items()}
        members = (_tar_member(path, file) for path, file in contents.items())
        container.put_archive("/", engine.archive(members, deadline))
        container.start()
        for step in (*steps, Step(_KEEP_BUILD_OUTPUT)):
            code, output = container.exec_run(
                ["sh", "-c", step.command], workdir=f"{_HOME}/project", environment=environment
            )
            _check_time(deadline, "the project's image was being built")
            tail = "\n".join(f"  {line}" for line in output.decode(errors="replace").strip().splitlines()[-12:])
            if code and step.optional:
                say(f"the project could not be installed, so its tests run from source:\n{tail}")
            elif code:
                raise EnvironmentFault(
                    f"Building the project's image failed at `{step.command.strip()}`:\n{tail}\n"
                    "To install in another way, set `sandbox.image` and `sandbox.setup`."
                )
        client.api.timeout = _BUILD_SECONDS
        changes = [f'LABEL {engine.LABEL}=""', *(f"ENV {name}={value}" for name, value in variables.items())]
        container.commit(*tag.split(":"), changes=changes)
    finally:
        with suppress(*engine.ENGINE_ERRORS):
            container.remove(force=True)


def _tar_member(path: str, file: File) -> tuple[tarfile.TarInfo, list[bytes]]:
    header = tarfile.TarInfo(path.lstrip("/"))
    header.mode, header.mtime = stat.S_IMODE(file.mode), 1_000_000_000
    if stat.S_ISLNK(file.mode):
        header.type, header.linkname = tarfile.SYMTYPE, file.content.decode(errors="surrogateescape")
        return header, []
    header.size = file.size
    return header, [file.content]
