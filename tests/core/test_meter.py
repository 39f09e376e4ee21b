import math

import pytest

from fleet_agent.core import meter as meters
from fleet_agent.core.meter import Meter, Timings


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(meters, "time", Clock())
    return meters.time


def test_overlapping_work_counts_once_and_the_rest_is_our_own(clock):
    meter = Meter(began=0.0)
    clock.now = 5.0
    meter.record("tests", 3.0)
    with meter.active("model"):
        clock.now = 8.0
        meter.record("tests", 4.0)
        clock.now = 9.0
        assert meter.timings() == Timings(model=4.0, tests=6.0, own=2.0)
    clock.now = 12.0
    meter.spend("lens", 1.0)
    meter.spend("search", 2.0)
    assert meter.timings() == Timings(model=5.0, tests=6.0, own=4.0)
    assert meter.seconds == {"lens": 1.0, "search": 2.0}


@pytest.mark.parametrize(("limit", "lowered"), [(100.0, 80.0), (3600.0, 3480.0), (math.inf, math.inf)])
def test_a_search_leaves_time_for_the_final_check(limit, lowered):
    meter = Meter(limit, began=0.0)
    with meter.searching():
        assert meter.deadline == lowered
    assert meter.deadline == meter.end == limit
