"""Asking a capable model what it thinks of a patch, and for inputs that would show a fault."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from fleet_agent.agent.context.relevance import Brief
from fleet_agent.agent.edits.blocks import Code, EditError, blocks_in
from fleet_agent.agent.exchange import Exchange, NoRoom
from fleet_agent.models.asker import Asker
from fleet_agent.models.thinking import answer_of

_VERDICT = re.compile(r"^\W*VERDICT\W*(accept|reject)\w*\W*(?:because\b)?(.*)", re.I | re.M)


@dataclass(frozen=True)
class Opinion:
    objection: str = ""  # empty if it accepts the patch, or gives no verdict
    tests: str = ""  # a pytest file that it expects any right patch to pass
    accepts: bool = False
    obstacle: str = ""  # that kept it from giving a verdict


def review(brief: Brief, asker: Asker, diff: str, observations: Sequence[str], can_run: bool) -> Opinion:
    values = {"diff": diff, "observations": observations, "can_run": can_run}
    exchange = Exchange(brief, asker.chat, lambda _: "", "review", values)
    try:
        _, reply = exchange.begin(asker, 0, 0.0)
    except NoRoom:
        return Opinion(obstacle="the patch is too long for its context")
    if not (verdicts := _VERDICT.findall(answer := answer_of(reply.text))):
        return Opinion(obstacle="" if reply.ending == "stop" else "its reply was cut off")
    tests = ""
    with suppress(EditError):
        tests = next((b.text for b in blocks_in(answer) if isinstance(b, Code) and "def test" in b.text), "")
    word, reason = verdicts[-1]
    accepts = word.lower() == "accept"
    return Opinion("" if accepts else reason.strip(" *.")[:300] or "it gave no reason", tests, accepts)
