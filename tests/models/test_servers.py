"""What is sent to a server, and what is made of its failures."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import httpx2
import pytest

import fleet_agent
from fleet_agent.core.meter import Meter, OutOfTime
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.models.chat import ContextExceeded, Message, Request, is_looping
from fleet_agent.models.servers.connect import connect
from fleet_agent.models.servers.server import ServerOptions
from fleet_agent.runs.store import Run
from tests.chat_server import CUT_OFF, KEEP_ALIVES
from tests.support import CALC, ROOT, invoke, lacking, result_of

HELLO = Request(messages=(Message(role="user", content="Hello"),), most_tokens=9)


def ask(server, model="auto"):
    return connect(server.url, ServerOptions(model), lambda _: None).reply(HELLO, lambda _: None)


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ((429, "slow down"), "rate-limits"),
        ((503, "busy"), "503: busy"),
        ((504, "took too long"), "504"),
        (CUT_OFF, "cut off"),
        (b'data: {"choices": [\n\n', "malformed"),
        (b"data: [1]\n\n", "malformed"),
        ([{"error": {"message": "out of slots"}}], "out of slots"),
    ],
)
def test_a_passing_failure_is_tried_again_and_a_lasting_one_is_named(serve, failure, words):
    replies = iter([failure, failure, "Hi"])
    server = serve(lambda _: next(replies, failure))
    assert ask(server).text == "Hi"
    with pytest.raises(EnvironmentFault, match=f"{server.url} .*{words}.* after 5 tries"):
        ask(server)


def test_a_server_that_is_down_is_named(serve, repo):
    serve(None)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = fleet_agent.fix(repo(CALC), server=f"127.0.0.1:{unused.getsockname()[1]}")
    assert (result.exit_code, result.attempts) == (3, 0) and "cannot be reached" in result.error


def test_only_our_key_is_sent_and_it_is_in_no_message_or_stored_run(serve, repo, monkeypatch):
    monkeypatch.setenv("FLEET_AGENT_API_KEY", "sk-plum-4471")
    monkeypatch.setenv("OPENAI_ORG_ID", "another-service")
    server = serve(lambda _: (401, "Wrong key: sk-plum-4471"))
    done = invoke("fix", repo(CALC), "--out", out := repo({}, "runs"))
    stored = "".join(path.read_text() for path in out.rglob("*") if path.is_file())
    assert server.headers[0]["authorization"] == "Bearer sk-plum-4471" and "another" not in str(server.headers)
    assert "FLEET_AGENT_API_KEY" in done.output and "Wrong key" in stored and "plum" not in done.output + stored


def test_a_repository_cannot_name_a_server_and_the_users_own_file_can(serve, repo, monkeypatch):
    server = serve(lambda _: (401, "no"))
    monkeypatch.delenv("FLEET_AGENT_SERVER")
    setting = f'server = "{server.url}"\n'
    folder = repo(CALC | {"pyproject.toml": f"[tool.fleet-agent]\n{setting}", "t.yaml": f"server: {server.url}\n"})
    assert all(
        "cannot name a `server`" in r.error for r in (fleet_agent.fix(folder), fleet_agent.solve(folder / "t.yaml"))
    )
    assert (
        "plum" not in fleet_agent.fix(repo(CALC, "b"), server="http://me:plum@localhost").error and not server.requests
    )
    monkeypatch.setenv("XDG_CONFIG_HOME", str(repo({"fleet-agent/settings.toml": setting}, "config")))
    assert "denies access" in fleet_agent.fix(repo(CALC, "c")).error


def test_among_several_models_one_must_be_named(serve):
    server = serve(lambda request: request["model"], models=("a", "b"))
    assert ask(server, "b").text == "b"
    with pytest.raises(InputError, match="--model: a, b"):
        ask(server)


def test_ollama_is_told_not_to_cut_the_prompt_and_its_cloud_is_refused(serve):
    server = serve(lambda _: "Hi", is_ollama=True, models=("a:latest", "b:cloud"))
    assert ask(server).text == "Hi"
    (request,) = server.requests
    assert (request["truncate"], request["shift"], request["options"]["num_ctx"]) == (False, False, 8192)
    with pytest.raises(InputError, match="another machine"):
        ask(server, "b:cloud")


def test_a_server_that_refuses_log_probabilities_is_asked_without(serve):
    assert ask(serve(lambda request: (400, "unknown field") if "logprobs" in request else "Hi")).text == "Hi"


def test_one_passing_refusal_costs_no_later_request_its_options(serve):
    replies = iter([(400, "Model unloaded."), "Hi", "Hi"])
    server = serve(lambda _: next(replies))
    chat = connect(server.url, ServerOptions(), lambda _: None)
    assert [chat.reply(HELLO, lambda _: None).text for _ in range(2)] == ["Hi"] * 2
    assert ["logprobs" in sent for sent in server.requests] == [True, False, True]


def test_a_reply_that_keeps_failing_is_sampled_anew(serve):
    server = serve(lambda request: "Hi" if request["seed"] else (500, "the runner has stopped"))
    assert ask(server).text == "Hi" and len(server.requests) == 3


@pytest.mark.parametrize(
    "body",
    [
        'data: {"choices": [{"delta": {"content": [{"type": "text", "text": "Hi"}]}, "finish_reason": "stop"}]}\n\n',
        'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\ndata: [DONE]\n\n',
        '{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}',
    ],
)
def test_a_proxy_may_send_parts_or_no_finish_reason_or_no_stream(serve, body):
    reply = ask(serve(lambda _: body.encode()))
    assert (reply.text, reply.ending) == ("Hi", "stop")


@pytest.mark.parametrize(("base", "path"), [("/api", "/api"), ("/llm/v1", "/llm"), ("/llm/v1", "/llm/v1/")])
@pytest.mark.parametrize("listed", [("team/coder",), ("team/*",)])
def test_a_proxy_may_have_its_own_base_and_list_a_pattern(serve, base, path, listed):
    server = serve(lambda request: request["model"], base=base, models=listed)
    server.url += path
    assert ask(server, "team/coder").text == "team/coder"


def test_a_server_with_no_list_of_models_needs_one_named(serve):
    server = serve(lambda _: "Hi", routes={"/v1/models": None})
    assert ask(server, "coder").text == "Hi"
    with pytest.raises(EnvironmentFault, match="name a model with --model"):
        ask(server)


def test_lm_studios_context_is_that_of_the_loaded_model(serve):
    models = [{"key": "coder", "loaded_instances": [{"id": "coder", "config": {"context_length": 20000}}]}]
    server = serve(None, context=0, routes={"/api/v1/models": {"models": models}})
    assert connect(server.url, ServerOptions(), print).context == 20000


@pytest.mark.parametrize(("fitting", "chosen"), [(32768, 32768), (20000, 16384), (8192, 8192), (0, 32768)])
def test_ollamas_context_is_halved_only_if_that_makes_the_model_fit_the_gpu(serve, fitting, chosen):
    def running():
        on_gpu = 9 if server.requests[-1]["options"]["num_ctx"] <= fitting else 5
        return {"models": [{"name": "coder", "size": 9, "size_vram": on_gpu}]}

    shown = {"model_info": {"general.architecture": "x", "x.context_length": 2**18}}
    server = serve(None, kind="ollama", routes={"/api/ps": running, "/api/show": shown})
    assert connect(server.url, ServerOptions(), print).context == chosen


def test_an_empty_stream_is_the_servers_fault(serve):
    with pytest.raises(EnvironmentFault, match="empty reply, after 5 tries"):
        ask(serve(lambda _: [{"choices": [{"finish_reason": "stop"}]}]))


@pytest.mark.parametrize(("read", "is_cut"), [(2000, True), (4095, True), (4500, False), (8192, False), (0, False)])
def test_a_prompt_that_was_cut_in_silence_is_noticed(serve, read, is_cut):
    event = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": {"prompt_tokens": read}}
    chat = connect(serve(lambda _: [event]).url, ServerOptions(), lambda _: None)
    request = Request(messages=(Message(role="user", content="word " * 4500),), most_tokens=9)
    with pytest.raises(ContextExceeded, match=str(read)) if is_cut else nullcontext():
        assert chat.reply(request, lambda _: None).text == "Hi"


def test_connecting_can_be_given_up_while_the_server_is_silent():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OutOfTime):
        connect(f"http://127.0.0.1:{silent.getsockname()[1]}", ServerOptions(), lambda _: None, Meter(0).check_deadline)


def test_a_stream_may_hold_comments_and_unicode_line_breaks(serve):
    event = '{"choices": [{"delta": {"content": "a\u2028b\x85"}, "finish_reason": "stop"}]}'
    body = f": ping\r\n\r\nevent: message\r\ndata:{event}\r\n\r\ndata: [DONE]\r\n\r\n"
    assert ask(serve(lambda _: body.encode())).text == "a\u2028b\x85"


@pytest.mark.parametrize("is_ollama", [False, True])
def test_a_reply_of_only_keep_alives_can_be_given_up(serve, is_ollama):
    server = serve(lambda _: KEEP_ALIVES, is_ollama=is_ollama)

    def watch(_):
        if server.requests:
            raise OutOfTime

    with pytest.raises(OutOfTime):
        connect(server.url, ServerOptions(), lambda _: None).reply(HELLO, watch)
    assert server.hung_up.wait(30)


def test_the_time_limit_ends_a_process_whose_server_sends_only_keep_alives(serve, repo):
    server = serve(lambda _: KEEP_ALIVES)
    command = [sys.executable, "-m", "fleet_agent", "fix", repo(CALC), "--time-limit", "8"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and done.stdout.startswith("Unsolved") and server.requests


def test_an_older_llama_server_continues_a_reply_when_it_is_told_nothing_of_thinking(serve):
    refusal = (400, "Assistant response prefill is incompatible with enable_thinking.")
    server = serve(lambda request: refusal if "chat_template_kwargs" in request else " there", llama_billions=9)
    chat = connect(server.url, ServerOptions("auto"), lambda _: None)
    request = HELLO.model_copy(update={"start": "Hi", "may_think": False})
    assert [chat.reply(request, lambda _: None).text for _ in range(2)] == [" there"] * 2
    assert ["chat_template_kwargs" in sent for sent in server.requests] == [True, False, False]


def test_a_reply_that_repeats_itself_is_stopped_and_code_is_not(serve):
    reply = ask(serve(lambda _: "and so on, " * 2000, has_logprobs=True))
    assert reply.ending == "loop" and len(reply.text) < 2000
    assert not is_looping((ROOT / "fleet_agent/models/servers/server.py").read_text())


@pytest.fixture
def llama_server(small_gguf, tmp_path):
    program = Path(os.environ.get("LLAMA_CPP_LIB_PATH", "")).parent / "bin/llama-server"
    if not program.exists():
        lacking("needs conda-forge's llama.cpp, with LLAMA_CPP_LIB_PATH naming its lib folder")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [program, "--model", small_gguf, "--port", str(port), "--ctx-size", "2048", "--threads", "1"]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None and not _answers(url := f"http://127.0.0.1:{port}"):
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()


def _answers(url):
    try:
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False


def test_the_readmes_example_through_a_real_llama_server(llama_server, monkeypatch):
    checks = invoke("doctor", "--server", llama_server, "--sandbox", "local").stdout
    assert "llama-server with" in checks and "2,048 tokens" in checks and re.search(r"ok +forks", checks)
    monkeypatch.setattr("fleet_agent.agent.conversation._SMALL_REPLY", 48)
    monkeypatch.setattr("fleet_agent.pipeline.solver.Solver.max_wasted", 1)
    task = ROOT / "tasks/pages/task.yaml"
    result = result_of("solve", task, "--server", llama_server, "--generators", "conversation", "--attempts", 1)
    assert (result["error"], result["steering"]) == (None, "logprobs") and result["tokens"]["prompt"] > 300
    reply = next(iter(Run(Path(result["run_dir"])).replies.values()))
    assert reply.text.strip() and "".join(token.text for token in reply.tokens).strip() == reply.text.strip()
