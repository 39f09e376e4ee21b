"""`diagnose`, `fix` and `verify` as tools for an editor's agent.

The folder, the model and the sandbox are fixed when the server starts. No tool has an argument that changes them.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import BaseModel, Field

from fleet_agent.api import Agent
from fleet_agent.repo.secrets import shown_patch
from fleet_agent.runs import messages
from fleet_agent.runs.records import Result, Status
from fleet_agent.runs.summary import headline

_LINE, _PATCH, _TEXT = 500, 12_000, 4000  # limits in characters, so that an answer fits a model's context
_SECONDS = 600
Tests = Annotated[list[str] | None, Field(description="Test files, ids or other arguments for the test runner.")]
Seconds = Annotated[float, Field(gt=0, le=86400, description="Seconds after which to stop.")]


class Answer(BaseModel):
    status: Status
    summary: str
    confidence: str | None
    diagnosis: str
    explanation: str = Field(description="The model's own words on the fix, or on why it stopped.")
    patch: str = Field(description="A unified diff. If it is truncated or has a masked secret, use `patch_file`.")
    patch_file: str | None
    applied: bool
    fixed: list[str]
    failing: list[str]
    new_tests: list[str]
    warnings: list[str]
    unchecked: list[str]


Reply = Annotated[CallToolResult, Answer]


def serve(folder: Path, out: Path | None, settings: dict[str, Any]) -> None:
    """Serve MCP over stdio, until stdin is closed."""
    server, one_call = MCPServer("fleet-agent", log_level="WARNING"), anyio.Lock()
    listeners: list[Callable[[str], object]] = []
    agent = Agent(lambda line: [listen(line) for listen in listeners], **settings)

    async def call(context: Context, work: Callable[[], Result]) -> Result:
        loop, steps = asyncio.get_running_loop(), count(1)

        def report(line: str) -> None:
            asyncio.run_coroutine_threadsafe(context.report_progress(next(steps), message=line[:_LINE]), loop)

        async with one_call:
            listeners[:] = [report]
            running = asyncio.ensure_future(asyncio.to_thread(work))
            try:
                return await asyncio.shield(running)
            finally:
                listeners.clear()
                with anyio.CancelScope(shield=True):
                    while not running.done():  # the call was cancelled
                        agent.cancel()
                        await asyncio.wait([running], timeout=0.2)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def diagnose(context: Context, tests: Tests = None, time_limit: Seconds = _SECONDS) -> Reply:
        """Run the project's tests in a sandbox, and say why they fail: each cause, its suspects and its commit."""
        result = await call(context, lambda: agent.diagnose(folder, tests or (), time_limit=time_limit))
        summary = f"{messages.counted(len(result.failing), 'test')} failing." if result.failing else ""
        return _answer(result, summary, shows_patch=False)

    @server.tool(annotations=ToolAnnotations(destructive_hint=True))
    async def fix(
        context: Context,
        tests: Tests = None,
        prompt: Annotated[str | None, Field(description="A hint or, if no test fails, the problem to fix.")] = None,
        files: Annotated[list[str] | None, Field(description="What may change, as PATH or PATH::NAME.")] = None,
        apply: Annotated[bool, Field(description="Write the patch into the working tree, if it is solved.")] = False,
        time_limit: Seconds = _SECONDS,
    ) -> Reply:
        """Search for a patch that makes the failing tests pass. Trust it only if the status is `solved`."""
        given: dict[str, Any] = {"prompt": prompt, "files": files or None, "time_limit": time_limit}
        return _answer(await call(context, lambda: agent.fix(folder, tests or (), out=out, apply=apply, **given)))

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def verify(
        context: Context,
        patch: Annotated[str | None, Field(description="A unified diff. Default: the uncommitted change.")] = None,
        tests: Tests = None,
        time_limit: Seconds = _SECONDS,
    ) -> Reply:
        """Check a patch: run the tests before and after it, and look for weakened tests and hard-coded results."""
        diff = None if patch is None else patch.encode(errors="replace")
        result = await call(
            context, lambda: agent.verify(folder, tests or (), patch=diff, out=out, time_limit=time_limit)
        )
        return _answer(result, shows_patch=False)

    with agent, suppress(KeyboardInterrupt):
        server.run("stdio")


def _answer(result: Result, summary: str = "", shows_patch: bool = True) -> Reply:
    def listed(items: list[str]) -> list[str]:
        return messages.shortened([item[:_LINE] for item in items])

    patch = shown_patch(result.patch) if result.patch and shows_patch else ""
    answer = Answer(
        status=result.status,
        summary=(result.error or summary or headline(result))[:_TEXT],
        confidence=result.confidence,
        diagnosis=messages.diagnosis(result.diagnosis)[:_TEXT] if result.status != "solved" else "",
        explanation=result.explanation[:_TEXT],
        patch=patch if len(patch) <= _PATCH else f"{patch[:_PATCH]}\n[cut]",
        patch_file=str(result.patch) if result.patch else None,
        applied=result.applied,
        **{name: listed(getattr(result, name)) for name in ("fixed", "failing", "new_tests", "warnings", "unchecked")},
    )
    return CallToolResult(
        content=[TextContent(type="text", text=answer.model_dump_json(indent=2))],
        structured_content=answer.model_dump(mode="json"),
        is_error=result.status == "error",
    )
