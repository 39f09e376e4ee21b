"""The conversation as a generator. It keeps requests under way, and turns each reply into a candidate."""

import math
import re
from collections import Counter, deque
from dataclasses import replace
from functools import cached_property, partial

from fleet_agent.agent.context.relevance import Brief
from fleet_agent.agent.edits.draft import Draft
from fleet_agent.agent.edits.limits import source_refusal
from fleet_agent.agent.exchange import Exchange
from fleet_agent.agent.forks import Forks
from fleet_agent.agent.moves import Moves, Plan, plan_for
from fleet_agent.agent.turn import Move, Position, Turn
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Origin, Trace, edits_of
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Trajectory
from fleet_agent.languages.registry import outline
from fleet_agent.models.asker import Asker, Pending
from fleet_agent.models.chat import ContextExceeded, Message, Reply, Token, is_capable
from fleet_agent.models.thinking import answer_of

_WIDTHS = (1, 1, 2, 1, 3)  # of the views that restarts take in turn
_TEMPERATURE, _MOST_DEPTH = 0.7, 6
_COST, _SMALL_COST, _COST_OF_WAITING = 2.0, 4.0, 0.7  # nats for a first edit, and for each e-fold of later ones
_PROSE = re.compile(r"""(?ms)^[ \t]*(?:\"{3}.*?\"{3}|'{3}.*?'{3}|/\*.*?\*/)""")
_HOW = {"restart": "a new conversation", "refine": "a reply to the last failure", "fork": "an earlier reply"}


class Conversation:
    """Replies are taken in the order of asking, and what is asked depends only on those taken: not on the clock."""

    def __init__(self, brief: Brief, asker: Asker, forks: Forks, strategy: str, most_duds: int) -> None:
        self._brief, self._asker, self._forks, self._strategy = brief, asker, forks, strategy
        self._pending: deque[tuple[Turn, Pending]] = deque()
        self._due: deque[Turn] = deque()  # answers to requests and failures, which go before any other move
        self._tested: list[Turn] = []
        self._turns: dict[Candidate, tuple[Turn, Draft]] = {}
        self._programs: dict[object, Turn] = {}
        self._asked: Counter[tuple[Message, ...]] = Counter()  # how often each conversation has been sampled
        self._restarts, self._duds, self._most_duds = 0, 0, most_duds
        self._ended = 0  # turns that have brought an edit, or have come to nothing
        forks.forget_replies()

    @property
    def is_open(self) -> bool:
        return self._duds < self._most_duds

    def close(self) -> None:
        self._asker.cancel([pending for _, pending in self._pending])
        self._pending.clear()

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        """Wait for the next reply that holds a new edit. Return nothing once the model has no more to say."""
        while self.is_open:
            while len(self._pending) < self._width:
                self._send(self._due.popleft() if self._due else self._next_move())
            if candidate := self._take_oldest(baseline):
                return [candidate]
        self.close()
        return []

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        turn, draft = self._turns[candidate]
        turn.reward = self._moves.grade(evaluation)
        if evaluation.failure and not evaluation.clears:
            self._follow(turn, self._exchange.after_failure(turn.position, turn.answer, draft, evaluation))
        self._moves.credit(turn.move, turn.reward)
        return self._forks.learn(turn, _new_lines(candidate))

    def object_to(self, candidate: Candidate, reasons: list[str]) -> None:
        if candidate in self._turns:
            turn, draft = self._turns[candidate]
            self._follow(turn, self._exchange.after_objection(turn.position, turn.answer, draft, reasons))

    @cached_property
    def _exchange(self) -> Exchange:
        brief = self._brief
        return Exchange(brief, self._asker.chat, partial(source_refusal, visible=brief.visible, scope=brief.scope))

    @cached_property
    def _plan(self) -> Plan:
        return plan_for(self._strategy, self._asker.chat.billions)

    @cached_property
    def _moves(self) -> Moves:
        return Moves(self._plan.priors)

    @property
    def _width(self) -> int:
        """The first conversation goes alone: it is often right, and it fills the server's cache for the others."""
        return self._asker.chat.parallel if self._ended else 1

    def _send(self, turn: Turn) -> None:
        seed, temperature = 0, 0.0
        if not turn.fork:
            seed, temperature = self._asked[turn.position.messages], _TEMPERATURE if self._asked else 0.0
            self._asked[turn.position.messages] += 1
            if (block := self._exchange.block()) and self._asker.can_continue:
                turn.start, turn.until = (Token(text=block[0], top=()),), block[1]
        start = "".join(token.text for token in turn.start)
        request = self._exchange.request(turn.position, seed, temperature, start, turn.until)
        self._pending.append((turn, self._asker.begin(request)))
        self._moves.begin(turn.move)

    def _next_move(self) -> Turn:
        open_ends = [turn for turn in self._tested if turn.following and turn.following.depth <= _MOST_DEPTH]
        may_fork = "fork" in self._plan.priors and self._forks.has_fork and self._asker.can_continue
        possible: dict[Move, object] = {"restart": True, "refine": open_ends, "fork": may_fork or open_ends}
        move = self._moves.choose([move for move, is_possible in possible.items() if is_possible])
        if move == "restart":
            self._restarts += 1
            width = 1 if self._strategy == "sampling" else _WIDTHS[(self._restarts - 1) % len(_WIDTHS)]
            return Turn(self._exchange.opening(width), move)
        if move == "fork" and may_fork:
            return self._forks.take()
        best = max(open_ends, key=lambda turn: turn.reward / (1 + turn.refinements))
        best.refinements += 1
        return Turn(best.following if move == "refine" and best.following else best.position, move)  # a fork by seed

    def _follow(self, turn: Turn, following: Position | None) -> None:
        turn.following = following
        self._tested.append(turn)
        if following and following.depth <= self._plan.rounds and turn.move != "fork":
            turn.refinements += 1
            self._due.append(Turn(following, "refine"))

    def _take_oldest(self, baseline: Baseline) -> Candidate | None:
        turn, pending = self._pending[0]
        try:
            candidate = self._take(turn, pending.result(), pending.request.key, baseline)
        except ContextExceeded as error:
            self._moves.charge(turn.move, 0)
            self._tested = [other for other in self._tested if other.following is not turn.position]
            self._exchange.narrow(pending.request, str(error))
            candidate = None
        self._pending.popleft()
        return candidate

    def _take(self, turn: Turn, reply: Reply, key: str, baseline: Baseline) -> Candidate | None:
        text = answer_of(reply.text)
        self._moves.charge(turn.move, reply.reply_tokens)
        turn.answer = "".join(token.text for token in turn.start) + text
        turn.tokens = (*turn.start, *own) if (own := _tokens_of(text, reply.tokens)) else ()
        found = self._exchange.read(turn.position, reply, turn.answer)
        if isinstance(found, Position) and turn.move != "fork" and not turn.start:
            self._due.appendleft(Turn(found, turn.move))
            return None
        self._ended += 1
        if isinstance(found, Draft):
            candidate = self._candidate(turn, found, key, baseline)
            if self._programs.setdefault(_program(candidate), turn) is turn:
                self._turns[candidate], self._duds = (turn, found), 0
                return candidate
            self._forks.learn(turn, _new_lines(candidate))  # a known program earns nothing, and is not run again
        self._duds += 1
        self._moves.credit(turn.move, 0.0)
        return None

    def _candidate(self, turn: Turn, draft: Draft, key: str, baseline: Baseline) -> Candidate:
        edits, deleted = edits_of(draft.texts, baseline)
        reasoned = is_capable(self._asker.chat.billions)
        cost = (_COST if reasoned else _SMALL_COST) + _COST_OF_WAITING * math.log(1 + len(self._turns))
        largest = max(edits, key=lambda edit: len(edit.text) + edit.end - edit.start)
        source = baseline.source(largest.path)
        names = [found.name for found in outline(source) if source.line_at(largest.start) in found.lines]
        site = f"{largest.path}::{names[-1]}" if names and " " not in names[-1] else largest.path
        origin = Origin("conversation", site, _HOW[turn.move], tuple(baseline.suite.failing), cost, reasoned=reasoned)
        uncertainty = [round(token.uncertainty, 3) for token in turn.tokens]
        trace = Trace("", "", turn.answer, [token.text for token in turn.tokens], uncertainty, turn.fork)
        return Candidate(baseline, edits, origin, replace(trace, exchange=key), deleted)


def _tokens_of(answer: str, tokens: tuple[Token, ...]) -> tuple[Token, ...]:
    """Return those of the tokens that spell the answer, and so none of the thoughts before it."""
    text = ""
    if "".join(token.text for token in tokens) == answer:  # the space that begins it joins it to the reply's start
        return tokens
    for index in reversed(range(len(tokens))):
        text = tokens[index].text + text
        if len(text.strip()) >= len(answer.strip()):
            return tokens[index:] if text.strip() == answer.strip() else ()
    return ()


def _new_lines(candidate: Candidate) -> set[str]:
    """Return the lines that the candidate adds, less those of docstrings and block comments."""
    code = "\n".join(_PROSE.sub("", candidate.text(path)) for path in candidate.paths)
    added = {line.strip() for edit in candidate.edits for line in edit.text.split("\n")}
    return added.intersection(map(str.strip, code.split("\n"))) - {""}


def _program(candidate: Candidate) -> object:
    """Return something that is equal for edits which differ only in blank lines and whole lines of comment."""

    def code(path: str) -> tuple[str, ...]:
        lines = (line.rstrip() for line in candidate.text(path).split("\n"))
        return tuple(line for line in lines if line and not line.lstrip().startswith(("# ", "// ")))

    return hash((candidate.deleted, *((path, code(path)) for path in candidate.paths)))
