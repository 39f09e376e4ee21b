"""package.json: a package's scripts and dependencies, and the members of a workspace."""

import posixpath
import re
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

import yaml
from pydantic import BaseModel, Field

from fleet_agent.runners.output import Files, Output

PNPM_WORKSPACE = "pnpm-workspace.yaml"
_NOT_FOUND = re.compile(
    r"""(?:Cannot find (?:module|package)|Failed to (?:resolve import|load url)) ['"]?([\w@/.-]+)"""
)


class Members(BaseModel):
    packages: list[str] = []


class Package(BaseModel):
    name: str = ""
    scripts: dict[str, str] = {}
    dependencies: dict[str, str] = {}
    development: dict[str, str] = Field(default={}, alias="devDependencies")
    workspaces: list[str] | Members = []

    def needs(self, name: str) -> bool:
        return name in self.dependencies or name in self.development

    @property
    def has_test_script(self) -> bool:
        return "no test specified" not in self.scripts.get("test", "no test specified")


def package_of(files: Files, folder: str = ".") -> Package:
    with suppress(ValueError):
        return Package.model_validate_json(files.get(posixpath.normpath(f"{folder}/package.json"), b""))
    return Package()


def member_globs(files: Files) -> list[str]:
    """Return the glob patterns for the workspace's members."""
    if PNPM_WORKSPACE in files:
        with suppress(ValueError, yaml.YAMLError):
            return Members.model_validate(yaml.safe_load(files[PNPM_WORKSPACE])).packages
    declared = package_of(files).workspaces
    return declared if isinstance(declared, list) else declared.packages


def is_member(folder: str, globs: list[str]) -> bool:
    if any(matches(folder, glob[1:]) for glob in globs if glob.startswith("!")):
        return False
    return any(matches(folder, glob) for glob in globs)


def matches(folder: str, glob: str) -> bool:
    pattern = re.escape(f"{posixpath.normpath(glob)}/").replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
    return bool(re.fullmatch(pattern, f"{folder}/"))


def members(files: Files) -> dict[str, Package]:
    """Return the workspace's packages by folder, dependencies first."""
    globs = member_globs(files)
    folders = (posixpath.dirname(path) for path in files if path.endswith("/package.json"))
    found = {folder: package_of(files, folder) for folder in sorted(folders) if is_member(folder, globs)}
    graph = {
        folder: [other for other in found if package.needs(found[other].name)] for folder, package in found.items()
    }
    with suppress(CycleError):
        return {folder: found[folder] for folder in TopologicalSorter(graph).static_order()}
    return found


def missing_package(output: Output) -> str:
    """If the output shows that a declared external dependency is missing, return how to install it."""
    packages = package_of(output.files), package_of(output.files, output.folder)
    for path in _NOT_FOUND.findall("\n".join([output.text, *output.reports])):
        name = "/".join(path.split("/")[: 1 + path.startswith("@")])
        if any(package.needs(name) for package in packages):
            if any(member.name == name for member in members(output.files).values()):
                continue
            return f"the package `{name}`. Run `{package_manager(output.files)} install`"
    return ""


def package_manager(files: Files) -> str:
    if PNPM_WORKSPACE in files or "pnpm-lock.yaml" in files:
        return "pnpm"
    return "yarn" if "yarn.lock" in files else "npm"
