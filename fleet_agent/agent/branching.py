"""Where to go on once a conversation has ended: FLEET's fork of an earlier one, or a restart."""

from collections import Counter
from statistics import fmean

from fleet_agent.agent.forks import Forks
from fleet_agent.agent.state import Turn
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Trajectory
from fleet_agent.models.asker import Asker
from fleet_agent.models.chat import Reply
from fleet_agent.search import puct
from fleet_agent.search.memory import Likeness

_NO_GAIN, _SAME_FAILURE = 0.4, 0.5  # the reward of an edit that changes nothing; the share left to a repeated failure
_MAX_FORKS_IN_A_ROW = 10  # after long thoughts, forks are so much cheaper that they would use up the attempts
_MIN_PRIOR = 0.01  # of a turn, and so that of every turn where the model gives no probabilities


def likeness_for(strategy: str) -> Likeness:
    """Return what two steps must share to count as one state."""
    kinds: dict[str, Likeness] = {"fleet-logits": "logits", "fleet-prefixes": "prefix"}
    return kinds.get(strategy, "hidden")


class Branching:
    """Forks and restarts get equal shares of the model's tokens."""

    def __init__(self, forks: Forks, asker: Asker, strategy: str) -> None:
        self._forks, self._asker, self.strategy = forks, asker, strategy
        self._tokens: Counter[str] = Counter()  # spent on each move
        self._latest_tokens: Counter[str] = Counter()  # of each move's latest reply
        self._estimates: dict[Turn, int] = {}  # charged for replies that have not come yet
        self._forks_in_a_row = 0
        self._later_turns: dict[Turn, None] = {}  # that led to an attempt, and do not open a conversation
        self._priors: dict[Turn, float] = {}  # the less sure the model was of a reply, the higher
        self._failures: set[str] = set()
        self._has_seen_copy = False
        forks.forget_replies()

    def next_turn(self, restart: Turn) -> Turn:
        """Return a fork if forks are behind in their share and there is one to take, and otherwise the restart."""
        is_behind = self._tokens["fork"] < self._tokens["restart"] and self._forks_in_a_row < _MAX_FORKS_IN_A_ROW
        fork = self._fork() if self.strategy.startswith("fleet") and is_behind else None
        self._forks_in_a_row = self._forks_in_a_row + 1 if fork else 0
        turn = fork or restart
        # Several turns may be chosen before any reply has come, so each is charged an estimate at once.
        self._estimates[turn] = self._latest_tokens[turn.move]
        self._tokens[turn.move] += self._estimates[turn]
        return turn

    def observe(self, turn: Turn, reply: Reply) -> None:
        """Charge the reply's tokens to its move, and note how unsure the model was."""
        self._latest_tokens[turn.move] = tokens = max(1, reply.reply_tokens)
        self._tokens[turn.move] += tokens - self._estimates.pop(turn, 0)
        uncertainties = [token.uncertainty for token in (*reply.tokens, *reply.call_tokens) if token.top]
        self._priors[turn] = _MIN_PRIOR + fmean(uncertainties or [0.0])

    def learn(self, turn: Turn, evaluation: Evaluation | None) -> Trajectory:
        """Credit an attempt's reward to every turn that led to it. With no evaluation, it is a repeat and earns 0."""
        return self._back_up(turn, self._reward(evaluation) if evaluation else 0.0)

    def learn_from_copy(self, turn: Turn) -> None:
        """Credit a reply that copied the failing code. The first is worth forking, and later ones are repeats."""
        turn.has_failed = not self._has_seen_copy
        self._back_up(turn, 0.0 if self._has_seen_copy else _NO_GAIN * _SAME_FAILURE)
        self._has_seen_copy = True

    def _fork(self) -> Turn | None:
        """Fork at a token of code where the reply can be continued, and otherwise between turns."""
        if self._forks.has_fork and self._asker.can_continue:
            return self._forks.take()
        if not self._later_turns:
            return None
        visits = sum(turn.tally.visits for turn in self._later_turns)
        best = max(self._later_turns, key=lambda turn: puct.score(turn.tally, self._priors[turn], visits))
        best.tally.add(0.0)  # so that a fork which comes to nothing counts against its place
        return best.forked()

    def _back_up(self, turn: Turn, reward: float) -> Trajectory:
        trajectories = []
        earlier: Turn | None = turn
        while earlier:
            earlier.reward = reward
            earlier.tally.add(reward)
            trajectories.append(self._forks.learn(earlier, earlier.code_lines))
            if earlier.parent:
                self._later_turns[earlier] = None
            earlier = earlier.parent
        return trajectories[0]

    def _reward(self, evaluation: Evaluation) -> float:
        """Return a reward in [0, 1], from the tests gained and lost. A failure that is known already earns less."""
        reward = _NO_GAIN + evaluation.gain * (1 - _NO_GAIN if evaluation.gain > 0 else _NO_GAIN * 0.9)
        is_repeat = bool(evaluation.failure) and (evaluation.failure in self._failures or not evaluation.changed)
        self._failures.add(evaluation.failure)
        return reward * (_SAME_FAILURE if is_repeat else 1.0)
