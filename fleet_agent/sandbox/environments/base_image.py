"""Choose the base image for a project's test image."""

from contextlib import suppress
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from fleet_agent.errors import InputError
from fleet_agent.sandbox import engine
from fleet_agent.sandbox.environments.version_ranges import alternatives

DEFAULT_IMAGE = "fleet-agent-sandbox:1"  # what sandbox/Dockerfile and sandbox/make-image make
# In order of preference: the versions with the most wheels come first. Later ones may not exist yet.
_PYTHONS = [f"3.{minor}" for minor in (12, 13, 11, 14, 10, 9, *range(15, 30))]
_LATEST = 99  # stands for the newest patch release


def base_image(client: Any, python: str) -> str:
    """Return the default image if it exists and has a suitable Python, and otherwise an official Python image."""
    try:
        ranges = [SpecifierSet(specifier) for specifier in alternatives(python)]
    except InvalidSpecifier as error:
        raise InputError(f"pyproject.toml: {python!r} is not a range of Python versions.") from error

    def allows(version: str) -> bool:
        return any(version in allowed for allowed in ranges)

    with suppress(*engine.ENGINE_ERRORS):
        labels = client.api.inspect_image(DEFAULT_IMAGE)["Config"].get("Labels") or {}
        fits = [allows(f"{labels.get('fleet-agent.python', '3')}.{patch}") for patch in range(_LATEST + 1)]
        if all(fits) or (any(fits) and allows(_default_python(client))):
            return DEFAULT_IMAGE
    for patch in range(_LATEST, -1, -1):
        for version in _PYTHONS:
            if allows(f"{version}.{patch}"):
                return f"python:{version}-slim" if patch == _LATEST else f"python:{version}.{patch}-slim"
    raise InputError(f"The project requires Python {python}. Set `sandbox.image` to an image that has it.")


def _default_python(client: Any) -> str:
    """Return the default image's full Python version. Its label has no patch number."""
    output = client.containers.run(
        DEFAULT_IMAGE,
        entrypoint=["python3", "-c", "import sys; print(*sys.version_info[:3], sep='.')"],
        labels=engine.labels(),
        network_mode="none",
        use_config_proxy=False,
        remove=True,
    )
    return str(output.decode().strip())
