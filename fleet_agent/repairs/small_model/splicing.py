"""Small edits: fork from known code, write a few tokens, and rejoin it."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from fleet_agent.config.fitted import WEIGHTS
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.repairs.small_model.seed import Seed
from fleet_agent.repairs.small_model.splice import Splice, shape
from fleet_agent.search.memory import Memory

_SECOND_EDIT = -1.5
_NEVER_RAN, _OCHIAI = -8.0, 1.5  # a line that no failing test ran matters only through the lines around it
_PER_TOKEN = -0.35  # orders only which branches grow, so that long restylings do not take every pass
_SAME_OUTCOMES, _OTHER_OUTCOMES, _NEARER = 0.0, 0.45, 0.85  # a splice's reward, for the states of its line

_MAX_NEW, _MAX_OLD, _LOOKAHEAD, _MIN_JOIN = 24, 40, 4, -4.0
_FIRST_PASSES = (32, 12, 12, 8, 8, 8)  # branches grown in each pass before a seed's first attempt
_LATER_PASSES = (10, 6)  # and for each later one
_FIRST_CHECKS, _LATER_CHECKS = 8, 3  # splices whose lookahead is read
_MAX_USELESS_SPLICES = 300


class Splicer:
    """A best-first search over edits, grown a little before each attempt."""

    def __init__(self, memory: Memory, breadth: int = 1) -> None:
        """Passes are `breadth` times as wide, and made for that many attempts at once."""
        self._memory, self._breadth, self._taken = memory, breadth, 0
        self._is_prepared = False
        self._branches: list[Splice] = []
        self._splices: list[Splice] = []
        self._unopened: list[Seed] = []

    def add(self, seed: Seed) -> None:
        self._unopened.append(seed)

    def take(self) -> Splice | None:
        """The best splice that makes a new program."""
        opened, self._unopened = self._unopened, []
        for seed in opened:
            self._open(seed)
        if opened:
            self._taken = 0
            self._advance(_FIRST_PASSES, _FIRST_CHECKS)
        else:
            self.prepare()
        self._taken, self._is_prepared = self._taken + 1, False
        for _ in range(_MAX_USELESS_SPLICES):
            if not self._branches or self.leaders(1):
                break
            self._grow(_FIRST_PASSES[0] * self._breadth)
        best = self.leaders(1)
        if best and not best[0].checked:
            self.look_ahead(self.leaders(_FIRST_CHECKS // 2 * self._breadth))
            best = self.leaders(1)
        return best[0] if best else None

    def prepare(self) -> None:
        """Make the passes for the next attempt. That need not wait for the verdict of the last."""
        if not self._is_prepared and self._taken % self._breadth == 0:
            self._advance(_LATER_PASSES, _LATER_CHECKS)
        self._is_prepared = True

    def learn(self, splice: Splice, verdict: Evaluation | None) -> list[tuple[int, int]]:
        """An edit that changes no outcome clears its line of suspicion, and one that helps points at it.

        Return the line's states up to the edit, by position. With no verdict, nothing is learned.
        """
        seed, start = splice.seed, splice.start
        line = [n for n, number in enumerate(seed.lines) if number == seed.lines[start]]
        if verdict:
            reward = _SAME_OUTCOMES if not verdict.changed else _NEARER if verdict.gain > seed.gain else _OTHER_OUTCOMES
            taken = {start: splice.tokens[start]}
            self._memory.back_up([(seed.states[n], taken.get(n, seed.tokens[n])) for n in line], reward)
        return [(n, seed.states[n]) for n in line if n <= start]

    def feedback(self, splice: Splice) -> float:
        return self._memory.advantage(splice.seed.states[splice.start])

    def _advance(self, widths: Sequence[int], checks: int) -> None:
        for width in widths:
            self._grow(width * self._breadth)
        self.look_ahead(self.leaders(checks * self._breadth))

    def _worth(self, splice: Splice) -> float:
        feedback = WEIGHTS["splices"]["feedback"] * self.feedback(splice)
        return splice.score + feedback + _PER_TOKEN * len(splice.new) * (splice.end is None)

    def _open(self, seed: Seed) -> None:
        with seed.frame.meter.timing("search"):
            place = _places(seed)
            bonus = seed.bonus + _SECOND_EDIT * (seed.tokens != seed.frame.old)
            for start, line in seed.positions():
                root = Splice(seed, start, (), bonus + place[start], steps=seed.steps[start : start + 1])
                in_string = line.count('"') % 2 or line.count("'") % 2
                root.add({"first_old": seed.logprobs[start], "depth": math.log1p(start), "in_string": in_string})
                learned = seed.learned(start)
                self._rejoin(root, learned)
                self._branches += [root.longer(t, p, learned.get(t, 0.0)) for t, p in seed.alternatives(start)]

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
                    likeliest = islice(steps[-1].choices.items(), 2)
                    self._branches += [branch.longer(token, p) for token, p in likeliest if frame.is_code(token)]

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
            if join <= _MIN_JOIN:
                continue
            before, after = "".join(seed.pieces[max(0, start - 1) : start]), seed.pieces[end]
            if features := shape(before + "".join(seed.pieces[start:end]) + after, before + written + after):
                features |= {"worse_join" if join < 0 else "better_join": join, "old": sum(seed.logprobs[start:end])}
                self._splices.append(replace(branch, end=end).add(features, learned.get(seed.tokens[end], 0.0)))

    def leaders(self, count: int) -> list[Splice]:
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

    def look_ahead(self, splices: list[Splice]) -> None:
        """A true fix makes the old code after it likelier. A false one makes it a surprise."""
        if splices := [splice for splice in splices if not splice.checked]:
            frame = splices[0].seed.frame
            seams = [splice.start + len(splice.new) + 1 for splice in splices]
            replies = [splice.tokens[: seam + _LOOKAHEAD] for splice, seam in zip(splices, seams, strict=True)]
            read = frame.model.engine.score(frame.prompt, replies)
            for splice, seam, reply, steps in zip(splices, seams, replies, read, strict=True):
                now = [step.logprob(token) for step, token in zip(steps[seam:], reply[seam:], strict=True)]
                was = splice.seed.logprobs[(splice.end or 0) + 1 :][: len(now)]
                splice.add({"ahead": sum(now) - sum(was)})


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
