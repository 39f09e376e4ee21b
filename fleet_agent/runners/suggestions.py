"""Suggest a test command for a project whose runner is not detected."""

import posixpath
import re

from fleet_agent.runners.output import Files, files_in
from fleet_agent.runners.registry import detected_command
from fleet_agent.runners.shell import in_folders

_COMMANDS = {
    r"CMakeLists\.txt": "cmake -B build && cmake --build build && ctest --test-dir build --output-on-failure",
    r"meson\.build": "meson setup build && meson test -C build",
    r"pom\.xml": "mvn --offline test",
    r"build\.gradle(\.kts)?": "gradle --offline test",
    r"[^/]+\.(slnx?|[cf]sproj)": "dotnet test --no-restore",
    r"\.rspec": "bundle exec rspec",
    r"Rakefile": "bundle exec rake test",
    r"phpunit\.xml(\.dist)?": "vendor/bin/phpunit",
    r"mix\.exs": "mix test",
    r"Package\.swift": "swift test",
    r"deno\.jsonc?": "deno test",
    r"build\.zig": "zig build test",
}
_MANIFESTS = ("package.json", "go.mod", "Cargo.toml")


def suggested_command(files: Files) -> str:
    """Return a likely test command, based on the top-level build files or a project in a subfolder, or ""."""
    for pattern, command in _COMMANDS.items():
        if any(re.fullmatch(pattern, path) for path in files):
            return command
    if target := re.search(rb"(?m)^(test|check):", files.get("Makefile", b"")):
        return f"make {target[1].decode()}"
    for manifest in sorted((path for path in files if posixpath.basename(path) in _MANIFESTS), key=len):
        folder = posixpath.dirname(manifest)
        if command := detected_command(files_in(folder, files)):
            return in_folders({folder: command})
    return ""
