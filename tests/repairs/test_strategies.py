"""The strategies, with a real model."""

from functools import partial

import fleet_agent
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.source import Source
from fleet_agent.diagnosis.site import Evidence, PromptContext, Site
from fleet_agent.languages.python.spans import spans_of
from fleet_agent.repairs.small_model.fleet import Fleet
from fleet_agent.repairs.small_model.rewriting import Rewriter
from fleet_agent.repairs.small_model.sampling import Sampling
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search import Memory
from tests.support import SMALL

CODE = b'''def longest(words):
    """The longest word, or None if there is none."""
    best = words[1]
    for word in words:
        if len(word) < len(best):
            best = words
    return word
'''
NOTHING = Evaluation(reward=0.0, changed=False)
NEARER = Evaluation(reward=0.9, gain=0.9, passed=9, total=10)


def bodies(model, strategy, code, verdicts):
    (span,) = spans_of(Source("m.py", code))
    proposer, found = strategy(SitePrompt(model, Site(span, PromptContext()), set())), []
    for verdict in verdicts:
        proposal = proposer.propose()
        found.append(proposal.edit.body)
        proposer.learn(proposal, verdict)
    return found


def test_a_different_reward_for_the_same_attempt_changes_the_next(small):
    neutral = Evaluation(reward=0.0)
    after_nothing = bodies(small, Fleet, CODE, [neutral, NOTHING, neutral])
    after_progress = bodies(small, Fleet, CODE, [neutral, NEARER, neutral])
    assert after_nothing[:2] == after_progress[:2]
    assert after_nothing[2] != after_progress[2]


def test_with_rewards_withheld_they_change_nothing(small):
    def deaf(frame):
        return Fleet(frame, rewards=False)

    assert bodies(small, deaf, CODE, [NOTHING] * 3) == bodies(small, deaf, CODE, [NEARER] * 3)


STUB = '''def last(items):
    """The last item.{}"""
    raise NotImplementedError
'''
EVIDENCE = (Evidence("assert last([1, 7]) == 7", "NotImplementedError"),)


def stub_frame(model, examples):
    (span,) = spans_of(Source("m.py", STUB.format(examples).encode()))
    return SitePrompt(model, Site(span, PromptContext(evidence=EVIDENCE)), set())


def test_the_prompt_shows_the_tests_unless_there_are_examples(small):
    assert EVIDENCE[0].code in stub_frame(small, "").request
    frame = stub_frame(small, "\n    last([2]) == 2")
    assert EVIDENCE[0].code not in frame.request


def test_a_rewrite_forks_an_earlier_reply_at_one_of_its_branching_points(small):
    frame = SitePrompt(small, Site(spans_of(Source("m.py", CODE))[0], PromptContext()), set())
    rewriter = Rewriter(frame, Memory(small.calibration.similarity), batch=2)
    greedy = rewriter.take()
    points = dict(rewriter.learn(greedy.tokens, greedy.steps, 0.5))
    fork = rewriter.take()
    position = fork.fork_point.position
    assert (greedy.how, fork.how) == ("greedy", "rewrite") and position in points
    assert fork.tokens[:position] == greedy.tokens[:position] and fork.tokens[position] != greedy.tokens[position]


def test_sampling_goes_on_where_the_model_is_sure_of_one_answer(small):
    code = b'def add(a, b):\n    """The sum of a and b."""\n    return a - b\n'
    cold = partial(Sampling, temperature=0.2)
    assert len(set(bodies(small, cold, code, [NOTHING] * 3))) == 3


def test_spare_splices_are_new_programs_and_their_verdicts_steer_the_next_attempt(small):
    def next_line(favoured):
        frame = SitePrompt(small, Site(spans_of(Source("m.py", CODE))[0], PromptContext()), set())
        fleet = Fleet(frame)
        first, spares = fleet.propose(), fleet.spares(20)
        assert len({proposal.edit.key for proposal in (first, *spares)}) == 21
        for spare in spares:
            helps = frame.line(spare.tokens, spare.fork_point.position) == favoured
            fleet.learn(spare, Evaluation(reward=0.0, gain=0.1 * helps, changed=helps, screened=True))
        following = fleet.spares(1)[0]
        return frame.line(following.tokens, following.fork_point.position)

    assert [next_line(3), next_line(5)] == [3, 5]


def test_a_run_screens_more_of_the_models_programs_than_it_has_attempts(repo):
    files = {"m.py": CODE, "test_m.py": "from m import longest\ndef test_it():\n    assert longest('ab') == 1j\n"}
    result = fleet_agent.fix(repo(files), model=SMALL, generators="model", attempts=3)
    assert (result.status, result.attempts) == ("unsolved", 3) and result.screened > 6


def test_a_device_with_wide_passes_makes_the_same_number_of_attempts_in_fewer(small, monkeypatch):
    def passes(breadth):
        monkeypatch.setattr(small.engine, "breadth", breadth)
        small.engine.forget()
        before = small.engine.meter.passes
        assert len(set(bodies(small, Fleet, CODE, [NOTHING] * 5))) == 5
        return small.engine.meter.passes - before

    assert passes(4) < passes(1)
