"""Docker images for Node, Go and Rust: the official base image, and the steps that install from a lock file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleet_agent.runners.go import go_program, tested_modules
from fleet_agent.runners.output import Files, files_in
from fleet_agent.runners.shell import folder_after, in_folders
from fleet_agent.sandbox.environments.toolchains import GO, RUST, rust_channel, toolchains

PACKAGES = "/opt/fleet-agent/packages"  # has each `node_modules`, at its path in the project
# Files that an install adds to the project go into every copy. `node_modules` is too large for that, so it is moved.
_KEEP_PACKAGES = (
    "find . -name node_modules -type d -prune | while IFS= read -r path; do "
    f'mkdir -p "{PACKAGES}/${{path%/*}}" && mv "$path" "{PACKAGES}/$path"; done'
)
_INPUTS = re.compile(
    r"(^|/)(package(-lock)?\.json|npm-shrinkwrap\.json|yarn\.lock|\.yarnrc\.yml|pnpm-[\w-]+\.yaml|[^/]*\.tgz"
    r"|go\.(mod|sum|work)|Cargo\.(toml|lock)|rust-toolchain(\.toml)?)$"
)
# Node 25 and later come without corepack. Its default folder is in root's home, which the tests cannot read.
_COREPACK = "(command -v corepack || npm install --global --force corepack) && corepack enable"
_NODE_VARIABLES = {"COREPACK_HOME": "/opt/fleet-agent/corepack"}
_NODE_INSTALLS = {
    "pnpm-lock.yaml": f"{_COREPACK} && pnpm install --frozen-lockfile",
    "yarn.lock": f"{_COREPACK} && YARN_NODE_LINKER=node-modules yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "package.json": "npm install --no-package-lock",
}


@dataclass(frozen=True)
class Recipe:
    base: str  # these images have Python too, which the sandbox's own runner needs
    install: str
    inputs: tuple[str, ...]  # the files that decide what is installed
    variables: Mapping[str, str] = field(default_factory=dict)  # for the install, and for the tests

    def settings(self, image: str | None, setup: Sequence[str]) -> tuple[str | None, list[str]]:
        """Return the image and its setup commands. If the user has set either, neither default is used."""
        if not image and not setup:
            image, setup = self.base, [self.install] if self.install else []
        return image, [*setup, _KEEP_PACKAGES] if setup else []


def image_recipe(command: str, files: Files) -> Recipe | None:
    """Return how to build the image, or None for Python. A generic command like `make` may be for any language."""
    toolchain = next(iter(toolchains(command, files)), None)
    if toolchain is None or (not toolchain.is_named(command) and any(path.endswith(".py") for path in files)):
        return None
    inputs = tuple(filter(_INPUTS.search, files))
    # With no manifest at the top, the project is where the command goes first.
    folder = "." if toolchain.manifest in files else folder_after(command.partition("&&")[0], ".")
    project = files_in(folder, files)
    if toolchain is GO:
        version = _first_match(rb"(?m)^toolchain go(1\.\d+)", files.get("go.work") or project.get("go.mod", b"")) or "1"
        modules = [module for module in tested_modules(files) if "go.mod" in files_in(module, files)]
        downloads = {module: f"{go_program(module, files)} mod download" for module in modules}
        return Recipe(f"golang:{version}", in_folders(downloads), inputs)
    if toolchain is RUST:
        version = _first_match(rb"^(1\.[\d.]+)$", (rust_channel(project) or rust_channel(files)).encode()) or "1"
        install = (
            in_folders({folder: "cargo fetch && chmod -R a+rX ${CARGO_HOME:-.}"}) if "Cargo.toml" in project else ""
        )
        return Recipe(f"rust:{version}", install, inputs)
    version = _first_match(rb"^v?(\d+)", project.get(".nvmrc") or project.get(".node-version", b"")) or "22"
    step = next((step for name, step in _NODE_INSTALLS.items() if name in project), "")
    install = in_folders({folder: step}) if "package.json" in project else ""
    return Recipe(f"node:{version}", install, inputs, _NODE_VARIABLES)


def _first_match(pattern: bytes, text: bytes) -> str:
    found = re.search(pattern, text)
    return found[1].decode() if found else ""
