"""Node, Go and Rust for the local sandbox: where they are installed, and what they need to work offline."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fleet_agent.errors import EnvironmentFault
from fleet_agent.runners.output import Files
from fleet_agent.runners.runner import program_pattern


@dataclass(frozen=True)
class Installation:
    programs: str  # the folder that goes on PATH
    readable: tuple[str, ...]
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Toolchain:
    name: str
    program: str
    manifest: str
    commands: str  # a pattern for the programs that need it
    find: Callable[[Files], Installation]
    offline: Mapping[str, str]  # variables for either sandbox
    caches: tuple[str, ...]  # variables that name a folder for a build cache

    def is_named(self, command: str) -> bool:
        return bool(re.search(program_pattern(self.commands), command))


def _run(*command: str, **variables: str) -> list[str]:
    """Return a command's output lines. It runs outside the repository, whose config could make it run anything."""
    done = subprocess.run(command, cwd="/", env=os.environ | variables, capture_output=True, text=True, timeout=60)
    if done.returncode or not done.stdout.strip():
        raise OSError(done.stderr.strip().partition("\n")[0])
    return done.stdout.splitlines()


def _node(files: Files) -> Installation:
    programs = Path(_run("node", "-p", "process.execPath")[0]).parent
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    managers = os.environ.get("COREPACK_HOME") or str(cache / "node/corepack")  # the pnpm and Yarn that corepack starts
    variables = {"COREPACK_HOME": managers} if os.path.isdir(managers) else {}
    return Installation(str(programs), (str(programs), str(programs.parent / "lib"), managers), variables)


def _go(files: Files) -> Installation:
    root, modules, uses_c = _run("go", "env", "GOROOT", "GOMODCACHE", "CGO_ENABLED")
    return Installation(f"{root}/bin", (root, modules), {"GOROOT": root, "GOMODCACHE": modules, "CGO_ENABLED": uses_c})


def _rust(files: Files) -> Installation:
    """Find the real toolchain behind rustup. Expose Cargo's crates, but not its credentials."""
    wanted = {"RUSTUP_TOOLCHAIN": channel} if (channel := rust_channel(files)) else {}
    root = _run("rustc", "--print", "sysroot", RUSTUP_AUTO_INSTALL="0", **wanted)[0]
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    settings = [path for path in home.glob("config*") if path.is_file() and b"token" not in path.read_bytes()]
    shown = [*(Path(root, name) for name in ("bin", "lib", "libexec")), home / "registry", home / "git", *settings]
    has_crates = (home / "registry").is_dir() or (home / "git").is_dir()
    return Installation(f"{root}/bin", tuple(map(str, shown)), {"CARGO_HOME": str(home)} if has_crates else {})


def rust_channel(files: Files) -> str:
    text = (files.get("rust-toolchain.toml") or files.get("rust-toolchain", b"")).decode(errors="replace")
    found = re.search(r"""^(?:channel\s*=\s*["'])?(\w[\w.-]*)(?:["']|$)""", text, re.M)
    return found[1] if found else ""


NODE = Toolchain(
    "Node.js",
    "node",
    "package.json",
    "node|npm|npx|pnpm|yarn|jest|vitest|mocha|tsx|tsc|eslint|prettier",
    _node,
    {
        "npm_config_offline": "true",
        "npm_config_update_notifier": "false",
        "pnpm_config_verify_deps_before_run": "false",  # or it installs before a script, and waits for a network
        "COREPACK_ENABLE_NETWORK": "0",
    },
    ("JEST_CACHE",),
)
GO = Toolchain("Go", "go", "go.mod", "go|golangci-lint|staticcheck", _go, {"GOPROXY": "off"}, ("GOCACHE",))
RUST = Toolchain(
    "Rust",
    "cargo",
    "Cargo.toml",
    "cargo",
    _rust,
    {"CARGO_NET_OFFLINE": "true", "CARGO_PROFILE_DEV_DEBUG": "1"},  # enough for a trace, in a far smaller cache
    ("CARGO_TARGET_DIR",),
)


def toolchains(command: str, files: Files) -> list[Toolchain]:
    """Return the toolchains that the command names, and then those that the project's manifests need."""
    if not command:
        return []
    wanted = [each for each in (RUST, GO, NODE) if each.is_named(command) or each.manifest in files]
    return sorted(wanted, key=lambda toolchain: not toolchain.is_named(command))


def installations(command: str, files: Files) -> list[Installation]:
    """Return the installed toolchains that the command may need. Raises if one that it names is missing."""
    found = []
    for toolchain in toolchains(command, files):
        try:
            if not shutil.which(toolchain.program):
                raise OSError(f"`{toolchain.program}` is not on PATH")
            found.append(toolchain.find(files))
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            if toolchain.is_named(command):
                raise EnvironmentFault(
                    f"`{command}` needs {toolchain.name}: {error}.\nInstall {toolchain.name}, or use --sandbox docker."
                ) from error
    return found


def package_folders(files: Files) -> list[str]:
    """Return the path of each package's `node_modules`, except those that are already in the copy."""
    manifests = [path for path in files if f"/{path}".endswith("/package.json") and "node_modules/" not in path]
    folders = sorted({"node_modules", *(path.removesuffix("package.json") + "node_modules" for path in manifests)})
    held = {path.partition("node_modules")[0] + "node_modules" for path in files if "node_modules" in path}
    return [folder for folder in folders if folder not in held]
