"""Run fleet-agent on real commits of real applications, with an oracle for a model. Linux only.

    python benchmarks/applications.py prepare --clones CLONES --work WORK [IDS]
    python benchmarks/applications.py check --work WORK [IDS]
    python benchmarks/applications.py run --work WORK --program PATH --results FILE.jsonl [IDS]

`prepare` needs uv, each case's Python and npx on PATH, and a clone at CLONES/OWNER/NAME. `check` shows that each case
is red before its fix and green after. Cases of one repository share an environment, so WORK serves one run at a time.
`run` times `fix` on the command line. --verb chooses another command, and --through the `Agent` class or MCP.

A record of applications.json is a `Fix` of `fleet-agent bench`, with these further fields:

    kind, lines  what the application is, and the lines of code that it has, tests included
    python       the version of its environment. Without one it is a pnpm workspace, installed from its lock file
    release      a published wheel of it, which lends its metadata and scripts, as an editable install would have them
    generated    files that git ignores and the application needs, which that wheel lends too. They get --include
    folders      empty folders that git ignores and the application's own set-up makes
    command      the test command, where that is not pytest
"""

import argparse
import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oracle import oracle_for, serving

HISTORY = 20
GRACE = 15  # seconds past its time limit, after which a run counts as hung
PROSE = re.compile(r"\.(md|rst)$|^docs?/|^(NEWS|CHANGE)[^/]*$")
PNPM = ["npx", "--yes", "pnpm@10.18.0", "--config.manage-package-manager-versions=false"]
REPORTED = ("status", "confidence", "timings", "warnings", "error")
COLUMNS = ("status", "confidence", "exit_code", "plain_seconds", "seconds", "first_request_seconds", "requests")
COLUMNS += ("reads", "prompt_characters", "uncached_characters", "peak_rss_mb", "crashed", "hung")


@dataclass
class Case:
    work: Path
    id: str
    repo: str
    kind: str
    lines: int
    fix_commit: str
    parent_commit: str
    test_files: list[str]
    pytest_args: list[str] = field(default_factory=list)
    pythonpath: str = "."
    python: str = ""
    requirements: list[str] = field(default_factory=list)
    release: str = ""
    generated: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    command: str = ""

    @property
    def folder(self) -> Path:
        return self.work / self.id

    @property
    def checkout(self) -> Path:
        return self.folder / "repo"

    @property
    def venv(self) -> Path:
        digest = hashlib.sha256(repr((self.python, self.requirements, self.release)).encode()).hexdigest()[:8]
        return self.work / "environments" / f"{self.repo.partition('/')[2]}-{digest}"

    @property
    def packages(self) -> Path:
        return self.venv / f"lib/python{self.python}/site-packages"

    @property
    def tests(self) -> list[str]:
        return shlex.split(self.command) or [str(self.venv / "bin/python"), "-m", "pytest", *self.pytest_args]

    def changes(self) -> dict[str, list[str | None]]:
        """Return the text before and after the fix of each file that it changed, tests aside."""
        return json.loads((self.folder / "changes.json").read_text())


@dataclass
class Outcome:
    started: float
    seconds: float
    exit_code: int
    peak_rss_mb: int
    hung: bool


def call(folder: Path, *command: str | Path) -> bytes:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout


def lay(path: Path, content: bytes | str | None) -> None:
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
        compiled.unlink()  # Python misses an edit that keeps the size and the second
    if content is None:
        return path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(errors="surrogateescape"))


def prepare(case: Case, clone: Path) -> None:
    def text_at(commit: str, path: str) -> str | None:
        shown = subprocess.run(["git", "cat-file", "blob", f"{commit}:{path}"], cwd=clone, capture_output=True)
        return None if shown.returncode else shown.stdout.decode(errors="surrogateescape")

    shutil.rmtree(case.folder, ignore_errors=True)
    case.checkout.mkdir(parents=True)
    call(case.checkout, "git", "init", "--quiet", "--initial-branch=main")
    call(case.checkout, "git", "fetch", "-q", "--no-tags", f"--depth={HISTORY}", clone.as_uri(), case.parent_commit)
    call(case.checkout, "git", "reset", "--quiet", "--hard", case.parent_commit)
    for path in case.test_files:
        lay(case.checkout / path, text_at(case.fix_commit, path))
    if case.python:
        make_environment(case)
    else:
        call(case.checkout, *PNPM, "install", "--frozen-lockfile", "--ignore-scripts")
    for path in case.folders:
        (case.checkout / path).mkdir(parents=True)
    for path in case.generated:
        lay(case.checkout / case.pythonpath / path, (case.venv / "release" / path).read_bytes())
    commits = (case.parent_commit, case.fix_commit)
    paths = os.fsdecode(call(clone, "git", "diff", "--name-only", "--no-renames", "-z", *commits)).split("\0")[:-1]
    changes = {path: [text_at(commit, path) for commit in commits] for path in paths if path not in case.test_files}
    lay(case.folder / "changes.json", json.dumps(changes))


def make_environment(case: Case) -> None:
    if (case.venv / "ready").exists():
        return
    call(case.work, "uv", "venv", "--quiet", "--clear", "--no-python-downloads", "--python", case.python, case.venv)
    install = ("uv", "pip", "install", "--quiet", "--no-deps", "--python", case.venv)
    call(case.work, *install, *case.requirements)
    if case.release:
        release = case.venv / "release"
        call(case.work, *install, "--target", release, case.release)
        for metadata in release.glob("*.dist-info"):
            shutil.copytree(metadata, case.packages / metadata.name, ignore=shutil.ignore_patterns("RECORD"))
        for script in release.glob("bin/*"):
            shutil.copy(script, case.venv / "bin")
    (case.venv / "ready").touch()


def activate(case: Case) -> dict[str, str]:
    """Point the shared environment at this case's checkout, and return the variables of a shell that uses it."""
    dropped = ("VIRTUAL_ENV", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in dropped} | {"DO_NOT_TRACK": "1"}
    if not case.python:
        return variables
    lay(case.packages / "checkout.pth", f"{case.checkout / case.pythonpath}\n")
    return variables | {"VIRTUAL_ENV": str(case.venv), "PATH": f"{case.venv / 'bin'}:{variables['PATH']}"}


@contextmanager
def fixed(case: Case) -> Iterator[None]:
    """Lay the rest of the maintainers' commit over the checkout for a while."""
    try:
        for path, (_, after) in case.changes().items():
            lay(case.checkout / path, after)
        yield
    finally:
        restore(case)


def restore(case: Case) -> None:
    for path, (before, _) in case.changes().items():
        file = case.checkout / path
        if before != (file.read_bytes().decode(errors="surrogateescape") if file.exists() else None):
            lay(file, before)


def timed(case: Case, command: list[str], name: str, timeout: float) -> Outcome:
    """Run the command in the checkout, into NAME.out and NAME.err. The peak memory leaves out its children."""
    variables, peak, started = activate(case), 0, time.monotonic()
    with (case.folder / f"{name}.out").open("w") as out, (case.folder / f"{name}.err").open("w") as err:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        process = subprocess.Popen(command, cwd=case.checkout, env=variables, start_new_session=True, **streams)
    try:
        while process.poll() is None and time.monotonic() - started < timeout:
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(found[1])
            time.sleep(0.05)
        seconds, hung = time.monotonic() - started, process.poll() is None
    finally:
        for stop in (signal.SIGTERM, signal.SIGKILL):  # the first lets it end workers that have their own groups
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, stop)
                process.wait(10)
    return Outcome(started, round(seconds, 2), process.wait(), peak // 1024, hung)


def check(case: Case, timeout: float) -> bool:
    restore(case)
    red = timed(case, case.tests, "red", timeout)
    with fixed(case):
        green = timed(case, case.tests, "green", timeout)
    is_sound = red.exit_code > 0 and not red.hung and green.exit_code == 0
    exits = f"before: exit {red.exit_code} in {red.seconds} s, after: exit {green.exit_code} in {green.seconds} s"
    print(f"{case.id:24} {'ok ' if is_sound else 'BAD'} {exits}", flush=True)
    return is_sound


def launcher(program: str, through: str) -> list[str]:
    if through == "command":
        return [program]
    return [str(Path(program).with_name("python")), str(Path(__file__).resolve().with_name("interfaces.py")), through]


def measure(case: Case, program: str, through: str, verb: str, timeout: float) -> dict[str, Any]:
    restore(case)  # an earlier run may have been killed
    oracle = oracle_for({path: (old, new) for path, (old, new) in case.changes().items() if not PROSE.search(path)})
    with serving(oracle), fixed(case) if verb == "verify" else nullcontext():
        plain = timed(case, case.tests, "plain", timeout)
        command = [*launcher(program, through), verb, "--json", "--sandbox", "local"]
        if verb != "diagnose":
            command += ["--server", oracle.url, "--out", str(case.folder / "runs")]
            command += ["--time-limit", f"{timeout - GRACE:.0f}"]
        command += [f"--include={Path(case.pythonpath, path)}" for path in case.generated]
        command += ["--command", case.command] if case.command else ["--", *case.pytest_args]
        outcome = timed(case, command, verb, timeout)
    report, errors = {}, (case.folder / f"{verb}.err").read_text(errors="replace")
    with suppress(ValueError, IndexError):
        report = json.loads((case.folder / f"{verb}.out").read_text().splitlines()[-1])
    return {
        "id": case.id,
        "verb": verb,
        "through": through,
        **{key: report.get(key) for key in REPORTED},
        "exit_code": outcome.exit_code,
        "plain_seconds": plain.seconds,
        "plain_exit_code": plain.exit_code,
        "seconds": outcome.seconds,
        "first_request_seconds": round(oracle.arrivals[0] - outcome.started, 2) if oracle.arrivals else None,
        "requests": len(oracle.arrivals),
        "reads": oracle.reads,
        "prompt_characters": sum(oracle.prompt_sizes),
        "uncached_characters": sum(oracle.uncached_sizes),
        "peak_rss_mb": outcome.peak_rss_mb,
        "crashed": not outcome.hung and (outcome.exit_code < 0 or not report),
        "hung": outcome.hung,
        "stderr": errors[-1000:] if outcome.hung or not report else "",
    }


def run(cases: list[Case], program: str, through: str, verb: str, results: Path, timeout: float) -> None:
    earlier = map(json.loads, results.read_text().splitlines()) if results.exists() else ()
    done = {record["id"]: record for record in earlier if (record["verb"], record.get("through")) == (verb, through)}
    for case in cases:
        if case.id not in done:
            done[case.id] = record = measure(case, program, through, verb, timeout)
            with results.open("a") as file:
                print(json.dumps(record), file=file)
            print(f"{case.id}: {record['status']} in {record['seconds']} s", file=sys.stderr)
    rows = [["id", *COLUMNS], *([case.id, *(str(done[case.id].get(key)) for key in COLUMNS)] for case in cases)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    preparing, checking, running = map(actions.add_parser, ("prepare", "check", "run"))
    for action in (preparing, checking, running):
        action.add_argument("--work", type=Path, required=True)
        action.add_argument("ids", nargs="*")
    for action in (checking, running):
        action.add_argument("--timeout", type=float, default=420, help="seconds for each command")
    preparing.add_argument("--clones", type=Path, required=True)
    running.add_argument("--program", type=os.path.abspath, required=True)
    running.add_argument("--results", type=Path, required=True)
    running.add_argument("--verb", choices=("fix", "diagnose", "verify"), default="fix")
    running.add_argument("--through", choices=("command", "agent", "mcp"), default="command")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a command under way is ended too
    records = {record["id"]: record for record in json.loads(Path(__file__).with_suffix(".json").read_text())}
    if unknown := set(options.ids) - records.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    cases = [Case(options.work.resolve(), **records[name]) for name in options.ids or records]
    options.work.mkdir(parents=True, exist_ok=True)
    try:
        fcntl.flock(os.open(options.work, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)  # held until exit
    except BlockingIOError:
        sys.exit(f"Another run is using {options.work}.")
    if options.action == "prepare":
        for case in cases:
            prepare(case, (options.clones / case.repo).resolve())
            print(case.id, flush=True)
    elif options.action == "check":
        sys.exit(sum(not check(case, options.timeout) for case in cases) > 0)
    else:
        run(cases, options.program, options.through, options.verb, options.results, options.timeout)


if __name__ == "__main__":
    main()
