"""Reading the runner's reply. Tested code can write to it, so nothing here trusts its shape."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fleet_agent.core.files import Changed, Contents
from fleet_agent.core.outcome import BUILD_ID, COMMAND_ID, Location, MissingResource, Outcome
from fleet_agent.errors import EnvironmentFault
from fleet_agent.runners.output import Output
from fleet_agent.runners.results import command_outcomes
from fleet_agent.sandbox.inside.masking import mask
from fleet_agent.sandbox.protocol import Job, Probed, Project, Report, Screened

_OUTPUT_KEPT = 32 * 1024
_NO_PROJECT = Project({})


def read_reply(reply: dict[str, Any], job: Job, project: Project = _NO_PROJECT) -> Report:
    secrets = project.hidden
    report = _read_command(reply, job, project) if job.command else _read_pytest(reply, job, secrets)
    return replace(
        report,
        output=mask(reply["output"][-_OUTPUT_KEPT:], secrets),
        code=reply["code"],
        seconds=reply.get("seconds", 0.0),
        stopped=reply["stopped"],
        bytecode=_decoded(reply.get("bytecode", {})),
        cache=reply.get("cache", ""),
    )


def _read_pytest(reply: dict[str, Any], job: Job, secrets: Sequence[str]) -> Report:
    outcomes: dict[str, Outcome] = {}
    collected: tuple[str, ...] = ()
    outside_imports: dict[str, str] = {}
    missed: tuple[MissingResource, ...] = ()
    calls: frozenset[Location] = frozenset()
    has_threads = False
    screened: list[Screened] = []
    probed = Probed()
    rewritten: set[str] = set()
    running = None
    for line in reply["events"].split("\n"):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            event = json.loads(line)
            if event["event"] == "start":
                running = Outcome.model_validate({**event, "outcome": "failed"})
            elif event["event"] == "result":
                running = None
                _record(outcomes, Outcome.model_validate(event))
            elif event["event"] == "collected":
                collected, outside_imports = tuple(map(str, event["ids"])), dict(event["outside_imports"])
                missed = tuple(map(MissingResource.model_validate, event["missed"]))
                calls = frozenset((str(path), int(line)) for path, line in event["calls"])
                has_threads = bool(event["threads"])
            elif event["event"] == "rewritten":
                rewritten = set(event["paths"])
            elif event["event"] == "screened":
                screened.append(Screened.model_validate(event))
            elif event["event"] == "probed":
                inputs = [(mask(call, secrets), *rest) for call, *rest in event.get("inputs", ())]
                results = [[mask(text, secrets) for text in event["results"]]] if "results" in event else []
                probed = Probed.model_validate({"inputs": probed.inputs + inputs, "results": probed.results + results})
            elif event["event"] == "no_pytest" and not collected and not job.edits:
                raise EnvironmentFault(
                    "pytest is not installed where the tests run. Install it in the project's environment, "
                    "or in the image named by `sandbox.image`."
                )
    if running:
        _record(outcomes, running.model_copy(update=_crash_fields(reply)))
    touched = tuple(path for path in reply["touched"] if path not in rewritten)
    return Report(
        outcomes,
        collected,
        touched=touched,
        outside_imports=outside_imports,
        missed=missed,
        screened=tuple(screened),
        probed=probed,
        import_calls=calls,
        has_threads=has_threads,
    )


def _read_command(reply: dict[str, Any], job: Job, project: Project) -> Report:
    files = Changed(Contents(project.files), job.edits)
    output = Output(reply["output"], reply["code"], reply["reports"], reply.get("root", ""), files)
    found = command_outcomes(job.runner, output, job.findings)
    ending = {"seconds": reply["seconds"], **(_crash_fields(reply) if reply["stopped"] else {})}
    found[COMMAND_ID] = found[COMMAND_ID].model_copy(update=ending)
    outcomes: dict[str, Outcome] = {}
    for outcome in found.values():
        keys = ("message",) if outcome.id in (COMMAND_ID, BUILD_ID) else ("id", "message", "error")
        hidden = {key: mask(getattr(outcome, key), project.hidden) for key in keys}
        _record(outcomes, outcome.model_copy(update=hidden))
    return Report(
        outcomes,
        tuple(outcomes),
        touched=tuple(reply["touched"]),
        rewritten=_decoded(reply.get("rewritten", {})),
        lacks=job.runner.lacks(output) if reply["code"] else "",
    )


def _decoded(files: dict[str, str]) -> dict[str, bytes]:
    return {path: base64.b64decode(text) for path, text in files.items()}


def _record(outcomes: dict[str, Outcome], outcome: Outcome) -> None:
    """Add the outcome. If an id appears twice, a failure is kept."""
    if outcome.id not in outcomes or not outcomes[outcome.id].failing:
        outcomes[outcome.id] = outcome


def _crash_fields(reply: dict[str, Any]) -> dict[str, Any]:
    if reply["stopped"]:
        outcome = "timeout" if reply["stopped"] == "time" else "failed"
        return {"outcome": outcome, "message": f"stopped at the sandbox's limit on {reply['stopped']}"}
    return {"outcome": "failed", "message": f"the test process ended with code {reply['code']}"}
