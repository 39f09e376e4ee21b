import pytest

from fleet_agent.models.local.batching import Batching
from fleet_agent.models.local.drafts import MAX_DRAFT, Drafts

COPYING, GUESSING = [0.96**n for n in range(1, 25)], [0.01**n for n in range(1, 4)]


@pytest.mark.parametrize(
    ("batching", "chances", "lengths"),
    [
        (Batching(0), [COPYING], [0]),
        (Batching(4), [GUESSING] * 3, [0, 0, 0]),
        (Batching(4, tile=4), [GUESSING], [0]),
        (Batching(4, tile=4), [GUESSING] * 3, [1, 0, 0]),
        (Batching(4, tile=4), [COPYING], [11]),
        (Batching(4, tile=4), [GUESSING, COPYING], [0, 10]),
        (Batching(128), [COPYING, GUESSING], [24, 0]),
        (Batching(4, rewinds=False), [COPYING] * 4, [3] * 4),
        (Batching(4, rewinds=False), [GUESSING, GUESSING, COPYING], [0, 0, 0]),
    ],
)
def test_drafts_are_as_long_as_pays_and_fill_their_tile(batching, chances, lengths):
    assert batching.draft_lengths(chances) == lengths


def test_a_draft_follows_the_longest_match_and_is_likelier_after_a_longer_one():
    drafts, text = Drafts(), list(range(100))
    drafts.learn([*text, 38, 39, 7])
    short, long = drafts.guess([38, 39]), drafts.guess(text[:40])
    assert short.tokens[0] == 7 and long.tokens == text[40 : 40 + MAX_DRAFT]
    assert short.chances[0] < 0.5 < long.chances[9] and drafts.guess([500]).chances[0] < 0.05
