import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fleet_agent.search import Calibration, Memory, Steering, Step, Uncertainty, VectorDSU, puct
from fleet_agent.search.step import uncertainties
from fleet_agent.search.trigger import Trigger, target_share

seeds, rewards = st.integers(0, 10**6), st.floats(0, 1)


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@given(seeds, st.floats(0.3, 0.99), st.integers(1, 150))
def test_a_vector_joins_the_nearest_state_above_the_threshold_or_starts_one(seed, threshold, count):
    dsu = VectorDSU(threshold)
    for vector in noise(seed, count, 5):
        cosines = [float(torch.cosine_similarity(vector, torch.tensor(known), dim=0)) for known in dsu.representatives]
        expected = cosines.index(max(cosines)) if cosines and max(cosines) >= threshold else len(cosines)
        assert dsu.add(vector) == expected
    assert np.allclose(np.linalg.norm(dsu.representatives, axis=1), 1, atol=1e-5)


@given(seeds, st.floats(0.01, 100))
def test_a_look_up_ignores_length_and_changes_nothing(seed, scale):
    dsu, vectors = VectorDSU(0.99), noise(seed, 8, 16)
    states = [dsu.add(vector) for vector in vectors]
    before = dsu.representatives.copy()
    assert [dsu.find(scale * vector) for vector in vectors] == states
    assert dsu.find(-vectors[0]) is None
    assert np.array_equal(dsu.representatives, before)


def test_a_representative_is_the_visit_weighted_mean():
    dsu = VectorDSU(0.5)
    for vector in ([1.0, 0.0], [2.0, 0.0], [5.0, 0.0], [0.6, 0.8]):
        dsu.add(torch.tensor(vector))
    assert np.allclose(dsu.representatives[0], np.array([3.6, 0.8]) / math.hypot(3.6, 0.8))


@given(st.lists(st.tuples(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), max_size=12), rewards)))
def test_a_cycle_credits_a_state_once_for_an_attempt(attempts):
    memory = Memory(0.9)
    for trajectory, reward in attempts:
        memory.back_up(trajectory, reward)
    for number, state in memory.states.items():
        through = [reward for trajectory, reward in attempts if number in dict(trajectory)]
        assert (state.tally.visits, state.tally.total) == (len(through), pytest.approx(sum(through)))
        assert all(0 <= tally.mean <= 1 + 1e-9 and tally.visits <= len(through) for tally in state.tried.values())


@given(seeds, st.floats(-200, 50), st.sets(st.integers(0, 31), min_size=1, max_size=31), st.booleans())
def test_the_penalty_moves_the_decoder_off_tried_tokens_whatever_the_logits_sign(seed, shift, ranks, explore):
    (step,) = Step.batch(4 * noise(seed, 1, 60) + shift, torch.ones(1, 4))
    tried = {list(step.choices)[rank]: puct.Tally(1, 0.0) for rank in ranks}
    winner = None if explore else next(iter(tried))
    scores = puct.penalised(step, tried, winner)
    picked = max(scores, key=scores.get)
    assert picked == winner or picked not in tried


@given(st.floats(0.05, 0.45), rewards, rewards, st.integers(1, 50))
def test_of_two_like_tokens_the_better_paid_never_loses(prior, low, high, visits):
    low, high = sorted((low, high))
    tried = {1: puct.Tally(visits, high * visits), 2: puct.Tally(visits, low * visits)}
    assert puct.select(tried, {1: prior, 2: prior, 3: 1 - 2 * prior}) in (1, None)


def test_exploration_wins_after_a_failure_and_loses_after_a_success():
    priors = {1: 0.55, 2: 0.25, 3: 0.2}
    assert puct.select({1: puct.Tally(1, 0.0)}, priors) is None
    assert puct.select({1: puct.Tally(1, 1.0)}, priors) == 1


def test_uncertainty_is_scaled_as_the_paper_says():
    flat, sure, two = uncertainties(torch.tensor([[0.0] * 4, [0, -99, -99, -99], [math.log(3), 0, -math.inf, -99]]))
    assert flat == pytest.approx((1, 0), abs=1e-6)
    assert sure == pytest.approx((0, 0), abs=1e-6)
    entropy = -(0.75 * math.log(0.75) + 0.25 * math.log(0.25))
    variance = 0.75 * 0.25 * math.log(3) ** 2
    assert two == pytest.approx((entropy / math.log(4), 4 * variance / math.log(4) ** 2), rel=1e-4)


@given(seeds, st.integers(1, 5000))
def test_the_schedule_sets_the_joint_hit_rate(seed, attempt):
    seen = [Uncertainty(*pair) for pair in (noise(seed, 500, 2).abs() / 10 + 1e-3).tolist()]
    trigger = Trigger(Uncertainty(5.0, 9.0))
    trigger.observe(seen)
    trigger.relax(target_share(attempt))
    assert sum(map(trigger.fires, seen)) == pytest.approx(5 * attempt ** (1 / 3), abs=1.01)


def test_both_thresholds_must_be_passed():
    trigger = Trigger(Uncertainty(0.1, 0.2))
    assert [trigger.fires(Uncertainty(*pair)) for pair in ((0.9, 0.1), (0.05, 0.9), (0.1, 0.2))] == [False, False, True]


@pytest.mark.parametrize("shift", [0.0, -100.0])
def test_a_different_reward_for_the_same_attempt_changes_the_next(shift):
    logits = torch.tensor([[2.0, 1.0, 0.0, -9.0]]) + shift
    (step,) = Step.batch(logits, torch.ones(1, 4), logits)

    def second_choice(reward):
        steering = Steering(Calibration(1, Uncertainty(0.01, 0.01), 1.0, 0.9))
        steering.learn([step], [steering.choose(step)], reward)
        return steering.choose(step)

    assert (second_choice(1.0), second_choice(0.0)) == (0, 1)


@pytest.mark.parametrize(("likeness", "shared"), [("hidden", True), ("logits", True), ("prefix", False)])
def test_what_one_prompt_learned_reaches_the_same_state_under_another(likeness, shared):
    memory, logits, hidden = Memory(0.95, likeness), noise(1, 2, 50), noise(2, 2, 16)
    first = list(map(memory.state_of, ["a", "ab"], Step.batch(logits, hidden)))
    memory.back_up([(first[1], 8)], 0.0)
    second = list(map(memory.state_of, ["x", "xb"], Step.batch(logits + 0.001 * noise(3, 2, 50), hidden + 0.01)))
    assert memory.advantage(second[0]) == 0
    assert (memory.advantage(second[1]) < 0) == shared


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_arrays_and_tensors_give_the_same_steps(dtype):
    logits = torch.randperm(60, generator=torch.Generator().manual_seed(0))[None] / 8
    tensors = [values.to(dtype).requires_grad_() for values in (logits, noise(2, 1, 4), logits)]
    (of_tensors,) = Step.batch(*tensors)
    (of_arrays,) = Step.batch(*(tensor.detach().float().numpy() for tensor in tensors))
    assert list(of_tensors.choices) == list(of_arrays.choices)
    assert of_tensors.choices == pytest.approx(of_arrays.choices, abs=1e-5)
    assert (of_tensors.top_logit, of_tensors.seen) == (of_arrays.top_logit, of_arrays.seen)
    assert np.array_equal(of_tensors.hidden, of_arrays.hidden)
