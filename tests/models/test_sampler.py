import math
from collections import Counter

import pytest

from fleet_agent.models.backend import sampler
from fleet_agent.search.step import Step


@pytest.mark.parametrize(
    ("top_p", "top_k", "expected"),
    [
        (0.81, None, [0.8 / 0.95, 0.15 / 0.95, 0]),
        (0.79, None, [1, 0, 0]),
        (1, None, [0.8, 0.15, 0.05]),
        (1, 1, [1, 0, 0]),
    ],
)
def test_the_nucleus_is_sampled_in_proportion(top_p, top_k, expected):
    step = Step({token: math.log(share) for token, share in enumerate([0.8, 0.15, 0.05])}, 0.0, [])
    choose = sampler(0, 1.0, top_p, top_k)
    counts = Counter(choose(step) for _ in range(4000))
    assert [counts[token] / 4000 for token in range(3)] == pytest.approx(expected, abs=0.02)
