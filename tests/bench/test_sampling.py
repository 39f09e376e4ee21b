from benchmarks.sampling import Row, report


def test_fleet_is_compared_with_the_best_temperatures_first_32_samples(capsys):
    trials = {
        "fleet": [(1, 3, 150), (1, 9, 500), (0, 20, 1030)],
        "fleet-prefixes": [(1, 3, 150), (0, 20, 1030), (0, 20, 1030)],
        "sampling": [(1, 2, 60), (1, 33, 990), (1, 34, 1020)],
        "sampling:1.0": [(1, 10, 300), (1, 32, 960), (0, 35, 1050)],
    }
    report("write", [Row("write", str(n), 0, name, *row) for name in trials for n, row in enumerate(trials[name])])
    printed = capsys.readouterr().out
    assert "| fleet | 0 | 1 | 2 | 2 |" in printed and "| sampling | 1 | 1 | 1 | 3 | 1 |" in printed
    assert "32 samples of sampling:1.0 take 960 tokens. fleet solves as many in 500" in printed
    assert "at 320 tokens over those samples: -1 (" in printed
