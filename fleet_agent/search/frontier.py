"""FLEET with one fork for each attempt: the branching points of earlier replies, and pUCT's choice among them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from fleet_agent.search import puct
from fleet_agent.search.memory import Memory

Reply = TypeVar("Reply")
PRIOR_TEMPERATURE = 1.5  # at 1, nearly all of the prior is on the token that was taken
_SAME_LINE = 0.5  # what is left of a prior for each earlier fork from the same line


@dataclass(frozen=True)
class BranchingPoint(Generic[Reply]):
    """A position in a reply at which the model was unsure."""

    reply: Reply  # the caller's own record of it
    position: int
    prefix: Hashable  # identifies the prompt and the reply before this position
    state: int
    token: int  # the one that the reply took
    priors: Mapping[int, float]  # of the tokens that a fork may take. Empty if the reply cannot be forked
    line: Hashable  # forks are spread over different lines


class Frontier(Generic[Reply]):
    """Call `learn` with each reply's branching points and reward, and `take` for the next fork."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._points: list[tuple[BranchingPoint[Reply], float]] = []  # each with its reply's reward
        self._taken: set[tuple[Hashable, int]] = set()  # (prefix, token)
        self._forks_by_line: Counter[Hashable] = Counter()

    def learn(self, points: Sequence[BranchingPoint[Reply]], reward: float) -> list[tuple[int, int]]:
        """Back the reward up to the points, and offer them for forking. Return them as (position, state)."""
        self.memory.back_up([(point.state, point.token) for point in points], reward)
        self._taken.update((point.prefix, point.token) for point in points)
        self._points += [(point, reward) for point in points]
        return [(point.position, point.state) for point in points]

    def forget_replies(self) -> None:
        """Fork from none of the replies so far, but keep what they have taught."""
        self._points = []

    @property
    def has_fork(self) -> bool:
        return any(self._scored_forks())

    def take(self) -> tuple[BranchingPoint[Reply], int]:
        """Return the point and the token of the fork that pUCT scores highest. No fork is given twice."""
        _, point, token = max(self._scored_forks(), key=lambda fork: fork[0])
        self._taken.add((point.prefix, token))
        self._forks_by_line[point.line] += 1
        return point, token

    def _scored_forks(self) -> Iterator[tuple[float, BranchingPoint[Reply], int]]:
        for point, reward in self._points:
            state = self.memory.states[point.state]
            weight = reward * _SAME_LINE ** self._forks_by_line[point.line]
            for token, prior in point.priors.items():
                if (point.prefix, token) not in self._taken:
                    tried = state.tried.get(token, puct.Tally())
                    yield puct.score(tried, weight * prior, state.tally.visits), point, token
