"""Having the model write a test that shows a reported problem."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from fleet_agent.agent.actions import Define, Write
from fleet_agent.agent.context.failures import describe
from fleet_agent.agent.context.files import Files
from fleet_agent.agent.context.relevance import Brief
from fleet_agent.agent.conversation import Conversation, NoRoom, Setup
from fleet_agent.agent.render import render
from fleet_agent.agent.tools.registry import LOOKUPS
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis.failures import missing_import
from fleet_agent.runners.new_tests import TEST_DEFINITION

Run = Callable[[str], Mapping[str, Outcome]]  # runs a test file's text on the code as it is
_CONVERSATIONS, _TRIES, _REPLIES = 6, 5, 15  # a look-up is no try
_EXCEPTION = re.compile(r"^\s*(?:[\w.]+\.)?(\w+(?:Error|Exception))\b", re.M)  # as the last line of a traceback
_LACKING = re.compile(  # a name that does not exist, in the words of Python, Node, Go and rustc
    r"(?:(?:attribute|keyword argument|export named) '|\b(?=\w+\)? is not a function)|undefined: |cannot find \w+ `)"
    r"(\w+)"
)


@dataclass(frozen=True)
class Reproduction:
    text: str
    failing: tuple[str, ...]


def reproductions(setup: Setup, path: str, example: str, command: str, run: Run) -> Iterator[Reproduction]:
    """Yield test files that fail for the reported reason, each from a conversation of its own.

    Every other conversation first gets a passing test of the wrong behaviour and then has it inverted, since a test
    that has passed has no mistakes of its own. `command` will run the file, and is empty for our own run of pytest.
    """
    file: dict[str, object] = {"path": path, "example": example, "command": command}
    ways = (file | {"is_flipped": is_flipped} for is_flipped in (False, True))
    conversations = [Conversation(setup, "reproduce", way, LOOKUPS) for way in ways]
    for number in range(_CONVERSATIONS):
        if found := _converse(conversations[number % 2], setup.brief, number, run):
            setup.log(f"this test fails as reported: {', '.join(found.failing)}")
            yield found


def _converse(conversation: Conversation, brief: Brief, number: int, run: Run) -> Reproduction | None:
    state, is_flipped, tries = conversation.first_state(), number % 2 == 1, 0
    while tries < _TRIES and state.replies < _REPLIES:
        try:
            state, reply = conversation.ask(state, number)
        except NoRoom:
            if state.replies:
                return None
            raise
        response = conversation.respond(state, reply, may_edit=False)
        state = response.state
        tries += not response.has_read
        texts = [action.text for action in response.actions if isinstance(action, Define | Write)]
        if not (text := next((text for text in reversed(texts) if TEST_DEFINITION.search(text)), "")):
            state = state if response.actions else conversation.widened(state)
            continue
        outcomes = run(text).values()
        failed = [test for test in outcomes if test.failing]
        wrong = failed if is_flipped else [test for test in failed if not is_as_reported(test, brief.prompt)]
        if failed and not is_flipped and not wrong:
            return Reproduction(text, tuple(test.id for test in failed))
        failure = describe(wrong[0], Files(brief.visible, {wrong[0].file: text}).source) if wrong else None
        is_to_flip = is_flipped and bool(outcomes) and not failed
        state = conversation.told(
            state, render("retest", failure=failure, is_flipped=is_flipped, is_to_flip=is_to_flip)
        )
        is_flipped = is_flipped and not is_to_flip
    return None


def is_as_reported(test: Outcome, report: str) -> bool:
    """Return whether the test fails for the reported reason.

    A test may stop in its own code only for lack of a name that the report asks for.
    """
    if not test.shows_a_fault:
        lacking = missing_import(test) or "".join(_LACKING.findall(test.message)[:1])
        return bool(lacking) and bool(re.search(rf"\b{re.escape(lacking.rpartition('.')[2])}\b", report))
    reported = _EXCEPTION.findall(report)
    return not reported or test.error in reported or not test.crashed
