"""Task files as people save them, and where settings come from."""

import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleet_agent.config.task import Task
from fleet_agent.config.task_file import read_task, schema
from fleet_agent.errors import InputError
from fleet_agent.pipeline.intake import task_context
from tests.support import CALC, ROOT, invoke

CLEAN = "prompt: café\nfiles: [src/a.py]\ntests: [tests/test_a.py]\nattempts: 3\n"
AS_JSON = json.dumps(
    {"prompt": "café", "files": ["src/a.py"], "tests": ["tests/test_a.py"], "attempts": 3}, indent="\t"
)
BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("[", "").replace("]", "").encode(),
        CLEAN.replace("/", "\\").encode(),
        AS_JSON.encode(),
    ],
)
def test_other_spellings_give_the_clean_files_task(repo, content):
    folder = repo({"clean.yaml": CLEAN, "other.yml": content})
    assert read_task(folder / "other.yml")[0] == read_task(folder / "clean.yaml")[0]


@pytest.mark.parametrize("text", ["no", "1e3", "null and void", "2026-01-01"])
def test_text_stays_text(repo, text):
    assert read_task(repo({"task.yaml": f"prompt: {text}"}) / "task.yaml")[0].prompt == text


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("tests: []\natempts: 3", 2, "Did you mean `attempts`"),
        ("tests: []\ntimeout: 3", 2, "sandbox.timeout"),
        ("tests: []\n\nattempts: many", 3, "valid integer"),
        ("tests: []\nattempts: 0", 2, "greater than or equal to 1"),
        ("tests: []\nprompt: fix: this", 2, "in quotes"),
        ("tests: []\ntests: []", 2, "twice"),
        ("sandbox:\n\tkind: local", 2, "a tab"),
        ("tests:\n  - test_calc.py\n  - test_gone.py", 3, "test_gone.py is not a file"),
        ("tests: []\nfiles: [../outside.py]", 2, "outside the repository"),
        ("tests: []\nfiles: [test_calc.py]", 2, "may not change"),
        ("tests: []\ncontext: [gone.md]", 2, "not a file"),
        ("tests: []\nrepo: nowhere", 2, "not a folder"),
        ("tests: [test_calc.py]\ncommand: make", 2, "not both"),
        ("prompt:\xa0x\ntests: []", 2, "no-break space"),
        ("", 1, "empty"),
        (BOMB, 5, "more than 20000 values"),
    ],
)
def test_a_bad_task_names_its_file_line_and_cause(repo, text, line, cause):
    path = repo(CALC | {"task.yaml": text.encode()}) / "task.yaml"
    done = invoke("solve", path)
    assert done.exit_code == 2
    assert f"{path}:{line}: " in done.stderr and cause in done.stderr


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=max(300, settings().max_examples))
@given(st.lists(st.sampled_from([*Task.model_fields, *"[]{}:,-&*!|>'\"\n\t\0 ~1a", ": ", "\n  "])).map("".join))
def test_any_text_is_a_task_or_an_input_error(tmp_path, text):
    (tmp_path / "task.yaml").write_text(text)
    try:
        assert isinstance(read_task(tmp_path / "task.yaml")[0], Task)
    except InputError as error:
        assert "task.yaml" in str(error)


def test_precedence(repo, monkeypatch):
    table = "[tool.fleet-agent]\nattempts = 1\nmodel = 'a'\ndevice = 'a'\ntime-limit = 5\nsandbox = {timeout = 7}"
    folder = repo(CALC | {"pyproject.toml": table, "task.yaml": "tests: []\nattempts: 2\nmodel: b\ndevice: b"})
    monkeypatch.setenv("FLEET_AGENT_ATTEMPTS", "3")
    monkeypatch.setenv("FLEET_AGENT_MODEL", "c")
    task = task_context(folder / "task.yaml", {"attempts": "4", "sandbox": "local", "model": None}).task
    assert (task.attempts, task.model, task.device, task.time_limit, task.strategy) == (4, "c", "b", 5, "fleet")
    assert (task.sandbox.kind, task.sandbox.timeout) == ("local", 7)


@pytest.mark.parametrize("arguments", [["--help"], ["solve", "missing.yaml"], ["bench", "missing.jsonl"]])
def test_help_and_input_errors_import_no_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fleet_agent", *arguments], capture_output=True, text=True
    )
    assert done.returncode == (0 if arguments == ["--help"] else 2)
    assert " click" in done.stderr and " torch" not in done.stderr


def test_the_starter_task_is_valid_with_every_comment_taken_up(repo):
    folder = repo(CALC)
    assert invoke("init", folder / "task.yaml").exit_code == 0
    assert invoke("init", folder / "task.yaml").exit_code == 2
    assert task_context(folder / "task.yaml", {}).task.tests == []
    head, _, tail = (folder / "task.yaml").read_text().partition("# files:")
    repo({"task.yaml": head + "files:" + tail.replace("\n# ", "\n")})
    assert read_task(folder / "task.yaml")[0].sandbox.memory == 2 * 2**30


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/task.schema.json").read_text()) == schema()
