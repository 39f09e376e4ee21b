"""The image that a project's tests run in: built from what it declares, and cached by content."""

import hashlib
import io
import shlex
import stat
import tarfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from docker.errors import ImageNotFound
from docker.types import Mount
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.sandbox import engine
from fleet_agent.sandbox.pip_settings import pip_settings
from fleet_agent.sandbox.protocol import File
from fleet_agent.sandbox.requirements import Declared, build_inputs

DEFAULT_IMAGE = "fleet-agent-sandbox:1"  # what sandbox/Dockerfile and sandbox/make-image make
_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9")
_BUILD_SECONDS = 3600
_HOME = "/opt/fleet-agent"
_OPTIONAL = " # optional"
_SETTINGS = "/tmp/fleet-agent-pip"
# Keeps what the install added to the source, which the runner lays into each copy. The source itself goes.
_HARVEST = f"""
cd {_HOME}/project && while IFS= read -r name; do rm -f -- "$name"; done < {_SETTINGS}/listed
rm -rf build .eggs; find . -name __pycache__ -prune -exec rm -rf {{}} +
cd / && mv {_HOME}/project {_HOME}/built && chmod -R a+rX {_HOME} && rm -rf {_SETTINGS}
"""


def project_image(
    client: Any,
    files: Mapping[str, File],
    needs: Declared,
    image: str | None,
    setup: Sequence[str],
    say: Callable[[str], None],
) -> str:
    """A named `image` is used as it is, but for `setup`. Otherwise the project's dependencies are installed."""
    base = image or _base(client, needs.python)
    base_id = _fetch(client, base, say)
    steps = [*([] if image else _install_steps(needs, has_pytest=base == DEFAULT_IMAGE)), *setup]
    if not steps:
        return base
    # A setup command may read any file that it names.
    inputs = sorted({*build_inputs(files), *(path for path in files if any(path in step for step in setup))})
    digest = hashlib.sha256(repr((base_id, steps, [(path, files[path].content) for path in inputs])).encode())
    tag = f"fleet-agent-project:{digest.hexdigest()[:16]}"
    with engine.faults("build the project's image"):
        try:
            client.api.inspect_image(tag)
        except ImageNotFound:
            say(f"building {tag} from {base}: this uses the network, and is cached")
            _build(client, base, tag, files, steps, say)
    return tag


def _install_steps(needs: Declared, has_pytest: bool) -> list[str]:
    pip = "python3 -m pip install --no-input --no-cache-dir"
    wanted = [*needs.requirements, *(part for path in needs.files for part in ("-r", path))]
    steps = [f"{pip} pytest {shlex.join(wanted)}"] if wanted or not has_pytest else []
    if needs.installable:
        # For its metadata, entry points and extensions. The tests import the source from the copy, so
        # a project that cannot install itself, perhaps through the very bug to fix, may still be tested.
        steps.append(f"{pip} -e {shlex.quote('.[' + ','.join(needs.extras) + ']' if needs.extras else '.')}{_OPTIONAL}")
    return steps


def _base(client: Any, python: str) -> str:
    try:
        allowed = SpecifierSet(python)
    except InvalidSpecifier as error:
        raise InputError(f"pyproject.toml: `requires-python = {python!r}` is not a version specifier.") from error
    with suppress(*engine.ENGINE_ERRORS):
        labels = client.api.inspect_image(DEFAULT_IMAGE)["Config"].get("Labels") or {}
        if not python or f"{labels.get('fleet-agent.python', '3')}.99" in allowed:
            return DEFAULT_IMAGE
    for version in _PYTHONS:
        if f"{version}.99" in allowed:
            return f"python:{version}-slim"
    raise InputError(f"The project asks for Python {python}. Name an image that has it in `sandbox.image`.")


def _fetch(client: Any, name: str, say: Callable[[str], None]) -> str:
    advice = "Name another in `sandbox.image`, make one with sandbox/make-image, or use --sandbox local."
    with engine.faults(f"get the image {name}", advice):
        try:
            return str(client.images.get(name).id)
        except ImageNotFound:
            say(f"pulling {name}")
            return str(client.images.pull(name).id)


def _build(
    client: Any, base: str, tag: str, files: Mapping[str, File], steps: Sequence[str], say: Callable[[str], None]
) -> None:
    """The only container with a network. It runs the user's own code and nothing that a model wrote."""
    pip = pip_settings(_SETTINGS)
    environment = pip.environment | {
        "PIP_BREAK_SYSTEM_PACKAGES": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
        "SETUPTOOLS_SCM_PRETEND_VERSION": "9999",  # there is no .git to read a version from
    }
    local = client.api.base_url == "http+docker://localhost"
    container = client.containers.create(
        base,
        entrypoint=["sleep", str(_BUILD_SECONDS)],
        user="0",
        labels=engine.labels(),
        network_mode="bridge" if client.api.networks(names=["bridge"]) else "host",
        mounts=[Mount(folder, folder, "bind", read_only=True) for folder in pip.folders if local],
        use_config_proxy=False,
        auto_remove=True,
    )
    try:
        contents = {f"{_HOME}/project/{path}": file for path, file in files.items()}
        extra = {
            **pip.files,
            f"{_SETTINGS}/listed": "".join(f"{path}\n" for path in files).encode(errors="surrogateescape"),
        }
        container.put_archive("/", _archive(contents | {path: File(0o100644, data) for path, data in extra.items()}))
        container.start()
        for step in (*steps, _HARVEST):
            code, output = container.exec_run(["sh", "-c", step], workdir=f"{_HOME}/project", environment=environment)
            tail = "\n".join(f"  {line}" for line in output.decode(errors="replace").strip().splitlines()[-12:])
            if code and step.endswith(_OPTIONAL):
                say(f"the project could not install itself, so its tests run from the source alone:\n{tail}")
            elif code:
                raise EnvironmentFault(
                    f"Building the project's image failed at `{step}`:\n{tail}\n"
                    "Set `sandbox.image` and `sandbox.setup`, or use --sandbox local."
                )
        client.api.timeout = _BUILD_SECONDS
        container.commit(*tag.split(":"), changes=['LABEL fleet-agent.expires=""'])
    finally:
        with suppress(*engine.ENGINE_ERRORS):
            container.remove(force=True)


def _archive(files: Mapping[str, File]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, file in files.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.mode, member.mtime = stat.S_IMODE(file.mode), 1_000_000_000
            if stat.S_ISLNK(file.mode):
                member.type, member.linkname = tarfile.SYMTYPE, file.content.decode(errors="surrogateescape")
            else:
                member.size = len(file.content)
            archive.addfile(member, io.BytesIO(file.content))
    return buffer.getvalue()
