import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

import fleet_agent
from fleet_agent.cli import main
from fleet_agent.models.chat import Message, Request
from fleet_agent.pipeline.intake import run_context
from fleet_agent.runs.store import Run, stored_runs
from fleet_agent.suite import suite
from tests.agent.test_conversation import NAMES, RIGHT
from tests.chat_server import fenced, last_said
from tests.support import CALC, COMMAND, NO_MODEL, ROOT, SMALL, invoke, lay_out, result_of

WRONG_THEN_RIGHT = {"add": ["return 1", "return 2", "return 3", "return a + b"]}


def start(out, *more):
    task = ROOT / "tasks/checkout/task.yaml"
    command = [
        *COMMAND,
        "solve",
        task,
        "--model",
        SMALL,
        "--generators",
        "model",
        "--attempts",
        "12",
        "--json",
        "--out",
        out,
        *more,
    ]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits it as ignored
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=heed)


def wait_for(process, word):
    assert any(word in line for line in process.stderr), f"it ended without saying {word!r}"


def story(folder):
    return [(attempt.key, attempt.verdict.reward) for attempt in Run(Path(folder)).attempts]


def speak_to(pipe, arguments):
    os.dup2(pipe.fileno(), 2)
    main(arguments)


@contextmanager
def forked(word, *arguments):
    """The command's process, once it has said the word. It is forked from one that has imported torch, to save time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "fleet_agent.models.local.loading", "transformers.models.llama.modeling_llama"]
    )
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=speak_to, args=(theirs, list(map(str, arguments))))
    process.start()
    theirs.close()
    with ours, open(ours.fileno(), closefd=False) as said:
        assert any(word in line for line in said), f"it ended without saying {word!r}"
        yield process
        process.join()


@pytest.mark.parametrize(("generators", "begun"), [("model", "loaded"), (NO_MODEL, "looking in")])
def test_a_run_killed_ten_times_resumes_to_the_same_patch(tmp_path, repo, generators, begun):
    two_bugs = repo(CALC | {"calc.py": CALC["calc.py"].replace("2 * a", "3 * a")})
    fix = ["fix", two_bugs, "--model", SMALL, "--generators", generators, "--out"]
    with forked(begun, *fix, tmp_path / "unbroken"):
        began = time.monotonic()
    unbroken, searching = Run(stored_runs(tmp_path / "unbroken")[0]).result, time.monotonic() - began
    assert unbroken.status == "solved"
    with forked("sandbox", *fix, tmp_path / "broken") as process:
        process.kill()
    (folder,) = stored_runs(tmp_path / "broken")
    with forked("attempt 1/", "resume", folder) as process:
        process.kill()
    assert Run(folder).attempts and not Run(folder).result
    dice = random.Random(0)
    for delay in sorted(dice.uniform(0, 0.7 * searching) for _ in range(8)):
        with forked(begun, "resume", folder) as process:
            process.join(delay)
            process.kill()
    resumed = fleet_agent.resume(folder)
    assert resumed.patch.read_bytes() == unbroken.patch.read_bytes()
    assert story(folder) == story(unbroken.run_dir)
    assert resumed.screened == unbroken.screened


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_container_and_a_run_that_can_go_on(tmp_path, engine, number):
    before = set(engine.containers.list())
    with start(tmp_path, "--sandbox", "docker") as process:
        wait_for(process, "loaded")
        containers = set(engine.containers.list()) - before
        assert containers
        process.send_signal(number)
        printed = process.communicate()[0]
    if number != signal.SIGKILL:
        assert (process.returncode, json.loads(printed)["status"]) == (130, "interrupted")
    deadline = time.monotonic() + 60
    while containers.intersection(engine.containers.list(all=True, ignore_removed=True)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert run_context(Run(stored_runs(tmp_path)[0]), {}).task.attempts == 12


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_in_the_middle_of_an_import_is_exit_130(tmp_path, number):
    program = f"""
        import signal
        from fleet_agent.cli import main
        signal.signal({number:d}, signal.SIG_DFL)
        main.command("work")(lambda: exec("signal.raise_signal({number:d})"))  # as a dataclass is made
        main(["work"])
        """
    lay_out(tmp_path, {"program.py": program})
    assert subprocess.run([sys.executable, "-m", "program"], cwd=tmp_path).returncode == 130


def test_a_spent_budget_goes_on_and_tests_nothing_twice(repo, script, monkeypatch):
    script(WRONG_THEN_RIGHT)
    first = fleet_agent.fix(repo(CALC), attempts=2)
    with (first.run_dir / "attempts.jsonl").open("a") as log:
        log.write('{"number": 3, "cut by a ki')
    tested, score = [], suite.score
    monkeypatch.setattr(suite, "score", lambda *given: tested.append(given[0].trace.body.strip()) or score(*given))
    result = result_of("resume", first.run_dir.name, "--attempts", "9")
    assert (first.status, result["status"], result["run_dir"]) == ("unsolved", "solved", str(first.run_dir))
    assert tested == ["return 3", "return a + b"]
    assert [attempt.number for attempt in Run(first.run_dir).attempts] == [1, 2, 3, 4]


def test_changed_code_or_a_changed_model_is_named(repo, script_model, tiny):
    script_model({"add": ["return a"]})
    crashing = CALC | {"calc.py": CALC["calc.py"].replace("a - b", "b.nothing if b else a")}  # so that it comes nearer
    first = fleet_agent.fix(repo(crashing), attempts=1)
    repo({"test_calc.py": "def test_new(): pass"})
    assert "test_calc.py changed" in fleet_agent.resume(first.run_dir).error
    repo(crashing)
    Path(tiny, "config.json").touch()
    assert "model has changed" in fleet_agent.resume(first.run_dir).error
    assert len(Run(first.run_dir).attempts) == 1 and first.patch.exists()


def test_a_run_that_is_going_on_is_neither_resumed_nor_pruned(repo, script):
    script(WRONG_THEN_RIGHT)
    old, busy, new = (fleet_agent.fix(repo(CALC), attempts=1) for _ in range(3))
    with Run(busy.run_dir).locked():
        assert "still running" in fleet_agent.resume(busy.run_dir).error
        invoke("runs", "prune", "--older-than", "1")
        assert old.run_dir.exists()
        invoke("runs", "prune", "--keep", "1")
    listed = [json.loads(line) for line in invoke("runs", "--json").stdout.splitlines()]
    assert [(row["id"], row["status"]) for row in listed] == [(r.run_dir.name, "unsolved") for r in (busy, new)]


def test_a_folder_that_cannot_be_written_is_an_environment_fault(repo, tmp_path):
    (tmp_path / "file").touch()
    result = fleet_agent.fix(repo(CALC), out=tmp_path / "file" / "runs")
    assert result.exit_code == 3 and "--out" in result.error


def test_every_stored_format_opens_whole_and_a_newer_one_is_refused(tmp_path):
    from fleet_agent.runs.records import FORMAT

    for version in range(1, FORMAT + 1):
        folder = Path(__file__).with_name("stored") / f"format-{version}"
        run, lines = Run(folder), (folder / "attempts.jsonl").read_text().splitlines()
        assert (run.header.format, run.result.status) == (version, "solved")
        assert version > 3 or run.header.task.min_confidence == ("low" if version == 2 else "medium")
        for attempt, line in zip(run.attempts, lines, strict=True):
            assert attempt.model_dump(mode="json", exclude_unset=True) == json.loads(line)
        assert invoke("report", folder, "--output", tmp_path / "report.html").exit_code == 0
        assert invoke("export", folder).exit_code == 0
    (tmp_path / "run.json").write_text(json.dumps({"format": FORMAT + 1}))
    assert "newer fleet-agent" in invoke("report", tmp_path).stderr


def test_a_format_3_run_goes_on_in_format_4_and_its_requests_keep_their_meaning(tmp_path, repo, serve):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "format-3", tmp_path / "runs" / "old")
    header, lines = json.loads((folder / "run.json").read_text()), (folder / "attempts.jsonl").read_text().splitlines()
    header["task"]["repo"] = str(repo(NAMES))
    lay_out(folder, {"run.json": json.dumps(header), "attempts.jsonl": f"{lines[0]}\n"})
    server = serve(lambda request: "VERDICT: accept" if "VERDICT" in last_said(request) else fenced(RIGHT))
    assert fleet_agent.resume(folder, server=server.url, temperature=0.3, thinking_tokens=0).status == "solved"
    run = Run(folder)
    temperatures = [request.temperature for request in run.requests.values()]
    assert (run.header.format, temperatures[:4]) == (4, [0.0, 0.7, 0.0, None])


def test_the_keys_of_stored_replies_outlive_new_fields():
    messages = [Message(role="user", content="Hi 'é"), Message(role="assistant", content="a\n")]
    request = Request(messages=messages, most_tokens=9, temperature=0.0)
    assert request.key == "ab5f5ed759ac3701771f"  # as format 3 gave it
    assert request.model_copy(update={"thinking": "Hm."}).key != request.key
    run = Run(Path(__file__).with_name("stored") / "format-4")
    assert [run.recall_reply(request) for request in run.requests.values()] == list(run.replies.values())
    assert run.commands and any(reply.calls and reply.thinking for reply in run.replies.values())


def test_a_format_1_run_lists_and_goes_on_from_its_stored_attempts(tmp_path, script, monkeypatch):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "format-1", tmp_path / "runs" / "old")
    header, lines = json.loads((folder / "run.json").read_text()), (folder / "attempts.jsonl").read_text().splitlines()
    header["task"]["repo"] = str(shutil.copytree(ROOT / "tasks/ranges", tmp_path / "ranges"))
    lay_out(folder, {"run.json": json.dumps(header), "attempts.jsonl": "".join(f"{line}\n" for line in lines[:2])})
    assert json.loads(invoke("runs", "--json", "--out", folder.parent).stdout)["attempts"] == 2
    script({"merge": [textwrap.dedent(json.loads(line)["body"]).strip("\n") for line in (*lines[:2], lines[-1])]})
    monkeypatch.setattr("fleet_agent.pipeline.stages.edit_queues", lambda *_: [])
    result = fleet_agent.resume(folder)
    assert (result.status, result.attempts, result.kept) == ("solved", 3, [3])
    assert (folder / "attempts.jsonl").read_text().splitlines()[:2] == lines[:2]


def test_a_stored_verdict_holds_only_for_the_code_that_it_was_given_on(repo, script):
    code = "def f():\n    return 0\n\n\ndef g():\n    return 0\n"
    tests = "from m import f, g\ndef test_f():\n    assert f() == 1\ndef test_g():\n    assert g() == 2\n"
    folder = repo({"m.py": code, "test_m.py": tests})
    script({"f": ["return f.__name__.count('g')"], "g": ["return 2 * f()"]})
    first = fleet_agent.fix(folder)
    script({"f": ["return 1"], "g": ["return 2 * f()"]})
    assert (first.status, fleet_agent.resume(first.run_dir).status) == ("unsolved", "solved")


def test_a_run_is_found_by_its_id_in_the_folder_that_the_environment_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("FLEET_AGENT_OUT", "~/mine")
    assert f"{tmp_path}/mine/some-id is not a run" in fleet_agent.resume("some-id").error
