"""Our own seconds around a conversation and around an `Agent`'s call.

Usage: python benchmarks/overhead.py

`showing` makes a repository of 200,000 lines from Python's own library, and times the first message, the answer to a
request, and an edit that names no file. `calls` times two calls of one Agent up to their first attempts.
`reading` times every runner on output that a careless pattern would take minutes to read.
"""

import sysconfig
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from fleet_agent import Agent
from fleet_agent.agent.context.relevance import Brief
from fleet_agent.agent.context.visible import Hidden, Visible
from fleet_agent.agent.conversation import Conversation, Setup
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.models.chat import Reply
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runners.output import Output
from fleet_agent.runners.registry import RUNNERS
from fleet_agent.runners.results import command_outcomes

LINES = 200_000
TEST = "from lib.shlex import quote\n\ndef test_quote():\n    assert quote('a b').startswith('\"')\n"
EDIT = "lib/shlex.py\n<<<<<<< SEARCH\nif _find_unsafe(s) is None:\n=======\nif not _find_unsafe(s):\n>>>>>>> REPLACE"
REPLIES = {"a request": "READ TextWrapper.wrap\nFIND getLogger", "an edit": EDIT}


def showing(folder: Path) -> None:
    library, lines = Path(sysconfig.get_path("stdlib")), 0
    for path in [*library.glob("*.py"), *library.glob("[a-r]*/*.py")]:
        if lines < LINES:
            copy = folder / "lib" / path.relative_to(library)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content := path.read_bytes())
            lines += content.count(b"\n")
    (folder / "test_it.py").write_text(TEST)
    workspace = Workspace(folder)
    test = Outcome(id="test_it.py::test_quote", outcome="failed", file="test_it.py", line=3, message="AssertionError")
    baseline = Baseline(workspace.baseline.originals, suite=SuiteResult({test.id: test}))
    chat, began = SimpleNamespace(name="", context=32768, billions=None, supports_tools=False), time.process_time()
    brief = Brief(Visible(baseline, workspace, Hidden()))
    conversation = Conversation(Setup(brief, SimpleNamespace(chat=chat), None, lambda _: None))
    state = conversation.first_state()
    print(f"{lines:,} lines. The first message: {time.process_time() - began:.2f} s")
    for name, text in REPLIES.items():
        began = time.process_time()
        response = conversation.respond(state, Reply(text=text))
        assert bool(response.state.texts) == (name == "an edit")
        print(f"{name}: {time.process_time() - began:.2f} s")


def calls(folder: Path) -> None:
    (folder / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (folder / "test_calc.py").write_text("from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n")
    marks: list[tuple[str, float]] = []
    with Agent(lambda line: marks.append((line, time.monotonic())), generators="templates", sandbox="local") as agent:
        for number in (1, 2):
            marks.clear()
            began = time.monotonic()
            agent.fix(folder, out=folder.with_name("runs"))
            start, end = (next(t for line, t in marks if word in line) - began for word in ("looking in", "attempt 1/"))
            print(f"call {number}: the search starts after {start:.2f} s, and its first attempt ends after {end:.2f} s")


def reading() -> None:
    for name, noise in {"a long line": "x" * 100_000, "blank lines": "\n" * 100_000}.items():
        output, began = (
            Output(f"test bad ... FAILED\n\nfailures:\n\n---- bad stdout ----\n{noise}", 1),
            time.process_time(),
        )
        for runner in RUNNERS:
            command_outcomes(runner, output, ())
            runner.lacks(output)
        print(f"reading {name}: {time.process_time() - began:.2f} s")


if __name__ == "__main__":
    reading()
    for part in (showing, calls):
        with tempfile.TemporaryDirectory() as scratch:
            (repo := Path(scratch, "repo")).mkdir()
            part(repo)
