"""Asking a capable model what it thinks of a patch, and for inputs that would show a fault."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from fleet_agent.agent.context.relevance import Brief
from fleet_agent.agent.edits.blocks import Code, EditError, blocks_in
from fleet_agent.agent.exchange import Exchange, NoRoom
from fleet_agent.core.baseline import Changes
from fleet_agent.models.asker import Asker
from fleet_agent.models.chat import ContextExceeded
from fleet_agent.models.thinking import answer_of
from fleet_agent.runs.store import Run

_VERDICT = re.compile(r"^\W*VERDICT\W*(accept|reject)\w*\W*(?:because\b)?(.*)", re.I | re.M)


class NoAnswer(Exception):
    """The model gave no answer to a review's question. The message says why."""


class ReviewChat:
    def __init__(self, brief: Brief, asker: Asker, run: Run) -> None:
        """`brief` shows the user's own files, which every patch is a change to."""
        self._brief, self._asker, self._run = brief, asker, run

    def ask(self, changes: Changes, author: str | None, question: str) -> str:
        """Ask about a patch, and return the answer without its thoughts. Raises NoAnswer.

        `author` is the `Trace.exchange` of the reply that finished the patch, and that conversation goes on. With
        None, a new one opens with the usual first message. `changes` is the patch, which the model's look-ups see.
        """
        exchange = Exchange(self._brief, self._asker.chat, lambda _: "")
        position, answer = exchange.opening(), "I have made the edit."
        if author:
            request = self._run.requests[author]
            position = replace(position, messages=request.messages)
            answer = request.start + answer_of(self._run.replies[author].text)
        following = exchange.continued(position, answer, (question, position.shown))
        if following is None:
            raise NoAnswer("the patch is too long for its context")
        try:
            reply = self._asker.ask(exchange.request(following, 0, 0.7))
        except ContextExceeded:
            raise NoAnswer("the patch is too long for its context") from None
        if reply.ending != "stop":
            raise NoAnswer("its reply was cut off")
        return answer_of(reply.text)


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
