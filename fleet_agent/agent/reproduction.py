"""Having the model write a test that shows a reported problem."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from fleet_agent.agent.context.failures import describe
from fleet_agent.agent.context.relevance import Brief
from fleet_agent.agent.edits.blocks import Code, EditError, blocks_in
from fleet_agent.agent.exchange import Exchange
from fleet_agent.agent.prompter import render
from fleet_agent.agent.turn import Position
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis.failures import missing_import
from fleet_agent.models.asker import Asker
from fleet_agent.models.chat import ContextExceeded
from fleet_agent.models.thinking import answer_of

Run = Callable[[str], Mapping[str, Outcome]]  # runs a test file's text on the code as it is
_CONVERSATIONS, _TURNS, _TEMPERATURE = 6, 5, 0.7
_EXCEPTION = re.compile(r"^\s*(?:[\w.]+\.)?(\w+(?:Error|Exception))\b", re.M)  # as the last line of a traceback


@dataclass(frozen=True)
class Reproduction:
    text: str
    failing: tuple[str, ...]


def reproductions(brief: Brief, asker: Asker, example: str, run: Run) -> Iterator[Reproduction]:
    """Yield test files that fail for the reported reason, each from a conversation of its own.

    Every other conversation first gets a passing test of the wrong behaviour and then has it turned round, since a
    test that has passed has no slips of its own.
    """
    ways = ({"example": example, "is_flipped": is_flipped} for is_flipped in (False, True))
    exchanges = [Exchange(brief, asker.chat, lambda _: "write only a test for now", "reproduce", way) for way in ways]
    for number in range(_CONVERSATIONS):
        with suppress(ContextExceeded):  # in a later turn
            if found := _converse(exchanges[number % 2], asker, number, brief.prompt, run):
                yield found


def _converse(exchange: Exchange, asker: Asker, number: int, report: str, run: Run) -> Reproduction | None:
    position: Position | None
    is_flipped, temperature = number % 2 == 1, _TEMPERATURE if number > 1 else 0.0
    position, reply = exchange.begin(asker, number, temperature)
    for turn in range(_TURNS):
        if position is None:
            break
        if turn:
            reply = asker.ask(exchange.request(position, number, temperature))
        answer = answer_of(reply.text)
        if not (text := _test_in(answer)) or reply.ending != "stop":
            found = exchange.read(position, reply, answer)
            position = found if isinstance(found, Position) else None
            continue
        outcomes = run(text).values()
        failed = [test for test in outcomes if test.failing]
        wrong = failed if is_flipped else [test for test in failed if not is_as_reported(test, report)]
        if failed and not is_flipped and not wrong:
            return Reproduction(text, tuple(test.id for test in failed))
        failure = describe(wrong[0], exchange.draft(position, {wrong[0].file: text}).seen) if wrong else None
        is_to_flip = is_flipped and bool(outcomes) and not failed
        said = render("retest", failure=failure, is_flipped=is_flipped, is_to_flip=is_to_flip)
        position, is_flipped = (
            exchange.continued(position, answer, (said, position.shown)),
            is_flipped and not is_to_flip,
        )
    return None


def is_as_reported(test: Outcome, report: str) -> bool:
    """A test may stop in its own code only for want of a name that the report asks for."""
    if not test.shows_a_fault:
        lacking = missing_import(test) or "".join(
            re.findall(r"(?:attribute|keyword argument) '(\w+)'", test.message)[:1]
        )
        return bool(lacking) and bool(re.search(rf"\b{re.escape(lacking.rpartition('.')[2])}\b", report))
    reported = _EXCEPTION.findall(report)
    return not reported or test.error in reported or not test.crashed


def _test_in(answer: str) -> str:
    with suppress(EditError):
        blocks = [block.text for block in blocks_in(answer) if isinstance(block, Code) and "def test" in block.text]
        return blocks[-1] if blocks else ""
    return ""
