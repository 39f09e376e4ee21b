"""`go test`."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from fleet_agent.core.file_kinds import is_auxiliary
from fleet_agent.core.outcome import Outcome
from fleet_agent.runners.findings import PLAIN_FORMAT, failed_build, parse_findings
from fleet_agent.runners.output import Files, Output
from fleet_agent.runners.runner import Runner, json_lines
from fleet_agent.runners.shell import arguments_by_folder, in_folders

_OUTCOMES = {"pass": "passed", "skip": "skipped", "fail": "failed", "run": "failed"}
_STATUS_LINE = re.compile(r"^[ \t]*(=== [A-Z]+|--- [A-Z]+:|FAIL\b|exit status|\[signal ).*\n", re.M)
_IGNORED_BY_GO = re.compile(r"(^|/)(testdata/|vendor/|[._])")
_NO_MODULE = re.compile(r"(GOPROXY=off|toolchain not available|requires go >=|missing go\.sum entry)")


class GoTest(Runner):
    program = r"go( -C[ =]\S+)? test( -C[ =]\S+)?"  # `-C` has to stay the first flag
    suffixes, manifest = (".go",), "go.mod"
    compiles = True

    def detect(self, files: Files, arguments: Sequence[str] = ()) -> str | None:
        """Return a command with a step for each module, since `./...` stops at a nested one."""
        if "go.mod" not in files and "go.work" not in files:
            return None
        commands = {}
        for folder, words in arguments_by_folder(tested_modules(files), list(map(shlex.quote, arguments))).items():
            packages = [] if any(word.startswith(".") for word in words) else ["./..."]
            commands[folder] = " ".join([go_program(folder, files), "test", *packages, *words])
        return in_folders(commands)

    def new_test_path(self, files: Files, beside: PurePosixPath, name: str) -> PurePosixPath:
        return beside.parent / f"{name}_test.go"

    def arguments_for(self, tests: Sequence[str]) -> list[str]:
        """Return the files' packages, since Go runs a whole package at a time."""
        return sorted({f"./{posixpath.dirname(path)}" for path in tests})

    def script(self, command: str) -> str:
        """Add the options for JSON output and for bypassing Go's test cache."""
        return self.with_options(command, "-json -count=1")

    def read(self, output: Output) -> Iterator[Outcome]:
        printed: defaultdict[tuple[str, str], str] = defaultdict(str)  # by package and test
        actions: dict[tuple[str, str], str] = {}
        for event in json_lines(output.printed):
            key = event.get("Package", ""), event.get("Test", "")
            printed[key] += event.get("Output", "")
            if event["Action"] in _OUTCOMES and actions.get(key) != "fail":
                actions[key] = event["Action"]
        # Before Go 1.24, the compiler's errors are not among the events.
        built = output.plain(printed["", ""]) + re.sub(r"(?m)^\{.*\n", "", output.text)
        if output.code and (errors := parse_findings(output, [PLAIN_FORMAT], built)):
            yield failed_build(errors, output)
        failed = [key for key, action in actions.items() if _OUTCOMES[action] == "failed"]
        folders = {package: _folder(package, output.files) for package, _ in actions}
        for (package, test), action in actions.items():
            if _OUTCOMES[action] != "failed":
                if test:
                    yield output.outcome(f"{package}::{test}", _OUTCOMES[action])
                continue
            text = _STATUS_LINE.sub("", printed[package, test])
            inner = (t for p, t in failed if p == package and t != test and t.startswith(f"{test}/" if test else ""))
            if any(actions[package, t] == "fail" or action == "run" or not test for t in inner):
                continue  # it fails only because a subtest does
            if action == "run" and not text and any(p == package and t and actions[p, t] == "fail" for p, t in failed):
                continue  # it was aborted by another test's panic
            text = text or _STATUS_LINE.sub("", printed[package, test.partition("/")[0]] + printed[package, ""])
            if test or text:
                yield _failure(output, package, test, text, folders[package])

    def lacks(self, output: Output) -> str:
        found = _NO_MODULE.search(output.text)
        return f"a module or a toolchain ({found[1]}). Run `go mod download`" if found else ""


def used_modules(work_file: bytes) -> list[str]:
    """Return the folders that a go.work names."""
    text = re.sub(r"//.*", "", work_file.decode(errors="replace"))
    lists = re.findall(r"(?m)^\s*use\s*(\([^)]*|\S+)", text)
    return [posixpath.normpath(word.strip('"')) for found in lists for word in found.lstrip("(").split()]


def go_program(module: str, files: Files) -> str:
    """Return the `go` command for the module's folder. go.work must be turned off for a module not in it."""
    return "GOWORK=off go" if "go.work" in files and module not in used_modules(files["go.work"]) else "go"


def tested_modules(files: Files) -> list[str]:
    """Return the folders of the modules that have tests. Examples count only if go.work lists them."""
    modules = {posixpath.dirname(path) or "." for path in files if posixpath.basename(path) == "go.mod"}
    used = used_modules(files.get("go.work", b""))
    tested = set()
    for path in files:
        if path.endswith("_test.go") and not _IGNORED_BY_GO.search(path):
            tested.add(next((str(folder) for folder in PurePosixPath(path).parents if str(folder) in modules), ""))
    wanted = [folder for folder in tested & modules if folder in used or not is_auxiliary(f"{folder}/")]
    return sorted(wanted) or used or ["."]


def _failure(output: Output, package: str, test: str, text: str, folder: str) -> Outcome:
    """Return a failed test's outcome. With no `test`, the package's tests could not start."""
    files = [path for path in output.files if posixpath.dirname(path) == folder and path.endswith("_test.go")]
    locations = ((path, output.line_of(path, rf"^func {re.escape(test.partition('/')[0])}\(")) for path in files)
    file, line = next((location for location in locations if location[1]), ("".join(files[:1]), 0))
    message, panics, stack = text.partition("\ngoroutine ")
    return output.outcome(
        f"{package}::{test}" if test else package,
        "failed" if test else "broken",
        file,
        re.sub(r"\b0x[0-9a-f]{9,}", "0x…", message) or "it did not finish",
        line=line,
        error="panic" if panics else "AssertionError",
        frames=output.trace(stack or message, folder),
    )


def _folder(package: str, files: Files) -> str:
    """Return the package's folder, using the module whose name is the longest prefix of the package's."""
    modules = []
    for path in (path for path in files if posixpath.basename(path) == "go.mod"):
        name = re.search(r'(?m)^module\s+"?([^\s"]+)', files[path].decode(errors="replace"))
        if name and f"{package}/".startswith(f"{name[1]}/"):
            modules.append((name[1], path))
    module, manifest = max(modules, default=(package, ""))
    return (posixpath.dirname(manifest) + package.removeprefix(module)).strip("/")
