"""JUnit XML, which most test runners can write."""

import re
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

from fleet_agent.core.outcome import Outcome
from fleet_agent.runners.output import Output


def junit_outcomes(output: Output) -> Iterator[Outcome]:
    """Yield each test case of the reports that the command wrote or printed."""
    return (_outcome(case, output) for case in junit_cases(output))


def junit_cases(output: Output) -> Iterator[ElementTree.Element]:
    printed = re.search(r"<testsuites?[\s>].*</testsuites?>", output.printed, re.S)
    for text in [*output.reports, *([printed[0]] if printed else [])]:
        with suppress(ElementTree.ParseError, ValueError):
            if "<!ENTITY" not in text:
                yield from ElementTree.fromstring(text).iter("testcase")


def _outcome(case: ElementTree.Element, output: Output) -> Outcome:
    name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
    for problem in (*case.findall("failure"), *case.findall("error")):
        message = (problem.get("message") or problem.text or "").strip()[:1500]
        return output.outcome(name, "failed", message=message, frames=output.trace(problem.text or ""))
    return Outcome(id=name, outcome="passed" if case.find("skipped") is None else "skipped")
