"""Memory across tasks: the outcome of each token at each state in finished runs, as pUCT's task prior."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_agent.search.arrays import ArrayLike
from fleet_agent.search.dsu import VectorDSU
from fleet_agent.search.puct import NO_TASK_PRIOR, Tally

MAX_STATES, MAX_TOKENS = 8192, 32  # the most that is kept, and for one state


@dataclass(frozen=True, eq=False)
class Lesson:
    hidden: ArrayLike
    token: int
    won: bool


class Priors:
    def __init__(self, similarity: float) -> None:
        self.dsu = VectorDSU(similarity)
        self.actions: list[dict[int, Tally]] = []  # by state: the runs that took a token there, and those it won

    def at(self, hidden: ArrayLike) -> dict[int, float]:
        """Return a prior in (0, 1) for each token with a record at this state. Any other has NO_TASK_PRIOR."""
        state = self.dsu.find(hidden)
        known = {} if state is None else self.actions[state]
        return {token: (tally.total + NO_TASK_PRIOR) / (tally.visits + 1) for token, tally in known.items()}

    def absorb(self, lessons: Sequence[Lesson]) -> None:
        """Take in one run. It counts once for a token, and as a win if any of its attempts won with that."""
        won: dict[tuple[int, int], bool] = {}
        for lesson in lessons:
            action = (self.dsu.add(lesson.hidden), lesson.token)
            won[action] = lesson.won or won.get(action, False)
        self.actions += [{} for _ in range(len(self.dsu) - len(self.actions))]
        for (state, token), outcome in won.items():
            self.actions[state].setdefault(token, Tally()).add(outcome)
        self._trim()

    def _trim(self) -> None:
        """Drop records to stay under the limit: first those that never won, and of those the oldest."""
        for known in self.actions:
            for token in sorted(known, key=lambda token: known[token].total)[: max(0, len(known) - MAX_TOKENS)]:
                del known[token]
        if len(self.actions) > MAX_STATES:
            ranked = sorted(range(len(self.actions)), key=lambda n: any(t.total for t in self.actions[n].values()))
            kept = sorted(ranked[-MAX_STATES:])
            self.dsu.restore(self.dsu.representatives[kept], [self.dsu.members[state] for state in kept])
            self.actions = [self.actions[state] for state in kept]
