"""The agent's loop: ask the model, do what it says, have each new edit tested, and tell it how that went."""

import math
from collections import Counter, deque
from dataclasses import replace
from functools import cached_property

from fleet_agent.agent.branching import Branching
from fleet_agent.agent.conversation import Conversation, Response, Setup
from fleet_agent.agent.edits.conventions import formatted
from fleet_agent.agent.edits.dependencies import check_installed
from fleet_agent.agent.forks import code_lines, forkable_tokens
from fleet_agent.agent.notes import Notes
from fleet_agent.agent.render import render
from fleet_agent.agent.state import State, Turn
from fleet_agent.agent.tools.stop import blames_the_test
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Origin, Trace, edits_of
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Trajectory
from fleet_agent.languages.registry import is_test_or_settings, outline
from fleet_agent.models.asker import Pending
from fleet_agent.models.chat import ContextExceeded, Message, Token, estimate_tokens

# A conversation ends after this many replies, wasted replies in a row, or tested edits that come no nearer.
_MAX_REPLIES, _MAX_WASTED, _MAX_STALLED = 40, 4, 8
_REMINDER_EVERY = 10  # replies without an edit
_LONGEST_BEGUN_FILE = 768  # tokens
_COST, _SMALL_COST, _COST_OF_WAITING = 2.0, 4.0, 0.7  # nats for a first edit, and for each e-fold of later ones


class AgentLoop:
    """A `Generator`. Replies are taken in the order of asking, so what is asked does not depend on the clock."""

    def __init__(self, setup: Setup, branching: Branching, notes: Notes, max_wasted: int) -> None:
        """The loop gives up after `max_wasted` useless replies in a row, or twice as many if it is small."""
        self._setup, self._asker, self._branching, self._notes = setup, setup.asker, branching, notes
        self._max_wasted = max_wasted
        self._pending: deque[tuple[Turn, Pending]] = deque()
        self._due: deque[Turn] = deque()  # conversations that go on, before any new one starts
        self._authors: dict[Candidate, tuple[Turn, State]] = {}
        self._reports: dict[int, str] = {}  # what the model was told of each program
        self._seeds: Counter[tuple[Message, ...]] = Counter()
        self._wasted = 0
        self._has_ended_one = False  # until a conversation has come to nothing, there is no reason for a second

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        """Wait for the next reply that makes a new program. Return nothing once the model has no more to say."""
        max_wasted = self._max_wasted * (2 if self._conversation.is_small else 1)
        while self._wasted < max_wasted and not self._notes.stop_reason:
            width = self._asker.chat.parallel if self._has_ended_one else 1
            while len(self._pending) < width:
                self._send(self._due.popleft() if self._due else self._branching.next_turn(self._first_turn()))
            if candidate := self._take_oldest(baseline):
                return [candidate]
        self.close()
        return []

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        turn, state = self._authors[candidate]
        turn.has_failed = bool(evaluation.failure) and not evaluation.clears
        if turn.has_failed:
            stalled = 0 if evaluation.gain > state.best_gain else state.stalled + 1
            state = replace(state, stalled=stalled, best_gain=max(state.best_gain, evaluation.gain))
            self._report(candidate, state, self._conversation.test_report(state, evaluation), self._learns)
        elif evaluation.clears:
            self.close()  # the review would wait behind the other requests
        else:
            self._has_ended_one = True
        return self._branching.learn(turn, evaluation)

    def object_to(self, candidate: Candidate, reasons: list[str]) -> None:
        if candidate in self._authors:
            turn, state = self._authors[candidate]
            turn.has_failed = True
            state = replace(state, stalled=state.stalled + 1)
            self._report(candidate, state, render("rejected", reasons=reasons), self._learns)

    def close(self) -> None:
        """Cancel the requests that are in progress. They are sent again if the search goes on."""
        self._asker.cancel([pending for _, pending in self._pending])
        self._due.extend(turn for turn, _ in self._pending)
        self._pending.clear()

    @cached_property
    def _conversation(self) -> Conversation:
        return Conversation(self._setup)

    @property
    def _learns(self) -> bool:
        """Whether a failure is worth showing. A small model does better to start again."""
        strategy = self._branching.strategy
        return strategy == "refining" or (strategy != "sampling" and not self._conversation.is_small)

    def _first_turn(self) -> Turn:
        """Open a conversation. A small model tends to ramble, so we begin its reply if there is only one file."""
        conversation = self._conversation
        turn, only = Turn(conversation.first_state()), conversation.opening.only_file
        is_short = only and estimate_tokens(only.block) <= _LONGEST_BEGUN_FILE
        if only and is_short and conversation.is_small and self._asker.can_continue:
            fence, *_, closing = only.block.split("\n")
            turn.start, turn.until = (Token(text=f"{only.path}\n{fence}", top=()),), f"\n{closing}"
        return turn

    def _send(self, turn: Turn) -> None:
        if turn.request is None:
            turn.state = self._conversation.fitted(turn.state)
            seed, start = 0, "".join(token.text for token in turn.start)
            if not turn.fork:
                seed = self._seeds[turn.state.messages]
                self._seeds[turn.state.messages] += 1
            turn.request = self._conversation.request(turn.state, seed, start, turn.until, turn.thinking)
        self._pending.append((turn, self._asker.begin(turn.request)))

    def _take_oldest(self, baseline: Baseline) -> Candidate | None:
        turn, pending = self._pending[0]
        try:
            reply = pending.result()
        except ContextExceeded as error:
            self._pending.popleft()
            if state := self._conversation.narrowed(turn.state, pending.request, str(error)):
                self._due.appendleft(replace(turn, state=state, request=None))
            else:
                self._wasted += 1
            return None
        self._pending.popleft()
        self._branching.observe(turn, reply)
        start = pending.request.start
        turn.answer = start + reply.text + "".join(f"\n{call.name}({call.arguments})" for call in reply.calls)
        turn.thinking = turn.thinking or reply.thinking
        tokens = forkable_tokens(reply)
        turn.tokens = (*turn.start, *tokens) if tokens else ()
        reply = reply.model_copy(update={"thinking": turn.thinking})
        return self._take(turn, self._conversation.respond(turn.state, reply, start), baseline)

    def _take(self, turn: Turn, response: Response, baseline: Baseline) -> Candidate | None:
        """Return the reply's program if it is new and ready to be tested. Otherwise go on with the conversation."""
        state, has_tests = response.state, bool(baseline.suite.failing)
        if response.has_edited or not has_tests:
            state = replace(state, explanation=response.words or state.explanation)
        self._notes.latest = state
        turn.code_lines = code_lines(response.applied, state.texts)
        # With no test to say when the work is done, a model that calls tools goes on until it says so itself.
        if response.has_edited and response.has_calls and not response.is_final and not has_tests:
            self._go_on(turn, replace(state, wasted=0))
            return None
        candidate = self._candidate(turn, state, baseline) if response.has_edited or response.is_final else None
        if candidate and _program(candidate) not in self._reports:
            self._reports[_program(candidate)], self._wasted = "", 0
            self._authors[candidate] = turn, replace(state, wasted=0)
            self._notes.authors[candidate.key] = state
            if response.is_final and blames_the_test(response.words):  # this edit is still tested
                self._notes.stop_reason = response.words
            return candidate
        if response.has_edited:
            self._answer_repeat(turn, state, candidate)
        else:
            self._answer_without_edit(turn, replace(response, state=state))
        return None

    def _answer_repeat(self, turn: Turn, state: State, candidate: Candidate | None) -> None:
        """Tell the model that it has repeated a program. That costs no test run, and earns no reward."""
        text = "The files are now as they were at first."
        if candidate:
            self._branching.learn(turn, None)
            text = f"That code has been tried already. {self._reports[_program(candidate)]}"
        self._waste(turn, self._conversation.told(state, text), self._learns)

    def _answer_without_edit(self, turn: Turn, response: Response) -> None:
        conversation, state = self._conversation, response.state
        if response.gives_up and not conversation.is_small:
            self._notes.stop_reason = response.words or "The model stopped, and gave no reason."
        elif response.has_read:
            if state.replies % _REMINDER_EVERY == 0 and not state.texts:
                state = conversation.told(state, "You have read a lot and edited nothing. Make the edit now, or stop.")
            self._go_on(turn, replace(state, wasted=0))
        else:
            if response.applied and not state.texts:
                self._branching.learn_from_copy(turn)
            state = conversation.widened(state) if response.is_final else state
            self._waste(turn, state, self._learns or not turn.start)

    def _waste(self, turn: Turn, state: State, may_go_on: bool) -> None:
        self._wasted += 1
        self._go_on(turn, replace(state, wasted=state.wasted + 1), may_go_on)

    def _report(self, candidate: Candidate, state: State, text: str, may_go_on: bool) -> None:
        self._reports[_program(candidate)] = text
        self._go_on(self._authors[candidate][0], self._conversation.told(state, text), may_go_on)

    def _go_on(self, turn: Turn, state: State, may_go_on: bool = True) -> None:
        """Queue the conversation's next turn, unless it has come to an end."""
        is_stuck = state.stalled >= _MAX_STALLED and self._branching.strategy != "refining"
        if may_go_on and not is_stuck and state.replies < _MAX_REPLIES and state.wasted < _MAX_WASTED:
            self._due.appendleft(Turn(state, turn.move, parent=turn))
            return
        self._has_ended_one = True
        if state.replies >= _MAX_REPLIES and not state.texts:
            self._wasted += _MAX_WASTED

    def _candidate(self, turn: Turn, state: State, baseline: Baseline) -> Candidate | None:
        check_installed(state.texts, baseline, self._setup.shell)
        edits, deleted = edits_of(formatted(state.texts, baseline, self._setup.shell), baseline)
        if not edits:
            return None
        assert turn.request is not None
        is_small = self._conversation.is_small
        cost = (_SMALL_COST if is_small else _COST) + _COST_OF_WAITING * math.log(1 + len(self._authors))
        largest = max(
            edits, key=lambda edit: (not is_test_or_settings(edit.path), len(edit.text) + edit.end - edit.start)
        )
        source = baseline.source(largest.path)
        names = [found.name for found in outline(source) if source.line_at(largest.start) in found.lines]
        site = f"{largest.path}::{names[-1]}" if names and " " not in names[-1] else largest.path
        how = f"reply {state.replies} of a {'forked ' if turn.move == 'fork' else ''}conversation"
        origin = Origin("conversation", site, how, tuple(baseline.suite.failing), cost, reasoned=not is_small)
        pieces, uncertainty = [t.text for t in turn.tokens], [round(t.uncertainty, 3) for t in turn.tokens]
        trace = Trace("", "", turn.answer, pieces, uncertainty, turn.fork, turn.request.key)
        return Candidate(baseline, edits, origin, trace, deleted)


def _program(candidate: Candidate) -> int:
    """Return a hash that is equal for edits which differ only in blank lines and whole lines of comment."""

    def code(path: str) -> tuple[str, ...]:
        lines = (line.rstrip() for line in candidate.text(path).split("\n"))
        return tuple(line for line in lines if line and not line.lstrip().startswith(("# ", "// ")))

    return hash((candidate.deleted, *((path, code(path)) for path in candidate.paths)))
