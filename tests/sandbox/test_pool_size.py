import pytest

from fleet_agent.sandbox.pool import pool_size


@pytest.mark.parametrize(("megabytes", "has_overlay", "workers"), [(1, False, 8), (200, False, 1), (200, True, 8)])
def test_only_copies_in_memory_limit_the_workers(monkeypatch, megabytes, has_overlay, workers):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16))
    assert pool_size(megabytes * 2**20, lambda: has_overlay) == workers
