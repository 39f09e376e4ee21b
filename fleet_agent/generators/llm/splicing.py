"""Small edits: fork from known code, write a few tokens, and rejoin it.

A score is a log-odds that the edit is the fix. Its weights come from a conditional logit, fitted to
tested candidates; docs/search.md gives the method.
"""

import heapq
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from fleet_agent.generators.llm.editor import SpanEdit
from fleet_agent.generators.llm.seed import Seed
from fleet_agent.search.experience import Experience
from fleet_agent.search.step import Step

_NEW, _OLD, _SURPRISE, _AHEAD = 0.85, -0.1, -0.25, 0.6  # per nat
_WORSE_JOIN, _BETTER_JOIN = 2.3, 0.35  # per nat by which the token at the seam is less or more likely than it was
_DEPTH, _REMOVED, _SAME_SIZE, _DELETION, _OPERATOR, _IN_STRING = 0.85, -1.65, 1.7, 0.8, 0.5, -0.9
_FEEDBACK, _SECOND_EDIT = 2.2, -1.5
_NEVER_RAN, _OCHIAI = -8.0, 1.5  # a line that no failing test ran matters only through the lines around it
_PER_TOKEN = -0.35  # orders only which branches grow, so that long restylings do not take every pass

_MAX_NEW, _MAX_OLD, _LOOKAHEAD, _LEAST_JOIN = 24, 40, 4, -4.0
_FIRST_PASSES = (32, 12, 12, 8, 8, 8)  # branches grown in each pass before a seed's first attempt
_LATER_PASSES = (10, 6)  # and before each later one
_FIRST_CHECKS, _LATER_CHECKS = 8, 3  # splices whose lookahead is read
_MAX_DUDS = 300
_OPERATORS = {*"<>=+-*/%", "<=", ">=", "==", "!=", "+=", "-=", "*=", "/=", "**", "//", "and", "or", "is", "in"}
_LEXEME = re.compile(r"\w+|[<>=!+\-*/]=|\*\*|//|\S")


@dataclass(eq=False, slots=True)
class Splice:
    """`seed.tokens[start:end]` become `new`. While it is a branch that is still growing, `end` is None."""

    seed: Seed
    start: int
    new: tuple[int, ...]
    score: float
    end: int | None = None
    steps: Sequence[Step] = ()  # before each new token, and after the last
    edit: SpanEdit | None = None
    checked: bool = False

    @property
    def tokens(self) -> list[int]:
        return [*self.seed.tokens[: self.start], *self.new, *self.seed.tokens[self.end :]]


class Splicer:
    """A best-first search over edits, grown a little before each attempt."""

    def __init__(self, experience: Experience) -> None:
        self._experience = experience
        self._branches: list[Splice] = []
        self._splices: list[Splice] = []
        self._unopened: list[Seed] = []

    def add(self, seed: Seed) -> None:
        self._unopened.append(seed)

    def forget(self) -> None:
        self._branches, self._splices, self._unopened = [], [], []

    def take(self) -> Splice | None:
        """The best splice that makes a new program."""
        opened, self._unopened = self._unopened, []
        for seed in opened:
            self._open(seed)
        for width in _FIRST_PASSES if opened else _LATER_PASSES:
            self._grow(width)
        for _ in range(_MAX_DUDS if not self._leaders(1) else 0):
            if not self._branches or self._leaders(1):
                break
            self._grow(_FIRST_PASSES[0])
        self._look_ahead([s for s in self._leaders(_FIRST_CHECKS if opened else _LATER_CHECKS) if not s.checked])
        best = self._leaders(1)
        if best and not best[0].checked:
            self._look_ahead([splice for splice in self._leaders(_FIRST_CHECKS // 2) if not splice.checked])
            best = self._leaders(1)
        return best[0] if best else None

    def _worth(self, splice: Splice) -> float:
        feedback = _FEEDBACK * self._experience.advantage(splice.seed.states[splice.start])
        return splice.score + feedback + _PER_TOKEN * len(splice.new) * (splice.end is None)

    def _open(self, seed: Seed) -> None:
        with seed.frame.meter.timing("search"):
            place = _places(seed)
            bonus = seed.bonus + _SECOND_EDIT * (seed.tokens != seed.frame.old)
            for start, line in seed.positions():
                base = bonus + place[start] + _SURPRISE * seed.logprobs[start] + _DEPTH * math.log1p(start)
                base += _IN_STRING * (line.count('"') % 2 or line.count("'") % 2)
                learned = seed.learned(start)
                self._rejoin(Splice(seed, start, (), base, steps=seed.steps[start : start + 1]), learned)
                for token, logprob in seed.alternatives(start):
                    score = base + _NEW * logprob + learned.get(token, 0.0)
                    self._branches.append(Splice(seed, start, (token,), score))

    def _grow(self, width: int) -> None:
        """Read the step after each of the best branches: it shows where they can rejoin, and how they go on."""
        if not self._branches:
            return
        frame = self._branches[0].seed.frame
        with frame.meter.timing("search"):
            self._branches.sort(key=self._worth)
            chosen, self._branches = self._branches[-width:], self._branches[:-width]
        replies = [[*b.seed.tokens[: b.start], *b.new, b.seed.tokens[b.start]] for b in chosen]
        read = frame.model.engine.score(frame.prompt, replies)
        with frame.meter.timing("search"):
            for branch, steps in zip(chosen, read, strict=True):
                branch.steps = steps[branch.start :]
                self._rejoin(branch, {})
                if len(branch.new) < _MAX_NEW and "\n" not in frame.model.vocabulary.text(branch.new).lstrip():
                    for token, logprob in islice(steps[-1].choices.items(), 2):
                        if frame.is_code(token):
                            score = branch.score + _NEW * logprob
                            self._branches.append(Splice(branch.seed, branch.start, (*branch.new, token), score))

    def _rejoin(self, branch: Splice, learned: Mapping[int, float]) -> None:
        """`learned` is for a deletion, whose first token is the one that it rejoins at."""
        seed, start, step = branch.seed, branch.start, branch.steps[-1]
        written = seed.frame.model.vocabulary.text(branch.new)
        for end in range(start + (not branch.new), min(len(seed.tokens), start + _MAX_OLD + 1)):
            swap = len(branch.new) == end - start == 1
            # A branch that ends like the old code is the same splice as a shorter one.
            longer = bool(branch.new) and end > start and branch.new[-1] == seed.tokens[end - 1]
            if longer or not (swap or seed.tokens[end] in step.choices):
                continue
            join = step.logprob(seed.tokens[end]) - seed.logprobs[end]
            before, after = "".join(seed.pieces[max(0, start - 1) : start]), seed.pieces[end]
            if join > _LEAST_JOIN:
                shape = _shape(before + "".join(seed.pieces[start:end]) + after, before + written + after)
                if shape is not None:
                    score = branch.score + shape + join * (_WORSE_JOIN if join < 0 else _BETTER_JOIN)
                    score += _OLD * sum(seed.logprobs[start:end]) + learned.get(seed.tokens[end], 0.0)
                    self._splices.append(Splice(seed, start, branch.new, score, end, branch.steps))

    def _leaders(self, count: int) -> list[Splice]:
        """The best splices that make different, new programs. Those found not to are dropped."""
        heap = [(-self._worth(splice), index) for index, splice in enumerate(self._splices)]
        heapq.heapify(heap)
        leaders: dict[str, Splice] = {}
        dropped = set()
        while heap and len(leaders) < count:
            index = heapq.heappop(heap)[1]
            splice = self._splices[index]
            frame = splice.seed.frame
            edit = splice.edit or frame.edit(splice.tokens)
            if edit and frame.is_new(edit) and edit.key not in leaders:
                splice.edit, leaders[edit.key] = edit, splice
            else:
                dropped.add(index)
        self._splices = [splice for index, splice in enumerate(self._splices) if index not in dropped]
        return list(leaders.values())

    def _look_ahead(self, splices: list[Splice]) -> None:
        """A true fix makes the old code after it likelier. A false one makes it a surprise."""
        if splices:
            frame = splices[0].seed.frame
            seams = [splice.start + len(splice.new) + 1 for splice in splices]
            replies = [splice.tokens[: seam + _LOOKAHEAD] for splice, seam in zip(splices, seams, strict=True)]
            read = frame.model.engine.score(frame.prompt, replies)
            for splice, seam, reply, steps in zip(splices, seams, replies, read, strict=True):
                now = [step.logprob(token) for step, token in zip(steps[seam:], reply[seam:], strict=True)]
                was = splice.seed.logprobs[(splice.end or 0) + 1 :][: len(now)]
                splice.score += _AHEAD * (sum(now) - sum(was))
                splice.checked = True


def _shape(old: str, new: str) -> float | None:
    """Fixes remove little, and often put one thing for another. None if only spacing differs."""
    before, after = _LEXEME.findall(old), _LEXEME.findall(new)
    removed = (Counter(before) - Counter(after)).total()
    if before == after:
        indents = [re.findall(r"\n( *)(?!\s)", text) for text in (old, new)]
        if indents[0] == indents[1] and not {'"', "'"} & set(before):
            return None
    if len(before) == len(after):
        changed = {lexeme for pair in zip(before, after, strict=True) if pair[0] != pair[1] for lexeme in pair}
        return _SAME_SIZE + _REMOVED * math.log1p(max(removed, 1)) + _OPERATOR * (changed <= _OPERATORS)
    return _REMOVED * math.log1p(removed) + _DELETION * (removed == len(before) - len(after))


def _places(seed: Seed) -> list[float]:
    """For each token, what coverage says of its line. It speaks only of code with the old lines."""
    ochiai, frame = seed.frame.site.lines, seed.frame
    if not ochiai or seed.lines[-1] != frame.line(frame.old, len(frame.old)):
        return [0.0] * len(seed.tokens)
    top, ran = max(ochiai.values()), frame.site.span.statement_scores(ochiai)
    # A line break belongs to the lines on both of its sides.
    sides = zip([seed.lines[0], *seed.lines], seed.lines, strict=False)
    scores = [max(ran.get(before, 0.0), ran.get(after, 0.0)) for before, after in sides]
    return [_OCHIAI * (score / top - 1) if score else _NEVER_RAN for score in scores]
