"""Detect tests that fail only because the sandbox is missing something, such as a variable, a file or a server."""

import ast
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from fleet_agent.core.outcome import BUILD_ID, Location, MissingResource, Outcome, SuiteResult
from fleet_agent.diagnosis import failures
from fleet_agent.diagnosis.sandbox_faults.hangs import hangs
from fleet_agent.diagnosis.sandbox_faults.uncopied import uncopied_files
from fleet_agent.languages.python import syntax
from fleet_agent.repo.snapshot import MAX_FILE_BYTES, is_clutter
from fleet_agent.repo.workspace import Workspace

_NO_SERVER = re.compile(
    r"(?i)connection refused|could not connect|can't connect|network is unreachable|name or service not known"
    r"|failure in name resolution|could not translate host|nodename nor servname"
)
_NO_GIT = re.compile(r"(?i)not a git repository|bad object|unable to read|no such remote")
_SERVICE_ADVICE = "Start the service, and pass --port (local sandbox) or --network (Docker)"
_LANDLOCK_ADVICE = "Use Docker, or allow user namespaces"
_HISTORY = "it needs git remotes or earlier content, which the sandbox does not have. Skip it with pytest's --deselect"
_OUTSIDE = "it reads {}, which is outside the repository. Copy it into the repository"
_CODE_SUFFIXES = (".py", ".ini", ".toml", ".cfg", ".example", ".sh", ".js", ".mjs", ".ts", ".go", ".rs", "config.json")
_SHORTEST_VARIABLE = 3
_LOOK_UP = re.compile(rb"""(?:env|environ|environ\.get|env::var)[(\[]['"](\w+)""")
_FIELD, _PREFIX = re.compile(rb"\n[ \t]+(\w+) *:"), re.compile(rb"""['"]([A-Za-z0-9]+_)['"]""")
_SYSTEM_PATHS = ("/proc/", "/sys/", "/dev/", "/tmp/", "/fleet/", "/usr/", "/run/", "/.")


class Blockers:
    def __init__(
        self,
        workspace: Workspace,
        withheld: Collection[str],
        sandbox: str,
        has_user_timeout: bool,
        patched: Collection[str],
    ) -> None:
        """`withheld` names the host's variables that the tests do not get.

        `patched` has the files of a patch that is being judged. Its new files are missing from the copy on purpose.
        """
        self._patched, self._known = patched, {*workspace.files, *patched}
        self._workspace, self._withheld, self._has_user_timeout = workspace, withheld, has_user_timeout
        self._landlock = "landlock" in sandbox
        self._named: dict[str, bool] = {}

    def explain(self, test: Outcome, suite: SuiteResult) -> str:
        """Return what the test was missing in the sandbox and how to provide it, or "" if nothing was missing."""
        if test.is_finding or test.id == BUILD_ID:
            return ""
        return next(filter(None, self._explanations(test, suite)), "")

    def _explanations(self, test: Outcome, suite: SuiteResult) -> Iterator[str]:
        """Yield the result of each check, most reliable first. A check that finds nothing gives ""."""
        yield self._explain_limit(test)
        yield from map(self._explain_missing, test.missed)
        for miss in suite.missed:
            explanation = self._explain_missing(miss)
            if explanation and self._may_affect(miss, test, suite):
                yield explanation
        yield from self._explain_message(test)
        for path in uncopied_files(self._workspace, test):
            if path not in suite.touched:
                yield self._explain_file(path)

    def placeholders(self, suite: SuiteResult) -> dict[str, str]:
        """Return a harmless value for each withheld variable that the project names and no test looked up."""
        asked = {miss.name for test in suite.failing.values() for miss in (*test.missed, *suite.missed)}
        return self._placeholders_except(asked | suite.unused_variables)

    def likely_placeholders(self) -> dict[str, str]:
        """Return the placeholders that are worth trying before it is known what the tests look up."""
        return self._placeholders_except(self._looked_up)

    def _placeholders_except(self, left_out: Collection[str]) -> dict[str, str]:
        names = [name for name in sorted(self._withheld) if name not in left_out and self._may_be_used(name)]
        return {name: os.environ[name] if self.is_named(os.environ[name]) else "1" for name in names}

    def suggested_flags(self, suite: SuiteResult) -> list[str]:
        """Return an --env or --include flag for each missing variable or file that the passing tests may read."""
        variables = sorted(self._looked_up.intersection(self._withheld))
        paths = {path for test in suite.passing.values() for path in uncopied_files(self._workspace, test)}
        files = [path for path in sorted(paths - suite.touched) if self._explain_file(path)]
        return [*(f"--env {name}" for name in variables), *(f"--include {path}" for path in files)]

    def _may_be_used(self, variable: str) -> bool:
        """Return whether the project contains the name, a settings field for it, or its prefix in quotes."""
        if len(variable) < _SHORTEST_VARIABLE:
            return False
        name = os.fsencode(variable.lower())
        first, joined, _ = name.partition(b"_")
        return name in self._fields or first + joined in self._prefixes or self.is_named(variable)

    def _explain_limit(self, test: Outcome) -> str:
        if test.error == "Exit":
            return f"it calls pytest.exit ({failures.summary(test)}). Provide what that message asks for"
        if test.error and test.outcome != "timeout":
            return ""
        limit = re.search(r"limit on (\w+)|did not finish", test.message)
        if not limit or hangs(self._workspace, test, self._has_user_timeout):
            return ""
        if limit[1] in ("processes", "output"):
            return f"it was {test.message}. Skip it with pytest's --deselect"
        key = "memory" if limit[1] == "memory" else "timeout"
        return f"it was stopped by a sandbox limit ({test.message}). Raise `sandbox.{key}`"

    def _explain_missing(self, miss: MissingResource) -> str:
        if miss.kind == "variable" and miss.name in self._withheld and self.is_named(miss.name):
            return reads_variable(miss.name)
        if miss.kind in ("file", "folder"):
            return self._explain_file(miss.name, listed=miss.kind == "folder") or self._explain_home_folder(miss)
        if miss.kind == "server":
            return f"it connects to {miss.name}, which the sandbox cannot reach. {_SERVICE_ADVICE}"
        wanted = miss.kind == "optional program" and shutil.which(miss.name) and self.is_named(miss.name)
        if (miss.kind == "program" or wanted) and os.path.normpath(miss.name) not in self._patched:
            return f"it runs `{miss.name}`, which the sandbox lacks. Install it system-wide, or with `sandbox.setup`"
        if miss.kind == "history":
            return _HISTORY
        if miss.kind == "chmod" and self._landlock:
            return f"it changes a file's mode, which has no effect under Landlock. {_LANDLOCK_ADVICE}"
        if miss.kind == "utime" and self._landlock:
            return f"it sets a file's time, which has no effect under Landlock. {_LANDLOCK_ADVICE}"
        return ""

    def _explain_file(self, name: str, listed: bool = False) -> str:
        workspace = self._workspace
        if name.startswith(_SYSTEM_PATHS) or is_clutter(name) or name in (".", "~") or name in self._known:
            return ""
        full = workspace.repo / os.path.expanduser(name)
        if not os.path.exists(full):
            return ""
        if name.startswith(("/", "~", "..")):
            readable = os.path.isfile(full) and not Path(os.path.normpath(full)).is_relative_to(workspace.repo)
            readable = readable and self.is_named(full.name.lstrip("."))
            return _OUTSIDE.format(name) if readable else ""
        if full.is_dir():
            copied = any(path.startswith(name + "/") for path in self._known)
            files = [path for path in full.iterdir() if path.is_file() and not path.name.startswith(".")]
            lacking = [path for path in files if f"{name}/{path.name}" not in self._known and path.suffix != ".pyc"]
            if copied and not (listed and lacking):
                return ""
        elif full.stat().st_size > MAX_FILE_BYTES:
            return f"it reads {name}, which is too large to copy to the sandbox. Skip it with pytest's --deselect"
        return f"it reads {name}, which is not in the copy that the tests run in. Add it with --include {name}"

    def _explain_home_folder(self, miss: MissingResource) -> str:
        """Report a home folder only if the line that accessed it names it. Libraries probe many of these."""
        folder = Path(miss.name).expanduser() if miss.name.startswith("~/") else None
        if not folder or not os.path.isdir(folder) or miss.file not in self._workspace.files:
            return ""
        is_named = folder.name in self._workspace.baseline.source(miss.file).between(miss.line, miss.line)
        return _OUTSIDE.format(miss.name) if is_named else ""

    def _explain_message(self, test: Outcome) -> Iterator[str]:
        """Yield causes that show only in the error message, because they arose in compiled code or a subprocess."""
        message = test.message
        if _NO_SERVER.search(message) and test.error != "AssertionError":
            yield f"it connects to a server that the sandbox cannot reach. {_SERVICE_ADVICE}"
        if test.error == "RuntimeError" and "can't start new thread" in message:
            yield "it starts more threads than the sandbox allows. Skip it with pytest's --deselect"
        if self._landlock and test.error in ("PermissionError", "OSError") and re.search("denied|pty", message):
            yield f"it needs a socket, a terminal or shared memory, which Landlock refuses. {_LANDLOCK_ADVICE}"
        if test.outcome != "skipped" and "git" in message and _NO_GIT.search(message):
            yield _HISTORY
        if test.crashed or test.outcome == "skipped":
            words = {word for word in re.findall(r"\w{4,}", message) if word.isupper() or "_" in word}
            yield from (reads_variable(word.upper()) for word in sorted(words) if word.upper() in self._withheld)
        if module := failures.missing_import(test):
            for folder in sorted({".", "src", os.path.dirname(test.frames[-1][0] if test.frames else "")}):
                yield self._explain_file(os.path.normpath(os.path.join(folder, module.replace(".", "/") + ".py")))

    def _may_affect(self, miss: MissingResource, test: Outcome, suite: SuiteResult) -> bool:
        """Return whether something that was missing at import time could have affected the test's result."""
        if miss.file.startswith("<") or (miss.file == test.file and not test.line):
            return True
        if test.outcome == "broken":
            return miss.file in {path for path, _ in test.frames}
        if miss.kind == "file" and ".env" in miss.name:
            return any(other.kind == "variable" and self.is_named(other.name) for other in test.missed)
        tree = self._workspace.baseline.source(miss.file).tree
        statements = [node for _, node in syntax.statements(tree) if miss.line in syntax.lines_of(node)] if tree else []
        if statements and miss.file == test.file and test.line in syntax.lines_of(statements[0]):
            return isinstance(statements[-1], ast.ClassDef) or test.line in syntax.lines_of(statements[-1])
        defined = syntax.defined(statements[-1]) if statements else set()
        if miss.file.endswith("conftest.py") and test.outcome == "skipped":
            return miss.name in test.message or not defined or isinstance(statements[-1], syntax.Function)
        lines = [(path, line) for path, lines in test.covered.items() for line in lines]
        if (miss.file, miss.line) in lines:  # a subprocess, such as a fixture's server, imported the project again
            lines = [location for location in lines if not self._runs_at_import(*location, suite)]
        return not defined.isdisjoint(self._words_on([*test.frames, *lines], test))

    def _runs_at_import(self, path: str, line: int, suite: SuiteResult) -> bool:
        found = syntax.function_at(self._workspace.baseline.source(path).module, line)
        if found is None:
            return True
        _, function = found
        return line < function.body[0].lineno or (path, syntax.first_line(function)) in suite.import_calls

    def _words_on(self, lines: Iterable[Location], test: Outcome) -> set[str]:
        """Return the names on these lines and, for a skipped test, in its whole file, which has its marks."""
        baseline = self._workspace.baseline
        text = "".join(baseline.source(path).between(line, line) for path, line in lines)
        if test.outcome == "skipped":
            text += baseline.source(test.file).text
        return set(re.findall(r"\w+", text))

    def is_named(self, name: str) -> bool:
        """Return whether the project's code contains the word. Look-ups that only libraries make are ignored."""
        if name not in self._named:
            word = re.escape(os.fsencode(name))  # a pattern that starts with a literal is many times quicker to find
            self._named[name] = bool(re.search(rb"%b(?<=\b%b)\b" % (word, word), self._code))
        return self._named[name]

    @cached_property
    def _looked_up(self) -> set[str]:
        return set(map(os.fsdecode, _LOOK_UP.findall(self._code)))

    @cached_property
    def _fields(self) -> set[bytes]:
        return set(_FIELD.findall(self._code))

    @cached_property
    def _prefixes(self) -> set[bytes]:
        return {prefix.lower() for prefix in _PREFIX.findall(self._code)}

    @cached_property
    def _code(self) -> bytes:
        files = self._workspace.files.items()
        return b"\n".join(f.content for path, f in files if path.endswith(_CODE_SUFFIXES))


def reads_variable(name: str) -> str:
    return f"it reads the variable {name}, which the sandbox withholds. Pass it with --env {name}"
