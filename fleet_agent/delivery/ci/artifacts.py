"""A CI job's output: files in the run folder and, on GitHub, a step summary, outputs and annotations."""

import re
import secrets
from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

from fleet_agent.delivery.ci import markdown
from fleet_agent.runs.records import Result
from fleet_agent.runs.report import write_report
from fleet_agent.runs.store import Run, dump
from fleet_agent.runs.summary import headline

_MAX_ANNOTATIONS = 10  # of each kind: GitHub shows no more for a step
_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_files(result: Result) -> None:
    if result.run_dir:
        run = Run(result.run_dir)
        run.write("result.json", dump(result))
        run.write("junit.xml", _junit(result))
        write_report(run)


def tell_github(result: Result, env: Mapping[str, str]) -> None:
    outputs = {"status": result.status, "patch": result.patch, "run-dir": result.run_dir, "branch": result.branch}
    outputs |= {"pull-request": result.pull_request, "verified": str(result.verified).lower()}
    outputs["confidence"] = result.confidence
    delimiter = secrets.token_hex(16)
    texts = {name: str(value or "") for name, value in outputs.items()}
    lines = [
        f"{k}<<{delimiter}\n{v}\n{delimiter}\n" if re.search("[\r\n]", v) else f"{k}={v}\n" for k, v in texts.items()
    ]
    files = {"GITHUB_OUTPUT": "".join(lines), "GITHUB_STEP_SUMMARY": markdown.describe(result, markdown.SUMMARY_BYTES)}
    for variable, text in files.items():
        if env.get(variable):
            with open(env[variable], "a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)


def annotations(result: Result) -> Iterator[str]:
    """Yield GitHub workflow commands: a notice for each patched file, and a warning for each failing test."""
    if result.error:
        yield _command("error", result.error)
    if result.patch and result.verified:
        patch = result.patch.read_bytes().decode(errors="replace")
        for path, line in re.findall(r"^\+\+\+ b/([^\t\n]+)\t?\n@@ -(\d+)", patch, re.M)[:_MAX_ANNOTATIONS]:
            yield _command("notice", headline(result), file=path, line=str(max(1, int(line))))
    for text in [*result.warnings, *(f"Still failing: {name}" for name in result.failing)][:_MAX_ANNOTATIONS]:
        yield _command("warning", text)


def _command(kind: str, message: str, **properties: str) -> str:
    def escape(text: str, special: str) -> str:
        text = _NOT_XML.sub("?", text).replace("##[", "## [")
        return re.sub(f"[%\r\n{special}]", lambda match: f"%{ord(match[0]):02X}", text)

    listed = ",".join(f"{name}={escape(value, ':,')}" for name, value in {**properties, "title": "fleet-agent"}.items())
    return f"::{kind} {listed}::{escape(message[:2000], '')}"


def _junit(result: Result) -> bytes:
    """Return JUnit XML for the tests that failed at first, with their results under the patch."""
    cases = [(name, "", "") for name in result.fixed]
    cases += [(name, "failure", "still failing") for name in result.failing]
    cases += [(name, "skipped", "flaky") for name in result.flaky]
    cases += [("fleet-agent", "error", result.error)] if result.error else []
    kinds = [kind for _, kind, _ in cases]
    counts = {"failures": kinds.count("failure"), "errors": kinds.count("error"), "skipped": kinds.count("skipped")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name="fleet-agent", tests=str(len(cases)), time=str(result.seconds)
    )
    suite.attrib |= {name: str(count) for name, count in counts.items()}
    for name, kind, message in cases:
        file, _, test = _NOT_XML.sub("?", name).partition("::")
        case = ElementTree.SubElement(suite, "testcase", classname=file, name=test or file)
        if kind:
            ElementTree.SubElement(case, kind, message=_NOT_XML.sub("?", message))
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
