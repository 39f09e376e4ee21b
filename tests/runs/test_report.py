import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

from fleet_agent.models.chat import Message, Reply, Request, ToolCall
from fleet_agent.runs.conversation_tree import conversation_rows
from fleet_agent.runs.graph import graphs
from fleet_agent.runs.store import Run
from tests.support import invoke, lacking

HOSTILE = "</pre></text></svg><script>document.title='taken'</script><img src=x>\"'\x1b\ud800"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def run(tmp_path):
    return Run(shutil.copytree(Path(__file__).with_name("stored") / "format-1", tmp_path / "runs" / "one"))


def test_the_graph_counts_each_attempt_at_its_fork(run):
    (graph,) = graphs(run.attempts)
    for attempt in (attempt for attempt in run.attempts if attempt.fork):
        state = dict(attempt.trajectory)[attempt.fork.position]
        node = next(node for node in graph.nodes if node.state == state)
        assert attempt in node.taken[attempt.pieces[attempt.fork.position]].attempts


def exchange(run, said, reply, seed=0, calls=()):
    messages = tuple(Message(role=("user", "assistant")[n % 2], content=text) for n, text in enumerate(said))
    request = Request(messages=messages, most_tokens=9, seed=seed)
    run.add_exchange(request, None)
    run.add_exchange(request, Reply(text=reply, calls=calls))


def test_each_reply_is_shown_under_the_one_that_it_continues(run):
    exchange(run, ["task"], "a")
    exchange(run, ["task"], "b", seed=1)
    exchange(run, ["task", "a", "a fails"], "c")
    exchange(run, ["task", "b", "b fails"], "d")
    exchange(run, ["task", "a", "a fails"], "e", seed=1)
    rows = [(row.turn.text, row.depth, [m.content for m in row.turn.new_messages]) for row in conversation_rows(run)]
    assert rows == [("a", 1, ["task"]), ("c", 2, ["a fails"]), ("e", 2, []), ("b", 1, []), ("d", 1, ["b fails"])]


def test_calls_and_the_patch_by_file_are_shown_as_text(run, tmp_path):
    given = ('{"path": "<img src=x>"}', "[1]", "{<script>")
    exchange(run, ["task"], "", calls=tuple(ToolCall(id=text, name="read", arguments=text) for text in given))
    run.write("patch.diff", b"diff --git a/a b b/a b\n--- a/a b\n+++ b/a b\n+one\ndiff --git a/c b/c\n+two\n")
    html = Path(invoke("report", "--out", tmp_path / "runs").stdout.strip()).read_text()
    page = Page(html)
    assert "read <img src=x>" in page.text and "{<script>" in page.text and not {"script", "img"} & set(page.tags)
    assert html.index("<code>a b</code>") < html.index("+one") < html.index("<code>c</code>") < html.index("+two")


def test_a_secret_beside_a_changed_line_is_masked(run, tmp_path):
    run.write("patch.diff", b' password = "Zq81Xw72plum4471"\n-port = 1\n+port = 2\n')
    page = Path(invoke("report", "--out", tmp_path / "runs").stdout.strip()).read_text()
    assert "+port = 2" in page and "Zq81Xw72" not in page


def test_a_browser_shows_500_attempts_of_hostile_text_as_text(run, tmp_path):
    browser = shutil.which("chromium") or lacking("needs chromium")
    last = run.attempts[-1]
    verdict = last.verdict.model_copy(update={"failure": HOSTILE, "output": HOSTILE, "failed_test": HOSTILE})
    foreign = {"site": HOSTILE, "head": "\n" + HOSTILE, "pieces": [HOSTILE, *last.pieces[1:]], "verdict": verdict}
    while len(run.attempts) < 500:
        run.add(last.model_copy(update=foreign))
    run.write("patch.diff", HOSTILE.encode(errors="replace"))
    path = Path(invoke("report", "--out", tmp_path / "runs").stdout.strip())
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}/browser"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND")
    page = Page(subprocess.run([browser, *flags, "--dump-dom", path.as_uri()], capture_output=True, text=True).stdout)
    assert page.tags.count("details") == 500 and not {"script", "img", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert "Solved in" in page.text and page.text.count("<script>document.title='taken'") > 1000
    assert path.stat().st_size < 2_000_000
