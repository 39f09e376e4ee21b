"""Feedback, with a real model."""

from fleet_agent.repair.locate import Site
from fleet_agent.repair.prompts import Brief
from fleet_agent.repair.source import Source
from fleet_agent.repair.spans import spans_of
from fleet_agent.reward.verdict import Verdict
from fleet_agent.strategies.fleet import Fleet
from fleet_agent.strategies.frame import Frame

CODE = b'''def longest(words):
    """The longest word, or None if there is none."""
    best = words[1]
    for word in words:
        if len(word) < len(best):
            best = words
    return word
'''
NOTHING = Verdict(reward=0.0, changed=False)
NEARER = Verdict(reward=0.9, gain=0.9, passed=9, total=10)


def bodies(model, strategy, code, verdicts):
    (span,) = spans_of(Source("m.py", code))
    proposer, found = strategy(Frame(model, Site(span, Brief()), set())), []
    for verdict in verdicts:
        proposal = proposer.propose()
        found.append(proposal.edit.body)
        proposer.learn(proposal, verdict)
    return found


def test_a_different_reward_for_the_same_attempt_changes_the_next(small):
    neutral = Verdict(reward=0.0)
    after_nothing = bodies(small, Fleet, CODE, [neutral, NOTHING, neutral])
    after_progress = bodies(small, Fleet, CODE, [neutral, NEARER, neutral])
    assert after_nothing[:2] == after_progress[:2]
    assert after_nothing[2] != after_progress[2]


def test_with_rewards_withheld_they_change_nothing(small):
    def deaf(frame):
        return Fleet(frame, rewards=False)

    assert bodies(small, deaf, CODE, [NOTHING] * 3) == bodies(small, deaf, CODE, [NEARER] * 3)
