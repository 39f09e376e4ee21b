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

_SECOND_EDIT_PENALTY = -1.5
_NEVER_RAN, _OCHIAI = -8.0, 1.5  # a line that no failing test ran matters only through the lines around it
_PER_TOKEN = -0.35  # affects only which branches grow, so that long rewordings do not use every pass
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
        """Return the best splice that makes a new program."""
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
        """Run the model passes for the next attempt. This need not wait for the last one's result."""
        if not self._is_prepared and self._taken % self._breadth == 0:
            self._advance(_LATER_PASSES, _LATER_CHECKS)
        self._is_prepared = True

    def learn(self, splice: Splice, evaluation: Evaluation | None) -> list[tuple[int, int]]:
        """Reward the splice's line: less if the edit changed no outcome, and more if it helped.

        Return the line's states up to the edit, by position. Without an evaluation, nothing is learned.
        """
        seed, start = splice.seed, splice.start
        line = [n for n, number in enumerate(seed.lines) if number == seed.lines[start]]
        if evaluation:
            reward = _NEARER if evaluation.gain > seed.gain else _OTHER_OUTCOMES
            if not evaluation.changed:
                reward = _SAME_OUTCOMES
            taken = {start: splice.tokens[start]}
            self._memory.back_up([(seed.states[n], taken.get(n, seed.tokens[n])) for n in line], reward)
        return [(n, seed.states[n]) for n in line if n <= start]

    def feedback(self, splice: Splice) -> float:
        return self._memory.advantage(splice.seed.states[splice.start])

    def _advance(self, widths: Sequence[int], checks: int) -> None:
        for width in widths:
            self._grow(width * self._breadth)
        self.look_ahead(self.leaders(checks * self._breadth))

    def _priority(self, splice: Splice) -> float:
        feedback = WEIGHTS["splices"]["feedback"] * self.feedback(splice)
        return splice.score + feedback + _PER_TOKEN * len(splice.new) * (splice.end is None)

    def _open(self, seed: Seed) -> None:
        with seed.site_prompt.meter.timing("search"):
            coverage = _coverage_scores(seed)
            bonus = seed.bonus + _SECOND_EDIT_PENALTY * (seed.tokens != seed.site_prompt.old)
            for start, line in seed.positions():
                root = Splice(seed, start, (), bonus + coverage[start], steps=seed.steps[start : start + 1])
                in_string = line.count('"') % 2 or line.count("'") % 2
                root.add({"first_old": seed.logprobs[start], "depth": math.log1p(start), "in_string": in_string})
                learned = seed.learned(start)
                self._rejoin(root, learned)
                self._branches += [root.longer(t, p, learned.get(t, 0.0)) for t, p in seed.alternatives(start)]

    def _grow(self, width: int) -> None:
        """Score the next step of the best branches, to find where they can rejoin and how they continue."""
        if not self._branches:
            return
        site_prompt = self._branches[0].seed.site_prompt
        with site_prompt.meter.timing("search"):
            self._branches.sort(key=self._priority)
            chosen, self._branches = self._branches[-width:], self._branches[:-width]
        replies = [[*b.seed.tokens[: b.start], *b.new, b.seed.tokens[b.start]] for b in chosen]
        scored = site_prompt.model.engine.score(site_prompt.prompt, replies)
        with site_prompt.meter.timing("search"):
            for branch, steps in zip(chosen, scored, strict=True):
                branch.steps = steps[branch.start :]
                self._rejoin(branch, {})
                if len(branch.new) < _MAX_NEW and "\n" not in site_prompt.model.vocabulary.text(branch.new).lstrip():
                    likeliest = islice(steps[-1].choices.items(), 2)
                    self._branches += [branch.longer(token, p) for token, p in likeliest if site_prompt.is_code(token)]

    def _rejoin(self, branch: Splice, learned: Mapping[int, float]) -> None:
        """Add a splice for each point where the branch can rejoin the old code. `learned` applies to deletions."""
        seed, start, step = branch.seed, branch.start, branch.steps[-1]
        written = seed.site_prompt.model.vocabulary.text(branch.new)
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
        """Return the best splices that make distinct, new programs. Drop those that turn out not to."""
        heap = [(-self._priority(splice), index) for index, splice in enumerate(self._splices)]
        heapq.heapify(heap)
        leaders: dict[str, Splice] = {}
        dropped = set()
        while heap and len(leaders) < count:
            index = heapq.heappop(heap)[1]
            splice = self._splices[index]
            site_prompt = splice.seed.site_prompt
            edit = splice.edit or site_prompt.edit(splice.tokens)
            if edit and site_prompt.is_new(edit) and edit.key not in leaders:
                splice.edit, leaders[edit.key] = edit, splice
            else:
                dropped.add(index)
        self._splices = [splice for index, splice in enumerate(self._splices) if index not in dropped]
        return list(leaders.values())

    def look_ahead(self, splices: list[Splice]) -> None:
        """Score the old code after each splice. A correct fix makes it likelier, and a wrong one less likely."""
        if splices := [splice for splice in splices if not splice.checked]:
            site_prompt = splices[0].seed.site_prompt
            joins = [splice.start + len(splice.new) + 1 for splice in splices]
            replies = [splice.tokens[: join + _LOOKAHEAD] for splice, join in zip(splices, joins, strict=True)]
            scored = site_prompt.model.engine.score(site_prompt.prompt, replies)
            for splice, join, reply, steps in zip(splices, joins, replies, scored, strict=True):
                now = [step.logprob(token) for step, token in zip(steps[join:], reply[join:], strict=True)]
                was = splice.seed.logprobs[(splice.end or 0) + 1 :][: len(now)]
                splice.add({"ahead": sum(now) - sum(was)})


def _coverage_scores(seed: Seed) -> list[float]:
    """Return a score for each token from its line's coverage, or zeros if the seed's lines have shifted."""
    ochiai, site_prompt = seed.site_prompt.site.lines, seed.site_prompt
    if not ochiai or seed.lines[-1] != site_prompt.line(site_prompt.old, len(site_prompt.old)):
        return [0.0] * len(seed.tokens)
    top, ran = max(ochiai.values()), site_prompt.site.span.statement_scores(ochiai)
    # A line break belongs to the lines on both of its sides.
    sides = zip([seed.lines[0], *seed.lines], seed.lines, strict=False)
    scores = [max(ran.get(before, 0.0), ran.get(after, 0.0)) for before, after in sides]
    return [_OCHIAI * (score / top - 1) if score else _NEVER_RAN for score in scores]
