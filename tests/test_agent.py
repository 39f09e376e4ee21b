"""`Agent`, and the MCP server through the package's own client."""

import asyncio
import os
import sys
import threading

import psutil
import pytest
from mcp import Client, StdioServerParameters

import fleet_agent
from fleet_agent.pipeline.machine import Machine
from tests.chat_server import fenced
from tests.support import CALC, NO_MODEL, committed, contents, environment, lay_out

HANGS = {"test_slow.py": "import time\n\ndef test_slow():\n    time.sleep(600)\n"}


@pytest.mark.own_fork_servers
def test_an_agent_loads_its_model_once_sees_each_edit_and_leaves_no_process(repo, tiny, monkeypatch):
    loads, load, lines, folder = [], Machine.load, [], repo(CALC)
    monkeypatch.setattr(Machine, "load", lambda *arguments: loads.append(1) or load(*arguments))
    before = set(psutil.Process().children(recursive=True))
    with fleet_agent.Agent(lines.append, model=tiny, generators="model", attempts=1) as agent:
        assert [agent.fix(folder).attempts for _ in range(2)] == [1, 1] and loads == [1]
        assert set(psutil.Process().children(recursive=True)) > before
        lay_out(folder, {"calc.py": CALC["calc.py"].replace("-", "+")})
        assert agent.diagnose(folder).status == "nothing_to_fix"
    assert any(line.startswith("attempt 1/1") for line in lines)
    assert set(psutil.Process().children(recursive=True)) <= before
    assert fleet_agent.diagnose(folder).status == "nothing_to_fix"  # a call without an agent
    assert set(psutil.Process().children(recursive=True)) <= before


def test_an_agent_sees_what_is_installed_between_its_calls(repo):
    folder = repo({"test_it.py": "import dep\n\ndef test_it():\n    pass\n"})
    with fleet_agent.Agent() as agent:
        assert "dep" in agent.diagnose(folder).error
        (environment(folder) / "project.pth").write_text(str(repo({"dep.py": ""}, "elsewhere")))
        assert agent.diagnose(folder).status == "nothing_to_fix"
        assert "too long" in agent.diagnose(folder, ["x" * 300]).error


def test_an_agents_server_holds_for_a_run_that_it_resumes(repo, serve):
    stopped = fleet_agent.fix(repo(CALC), server=serve(lambda _: (401, "no")).url)
    other = serve(lambda _: fenced("def add(a, b):\n    return a + b\n"))
    assert fleet_agent.Agent(server=other.url, sandbox="local").resume(stopped.run_dir).status == "solved"


def test_cancelling_ends_one_call_and_not_the_next(repo, no_model):
    def cancel_soon(line):
        if line == "running the tests" and not timers:
            timers.append(threading.Timer(0.5, agent.cancel))
            timers[0].start()

    timers, agent = [], fleet_agent.Agent(cancel_soon)
    result = agent.fix(repo(HANGS, "slow"), sandbox={"timeout": 600})
    assert (result.status, result.exit_code) == ("interrupted", 130) and result.run_dir
    assert agent.fix(repo(CALC)).status == "solved"


def test_an_editor_diagnoses_fixes_verifies_and_cancels(repo):
    folder = committed(repo(CALC))
    arguments = ["-m", "fleet_agent", "mcp", str(folder), "--generators", NO_MODEL]
    server = StdioServerParameters(command=sys.executable, args=arguments, cwd=folder.parent, env=dict(os.environ))
    before, started, lines = set(psutil.Process().children(recursive=True)), [], []

    async def session():
        async def listen(step, total, message):
            lines.append(message)

        async def call(name, **arguments):
            return (await client.call_tool(name, arguments, progress_callback=listen)).structured_content

        async with Client(server) as client:
            offered = {name for tool in (await client.list_tools()).tools for name in tool.input_schema["properties"]}
            assert offered == {"tests", "prompt", "files", "apply", "patch", "time_limit"}
            assert "calc.py::add" in (await call("diagnose"))["diagnosis"] and "running the tests" in lines
            tree, fixed = contents(folder), await call("fix")
            assert (fixed["status"], contents(folder)) == ("solved", tree)
            assert (await call("verify", patch=fixed["patch"]))["status"] == "solved"
            refused = await client.call_tool("fix", {"files": ["../x.py"]})
            assert refused.is_error and "outside the repository" in refused.structured_content["summary"]
            lay_out(folder, HANGS), lines.clear()
            slow = asyncio.create_task(call("fix"))
            while "running the tests" not in lines:
                await asyncio.sleep(0.05)
            started.extend(set(psutil.Process().children(recursive=True)) - before)
            slow.cancel()
            (folder / "test_slow.py").unlink()
            assert (await call("fix", apply=True))["applied"] and "a + b" in (folder / "calc.py").read_text()

    asyncio.run(asyncio.wait_for(session(), 200))
    alive = psutil.wait_procs(started, timeout=10)[1]
    assert len(started) > 1 and [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
